package index

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

var errGrown = errors.New("the file has grown")

func (l setLayout) rewrite(ctx context.Context, job *Job) error {
	return l.write(ctx, job, Whole, job.Output)
}

// write makes a file with the keys of one part. Part 0 has the null lists as well.
func (l setLayout) write(ctx context.Context, job *Job, part Part, to *Output) error {
	files, err := openEach(ctx, job.segments(), l.open)
	if err != nil {
		return err
	}
	defer closeEach(files)
	attempt := func(compress bool) error {
		return to.write(ctx, l.file, job.Output.Version, files[0], func(out *newFile) error {
			out.Compress = compress
			w, err := l.newWriter(ctx, job, part, files, out)
			if err != nil {
				return err
			}
			err = w.writeAll(ctx, files)
			if errors.Is(err, errGrown) {
				to.Quota.GiveBack(out.Size())
			}
			return err
		})
	}
	// Sets that are spread over more fragments have more headers, which compress well.
	if err := attempt(false); !errors.Is(err, errGrown) {
		return err
	}
	job.Tally.reset()
	return attempt(true)
}

// setsWriter takes keys with their old sets, and writes those that have rows left.
type setsWriter struct {
	*regrouper
	part    Part
	sources []*setSource
	// oldSize is that of the old files, and bytesRead the decoded size of what was taken from them.
	oldSize, bytesRead int64

	// waiting has, from its row next on, the keys whose sets are being translated.
	waiting *array.Array
	next    int
	// room is for what waits, together with the set at hand.
	room int

	// keys and sets are the next page.
	keys, sets *array.Array
	pageBytes  int
	count      int64
	out        *newFile
}

func (l setLayout) newWriter(
	ctx context.Context, job *Job, part Part, files []*file, out *newFile,
) (*setsWriter, error) {
	w := &setsWriter{
		part:      part,
		waiting:   array.New(out.Columns[setKeysColumn]),
		room:      max(int(job.Memory.For(mem.SetsInHand)), 1<<20),
		keys:      array.New(out.Columns[setKeysColumn]),
		sets:      array.New(out.Columns[setsColumn]),
		pageBytes: job.pageBytes(2),
		out:       out,
	}
	w.regrouper = newRegrouper(job, l.sized, w.addNewSet)
	for _, f := range files {
		source, err := newSetSource(ctx, f, job)
		if err != nil {
			return nil, err
		}
		w.sources = append(w.sources, source)
		w.oldSize += f.Size()
	}
	if out.Compress && job.Output.Version.CompressesWholePages() {
		w.pageBytes = 256 << 10 // since each lookup decompresses one
	}
	w.sets.Reserve(0, int(min(int64(w.pageBytes+scanBytes), withLeeway(w.oldSize))))
	return w, nil
}

func (w *setsWriter) writeAll(ctx context.Context, files []*file) error {
	addSets := w.addInOrder
	if w.job.sortedKeys {
		addSets = w.addSorted
	} else if len(w.sources) > 1 {
		addSets = w.addMerged
	}
	if err := addSets(ctx); err != nil {
		return err
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	if w.part.Number > 0 {
		delete(w.out.metadata, nullListsKey)
	} else if slices.ContainsFunc(files, (*file).recordsNullLists) {
		nulls, err := translateGlobalSets(ctx, w.job, files, nullListsKey)
		if err != nil {
			return err
		}
		w.out.addGlobalSet(nullListsKey, nulls)
	}
	w.out.noteSetCount(w.count)
	return w.writePage()
}

func (f *newFile) noteSetCount(count int64) {
	if f.metadata[setCountKey] != nil {
		f.metadata[setCountKey] = fmt.Appendf(nil, `{"num_bitmaps":%d}`, count)
	}
}

// addInOrder takes the keys of a single input as they are stored.
func (w *setsWriter) addInOrder(ctx context.Context) error {
	source := w.sources[0]
	rows := rowRange{source.firstRowOf(w.part), source.firstRowOf(Part{w.part.Number + 1, w.part.Of})}
	scanner := source.scan(rows, source.keys, source.sets)
	return scanner.Each(ctx, func() error {
		keys, sets := scanner.Batch[0], scanner.Batch[1]
		for i := range keys.Len {
			if err := w.addOldSet(ctx, 0, scanner.First+int64(i), sets.Value(i)); err != nil {
				return err
			}
			w.endKey(keys, i)
		}
		return nil
	})
}

// addOldSet adds the set in a row of an input to the current key.
func (w *setsWriter) addOldSet(ctx context.Context, input int, row int64, set []byte) error {
	// Many small sets would fill the memory with their keys before they fill a batch of addresses.
	if len(w.pieces) > 0 && w.waiting.Size()+w.piecesBytes()+copiesOfASet*len(set) > w.room {
		if err := w.flush(ctx); err != nil {
			return err
		}
		w.dropFinishedKeys()
	}
	source := w.sources[input]
	source.read.include(row)
	w.bytesRead += int64(len(set))
	if err := w.add(ctx, input, set); err != nil {
		return errs.At(err, "%s", source.Name())
	}
	return nil
}

// endKey names the key whose sets were added since the last call.
func (w *setsWriter) endKey(keys *array.Array, row int) {
	w.dropFinishedKeys()
	w.waiting.AppendRange(keys, row, row+1)
	w.end()
}

func (w *setsWriter) dropFinishedKeys() {
	if w.next > 0 {
		w.waiting = w.waiting.Slice(w.next, w.waiting.Len)
		w.next = 0
	}
}

// addNewSet takes the translated set of the next key that waits. It leaves out a key that has no row left.
func (w *setsWriter) addNewSet() error {
	set := &w.regrouper.out
	if set.Entries > 0 {
		w.keys.AppendRange(w.waiting, w.next, w.next+1)
		w.sets.AppendValue(set.Data)
		w.count++
	}
	w.next++
	set.Data = set.Data[:0]
	if w.keys.Size()+w.sets.Size() < w.pageBytes {
		return nil
	}
	return w.writePage()
}

func (w *setsWriter) writePage() error {
	w.bytesRead += int64(w.keys.Size() + 8*w.sets.Len) // keys and offsets are as large as they were
	if err := w.out.pages(w.keys, w.sets); err != nil {
		return err
	}
	if !w.out.Compress && w.out.Size() > withLeeway(w.replacedBytes()) {
		return errGrown
	}
	return nil
}

func withLeeway(bytes int64) int64 { return bytes + bytes/20 }

// replacedBytes is what the new file is measured against.
func (w *setsWriter) replacedBytes() int64 {
	if w.part == Whole {
		return w.oldSize
	}
	// A file does not tell the stored size of some rows. It is at most their decoded size, and that of their pages.
	var inPages int64
	for _, source := range w.sources {
		inPages += source.pages.bytesAround(source.read) + source.keys.StoredSize()
	}
	const padding = 4 << 10
	return min(w.bytesRead, inPages) + padding
}
