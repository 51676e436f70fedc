package reindex

import (
	"math"
	"slices"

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

// NamedLiveRows returns the live rows of the fragments that each segment names, by its uuid. A bitmap that is
// damaged names none here.
func NamedLiveRows(s *table.Snapshot) map[string]int64 {
	rows := map[string]int64{}
	for _, entry := range s.Indices {
		stored, err := table.StoredCoverage(entry)
		if err != nil || stored == nil {
			stored = roaring.New()
		}
		rows[table.UUIDText(entry.Uuid)] = LiveRows(s.FragmentsIn(roaring.And(stored, s.Live)))
	}
	return rows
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

// IndexNames returns those of a version's indexes, each once.
func IndexNames(s *table.Snapshot) []string {
	var names []string
	for _, entry := range s.Indices {
		if !table.IsSystemIndex(entry.Name) {
			names = append(names, entry.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// RowBytes is about what a row takes in all indexes, once each has it.
func RowBytes(s *table.Snapshot) (total float64) {
	for _, name := range IndexNames(s) {
		total += leanestRowBytes(s, name)
	}
	return total
}

// FragmentBytes is about what the least fragment takes in all indexes, since it has a zone of its own in some.
func FragmentBytes(s *table.Snapshot) (total int64) {
	for _, name := range IndexNames(s) {
		total += leanestZoneBytes(s, name)
	}
	return total
}

// leanestZoneBytes is as leanestRowBytes for a zone. It is 0 for an index without zones.
func leanestZoneBytes(s *table.Snapshot, name string) (leanest int64) {
	for _, entry := range s.Indices {
		if entry.Name != name || !index.TypeOf(entry).Summarizes {
			continue
		}
		stored, err := table.StoredCoverage(entry)
		if err != nil || stored == nil || stored.IsEmpty() {
			continue
		}
		// A retired fragment had at least one.
		retired := int64(roaring.AndNot(stored, s.Live).GetCardinality())
		bytes := entryBytes(entry) / (zonesOf(s.FragmentsIn(roaring.And(stored, s.Live))) + retired)
		if bytes > 0 && (leanest == 0 || bytes < leanest) {
			leanest = bytes
		}
	}
	return leanest
}

// zonesOf assumes those of the usual length.
func zonesOf(fragments []*pb.DataFragment) (zones int64) {
	for _, fragment := range fragments {
		zones += (int64(fragment.PhysicalRows)-1)/index.DefaultZoneRows + 1
	}
	return zones
}

// bytesByZones is about the size of the segment that a task makes from rows, or 0 if its index has no zones.
func (c *Carry) bytesByZones(task *SegmentTask) int64 {
	return leanestZoneBytes(c.Head, task.Index()) * zonesOf(c.fragments(task.Covered))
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
