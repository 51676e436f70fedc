package coverage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/testkit"
)

// ids reads one digit per fragment.
func ids(digits string) []uint32 {
	list := []uint32{}
	for _, digit := range digits {
		list = append(list, uint32(digit-'0'))
	}
	return list
}

// tableOf takes segments of one index such as "01 2! 3~ 4# ?", where ! is
// untranslatable, ~ needs every row, # holds row ids and ? has no bitmap, and a
// history such as "01>45 4>6".
func tableOf(live, segments, history string) Table {
	t := Table{Live: roaring.BitmapOf(ids(live)...), Tagged: history != ""}
	for i, text := range strings.Fields(segments) {
		segment := Segment{
			UUID:          string(rune('a' + i)),
			Index:         "i",
			NeedsEveryRow: strings.HasSuffix(text, "~"),
			HoldsRowIDs:   strings.HasSuffix(text, "#"),
		}
		segment.Ranked = segment.NeedsEveryRow
		if text != "?" {
			segment.Stored = roaring.BitmapOf(ids(strings.TrimRight(text, "!~#"))...)
		}
		if strings.HasSuffix(text, "!") {
			segment.Untranslatable = "reason"
		}
		t.Segments = append(t.Segments, segment)
	}
	for _, text := range strings.Fields(history) {
		sources, destinations, _ := strings.Cut(text, ">")
		t.History = append(t.History, Transition{ids(sources), ids(destinations)})
	}
	return t
}

func untagged(t Table) Table { t.Tagged = false; return t }
func opaque(t Table) Table   { t.Opaque = true; return t }
func stable(t Table) Table   { t.StableRowIDs = true; return t }

