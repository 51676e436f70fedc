package reindex

import (
	"io"
	"os"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/store"
)

// offsetsFunc returns some offsets in a fragment, which the caller may change. Goroutines may share it.
type offsetsFunc func(fragment uint32) (*roaring.Bitmap, error)

// TracedRows says where the rows of each segment of a [BuiltSet] are now. That takes up to a bit for each row and
// segment, so it lies in a scratch file, which goes when this is collected.
type TracedRows struct {
	file   *os.File
	size   int64
	places map[tracedKey]store.Range
}

type tracedKey struct {
	segment  int
	fragment uint32
}

// NewTracedRows returns one without rows.
func NewTracedRows() (*TracedRows, error) {
	file, err := store.ScratchFile()
	if err != nil {
		return nil, err
	}
	return &TracedRows{file: file, places: map[tracedKey]store.Range{}}, nil
}

// Add takes all the rows that a segment has in some fragments.
func (t *TracedRows) Add(segment int, rows rowset.Union) error {
	for fragment, offsets := range rows {
		offsets.RunOptimize()
		data, err := offsets.ToBytes()
		if err != nil {
			return err
		}
		if _, err := t.file.WriteAt(data, t.size); err != nil {
			return err
		}
		t.places[tracedKey{segment, fragment}] = store.Range{Offset: t.size, Size: int64(len(data))}
		t.size += int64(len(data))
	}
	return nil
}

func (t *TracedRows) of(segment int) offsetsFunc {
	return func(fragment uint32) (*roaring.Bitmap, error) {
		offsets := roaring.New()
		place, found := t.places[tracedKey{segment, fragment}]
		if !found {
			return offsets, nil
		}
		_, err := offsets.ReadFrom(io.NewSectionReader(t.file, place.Offset, place.Size))
		return offsets, err
	}
}
