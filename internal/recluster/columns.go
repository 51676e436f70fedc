package recluster

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// columnsOf returns the columns that some source has data for, and refuses those that cannot be moved.
func columnsOf(s *table.Snapshot, sources []uint32) ([]*array.Type, error) {
	all, err := s.Columns()
	if err != nil {
		return nil, err
	}
	version, err := fileVersionFor(s, sources)
	if err != nil {
		return nil, err
	}
	fragments := oneOfEachLayout(fragmentsOf(s, sources))
	var columns []*array.Type
	for _, t := range all {
		t = lancefile.WithBlobs(t, array.BlobDescriptors)
		stored := 0
		for _, fragment := range fragments {
			if table.HasData(fragment, t) {
				stored++
			}
		}
		if stored == 0 {
			continue
		}
		if err := lancefile.CheckType(t, version); err != nil {
			return nil, errs.At(err, "%s", s)
		}
		if err := lancefile.CheckBlobsWritable(t, version); err != nil {
			return nil, errs.At(err, "%s", s)
		}
		if stored < len(fragments) && t.Kind == array.Struct && !version.HasNullStructs() {
			return nil, errs.Unsupported("%s: only some fragments have data for the struct %q, and file format 2.0 "+
				"cannot hold the nulls of the others; move them apart with --fragments", s, t.Name())
		}
		columns = append(columns, t)
	}
	for _, fragment := range fragments {
		if err := table.CheckReadable(fragment, columns...); err != nil {
			return nil, errs.At(err, "%s", s)
		}
	}
	if columns == nil {
		return nil, errs.Unsupported("%s: fragments %s have no data for any column", s, coverage.FormatIDs(sources))
	}
	return columns, nil
}

// oneOfEachLayout leaves out fragments whose files hold the same fields, in the same formats, as those of the one
// before them. Most tables have long stretches of those.
func oneOfEachLayout(fragments []*pb.DataFragment) []*pb.DataFragment {
	sameLayout := func(a, b *pb.DataFile) bool {
		return a.FileMajorVersion == b.FileMajorVersion && a.FileMinorVersion == b.FileMinorVersion &&
			slices.Equal(a.Fields, b.Fields) && slices.Equal(a.ColumnIndices, b.ColumnIndices)
	}
	return slices.CompactFunc(fragments, func(a, b *pb.DataFragment) bool {
		return len(a.Overlays)+len(b.Overlays) == 0 && slices.EqualFunc(a.Files, b.Files, sameLayout)
	})
}

// fileVersionFor returns the table's format, or the newer one of a source, whose values the table's may not hold.
func fileVersionFor(s *table.Snapshot, sources []uint32) (lancefile.Version, error) {
	newest, err := s.FileVersion()
	if err != nil {
		return 0, err
	}
	for _, fragment := range fragmentsOf(s, sources) {
		for _, file := range fragment.Files {
			version, err := lancefile.VersionOf(file.FileMajorVersion, file.FileMinorVersion)
			if err != nil {
				return 0, errs.At(err, "%s: fragment %d", s, fragment.Id)
			}
			newest = max(newest, version)
		}
	}
	if !newest.HasBlobStructs() && hasUpgradedBlobs(s, sources) {
		return lancefile.FirstWithBlobStructs, nil
	}
	return newest, nil
}

// hasUpgradedBlobs reports whether sources have data for a blob field that an append in a newer format has turned
// into version 2. That changes the field for the whole table, and leaves the table's format as it was.
func hasUpgradedBlobs(s *table.Snapshot, sources []uint32) bool {
	if s.Manifest.WriterFeatureFlags&table.FlagMixedFileVersions == 0 {
		return false
	}
	for _, field := range s.Manifest.Fields {
		hasData := func(id uint32) bool { return table.HasData(s.Fragment(id), &array.Type{Field: field}) }
		if lancefile.IsBlobV2Field(field) && slices.ContainsFunc(sources, hasData) {
			return true
		}
	}
	return false
}

// accountFor refuses sources that store anything that moving the columns would leave behind.
func (p *planner) accountFor(ctx context.Context, sources []uint32, columns []*array.Type) error {
	all, err := p.Columns()
	if err != nil {
		return err
	}
	hasBlobs := slices.ContainsFunc(all, lancefile.HasBlobs)
	check := p.NewCopyCheck(columns)
	var mayLackBlobs atomic.Bool
	err = p.EachFooters(ctx, fragmentsOf(p.Snapshot, sources), func(footers []table.Footer) error {
		if hasBlobs && slices.ContainsFunc(footers, table.Footer.MayLackBlobs) {
			mayLackBlobs.Store(true)
		}
		return check.CheckCopied(footers...)
	})
	if err != nil {
		return err
	}
	if mayLackBlobs.Load() {
		p.Warn("remap 0.1.0 wrote some of these fragments, and may have erased their blobs; " +
			"run remap verify before any cleanup")
	}
	return nil
}

func fragmentsOf(s *table.Snapshot, ids []uint32) []*pb.DataFragment {
	fragments := make([]*pb.DataFragment, len(ids))
	for i, id := range ids {
		fragments[i] = s.Fragment(id)
	}
	return fragments
}
