package table

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

// This file makes up for what old writers left out of a manifest, or got wrong.

const legacyFormat = "0.1"

// isLegacy reports whether a data file is in format 0.1. Format 2.0 began as 0.3.
func isLegacy(file *pb.DataFile) bool {
	return file.FileMajorVersion == 0 && file.FileMinorVersion < 3
}

// completeFormat names the file format as stock Lance takes it. Before 0.16 a manifest
// had none, and 0.16 could record 0.1 for a table whose files are all newer.
func completeFormat(manifest *pb.Manifest) {
	if manifest.DataFormat != nil && manifest.DataFormat.Version != legacyFormat {
		return
	}
	formats := map[string]bool{}
	for _, fragment := range manifest.Fragments {
		for _, file := range fragment.Files {
			formats[formatOf(file)] = true
		}
	}
	format := legacyFormat
	if len(formats) == 0 && manifest.DataFormat == nil && manifest.WriterFeatureFlags&flagFormatV2 != 0 {
		format = "2.2" // the default of Lance 12 to 15
	}
	if len(formats) == 1 {
		for only := range formats {
			format = only
		}
	}
	manifest.DataFormat = &pb.DataStorageFormat{FileFormat: "lance", Version: format}
}

func formatOf(file *pb.DataFile) string {
	switch {
	case isLegacy(file):
		return legacyFormat
	case file.FileMajorVersion == 0:
		return "2.0"
	}
	return fmt.Sprintf("%d.%d", file.FileMajorVersion, file.FileMinorVersion)
}

// PhysicalRows counts a fragment's rows, deleted ones too. It asks the data file where the manifest
// cannot be trusted: Lance 0.7 recorded no count, and 0.8, which did not name itself, a wrong one.
func (s *Snapshot) PhysicalRows(ctx context.Context, fragment *pb.DataFragment) (uint64, error) {
	trusted := fragment.PhysicalRows > 0 && s.Manifest.WriterVersion != nil
	if trusted || len(fragment.Files) == 0 || !isLegacy(fragment.Files[0]) {
		return fragment.PhysicalRows, nil
	}
	path, err := s.DataPath(fragment.Files[0])
	if err != nil {
		return 0, err
	}
	return legacyRowsAt(ctx, s.Store, path)
}

func legacyRowsAt(ctx context.Context, s store.Store, path string) (uint64, error) {
	file, err := s.Open(ctx, path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	rows, err := legacyRows(ctx, file)
	return rows, errs.At(err, "%s", path)
}

// maxLegacyMetadataBytes is enough for millions of batches.
const maxLegacyMetadataBytes = 64 << 20

// legacyRows counts the rows of a data file in format 0.1. It ends as a manifest file does,
// but the position in its footer is that of a LegacyFileMetadata.
func legacyRows(ctx context.Context, file store.File) (uint64, error) {
	end := file.Size() - manifestFooterSize
	if end < 0 {
		return 0, errs.Corrupt("not a data file, or cut short: it has %d bytes", file.Size())
	}
	footer := make([]byte, manifestFooterSize)
	if err := file.ReadRange(ctx, footer, end); err != nil {
		return 0, err
	}
	if string(footer[manifestFooterSize-len(manifestMagic):]) != manifestMagic {
		return 0, errs.Corrupt("not a data file, or cut short: it does not end in %q", manifestMagic)
	}
	position := binary.LittleEndian.Uint64(footer)
	if position > uint64(end) || uint64(end)-position > maxLegacyMetadataBytes {
		return 0, errs.Corrupt("its metadata cannot be at position %d of %d bytes", position, file.Size())
	}
	tail := make([]byte, uint64(end)-position)
	if err := file.ReadRange(ctx, tail, int64(position)); err != nil {
		return 0, err
	}
	var metadata pb.LegacyFileMetadata
	if err := decodeSection(tail, 0, &metadata); err != nil {
		return 0, errs.At(err, "metadata")
	}
	if len(metadata.BatchOffsets) == 0 {
		return 0, nil
	}
	rows := metadata.BatchOffsets[len(metadata.BatchOffsets)-1]
	if rows < 0 {
		return 0, errs.Corrupt("its metadata counts %d rows", rows)
	}
	return uint64(rows), nil
}
