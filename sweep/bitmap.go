package sweep

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/internal/cast"
)

// Bitmap returns the translations of a set of addresses, without deleted rows.
// The result is new, and addresses is only read.
func (t *Translator) Bitmap(ctx context.Context, addresses *roaring64.Bitmap) (*roaring64.Bitmap, error) {
	const bytesPerAddress = 24
	w := t.worker()
	defer t.workers.Put(w)
	most := min(max(t.memory/bytesPerAddress, 1<<16), 1<<24)
	w.addresses = cast.Sized(w.addresses, int(min(addresses.GetCardinality(), uint64(most))))
	result := roaring64.New()
	for iterator := addresses.ManyIterator(); ; {
		batch := w.addresses[:iterator.NextMany(w.addresses)]
		if len(batch) == 0 {
			return result, nil
		}
		if err := t.Batch(ctx, batch, batch); err != nil {
			return nil, err
		}
		// Through the stored form, the result's containers share one allocation.
		w.encoded = w.grouper.AppendTreemap(w.encoded[:0], batch)
		translated := roaring64.New()
		if _, err := translated.FromUnsafeBytes(append([]byte(nil), w.encoded...)); err != nil {
			return nil, err
		}
		if result.IsEmpty() {
			result = translated
		} else {
			result.Or(translated)
		}
	}
}
