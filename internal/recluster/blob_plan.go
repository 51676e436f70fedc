package recluster

import (
	"context"
	"errors"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// copiesSidecar reports whether moving a blob of a data file is expected to copy bytes that lie outside that file.
// Those count towards the size of a fragment, so that targets, tasks and budgets go by what a move writes.
func copiesSidecar(s *table.Snapshot, file *pb.DataFile, kind lancefile.BlobKind) bool {
	if kind != lancefile.DedicatedBlob {
		return kind == lancefile.PackedBlob
	}
	location, err := s.DataPath(file)
	return err == nil && store.IsRemote(location)
}

// sidecarBytes estimates, from the descriptors of some rows, what moving a fragment copies besides its data files.
func (p *planner) sidecarBytes(ctx context.Context, fragment *pb.DataFragment) (int64, error) {
	if p.AdoptsSidecars() {
		return 0, nil
	}
	columns, err := p.BlobColumns()
	if err != nil {
		return 0, ignoreUnsupported(err)
	}
	var bytes float64
	for _, column := range columns {
		if !lancefile.IsBlobV2(column.Field) {
			continue
		}
		rows, weight := blobSample(int64(fragment.PhysicalRows))
		scan := table.BlobScan{BlobColumn: column, Fragment: fragment, Rows: rows}
		err := p.EachBlobs(ctx, scan, func(file *pb.DataFile, blobs []lancefile.Blob) error {
			for _, blob := range blobs {
				if copiesSidecar(p.Snapshot, file, blob.Kind) {
					bytes += weight * float64(blob.Size)
				}
			}
			return nil
		})
		if err != nil {
			return 0, ignoreUnsupported(err)
		}
	}
	// Damaged descriptors must not make the sums of sizes overflow.
	const mostBytes = 1 << 50
	return int64(min(bytes, mostBytes)), nil
}

// ignoreUnsupported is for a fragment that is refused if it is to move.
func ignoreUnsupported(err error) error {
	if errors.Is(err, errs.ErrUnsupported) {
		return nil
	}
	return err
}

// blobSample returns evenly spread ranges of a fragment's rows, and how many rows each of theirs stands for.
func blobSample(rows int64) (ranges [][2]int64, weight float64) {
	const count, each = 8, 2048
	if rows <= count*each {
		return nil, 1
	}
	for i := range int64(count) {
		first := (rows - each) * (2*i + 1) / (2 * count)
		ranges = append(ranges, [2]int64{first, first + each})
	}
	return ranges, float64(rows) / (count * each)
}

// checkBlobsCanMove refuses blobs of version 1 that would go from the root to a base.
// Stock Lance looks for those in the root, wherever their data file is.
func (p *planner) checkBlobsCanMove(sources []uint32, columns []*array.Type) error {
	if p.baseOf(p.Fragment(sources[0])) == nil {
		return nil
	}
	for _, field := range slices.DeleteFunc(lancefile.BlobFields(columns...), lancefile.IsBlobV2) {
		for _, fragment := range fragmentsOf(p.Snapshot, sources) {
			if file := table.BlobFile(fragment, field); file != nil && file.BaseId == nil {
				return errs.Unsupported("%s: the rows of fragment %d belong in a data base, where stock Lance "+
					"would not find the blobs of version 1 in %q", p.Snapshot, fragment.Id, field.Name())
			}
		}
	}
	return nil
}

// sizedBytes is what a finished destination counts against a target size.
func (d *destination) sizedBytes() int64 {
	if d.blobs == nil {
		return d.stored.Bytes
	}
	return d.stored.Bytes + d.blobs.sized
}

// payloadBytesOfRow is what the blobs of a destination's row add to its sizedBytes.
func (t *writeTask) payloadBytesOfRow(file *pb.DataFile, columns []*array.Array, row int) (bytes int64) {
	for _, column := range columns {
		bytes += t.payloadBytes(file, column, row, row+1)
	}
	return bytes
}

func (t *writeTask) payloadBytes(file *pb.DataFile, rows *array.Array, from, to int) (bytes int64) {
	switch {
	case rows.Blobs != array.NoBlobs:
		blobs, _ := lancefile.BlobsIn(rows, from, to) // they were just read from a file, so they are whole
		for _, blob := range blobs {
			if blob.Kind == lancefile.InlineBlob || copiesSidecar(t.read, file, blob.Kind) {
				bytes += int64(blob.Size)
			}
		}
	case rows.Kind == array.List:
		return t.payloadBytes(file, rows.Items[0], rows.Offsets[from], rows.Offsets[to])
	default:
		each := max(rows.Width, 1)
		for _, child := range rows.Items {
			bytes += t.payloadBytes(file, child, from*each, to*each)
		}
	}
	return bytes
}
