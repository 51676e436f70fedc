package table

import (
	"context"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/column"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rowset"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// A deletion file holds all deleted offsets of one fragment: as an Arrow IPC file
// with one uint32 column, or as a portable Roaring bitmap.

// DeletionPath returns the location of a fragment's deletion file.
func (s *Snapshot) DeletionPath(fragment uint64, file *pb.DeletionFile) (string, error) {
	suffix := "arrow"
	if file.FileType == pb.DeletionFile_BITMAP {
		suffix = "bin"
	} else if file.FileType != pb.DeletionFile_ARROW_ARRAY {
		return "", fault.Unsupported("%s: fragment %d: deletion file type %d is not supported", s, fragment, file.FileType)
	}
	return s.locate(file.BaseId, DeletionsDir, fmt.Sprintf("%d-%d-%d.%s", fragment, file.ReadVersion, file.Id, suffix))
}

// Deletions returns the deleted offsets of a fragment.
func (s *Snapshot) Deletions(ctx context.Context, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	file := fragment.DeletionFile
	if file == nil {
		return roaring.New(), nil
	}
	path, err := s.DeletionPath(fragment.Id, file)
	if err != nil {
		return nil, err
	}
	// Even one batch per row would not make a file larger than this.
	limit := 1<<20 + 512*int64(fragment.PhysicalRows)
	data, err := store.ReadAll(ctx, s.Store, path, limit)
	if err != nil {
		return nil, err
	}
	deleted, err := decodeDeletions(data, file.FileType, fragment.PhysicalRows)
	if err == nil && file.NumDeletedRows != 0 && deleted.GetCardinality() != file.NumDeletedRows {
		err = fault.Corrupt("%d deleted rows, but the manifest says %d", deleted.GetCardinality(), file.NumDeletedRows)
	}
	return deleted, fault.At(err, "%s", path)
}

func decodeDeletions(data []byte, kind pb.DeletionFile_Type, rows uint64) (deleted *roaring.Bitmap, err error) {
	if kind == pb.DeletionFile_BITMAP {
		deleted, err = rowset.Parse(data)
	} else {
		deleted = roaring.New()
		err = column.EachOffset(data, rows, deleted.AddMany)
	}
	if err == nil && !deleted.IsEmpty() && uint64(deleted.Maximum()) >= rows {
		err = fault.Corrupt("row %d is marked deleted, but the fragment has %d rows", deleted.Maximum(), rows)
	}
	return deleted, err
}

// EachDeletions hands visit the deleted offsets of fragments, in their order. In a bucket it reads ahead.
func (s *Snapshot) EachDeletions(ctx context.Context, fragments []*pb.DataFragment, visit func(*pb.DataFragment, *roaring.Bitmap) error) error {
	const memory = 256 << 20 // of which the scans take a thirty-second
	return s.ScanFragments(ctx, memory, fragments, nil, true).Each(ctx, 1, func(_, i int, scan Scan) error {
		return visit(fragments[i], scan.Deleted)
	})
}

// Sources returns fragments, in the given order, with their deletions.
func (s *Snapshot) Sources(ctx context.Context, ids []uint32) ([]rowmap.Source, error) {
	sources := make([]rowmap.Source, len(ids))
	err := parallel.Do(ctx, parallel.Waiting, len(ids), func(_, i int) error {
		fragment := s.Fragment(ids[i])
		if fragment == nil {
			return fault.Invalid("%s has no fragment %d", s, ids[i])
		}
		if err := checkRowsRecorded(fragment); err != nil {
			return fault.At(err, "%s", s)
		}
		deleted, err := s.Deletions(ctx, fragment)
		sources[i] = rowmap.Source{ID: ids[i], Rows: uint32(fragment.PhysicalRows), Deleted: deleted}
		return err
	})
	return sources, err
}

// checkRowsRecorded tells an empty fragment from one so old that it has no row count.
func checkRowsRecorded(fragment *pb.DataFragment) error {
	for _, file := range fragment.Files {
		if _, err := lancefile.VersionOf(file.FileMajorVersion, file.FileMinorVersion); err != nil && fragment.PhysicalRows == 0 {
			return fault.Unsupported("fragment %d has no recorded row count; any commit by a current Lance adds it", fragment.Id)
		}
	}
	return nil
}

// FragmentIDs returns the ids of fragments, in their order.
func FragmentIDs(fragments []*pb.DataFragment) []uint32 {
	ids := make([]uint32, len(fragments))
	for i, fragment := range fragments {
		ids[i] = uint32(fragment.Id)
	}
	return ids
}