func TestDerive(t *testing.T) {
	for name, c := range map[string]struct {
		table Table
		want  string
	}{
		"direct, without the dead":       {tableOf("12", "01", ""), "{1}"},
		"unknown is not empty":           {tableOf("1", "? 0", ""), "<nil> {}"},
		"all sources":                    {tableOf("45", "01", "01>45"), "{4,5}"},
		"no partial credit":              {tableOf("245", "02", "01>45"), "{2}"},
		"union of segments":              {tableOf("45", "0 1", "01>45"), "{4,5} {4,5}"},
		"no union under version 0":       {untagged(tableOf("45", "0 1", "01>45")), "{} {}"},
		"direct coverage wins":           {tableOf("45", "01 5", "01>45"), "{4} {5}"},
		"a chain, in any order":          {tableOf("567", "012", "42>67 01>45"), "{5,6,7}"},
		"a gap in a chain":               {tableOf("567", "01", "01>45 42>67"), "{5}"},
		"direct coverage mid-chain":      {tableOf("56", "01 4", "01>45 4>6"), "{5} {6}"},
		"untranslatable is left out":     {tableOf("245", "0 12!", "01>45"), "{} {}"},
		"untranslatable but untouched":   {tableOf("245", "2!", "01>45"), "{2}"},
		"untranslatable under version 0": {untagged(tableOf("45", "01!", "01>45")), "{4,5}"},
		"an opaque history":              {opaque(tableOf("245", "2", "01>45")), "{}"},
	} {
		var got []string
		for _, derived := range c.table.Derive() {
			got = append(got, fmt.Sprint(derived))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestPropose(t *testing.T) {
	for name, c := range map[string]struct {
		table     Table
		dropsRows bool
		want      string
	}{
		"covered":                    {tableOf("012", "012", ""), true, "a +8-9 -0-1"},
		"covered by two, each whole": {tableOf("012", "01 01", ""), true, "a +8-9 -0-1; b +8-9 -0-1"},
		"not covered at all":         {tableOf("012", "2", ""), true, ""},
		"one uncovered":              {tableOf("012", "02", ""), true, "a +none -0; uncovered_source loses 0 | 1"},
		"shared":                     {tableOf("012", "0 1", ""), true, "shared_destination keeps 0 | 1"},
		"unknown":                    {tableOf("012", "? 01", ""), true, "b +8-9 -0-1; unknown_coverage loses "},
		"untranslatable":             {tableOf("012", "012!", ""), true, "a +none -0-1; untranslatable loses "},
		"untranslatable sibling": {
			tableOf("012", "0! 1", ""), true,
			"a +none -0; b +none -1; untranslatable loses ; uncovered_source loses 0 | 1",
		},
		"a dead fragment must go": {tableOf("012", "23!", ""), true, "a +none -3"},
		"tagging costs a bystander": {
			untagged(tableOf("012", "2!", "3>2")), true,
			"a +none -2; untranslatable loses ",
		},
		"derived sources":            {tableOf("01", "34", "34>01"), true, "a +8-9 -0-1"},
		"graph, rows dropped":        {tableOf("012", "012~", ""), true, "a +none -0-2; untranslatable loses "},
		"graph, untouched":           {tableOf("012", "2~", ""), true, ""},
		"graph, none dropped":        {tableOf("012", "012~", ""), false, "a +8-9 -0-1"},
		"graph with a dead fragment": {tableOf("012", "0123~", ""), false, "a +none -0-3; untranslatable loses "},
		"row ids":                    {stable(tableOf("012", "012#", "")), false, "a +8-9 -0-1"},
		"row ids, rows dropped":      {stable(tableOf("012", "012#", "")), true, "a +8-9 -none"},
		"addresses beside row ids":   {stable(tableOf("012", "012", "")), true, "a +none -0-1; untranslatable loses "},
		"shared row ids": {
			stable(tableOf("012", "0# 1#", "")), true,
			"a +none -0; b +none -1; shared_destination loses 0 | 1",
		},
	} {
		proposal := testkit.Must(c.table.Propose(Rewrite{ids("01"), []Ref{{ID: 8}, {ID: 9}}, c.dropsRows}))
		var got []string
		for _, a := range proposal.Adjustments {
			got = append(got, fmt.Sprintf("%s +%s -%s", a.UUID, FormatRefs(a.Add), FormatIDs(a.Remove)))
		}
		for _, f := range proposal.Findings {
			effect := map[bool]string{true: "loses", false: "keeps"}[f.Loses]
			got = append(got, fmt.Sprintf("%s %s %s", f.Kind, effect, FormatGroups(f.Groups)))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %q", name, strings.Join(got, "; "), c.want)
		}
	}
}

func TestProposeRefuses(t *testing.T) {
	table := tableOf("12", "017", "0>2")
	for phrase, rewrite := range map[string]Rewrite{
		"source fragment 0": {Sources: ids("0")},
		"source fragment 1": {Sources: ids("11")},
		"id 2 is taken":     {Sources: ids("1"), Destinations: []Ref{{ID: 2}}},
		"id 0 is taken":     {Sources: ids("1"), Destinations: []Ref{{ID: 0}}},
		"id 7 is taken":     {Sources: ids("1"), Destinations: []Ref{{ID: 7}}},
		"listed twice":      {Sources: ids("1"), Destinations: []Ref{{1, true}, {1, true}}},
	} {
		_, err := table.Propose(rewrite)
		testkit.WantError(t, err, ErrInvalid, phrase)
	}
}

// With the suggested groups, no index loses a fragment, and the adjustments
// state exactly what readers derive afterwards.
func TestSuggestedGroupsKeepEverything(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	for round := range 300 {
		table := Table{Live: roaring.BitmapOf(ids("01234567")...)}
		for i := range 1 + rng.IntN(5) {
			stored := roaring.FromDense([]uint64{rng.Uint64N(256)}, true)
			table.Segments = append(table.Segments, Segment{
				UUID:   fmt.Sprint(i),
				Index:  fmt.Sprint(i / 2),
				Stored: stored,
			})
		}
		groups := testkit.Must(table.Propose(Rewrite{Sources: ids("543210"), Destinations: []Ref{{0, true}}})).Groups
		if len(groups) == 0 {
			groups = [][]uint32{ids("543210")}
		}
		var rewrites []Rewrite
		for i, group := range groups {
			rewrites = append(rewrites, Rewrite{Sources: group, Destinations: []Ref{{ID: uint32(10 + i)}}})
		}
		proposal := testkit.Must(table.Propose(rewrites...))
		after, _, err := table.afterRewrites(rewrites)
		if err != nil || len(proposal.Findings) > 0 {
			t.Fatalf("round %d: %v, %v", round, err, proposal.Findings)
		}
		for i, stated := range table.Derive() {
			at := slices.IndexFunc(proposal.Adjustments, func(a Adjustment) bool { return a.UUID == fmt.Sprint(i) })
			if at >= 0 {
				stated.AndNot(roaring.BitmapOf(proposal.Adjustments[at].Remove...))
				for _, ref := range proposal.Adjustments[at].Add {
					stated.Add(ref.ID)
				}
			}
			if derived := after.Derive()[i]; !derived.Equals(stated) {
				t.Fatalf("round %d: segment %d states %v but derives %v", round, i, stated, derived)
			}
		}
	}
}
