package table

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
)

// BlobColumn is a blob field, with only what leads to it in its column.
type BlobColumn struct{ Column, Field *array.Type }

// HasBlobFields reports whether the schema marks any field as a blob.
func (s *Snapshot) HasBlobFields() bool {
	return slices.ContainsFunc(s.Manifest.Fields, lancefile.IsBlobField)
}

// BlobColumns returns all blob fields of the schema, to be read as descriptors.
// It has those of an unknown type too, so that a scan of one fails where it has data.
func (s *Snapshot) BlobColumns() (found []BlobColumn, err error) {
	// Most tables have none, and a schema that cannot be parsed is then no obstacle.
	if !s.HasBlobFields() {
		return nil, nil
	}
	columns, err := s.Columns()
	if err != nil {
		return nil, err
	}
	for i, column := range columns {
		columns[i] = lancefile.WithBlobs(column, array.BlobDescriptors)
	}
	for _, field := range array.Fields(columns...) {
		if lancefile.IsBlobField(field) {
			place := FindField(columns, field.Id)
			found = append(found, BlobColumn{place.Column, place.Field})
		}
	}
	return found, nil
}

// BlobScan is some rows of one blob field of a fragment.
type BlobScan struct {
	BlobColumn
	Fragment *pb.DataFragment
	// Rows are ranges of offsets, each as its first and its end. Nil stands for all.
	Rows [][2]int64
	// Deleted, unless nil, are passed over. Stock cleanup removes the managed blobs of deleted rows.
	Deleted *roaring.Bitmap
}

const blobBatchBytes = 256 << 10

// EachBlobs hands visit the blobs that are not null, in batches, with their data file.
func (s *Snapshot) EachBlobs(
	ctx context.Context, scan BlobScan, visit func(*pb.DataFile, []lancefile.Blob) error,
) error {
	file := BlobFile(scan.Fragment, scan.Field)
	if file == nil {
		return nil
	}
	reader, err := s.OpenFragment(ctx, scan.Fragment, scan.Column)
	if err != nil {
		return err
	}
	defer reader.Close()
	if scan.Rows == nil {
		scan.Rows = [][2]int64{{0, int64(scan.Fragment.PhysicalRows)}}
	}
	for _, rows := range scan.Rows {
		scanner := reader.Scanner(rows[0], rows[1], blobBatchBytes)
		err := scanner.Each(ctx, func() error {
			batch := scanner.Batch[0]
			if scan.Deleted != nil {
				batch = nullDeleted(batch, scan.Deleted, scanner.First)
			}
			values := lancefile.BlobArrays(batch)[0]
			blobs, err := lancefile.BlobsIn(values, 0, values.Len)
			if err != nil {
				return err
			}
			return visit(file, blobs)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
