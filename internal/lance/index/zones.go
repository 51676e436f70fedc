package index

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/sweep"
)

// A ZONEMAP or BLOOMFILTER has a row for each zone: a range of one fragment's rows,
// with a summary of their values. The zones of fragments that moved are made anew.

// nullRowsKey names the global buffer with the addresses of all null rows, if there is one.
const nullRowsKey = "null_bitmap"

// zoneColumns say which rows a zone has.
var zoneColumns = []string{"fragment_id", "zone_start", "zone_length"}

// zoneColumn is the position of the first of zoneColumns.
func (f *file) zoneColumn() int { return f.find(zoneColumns[0]) }

// zoneLayout is what the two types differ in.
type zoneLayout struct {
	file string
	// variants has the names of the columns in each version of the file.
	variants [][]string
	// start checks the file's other columns, and returns the rows of a zone and an empty summary.
	start func(f *file) (int, summary, error)
}

// summary describes the values of one zone.
type summary interface {
	add(values *array.Array, from, to int)
	// absorb widens the summary by a stored one.
	absorb(zones []*array.Array, row int)
	// fit makes what was absorbed valid for a zone of that many rows and nulls. Nulls is -1 if unknown.
	fit(rows, nulls int) error
	// take appends the summary to its columns, and empties it.
	take(zones []*array.Array)
}

