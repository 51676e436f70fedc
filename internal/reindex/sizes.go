package reindex

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// This file estimates the sizes of indexes from the manifest alone.

// SegmentBytes has a size for each of some segments, by its uuid.
type SegmentBytes map[string]int64

// StoredBytes returns those of all of a version's segments.
func StoredBytes(s *table.Snapshot) SegmentBytes {
	stored := SegmentBytes{}
	for _, entry := range s.Indices {
		stored[table.UUIDText(entry.Uuid)] = entryBytes(entry)
	}
	return stored
}

// namedRows returns the physical rows of the live fragments that a segment names, and whether it names others too.
// A bitmap that is damaged names none here, and is reported where it is needed.
func namedRows(s *table.Snapshot, entry *pb.IndexMetadata) (rows int64, namesRetired bool) {
	stored, err := table.StoredCoverage(entry)
	if err != nil || stored == nil {
		return 0, false
	}
	live := roaring.And(stored, s.Live)
	return physicalRows(s.FragmentsIn(live)), !live.Equals(stored)
}

// leanestRowBytes is what a row takes in that segment of an index which has the fewest dead entries, or 0.
func leanestRowBytes(s *table.Snapshot, name string) float64 {
	leanest := math.Inf(1)
	for _, entry := range s.Indices {
		if entry.Name != name {
			continue
		}
		if rows, _ := namedRows(s, entry); rows > 0 && entryBytes(entry) > 0 {
			leanest = min(leanest, float64(entryBytes(entry))/float64(rows))
		}
	}
	if math.IsInf(leanest, 1) {
		return 0
	}
	return leanest
}

// liveBytes is about the size of a segment without the entries of fragments that are gone. No manifest has the
// size of those, so it goes by the index's other segments. Under a history such entries are alive.
func liveBytes(s *table.Snapshot, entry *pb.IndexMetadata) int64 {
	rows, namesRetired := namedRows(s, entry)
	hasHistory := HasIndex(s, table.HistoryName)
	if !namesRetired || hasHistory {
		return entryBytes(entry)
	}
	return min(entryBytes(entry), int64(leanestRowBytes(s, entry.Name)*float64(rows)))
}

// RowBytes is about what a row takes in all indexes, once each has it.
func RowBytes(s *table.Snapshot) (total float64) {
	counted := map[string]bool{}
	for _, entry := range s.Indices {
		if !counted[entry.Name] && !table.IsSystemIndex(entry.Name) {
			counted[entry.Name] = true
			total += leanestRowBytes(s, entry.Name)
		}
	}
	return total
}

// FragmentBytes is about what the least fragment takes in all indexes, since it has a zone of its own in some.
func FragmentBytes(s *table.Snapshot) (total int64) {
	least := map[string]int64{}
	for _, entry := range s.Indices {
		bytes := zoneBytes(s, entry)
		if bytes > 0 && (least[entry.Name] == 0 || bytes < least[entry.Name]) {
			least[entry.Name] = bytes
		}
	}
	for _, bytes := range least {
		total += bytes
	}
	return total
}

// zoneBytes is 0 for a segment without zones. It assumes those of the usual length, and one for a retired fragment.
func zoneBytes(s *table.Snapshot, entry *pb.IndexMetadata) int64 {
	if !index.TypeOf(entry).Summarizes {
		return 0
	}
	stored, err := table.StoredCoverage(entry)
	if err != nil || stored == nil || stored.IsEmpty() {
		return 0
	}
	zones := int64(stored.GetCardinality())
	for _, fragment := range s.FragmentsIn(roaring.And(stored, s.Live)) {
		zones += (int64(fragment.PhysicalRows) - 1) / index.DefaultZoneRows
	}
	return entryBytes(entry) / zones
}

// NewBytes is the size of the segments that one version has, and an earlier one has not.
func NewBytes(before, after *table.Snapshot) (bytes int64) {
	old := StoredBytes(before)
	for id, size := range StoredBytes(after) {
		if _, isOld := old[id]; !isOld {
			bytes += size
		}
	}
	return bytes
}
