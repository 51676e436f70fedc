package table

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/parallel"
)

// CheckBlobs fails unless each blob of a fragment's live rows lies within a file that is there.
// It does not look for external ones. Of each field that it cannot read, it returns the reason.
func (s *Snapshot) CheckBlobs(
	ctx context.Context, fragment *pb.DataFragment, deleted *roaring.Bitmap,
) (unreadable []string, err error) {
	columns, err := s.BlobColumns()
	if errors.Is(err, errs.ErrUnsupported) {
		return []string{err.Error()}, nil
	}
	if err != nil {
		return nil, err
	}
	for _, column := range columns {
		scan := BlobScan{BlobColumn: column, Fragment: fragment, Deleted: deleted}
		err := s.EachBlobs(ctx, scan, func(file *pb.DataFile, blobs []lancefile.Blob) error {
			return s.checkPresent(ctx, file, blobs)
		})
		if errors.Is(err, errs.ErrUnsupported) {
			unreadable = append(unreadable, err.Error())
		} else if err != nil {
			return nil, errs.At(err, "blob field %q", column.Field.Name())
		}
	}
	return unreadable, nil
}

func (s *Snapshot) checkPresent(ctx context.Context, file *pb.DataFile, blobs []lancefile.Blob) error {
	ends := map[string]int64{}
	for _, blob := range blobs {
		if blob.Kind == lancefile.ExternalBlob || blob.Size == 0 {
			continue
		}
		if blob.Kind >= lancefile.ManagedBlob && !s.HasManagedBlobs() {
			return errs.Corrupt("%s has managed blobs, but the table has not opted in to those with %s=true, "+
				"so stock cleanup would delete their payloads", file.Path, managedBlobsKey)
		}
		payload, err := s.Locate(file, blob)
		if err != nil {
			return err
		}
		ends[payload.Path] = max(ends[payload.Path], payload.Offset+payload.Size)
	}
	paths := slices.Sorted(maps.Keys(ends))
	return parallel.Do(ctx, parallel.IOConcurrency, len(paths), func(_, i int) error {
		size, err := s.Store.Size(ctx, paths[i])
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Corrupt("%s is missing", paths[i])
		}
		if err != nil {
			return err
		}
		return checkBlobEnd(paths[i], size, ends[paths[i]])
	})
}

func checkBlobEnd(location string, size, end int64) error {
	if end > size {
		return errs.Corrupt("%s has %d bytes, but a blob in it ends at %d", location, size, end)
	}
	return nil
}