func (l zoneLayout) open(ctx context.Context, s *Segment) (*file, error) {
	f, err := s.open(ctx, l.file)
	if err != nil {
		return nil, err
	}
	if err := l.checkColumns(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (l zoneLayout) checkColumns(f *file) error {
	var names []string
	for _, column := range f.columns {
		names = append(names, column.Name())
	}
	if !slices.ContainsFunc(l.variants, func(variant []string) bool { return slices.Equal(variant, names) }) {
		return errs.Unsupported("%s has columns that are not known: %s", f.Name(), strings.Join(names, ", "))
	}
	if err := f.wantTypes(f.zoneColumn(), "uint64", "uint64", "uint64"); err != nil {
		return err
	}
	_, _, err := l.start(f)
	return err
}

func (l zoneLayout) check(ctx context.Context, segments []*Segment) error {
	var first *file
	for _, s := range segments {
		if err := s.checkFiles(l.file); err != nil {
			return err
		}
		f, err := l.open(ctx, s)
		if err != nil {
			return err
		}
		_ = f.Close()
		first = cmp.Or(first, f)
		sameMetadata := maps.EqualFunc(first.Schema.Metadata, f.Schema.Metadata, slices.Equal)
		if !sameMetadata || !sameValues(first.columns[0], f.columns[0]) {
			return notMergeable("they differ in their parameters")
		}
		if s.Derived && len(first.columns) != len(f.columns) {
			return notMergeable("they differ in the version of their zones")
		}
	}
	return nil
}

type zonesWriter struct {
	job   *Job
	out   *newFile
	zones []*array.Array
	// bounds is the position of zoneColumns.
	bounds   int
	zoneRows int
	summary  summary
	// kept has the fragments whose zones were taken over.
	kept map[uint32]bool
	// nulls has the null rows, if the file records them.
	nulls        rowset.Union
	recordsNulls bool
}

func (l zoneLayout) rewrite(ctx context.Context, job *Job) error {
	var files []*file
	for _, input := range job.Inputs {
		f, err := l.open(ctx, input.Segment)
		if err != nil {
			return err
		}
		defer f.Close()
		files = append(files, f)
	}
	// The new segment has the index version of the last input, and so its layout.
	last := files[len(files)-1]
	zoneRows, summary, err := l.start(last)
	if err != nil {
		return err
	}
	return job.Output.write(ctx, l.file, job.Output.Version, last, func(out *newFile) error {
		w := &zonesWriter{
			job: job, out: out, bounds: last.zoneColumn(), zoneRows: zoneRows, summary: summary,
			kept: map[uint32]bool{}, recordsNulls: last.metadata(nullRowsKey) != "",
		}
		for _, t := range out.Columns {
			w.zones = append(w.zones, array.New(t))
		}
		return w.writeAll(ctx, files)
	})
}

func (w *zonesWriter) writeAll(ctx context.Context, files []*file) error {
	for i, f := range files {
		if len(f.columns) != len(w.zones) {
			continue // zones of another version are made anew, like those that moved
		}
		keep := func(batch []*array.Array) error { return w.keep(ctx, w.job.Inputs[i], batch) }
		if err := f.each(ctx, keep, positions(len(w.zones))...); err != nil {
			return err
		}
	}
	if err := w.translateNulls(ctx, files); err != nil {
		return err
	}
	if err := w.rebuild(ctx); err != nil {
		return err
	}
	if w.recordsNulls {
		w.writeNulls()
	}
	return w.out.pages(w.zones...)
}

func positions(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

// keep takes over the zones whose rows are where they were.
func (w *zonesWriter) keep(ctx context.Context, input Input, batch []*array.Array) error {
	var starts []uint64
	for _, fragment := range array.Values[uint64](batch[w.bounds]) {
		starts = append(starts, fragment<<32)
	}
	moved := slices.Clone(starts)
	if err := input.Translate(ctx, moved); err != nil {
		return err
	}
	for row, start := range starts {
		if moved[row] != start {
			if input.Derived {
				w.summary.absorb(batch, row)
			}
			continue
		}
		w.kept[uint32(start>>32)] = true
		for i, column := range w.zones {
			column.AppendRange(batch[i], row, row+1)
		}
	}
	return w.writeFullPage()
}

func (w *zonesWriter) writeFullPage() error {
	if w.zones[0].Size()+w.zones[len(w.zones)-1].Size() < w.job.pageBytes(1) {
		return nil
	}
	return w.out.pages(w.zones...)
}

func (w *zonesWriter) rebuild(ctx context.Context) error {
	fresh := slices.DeleteFunc(slices.Clone(w.job.Covered), func(fragment uint32) bool { return w.kept[fragment] })
	// The values of a JSON index are not in a column, so each new fragment gets one zone that is as wide as all the old ones.
	wide := make([]*array.Array, len(w.zones))
	for i, column := range w.zones {
		wide[i] = array.New(column.Type)
	}
	w.summary.take(wide)
	input := w.job.Inputs[0]
	if !input.Derived && len(fresh) > 0 {
		return w.job.Read(ctx, fresh, w.summarize)
	}
	for _, fragment := range fresh {
		w.summary.absorb(wide, 0)
		rows := int(input.Rows(fragment))
		if err := w.summary.fit(rows, w.nullsIn(fragment)); err != nil {
			return err
		}
		if err := w.endZone(fragment, 0, rows); err != nil {
			return err
		}
	}
	return nil
}

func (w *zonesWriter) summarize(fragment uint32, column Column) error {
	start, seen := 0, 0
	var nulls []uint32
	err := column(func(values *array.Array) error {
		if w.bounds > 0 && values.IsScalar() && !sameValues(values.Type, w.zones[0].Type) {
			return errs.Unsupported("its bounds are of type %s, but its column of type %s", w.zones[0].Arrow, values.Arrow)
		}
		nulls = nulls[:0]
		for row, null := range values.Nulls {
			if null != 0 {
				nulls = append(nulls, uint32(seen+row))
			}
		}
		if len(nulls) > 0 {
			w.nulls.Add(fragment, nulls)
		}
		for from := 0; from < values.Len; {
			n := min(values.Len-from, start+w.zoneRows-seen)
			w.summary.add(values, from, from+n)
			if from, seen = from+n, seen+n; seen == start+w.zoneRows {
				if err := w.endZone(fragment, start, seen); err != nil {
					return err
				}
				start = seen
			}
		}
		return nil
	})
	if err == nil && seen > start {
		err = w.endZone(fragment, start, seen)
	}
	return err
}

func (w *zonesWriter) endZone(fragment uint32, start, end int) error {
	w.summary.take(w.zones)
	for i, bound := range [...]int{int(fragment), start, end - start} {
		array.Append(w.zones[w.bounds+i], uint64(bound))
	}
	return w.writeFullPage()
}

// translateNulls takes over the null rows of the inputs. Those that are read later include deleted ones.
func (w *zonesWriter) translateNulls(ctx context.Context, files []*file) error {
	translated, err := translateGlobalSets(ctx, w.job, files, nullRowsKey)
	if err != nil {
		return err
	}
	var grouper rowset.Grouper
	add := func(addresses []uint64) error {
		grouper.Add(addresses)
		grouper.Drain(w.nulls.Add)
		return nil
	}
	return visitSet(new(rowset.Scanner), make([]uint64, scanBytes/8), w.job.Inputs[0].Segment, translated, true, add)
}

// nullsIn is -1 if the file does not record null rows.
func (w *zonesWriter) nullsIn(fragment uint32) int {
	switch {
	case !w.recordsNulls:
		return -1
	case w.nulls[fragment] == nil:
		return 0
	}
	return int(w.nulls[fragment].GetCardinality())
}

func (w *zonesWriter) writeNulls() {
	set := rowset.SetWriter{Sized: true}
	set.Begin()
	for _, fragment := range slices.Sorted(maps.Keys(w.nulls)) {
		set.Add(fragment, w.nulls[fragment].ToArray())
	}
	w.out.addGlobalSet(nullRowsKey, set.Data)
}

// scan visits every row of every zone.
func (l zoneLayout) scan(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	f, err := l.open(ctx, s)
	if err != nil {
		return err
	}
	defer f.Close()
	buffer := make([]uint64, 0, scanBytes/8)
	return f.each(ctx, func(batch []*array.Array) error {
		for row, fragment := range array.Values[uint64](batch[0]) {
			start, length := array.Values[uint64](batch[1])[row], array.Values[uint64](batch[2])[row]
			if rows := uint64(s.Rows(uint32(fragment))); rows == 0 {
				length = min(length, 1) // one address shows what the zone is about
			} else if start > rows || length > rows-start {
				return errs.Corrupt("%s has a zone of %d rows from row %d of fragment %d, which has %d", f.Name(), length, start, fragment, rows)
			}
			for address, end := sweep.Address(uint32(fragment), uint32(start)), sweep.Address(uint32(fragment), uint32(start))+length; address < end; {
				for buffer = buffer[:0]; address < end && len(buffer) < cap(buffer); address++ {
					buffer = append(buffer, address)
				}
				if err := visit(buffer); err != nil {
					return err
				}
			}
		}
		return nil
	}, f.zoneColumn(), f.zoneColumn()+1, f.zoneColumn()+2)
}
