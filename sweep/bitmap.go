package sweep

import (
	"bytes"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/mem"
)

// Bitmap returns the translations of a set of addresses, without deleted rows.
// The result is new, and addresses is only read.
func (t *Translator) Bitmap(ctx context.Context, addresses *roaring64.Bitmap) (*roaring64.Bitmap, error) {
	w := takeWorker()
	iterator := addresses.ManyIterator()
	encoded, err := t.appendSet(ctx, w, w.encoded[:0], addresses.GetCardinality(), iterator.NextMany)
	if err != nil {
		return nil, err
	}
	w.encoded = encoded
	// Through the stored form, the result's containers share one allocation.
	result := roaring64.New()
	_, err = result.FromUnsafeBytes(bytes.Clone(w.encoded))
	idle.Put(w)
	return result, err
}

// AppendBitmap is Bitmap for the portable 64-bit Roaring form, the "treemap" that
// Lance stores. It appends the translation of src to dst, and is much the quicker
// for a set that spreads thinly over many destinations.
func (t *Translator) AppendBitmap(ctx context.Context, dst, src []byte) ([]byte, error) {
	w := takeWorker()
	size, err := w.scanner.Reset(src)
	if err != nil {
		return nil, err
	}
	dst, err = t.appendSet(ctx, w, dst, size, w.scanner.Next)
	if err != nil {
		return nil, err
	}
	idle.Put(w)
	return dst, nil
}

// appendSet translates the size addresses that next yields. After an error the
// worker's grouper is not empty, so the worker must not be used again.
func (t *Translator) appendSet(
	ctx context.Context, w *worker, dst []byte, size uint64, next func([]uint64) int,
) ([]byte, error) {
	const bytesPerAddress = 24
	perRound := uint64(min(max(t.memory/bytesPerAddress, pieceSize), 1<<24))
	// Tables need no large batches, and small ones stay in the cache.
	perBatch := perRound
	if t.ranks != nil || !slices.ContainsFunc(t.stages, func(s *stage) bool { return s.dense.Load() == nil }) {
		perBatch = 8 * stride
	}
	w.addresses = mem.Sized(w.addresses, int(min(size, perBatch)))
	var rounds rowset.Union
	var done, inRound uint64
	for done < size {
		batch := w.addresses[:next(w.addresses)]
		if err := t.Batch(ctx, batch, batch); err != nil {
			return nil, err
		}
		w.grouper.Add(batch)
		done += uint64(len(batch))
		inRound += uint64(len(batch))
		if size > perRound && (inRound >= perRound || done == size) {
			w.grouper.Drain(rounds.Add)
			inRound = 0
		}
	}
	if size > perRound {
		return rounds.AppendTreemap(dst)
	}
	return w.grouper.AppendTreemap(dst), nil
}
