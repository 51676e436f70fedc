package keystats

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// glanceRows is within how many rows most fragments that are not sorted show it.
const glanceRows = 1024

// fallsAtOnce reports whether a fragment's first rows show that it is not sorted. It reads only their deletions,
// since all of a large fragment's would be most of the time of a plan, which runs alone. False proves nothing.
func (r Reader) fallsAtOnce(
	ctx context.Context, fragment *pb.DataFragment, reader *table.FragmentReader,
) (bool, error) {
	deleted, err := r.firstDeletions(ctx, fragment)
	if err != nil || deleted == nil {
		return false, err
	}
	s := &boundsScan{keys: r.Keys, curve: r.Curve, reader: reader, deleted: deleted, mustRise: true}
	err = s.read(ctx, 0, glanceRows)
	if errors.Is(err, errFell) {
		return true, nil
	}
	return false, err
}

// firstDeletions returns nil where it is as well to read them all.
func (r Reader) firstDeletions(ctx context.Context, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	file := fragment.DeletionFile
	if file == nil || file.Inline != nil || file.FileType != pb.DeletionFile_BITMAP {
		return nil, nil
	}
	path, err := r.Snapshot.DeletionPath(fragment.Id, file)
	// In a bucket the second request would cost more than the bytes.
	if err != nil || store.IsRemote(path) || fragment.PhysicalRows <= rowset.LowEnd {
		return nil, err
	}
	stored, err := r.Snapshot.Store.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	start := make([]byte, min(stored.Size(), rowset.LowBytes(fragment.PhysicalRows)))
	if err := stored.ReadRange(ctx, start, 0); err != nil {
		return nil, err
	}
	deleted, err := rowset.ParseLow(start)
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, nil // reading the whole file tells whether it is damaged
	}
	return deleted, err
}
