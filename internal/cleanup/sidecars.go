package cleanup

import (
	"context"
	"fmt"
	"path"

	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
)

// A folder of sidecars is needed while its data file is, or while a managed blob lies in it. Only the descriptors
// tell of the second, so they are read only if a folder is still in question.

func (r *references) noteManagedBlobs(ctx context.Context, s *table.Snapshot) error {
	if !s.HasManagedBlobs() || !r.lacksSidecars() {
		return nil
	}
	columns, err := s.BlobColumns()
	if err != nil {
		return err
	}
	for _, fragment := range s.Manifest.Fragments {
		for _, column := range columns {
			// Deleted rows count too, so that a file need be read only once for all versions.
			key := fmt.Sprint(table.BlobFile(fragment, column.Field), column.Field.Field.Id)
			scan := table.BlobScan{BlobColumn: column, Fragment: fragment}
			if err := table.CheckReadable(fragment); err != nil {
				return err
			}
			if err := r.once(key, func() error { return s.EachBlobs(ctx, scan, r.noteFolders) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *references) noteFolders(_ *pb.DataFile, blobs []lancefile.Blob) error {
	for _, blob := range blobs {
		if blob.URI != "" {
			r.note(path.Base(path.Dir(blob.URI)))
		}
	}
	return nil
}

// lacksSidecars reports whether a folder of sidecars is among the names that have not been found.
func (r *references) lacksSidecars() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, needed := range r.needed {
		if !needed && naming.IsSidecarFolder(name) {
			return true
		}
	}
	return false
}
