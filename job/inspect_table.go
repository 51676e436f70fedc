package job

import (
	"context"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// TableReport describes one version of a table.
type TableReport struct {
	Kind         string             `json:"kind"` // "table"
	Path         string             `json:"path"`
	Version      uint64             `json:"version"`
	Writer       string             `json:"writer"`
	FileFormat   string             `json:"file_format"`
	ReaderFlags  uint64             `json:"reader_flags"`
	WriterFlags  uint64             `json:"writer_flags"`
	StableRowIDs bool               `json:"stable_row_ids"`
	LiveRows     uint64             `json:"live_rows"`
	Fragments    []FragmentReport   `json:"fragments"`
	Segments     []SegmentReport    `json:"segments"`
	History      []TransitionReport `json:"history"`
	// HistoryVersion is nil for a table without a fragment reuse index.
	HistoryVersion *int32 `json:"history_version"`
}

// FragmentReport describes a fragment.
type FragmentReport struct {
	FragmentRows
	DeletedRows uint64 `json:"deleted_rows"`
}

// SegmentReport describes an index segment.
type SegmentReport struct {
	UUID    string   `json:"uuid"`
	Index   string   `json:"name"`
	Type    string   `json:"type"`
	Version int32    `json:"index_version"`
	Columns []string `json:"columns"`
	// Stored is the bitmap in the manifest, and Covered the live fragments that
	// readers derive from it. Both are nil if no coverage was recorded.
	Stored  []uint32 `json:"stored_fragments"`
	Covered []uint32 `json:"covered_fragments"`
	// Untranslatable, unless empty, says why a deferred rewrite cannot carry the segment.
	Untranslatable string `json:"untranslatable,omitempty"`
}

// TransitionReport describes a record of the history.
type TransitionReport struct {
	// Kind is "ordered_compaction" or "stable_partition".
	Kind         string   `json:"kind"`
	Sources      []uint32 `json:"sources"`
	Destinations []uint32 `json:"destinations"`
	MapID        string   `json:"map_id,omitempty"`
}

// ReadCoverage returns what package coverage needs to know of a table. Version 0 is the latest.
func ReadCoverage(ctx context.Context, r Runtime, root string, version uint64) (coverage.Table, error) {
	_, indexes, err := r.openIndexes(ctx, root, version)
	if err != nil {
		return coverage.Table{}, err
	}
	return indexes.Coverage, nil
}

func (r Runtime) openIndexes(
	ctx context.Context, root string, version uint64,
) (*table.Snapshot, *table.Indexes, error) {
	snapshot, err := r.openTable(ctx, root, version)
	if err != nil {
		return nil, nil, err
	}
	indexes, err := snapshot.Indexes(ctx)
	return snapshot, indexes, err
}

// InspectTable describes a table. Version 0 is the latest.
func InspectTable(ctx context.Context, r Runtime, root string, version uint64) (*TableReport, error) {
	s, indexes, err := r.openIndexes(ctx, root, version)
	if err != nil {
		return nil, err
	}
	m := s.Manifest
	report := &TableReport{
		Kind: "table", Path: root, Version: s.Version(), FileFormat: m.DataFormat.GetVersion(),
		Writer:      commit.WriterOf(m),
		ReaderFlags: m.ReaderFeatureFlags, WriterFlags: m.WriterFeatureFlags, StableRowIDs: s.StableRowIDs(),
		Fragments: []FragmentReport{}, Segments: describeSegments(s, indexes), History: []TransitionReport{},
	}
	for _, fragment := range m.Fragments {
		rows, err := s.PhysicalRows(ctx, fragment)
		if err != nil {
			return nil, err
		}
		deleted := fragment.DeletionFile.GetNumDeletedRows()
		if fragment.DeletionFile != nil && (deleted == 0 || deleted > rows) {
			bitmap, err := s.Deletions(ctx, fragment)
			if err != nil {
				return nil, err
			}
			deleted = bitmap.GetCardinality()
		}
		report.LiveRows += rows - deleted
		physical := FragmentRows{uint32(fragment.Id), uint32(rows)}
		report.Fragments = append(report.Fragments, FragmentReport{physical, deleted})
	}
	if entry := indexes.History.Entry; entry != nil {
		report.HistoryVersion = new(entry.GetIndexVersion())
	}
	for _, record := range indexes.History.Records {
		described := TransitionReport{
			Kind:         "ordered_compaction",
			Sources:      table.IDs(record.Sources),
			Destinations: table.IDs(record.Destinations),
		}
		if partition := record.GetStablePartition(); partition != nil {
			described.Kind, described.MapID = "stable_partition", partition.MapId
		}
		report.History = append(report.History, described)
	}
	return report, nil
}

func describeSegments(s *table.Snapshot, indexes *table.Indexes) []SegmentReport {
	names := map[int32]*pb.Field{}
	for _, field := range s.Manifest.Fields {
		names[field.Id] = field
	}
	reports := []SegmentReport{}
	for i, derived := range indexes.Coverage.Derive() {
		segment := indexes.Segments[i]
		report := SegmentReport{
			UUID:    segment.UUID,
			Index:   segment.Index,
			Type:    segment.Type,
			Version: segment.Entry.GetIndexVersion(),
			Columns: []string{},
		}
		if !s.StableRowIDs() {
			report.Untranslatable = segment.Untranslatable
		}
		for _, id := range segment.Entry.Fields {
			report.Columns = append(report.Columns, names[id].GetName())
		}
		if derived != nil {
			report.Stored, report.Covered = segment.Stored.ToArray(), derived.ToArray()
		}
		reports = append(reports, report)
	}
	return reports
}
