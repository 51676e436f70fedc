package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/rowset"
)

// setLayout is a type of index whose one file has a set of addresses for each key.
type setLayout struct {
	file, keys, sets string
	sized            bool
}

const (
	// A LABEL_LIST keeps the rows whose list is null in the global buffer that this key names.
	nullListsKey = "lance:label_list_nulls"
	setCountKey  = "lance:index_stats"
)

func (l setLayout) open(ctx context.Context, s *Segment) (*file, error) {
	f, err := s.open(ctx, l.file, l.keys, l.sets)
	if err != nil {
		return nil, err
	}
	if len(f.columns) != 2 || !f.columns[0].IsScalar() || f.columns[1].Kind != array.Variable || f.GlobalBuffers() > 1+min(len(f.metadata(nullListsKey)), 1) {
		return nil, errors.Join(errs.Unsupported("%s has columns or buffers that are not known", f.Name()), f.Close())
	}
	return f, nil
}

func (l setLayout) check(ctx context.Context, segments []*Segment) error {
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
		if first = cmp.Or(first, f); !sameValues(first.columns[0], f.columns[0]) || first.GlobalBuffers() != f.GlobalBuffers() {
			return notMergeable("they differ in the type of their keys, or in whether they record null lists")
		}
	}
	return nil
}

var errGrown = errors.New("the file has grown")

func (l setLayout) rewrite(ctx context.Context, job *Job) error {
	var files []*file
	var oldSize int64
	for _, input := range job.Inputs {
		f, err := l.open(ctx, input.Segment)
		if err != nil {
			return err
		}
		defer f.Close()
		files, oldSize = append(files, f), oldSize+f.Size()
	}
	write := func(compress bool) error {
		return job.Output.write(ctx, l.file, job.Output.Version, files[0], func(out *newFile) error {
			w := &setsWriter{out: out, keys: array.New(out.Columns[0]), sets: array.New(out.Columns[1]), waiting: array.New(out.Columns[0])}
			// In format 2.0, a lookup decompresses its whole page.
			if w.pageBytes, w.mostBytes, out.Compress = job.pageBytes(2), oldSize+oldSize/20, compress; compress && job.Output.Version.CompressesWholePages() {
				w.pageBytes = 256 << 10
			}
			w.sets.Reserve(0, int(min(int64(w.pageBytes+scanBytes), w.mostBytes)))
			w.regrouper = newRegrouper(job, l.sized, w.addSet)
			return w.writeAll(ctx, files)
		})
	}
	// Sets that are spread over more fragments have more headers, which compress well.
	if err := write(false); !errors.Is(err, errGrown) {
		return err
	}
	job.Tally.reset()
	return write(true)
}

type setsWriter struct {
	*regrouper
	out        *newFile
	keys, sets *array.Array
	// waiting has, from its row next on, the keys whose sets are being translated.
	waiting     *array.Array
	next, count int
	pageBytes   int
	mostBytes   int64
}

func (w *setsWriter) writeAll(ctx context.Context, files []*file) (err error) {
	if len(files) == 1 {
		err = files[0].each(ctx, func(batch []*array.Array) error {
			for row := range batch[0].Len {
				if err := w.add(ctx, 0, batch[1].Value(row)); err != nil {
					return errs.At(err, "%s", files[0].Name())
				}
				w.endKey(batch[0], row)
			}
			return nil
		}, 0, 1)
	} else {
		err = w.merge(ctx, files)
	}
	if err != nil {
		return err
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	if files[0].metadata(nullListsKey) != "" {
		nulls, err := translateGlobalSets(ctx, w.job, files, nullListsKey)
		if err != nil {
			return err
		}
		w.out.addGlobalSet(nullListsKey, nulls)
	}
	if w.out.metadata[setCountKey] != nil {
		w.out.metadata[setCountKey] = fmt.Appendf(nil, `{"num_bitmaps":%d}`, w.count)
	}
	return w.writePage()
}

func (w *setsWriter) endKey(keys *array.Array, row int) {
	if w.next > 0 {
		w.waiting, w.next = w.waiting.Slice(w.next, w.waiting.Len), 0
	}
	w.waiting.AppendRange(keys, row, row+1)
	w.end()
}

// addSet leaves out a key that has no row left.
func (w *setsWriter) addSet() error {
	set := &w.regrouper.out
	if set.Entries > 0 {
		w.keys.AppendRange(w.waiting, w.next, w.next+1)
		w.sets.AppendValue(set.Data)
		w.count++
	}
	if w.next, set.Data = w.next+1, set.Data[:0]; w.keys.Size()+w.sets.Size() < w.pageBytes {
		return nil
	}
	return w.writePage()
}

func (w *setsWriter) writePage() error {
	err := w.out.pages(w.keys, w.sets)
	if err == nil && !w.out.Compress && w.out.Size() > w.mostBytes {
		return errGrown
	}
	return err
}

// merge sorts all keys, since old files have them in no order.
func (w *setsWriter) merge(ctx context.Context, files []*file) error {
	type place struct{ input, row int }
	var places []place
	keys, cursors := make([]*array.Array, len(files)), make([]setCursor, len(files))
	for i, f := range files {
		var err, setsErr error
		keys[i], err = f.readAll(ctx, 0)
		cursors[i].sets = array.New(f.columns[1])
		if cursors[i].column, setsErr = f.OpenColumn(ctx, f.columns, 1); err != nil || setsErr != nil {
			return cmp.Or(err, setsErr)
		}
		for row := range keys[i].Len {
			places = append(places, place{i, row})
		}
	}
	byKey := func(a, b place) int { return array.Compare(keys[a.input], a.row, keys[b.input], b.row) }
	slices.SortFunc(places, byKey)
	for i, p := range places {
		set, err := cursors[p.input].at(ctx, p.row)
		if err == nil {
			err = errs.At(w.add(ctx, p.input, set), "%s", files[p.input].Name())
		}
		if err != nil {
			return err
		}
		if i+1 == len(places) || byKey(p, places[i+1]) != 0 {
			w.endKey(keys[p.input], p.row)
		}
	}
	return nil
}

// setCursor reads ahead while it is asked for sets in their order.
type setCursor struct {
	column *lancefile.Column
	sets   *array.Array
	first  int
}

func (c *setCursor) at(ctx context.Context, row int) ([]byte, error) {
	if end := c.first + c.sets.Len; row < c.first || row >= end {
		n := 1
		if c.first = row; row == end {
			n = c.column.RowsWithin(int64(row), scanBytes/2)
		}
		if err := c.column.Read(ctx, c.sets.Reset(), int64(row), n); err != nil {
			return nil, err
		}
	}
	return c.sets.Value(row - c.first), nil
}

func (l setLayout) scan(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	f, err := l.open(ctx, s)
	if err != nil {
		return err
	}
	defer f.Close()
	var scanner rowset.Scanner
	buffer := make([]uint64, scanBytes/8)
	nulls, err := f.globalSet(ctx, nullListsKey)
	if err == nil && nulls != nil {
		err = errs.At(visitSet(&scanner, buffer, s, nulls, true, visit), "%s", f.Name())
	}
	if err != nil {
		return err
	}
	return f.each(ctx, func(batch []*array.Array) (err error) {
		for row := 0; err == nil && row < batch[0].Len; row++ {
			err = visitSet(&scanner, buffer, s, batch[0].Value(row), l.sized, visit)
		}
		return errs.At(err, "%s", f.Name())
	}, 1)
}
