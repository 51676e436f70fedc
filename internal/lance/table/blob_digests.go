package table

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// digestedColumn reads blobs as values that are equal if their payloads are, wherever those lie.
// An external blob stands for itself, and is not read. Deleted rows are null, since their payloads may be gone.
type digestedColumn struct {
	lancefile.Source
	snapshot *Snapshot
	fragment *pb.DataFragment
	deleted  *roaring.Bitmap
	payloads *PayloadReader
}

const digestMemory mem.Budget = 2 << 20

// digestBlobs wraps the sources of the columns that ask for it.
func (r *FragmentReader) digestBlobs(ctx context.Context, s *Snapshot, fragment *pb.DataFragment) error {
	isDigested := func(field *array.Type) bool { return field.Blobs == array.BlobDigests }
	var payloads *PayloadReader
	for i, column := range r.columns {
		if !slices.ContainsFunc(lancefile.BlobFields(column), isDigested) {
			continue
		}
		deleted, err := s.Deletions(ctx, fragment)
		if err != nil {
			return err
		}
		if payloads == nil {
			payloads = s.NewPayloadReader(digestMemory)
		}
		r.Sources[i] = &digestedColumn{r.Sources[i], s, fragment, deleted, payloads}
	}
	return nil
}

func (d *digestedColumn) Read(ctx context.Context, dst *array.Array, first int64, n int) error {
	rows := array.New(dst.Type)
	if err := d.Source.Read(ctx, rows, first, n); err != nil {
		return err
	}
	if d.deleted != nil {
		rows = nullDeleted(rows, d.deleted, first)
	}
	for _, values := range lancefile.BlobArrays(rows) {
		file := BlobFile(d.fragment, values.Type)
		err := lancefile.ReplaceBlobs(values, func(blobs []lancefile.Blob) error { return d.digest(ctx, file, blobs) })
		if err != nil {
			return err
		}
	}
	dst.AppendRange(rows, 0, n)
	return nil
}

// digest leaves of each blob its size, and its hash in the place of its position.
func (d *digestedColumn) digest(ctx context.Context, file *pb.DataFile, blobs []lancefile.Blob) (err error) {
	payloads := make([]Payload, len(blobs))
	for i, blob := range blobs {
		if blob.Kind == lancefile.ExternalBlob {
			continue
		}
		payloads[i], err = d.snapshot.Locate(file, blob)
		if err != nil {
			return err
		}
	}
	hashes, err := d.payloads.Hash(ctx, payloads)
	if err != nil {
		return err
	}
	for i, blob := range blobs {
		blobs[i].Fragment = 0
		if blob.Kind != lancefile.ExternalBlob {
			blobs[i] = lancefile.Blob{Position: hashes[i], Size: blob.Size}
		}
	}
	return nil
}
