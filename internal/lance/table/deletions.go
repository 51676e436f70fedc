package table

import (
	"context"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/rowmap"
)

// A deletion file holds all deleted offsets of one fragment: as an Arrow IPC file
// with one uint32 column, or as a portable Roaring bitmap. From Lance 15 on, the
// manifest may hold that bitmap itself, and then there is no file.

// DeletionPath returns the location of a fragment's deletion file.
func (s *Snapshot) DeletionPath(fragment uint64, file *pb.DeletionFile) (string, error) {
	suffix := "arrow"
	if file.FileType == pb.DeletionFile_BITMAP {
		suffix = "bin"
	} else if file.FileType != pb.DeletionFile_ARROW_ARRAY {
		return "", errs.Unsupported("%s: fragment %d: deletion file type %d is not supported",
			s, fragment, file.FileType)
	}
	return s.locate(file.BaseId, DeletionsDir, fmt.Sprintf("%d-%d-%d.%s", fragment, file.ReadVersion, file.Id, suffix))
}

// Deletions returns the deleted offsets of a fragment.
func (s *Snapshot) Deletions(ctx context.Context, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	file := fragment.DeletionFile
	if file == nil {
		return roaring.New(), nil
	}
	rows, err := s.PhysicalRows(ctx, fragment)
	if err != nil {
		return nil, err
	}
	if file.Inline != nil {
		deleted, err := decodeCounted(file.Inline, pb.DeletionFile_BITMAP, rows, file.NumDeletedRows)
		return deleted, errs.At(err, "%s: the inline deletions of fragment %d", s, fragment.Id)
	}
	path, err := s.DeletionPath(fragment.Id, file)
	if err != nil {
		return nil, err
	}
	// Even one batch per row would not make a file larger than this.
	limit := 1<<20 + 512*int64(rows)
	data, err := store.ReadAll(ctx, s.Store, path, limit)
	if err != nil {
		return nil, err
	}
	deleted, err := decodeCounted(data, file.FileType, rows, file.NumDeletedRows)
	return deleted, errs.At(err, "%s", path)
}

// decodeCounted checks deletions against the manifest's count of them, which old writers left at zero.
func decodeCounted(data []byte, kind pb.DeletionFile_Type, rows, count uint64) (*roaring.Bitmap, error) {
	deleted, err := decodeDeletions(data, kind, rows)
	if err != nil {
		return nil, err
	}
	if count != 0 && deleted.GetCardinality() != count {
		return nil, errs.Corrupt("%d deleted rows, but the manifest says %d", deleted.GetCardinality(), count)
	}
	return deleted, nil
}

func decodeDeletions(data []byte, kind pb.DeletionFile_Type, rows uint64) (deleted *roaring.Bitmap, err error) {
	if kind == pb.DeletionFile_BITMAP {
		deleted, err = rowset.Parse(data)
	} else {
		deleted = roaring.New()
		err = numfile.EachOffset(data, rows, deleted.AddMany)
	}
	if err != nil {
		return nil, err
	}
	if !deleted.IsEmpty() && uint64(deleted.Maximum()) >= rows {
		return nil, errs.Corrupt("row %d is marked deleted, but the fragment has %d rows", deleted.Maximum(), rows)
	}
	return deleted, nil
}

// EachDeletions hands visit the deleted offsets of fragments, in their order. In a bucket it reads ahead.
func (s *Snapshot) EachDeletions(
	ctx context.Context, fragments []*pb.DataFragment, visit func(*pb.DataFragment, *roaring.Bitmap) error,
) error {
	const memory = 256 << 20 // of which the scans take a thirty-second
	return s.ScanFragments(ctx, memory, fragments, nil, true).Each(ctx, 1, func(_, i int, scan Scan) error {
		return visit(fragments[i], scan.Deleted)
	})
}

// Sources returns fragments, in the given order, with their deletions.
func (s *Snapshot) Sources(ctx context.Context, ids []uint32) ([]rowmap.Source, error) {
	sources := make([]rowmap.Source, len(ids))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(ids), func(_, i int) error {
		fragment := s.Fragment(ids[i])
		if fragment == nil {
			return errs.Invalid("%s has no fragment %d", s, ids[i])
		}
		rows, err := s.PhysicalRows(ctx, fragment)
		if err != nil {
			return err
		}
		deleted, err := s.Deletions(ctx, fragment)
		sources[i] = rowmap.Source{ID: ids[i], Rows: uint32(rows), Deleted: deleted}
		return err
	})
	return sources, err
}

// FragmentIDs returns the ids of fragments, in their order.
func FragmentIDs(fragments []*pb.DataFragment) []uint32 {
	ids := make([]uint32, len(fragments))
	for i, fragment := range fragments {
		ids[i] = uint32(fragment.Id)
	}
	return ids
}
