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
	"github.com/rowremap/remap/internal/pick"
)

// measure fills in a fragment's sizes. It reads the metadata of its files only if its rows are large,
// or if their size would mislead a target in bytes.
func (p *planner) measure(ctx context.Context, f *pick.Fragment) (err error) {
	fragment := p.Fragment(f.ID)
	f.Bytes, err = p.storedBytes(ctx, fragment)
	if err != nil {
		return err
	}
	if p.TargetBytes > 0 && p.mayWasteMuch(fragment, f.Bytes) {
		f.WastedBytes, err = p.wastedBytes(ctx, fragment, f.Bytes)
		if err != nil {
			return err
		}
	}
	rows := int64(fragment.PhysicalRows)
	if rows == 0 || f.Bytes <= rows*lancefile.FairRowBytes {
		return nil
	}
	largest, err := p.largestStrings(ctx, fragment)
	if err != nil {
		return err
	}
	// Rows differ in size, and a destination that turns out too large is written twice.
	fitting := lancefile.RowsThatFit(largest / rows)
	f.MostRows = fitting - fitting/4
	return nil
}

// mayWasteMuch reports whether a fragment is so small that its footers weigh much, or has dropped columns.
func (p *planner) mayWasteMuch(fragment *pb.DataFragment, bytes int64) bool {
	const littleForAField = 8 << 10
	hasDropped := func(file *pb.DataFile) bool {
		return slices.ContainsFunc(file.Fields, func(id int32) bool { return !p.inSchema[id] })
	}
	return bytes < littleForAField*int64(len(p.inSchema)) || slices.ContainsFunc(fragment.Files, hasDropped)
}

// wastedBytes returns how many of a fragment's bytes lie outside the pages of the table's columns.
func (p *planner) wastedBytes(ctx context.Context, fragment *pb.DataFragment, bytes int64) (int64, error) {
	columns, err := columnsOf(p.Snapshot, []uint32{uint32(fragment.Id)})
	if errors.Is(err, errs.ErrUnsupported) {
		return 0, nil // it is refused if it is to move
	}
	if err != nil {
		return 0, err
	}
	if slices.ContainsFunc(columns, lancefile.HasBlobs) {
		return 0, nil // those lie outside the pages
	}
	reader, err := p.OpenFragment(ctx, fragment, columns...)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for _, used := range reader.ColumnBytes {
		bytes -= used
	}
	return max(bytes, 0), nil
}

// storedBytes is the size of a fragment's data files, and of the payloads that a move would copy beside them.
func (p *planner) storedBytes(ctx context.Context, fragment *pb.DataFragment) (total int64, err error) {
	for _, file := range fragment.Files {
		path, err := p.DataPath(file)
		if err != nil {
			return 0, err
		}
		size := int64(file.FileSizeBytes)
		if size == 0 { // old writers left it out
			size, err = p.Store.Size(ctx, path)
			if err != nil {
				return 0, err
			}
		}
		total += size
	}
	sidecars, err := p.sidecarBytes(ctx, fragment)
	return total + sidecars, err
}

// largestStrings returns the stored bytes of a fragment's largest field of strings with 32-bit offsets.
func (p *planner) largestStrings(ctx context.Context, fragment *pb.DataFragment) (largest int64, err error) {
	columns, err := columnsOf(p.Snapshot, []uint32{uint32(fragment.Id)})
	if errors.Is(err, errs.ErrUnsupported) {
		return 0, nil // it is refused if it is to move
	}
	if err != nil {
		return 0, err
	}
	var fields []*array.Type
	for _, column := range columns {
		for _, id := range lancefile.NarrowStrings(column) {
			fields = append(fields, table.FindField(columns, id).Column)
		}
	}
	reader, err := p.OpenFragment(ctx, fragment, fields...)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for _, bytes := range reader.ColumnBytes {
		largest = max(largest, bytes)
	}
	return largest, nil
}
