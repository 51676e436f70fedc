package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// A target has the column state_id, and then those of the state. Its table metadata has:
//
//	remap.target         a marker, which says whose target it is
//	remap.states.FILE    the states in a data file, in the order of their rows and with
//	                     spaces between them, each as IDENTITY:ROWS:CHECKSUM:VERSION:TIME
//
// VERSION is that of the target which first had the state, and TIME is in Unix seconds.
// Once another writer has moved or changed a file's rows, they are found by state_id.
const (
	markerKey    = table.OwnKeyPrefix + "target"
	statesPrefix = table.OwnKeyPrefix + "states."
)

// entry is one state in a target.
type entry struct {
	summary
	version uint64
	shipped int64

	target *target
	file   string
	spans  []span
	// bad is set once its rows are known to be missing or wrong.
	bad bool
}

// summary says which rows a state has.
type summary struct {
	ID       string `json:"id"`
	Rows     int64  `json:"rows"`
	Checksum uint64 `json:"checksum,string"`
}

// span is consecutive rows of a target.
type span struct {
	fragment   *pb.DataFragment
	first, end int64
}

func formatEntries(entries []*entry) *string {
	var text []byte
	for _, e := range entries {
		text = fmt.Appendf(text, " %s:%d:%d:%d:%d", e.ID, e.Rows, e.Checksum, e.version, e.shipped)
	}
	return new(string(text[1:]))
}

func parseEntries(text string) ([]*entry, error) {
	var entries []*entry
	for item := range strings.SplitSeq(text, " ") {
		e, ok := parseEntry(item)
		if !ok {
			return nil, errs.Corrupt("%.100q does not describe a state", item)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func parseEntry(item string) (*entry, bool) {
	var numbers [4]uint64
	fields := strings.Split(item, ":")
	if len(fields) != 1+len(numbers) {
		return nil, false
	}
	for i, field := range fields[1:] {
		number, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return nil, false
		}
		numbers[i] = number
	}
	rows, checksum, version, shipped := numbers[0], numbers[1], numbers[2], numbers[3]
	if rows == 0 || rows >= 1<<32 || shipped > math.MaxInt64 {
		return nil, false
	}
	return &entry{summary: summary{fields[0], int64(rows), checksum}, version: version, shipped: int64(shipped)}, true
}

// target is one version of a view's target.
type target struct {
	*table.Snapshot
	columns []*array.Type
	marker  marker
	files   map[string][]*entry
	states  map[string]*entry
	// ours has, by data file, the fragments that are as we wrote them. Foreign are all others.
	ours    map[string]*pb.DataFragment
	foreign []*pb.DataFragment
}

func (v *View) targetColumns() []*array.Type {
	id := array.Of("string")
	id.Field = &pb.Field{Name: aggregate.IDColumn, ParentId: -1, LogicalType: "string"}
	return append([]*array.Type{id}, v.layout.State...)
}

// errNoTarget marks a location that has no table.
var errNoTarget = errors.New("there is no Lance table; bring it back, or have remap view refresh make it anew")

func (v *View) openTarget(ctx context.Context, which Target) (*target, error) {
	s, err := table.Open(ctx, v.source.Store, which.In(v.source.Table), 0)
	if errors.Is(err, errs.ErrInvalid) {
		return nil, errNoTarget
	} else if err != nil {
		return nil, err
	}
	t := &target{
		Snapshot: s,
		columns:  v.targetColumns(),
		files:    map[string][]*entry{},
		states:   map[string]*entry{},
		ours:     map[string]*pb.DataFragment{},
	}
	if t.marker, err = v.checkMarker(s); err != nil {
		return nil, err
	}
	sameField := func(a, b *pb.Field) bool { return a.Id == b.Id && a.Name == b.Name && a.LogicalType == b.LogicalType }
	if !slices.EqualFunc(s.Manifest.Fields, array.Fields(t.columns...), sameField) {
		return nil, errs.Unsupported(
			"its columns have been changed; remove it, and have remap view refresh make it anew")
	}
	for key, text := range s.Manifest.TableMetadata {
		if file, ok := strings.CutPrefix(key, statesPrefix); ok {
			// A list that is damaged lists nothing, and goes with the next shipment.
			t.files[file], _ = parseEntries(text)
		}
	}
	for _, fragment := range s.Manifest.Fragments {
		t.place(fragment)
	}
	for _, file := range slices.Sorted(maps.Keys(t.files)) {
		for _, e := range t.files[file] {
			e.target, e.file = t, file
			e.bad = t.states[e.ID] != nil
			if !e.bad {
				t.states[e.ID] = e
			}
		}
	}
	return t, t.findMoved(ctx)
}

func (t *target) place(fragment *pb.DataFragment) {
	var entries []*entry
	untouched := len(fragment.Files) == 1 && fragment.DeletionFile == nil && len(fragment.Overlays) == 0
	if untouched && t.ours[fragment.Files[0].Path] == nil {
		entries = t.files[fragment.Files[0].Path]
	}
	if len(entries) == 0 || rowsOf(entries) != int64(fragment.PhysicalRows) {
		t.foreign = append(t.foreign, fragment)
		return
	}
	t.ours[fragment.Files[0].Path] = fragment
	first := int64(0)
	for _, e := range entries {
		e.spans = []span{{fragment, first, first + e.Rows}}
		first += e.Rows
	}
}

func rowsOf(entries []*entry) (rows int64) {
	for _, e := range entries {
		rows += e.Rows
	}
	return rows
}

// findMoved looks in the foreign fragments for the states whose own are gone.
func (t *target) findMoved(ctx context.Context) error {
	found := map[*entry]int64{}
	field := table.FindField(t.columns, 0)
	// One at a time, since damage to one must not hide the others.
	for one := range slices.Chunk(t.foreign, 1) {
		err := t.ScanFragments(ctx, 0, one, field, true).Each(ctx, 1, func(_, _ int, scan table.Scan) error {
			return scan.EachValues(ctx, field, func(ids *array.Array) error {
				for i := range ids.Len {
					e := t.states[string(ids.Value(i))]
					row := scan.First + int64(i)
					if e != nil && t.ours[e.file] == nil && !scan.Deleted.Contains(uint32(row)) {
						e.spans = joined(e.spans, span{one[0], row, row + 1})
						found[e]++
					}
				}
				return nil
			})
		})
		if err != nil && !isDamage(err) {
			return err
		}
	}
	for _, e := range t.states {
		e.bad = t.ours[e.file] == nil && found[e] != e.Rows
	}
	return nil
}

func joined(spans []span, next span) []span {
	if last := len(spans) - 1; last >= 0 && spans[last].fragment == next.fragment && spans[last].end == next.first {
		spans[last].end = next.end
		return spans
	}
	return append(spans, next)
}

// find returns nil unless the target has the state, as far as is known.
func (t *target) find(id string) *entry {
	if e := t.states[id]; e != nil && !e.bad {
		return e
	}
	return nil
}

// split returns the entries of some parts, and the parts that have none.
func (t *target) split(parts []part) (present []*entry, missing []part) {
	for _, p := range parts {
		if e := t.find(p.id); e != nil {
			present = append(present, e)
		} else {
			missing = append(missing, p)
		}
	}
	return present, missing
}

// untidy returns the files that another writer has touched, or that have a bad state.
func (t *target) untidy() (files []string) {
	for _, file := range slices.Sorted(maps.Keys(t.files)) {
		if t.ours[file] == nil || slices.ContainsFunc(t.files[file], func(e *entry) bool { return e.bad }) {
			files = append(files, file)
		}
	}
	return files
}
