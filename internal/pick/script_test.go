package pick

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/mem"
)

var update = flag.Bool("update", false, "write what the picker answers into the scripts")

// TestScripts runs the cases in testdata, whose README describes them.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { runScript(t, path) })
	}
}

func runScript(t *testing.T, path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	s := &script{T: t}
	var updated []string
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		input, want, _ := strings.Cut(paragraph, "\n----")
		got := s.run(input)
		if got != strings.TrimSpace(want) && !*update {
			t.Errorf("%s\n---- got\n%s\n---- want%s", input, got, want)
		}
		updated = append(updated, input+"\n----\n"+got+"\n")
	}
	if !*update {
		return
	}
	if err := os.WriteFile(path, []byte(strings.Join(updated, "\n")), 0o666); err != nil {
		t.Fatal(err)
	}
}

type script struct {
	*testing.T
	// fragments are those of the last case that had any.
	fragments []Fragment
	// settings are those of the current line that have not been used.
	settings map[string]string
}

var goals = map[string]Goal{"compact": Compact, "by-key": ByKey, "by-index": ByIndex, "by-labels": ByLabels}

func (s *script) run(input string) (answer string) {
	var fragments []Fragment
	for line := range strings.Lines(input) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		words := strings.Fields(line)
		s.settings = map[string]string{}
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			s.settings[name] = value
		}
		if goal, known := goals[words[0]]; known {
			answer = s.choose(goal)
		} else if words[0] == "maintain" {
			answer = s.due()
		} else {
			fragments = append(fragments, s.parseFragments(words[0])...)
			s.fragments = fragments
		}
		if len(s.settings) > 0 {
			s.Fatalf("%q has unknown settings: %v", line, s.settings)
		}
	}
	if answer == "" {
		s.Fatalf("%q has no goal", input)
	}
	return answer
}

func (s *script) take(name string) (value string, given bool) {
	value, given = s.settings[name]
	delete(s.settings, name)
	return value, given
}

func (s *script) number(name string, otherwise int64) int64 {
	text, given := s.take(name)
	if !given {
		return otherwise
	}
	n, err := humanize.ParseBytes(text)
	if err != nil {
		s.Fatalf("%s: %v", name, err)
	}
	return int64(n)
}

func (s *script) id(text string) uint32 {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		s.Fatalf("%q is neither a goal nor the id of a fragment", text)
	}
	return uint32(id)
}

func (s *script) parseFragments(ids string) (fragments []Fragment) {
	if ids == "none" {
		return nil
	}
	f := Fragment{
		Rows:     s.number("rows", 1000),
		Deleted:  s.number("deleted", 0),
		Files:    int(s.number("files", 1)),
		MostRows: s.number("most-rows", 0),
		Class:    int(s.number("class", 0)),
		Base:     s.number("base", 0),
	}
	f.Bytes = s.number("bytes", 32*f.Rows)
	f.WastedBytes = s.number("wasted", 0)
	f.Cluster, _ = s.take("cluster")
	_, f.FromSort = s.take("from-sort")
	_, f.Full = s.take("full")
	_, f.Uncovered = s.take("uncovered")
	_, f.Keys.Sorted = s.take("sorted")
	if keys, given := s.take("keys"); given {
		low, high, _ := strings.Cut(keys, "-")
		f.Keys.Low = []byte(low)
		f.Keys.High = []byte(high)
	}
	first, last, isRange := strings.Cut(ids, "-")
	if !isRange {
		last = first
	}
	for f.ID = s.id(first); f.ID <= s.id(last); f.ID++ {
		fragments = append(fragments, f)
	}
	return fragments
}

func (s *script) choose(goal Goal) string {
	options := Options{Goal: goal, TargetRows: s.number("target", 1000), Destinations: int(s.number("destinations", 0))}
	options.TargetBytes = s.number("target-size", 0)
	options.StockRows = s.number("stock", 0)
	_, options.Sort = s.take("sort")
	_, options.InsteadOfSort = s.take("instead-of-sort")
	_, options.Named = s.take("named")
	_, options.KeysKnown = s.take("keys")
	limits := Limits{
		Sort:               options.Sort,
		TaskBytes:          s.number("task-size", 16<<30),
		Memory:             mem.Budget(s.number("memory", 1<<30)),
		BlockRows:          int(s.number("block-rows", 0)),
		NarrowDictionaries: int(s.number("dictionaries", 0)),
	}
	limits.Counts = limits.Memory.For(mem.MapCounts)
	choice, err := Choose(s.fragments, options)
	if err != nil {
		return "refused: " + err.Error()
	}
	var lines []string
	for _, g := range choice.Groups {
		lines = append(lines, describe(g, Divide(g, goal, limits)))
	}
	if len(lines) == 0 {
		lines = append(lines, "nothing to do")
	}
	return strings.Join(append(lines, choice.Explanation.Lines()...), "\n")
}

func (s *script) due() string {
	options := Options{Goal: ByKey, TargetRows: s.number("target", 1000)}
	if _, keyless := s.take("keyless"); keyless {
		options.Goal = Compact
	}
	policy := Policy{Options: options, Limits: options, MaxDepth: int(s.number("depth", 4))}
	policy.Budget = s.number("budget", 0)
	policy.Growth = float64(s.number("growth", 0))
	policy.GrownRowBytes = float64(s.number("grown-row", 0))
	policy.MostPiece = s.number("most-piece", 0)
	policy.TargetBytes = policy.Budget / FragmentsPerBudget
	agenda := Due(s.fragments, policy, policy.Budget)
	lines := []string{fmt.Sprintf("depth %d, then %d; %d bytes due", agenda.Depth, agenda.DepthAfter, agenda.DueBytes)}
	for _, piece := range agenda.Pieces {
		var groups []string
		for _, ids := range piece.Groups {
			groups = append(groups, coverage.FormatIDs(ids))
		}
		lines = append(lines, fmt.Sprintf("piece %s: %s", strings.Join(groups, " and "), piece.Need))
	}
	if len(agenda.AboveBudget) > 0 {
		above := coverage.FormatIDs(agenda.AboveBudget)
		lines = append(lines, fmt.Sprintf("%s would take %d", above, agenda.LeastBudget))
	}
	return strings.Join(lines, "\n")
}

func describe(g Group, d Division) string {
	destinations := strconv.Itoa(g.Destinations)
	if g.DestinationRows > 0 && g.Destinations > 1 {
		destinations += fmt.Sprintf(" of %d rows", g.DestinationRows)
	}
	return fmt.Sprintf("group %s: live-rows=%d destinations=%s; tasks: label=%d scatter=%d write=%d",
		coverage.FormatIDs(g.Sources), g.LiveRows, destinations,
		max(d.MapParts, 1), d.Scatters, divideUp(int64(g.Destinations), int64(d.PerTask)))
}
