package table

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/store"
)

// MemWALName is the name of the index entry that holds the write-ahead log's state.
const MemWALName = "__lance_mem_wal"

// IsSystemIndex reports whether an entry of that name holds table state and serves no query.
func IsSystemIndex(name string) bool { return name == HistoryName || name == MemWALName }

// UUIDText returns the hyphenated form of a stored uuid.
func UUIDText(id *pb.UUID) string {
	parsed, err := uuid.FromBytes(id.GetUuid())
	if err != nil {
		return fmt.Sprintf("%x", id.GetUuid())
	}
	return parsed.String()
}

// IndexPath returns the location of one of a segment's files.
func (s *Snapshot) IndexPath(entry *pb.IndexMetadata, file string) (string, error) {
	if err := store.CheckRelative(file); err != nil {
		return "", errs.At(err, "%s: index %q", s, entry.Name)
	}
	return s.locate(entry.BaseId, IndicesDir, UUIDText(entry.Uuid)+"/"+file)
}

// maxCoveredFragments keeps a few damaged bytes from standing for billions of ids.
const maxCoveredFragments = 1 << 26

// StoredCoverage returns a segment's bitmap, or nil if it has none.
func StoredCoverage(entry *pb.IndexMetadata) (*roaring.Bitmap, error) {
	if len(entry.FragmentBitmap) == 0 {
		return nil, nil
	}
	bitmap, err := rowset.Parse(entry.FragmentBitmap)
	if err != nil {
		return nil, errs.At(err, "coverage of index %q", entry.Name)
	}
	if n := bitmap.GetCardinality(); n > maxCoveredFragments {
		err := errs.Unsupported("%d fragments, above the limit of %d", n, maxCoveredFragments)
		return nil, errs.At(err, "coverage of index %q", entry.Name)
	}
	return bitmap, nil
}

// IndexType names a segment's type from its metadata alone.
func IndexType(entry *pb.IndexMetadata) string { return index.TypeOf(entry).Name }

// Segment is an entry of the index section that serves queries.
type Segment struct {
	coverage.Segment
	Entry *pb.IndexMetadata
	// Type is such as "BTREE" or "IVF_HNSW_SQ".
	Type string
}

// Indexes is a snapshot's segments and the history that they depend on.
type Indexes struct {
	Segments []Segment
	History  *History
	// Coverage lists the segments in the same order.
	Coverage coverage.Table
}

// Indexes reads the history, and looks into the files of the segments whose layout the manifest does not tell.
func (s *Snapshot) Indexes(ctx context.Context) (*Indexes, error) {
	history, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	all := &Indexes{History: history, Coverage: coverage.Table{
		Live:         s.Live,
		History:      history.Transitions(),
		Tagged:       history.Tagged(),
		Opaque:       history.Opaque,
		StableRowIDs: s.StableRowIDs(),
	}}
	for _, entry := range s.Indices {
		if IsSystemIndex(entry.Name) {
			continue
		}
		segment, err := s.describe(ctx, entry)
		if err != nil {
			return nil, errs.At(err, "%s", s)
		}
		all.Segments = append(all.Segments, segment)
		all.Coverage.Segments = append(all.Coverage.Segments, segment.Segment)
	}
	return all, nil
}

// DescribeSegment says what an entry's metadata alone tells.
func DescribeSegment(entry *pb.IndexMetadata, stableRowIDs bool) (Segment, error) {
	id := index.Identify(entry)
	segment := Segment{Entry: entry, Type: id.Type.Name, Segment: coverage.Segment{
		UUID:        UUIDText(entry.Uuid),
		Index:       entry.Name,
		HoldsRowIDs: stableRowIDs && index.HoldsRowIDs(entry),
		// What is not known gets the stricter rules.
		Ranked: id.Type.Ranked || id.Unknown != "",
	}}
	var err error
	segment.Stored, err = StoredCoverage(entry)
	if err != nil {
		return segment, err
	}
	switch {
	case id.Unknown != "":
		segment.Untranslatable = id.Unknown
	case !id.Type.Translated:
		segment.Untranslatable = fmt.Sprintf("readers cannot translate %s indexes", id.Type)
	}
	return segment, nil
}

// describe adds what only the files tell.
func (s *Snapshot) describe(ctx context.Context, entry *pb.IndexMetadata) (Segment, error) {
	segment, err := DescribeSegment(entry, s.StableRowIDs())
	if err != nil {
		return segment, err
	}
	indexType := index.TypeOf(entry)
	// An index that was defined but not trained has no files.
	untrained := segment.Stored != nil && segment.Stored.IsEmpty()
	if untrained || segment.Untranslatable != "" || !indexType.NeedsInspection() {
		return segment, nil
	}
	dir, err := s.segmentDir(entry)
	if err != nil {
		return segment, err
	}
	layout, err := index.Inspect(ctx, &index.Segment{Entry: entry, Type: indexType, Store: s.Store, Dir: dir})
	if err != nil {
		return segment, err
	}
	segment.Type = cmp.Or(layout.Variant, segment.Type)
	segment.Untranslatable = layout.Untranslatable
	segment.NeedsEveryRow = layout.NeedsEveryRow
	return segment, nil
}

func (s *Snapshot) segmentDir(entry *pb.IndexMetadata) (string, error) {
	dir, err := s.IndexPath(entry, ".")
	return strings.TrimSuffix(dir, "/."), err
}

// OpenSegment prepares a segment for package index. Records give the rows of the fragments that they retired or made.
func (s *Snapshot) OpenSegment(ctx context.Context, entry *pb.IndexMetadata, records []Record) (*index.Segment, error) {
	id := index.Identify(entry)
	if id.Unknown != "" {
		return nil, errs.Unsupported("%s", id.Unknown)
	}
	dir, err := s.segmentDir(entry)
	if err != nil {
		return nil, err
	}
	segment := &index.Segment{
		Entry:   entry,
		Type:    cmp.Or(id.Inner, id.Type),
		Derived: id.Inner != nil,
		Store:   s.Store,
		Dir:     dir,
		Rows:    s.rowsOf(records),
	}
	for _, file := range entry.Files {
		if err := store.CheckRelative(file.Path); err != nil {
			return nil, err
		}
		segment.Files = append(segment.Files, file.Path)
	}
	if segment.Files == nil {
		segment.Files, err = s.Store.List(ctx, segment.Dir)
	}
	return segment, err
}

func (s *Snapshot) rowsOf(records []Record) func(uint32) uint32 {
	rows := map[uint32]uint32{}
	for _, record := range records {
		for _, digest := range slices.Concat(record.Sources, record.Destinations) {
			rows[uint32(digest.Id)] = uint32(digest.PhysicalRows)
		}
	}
	return func(id uint32) uint32 { return cmp.Or(uint32(s.Fragment(id).GetPhysicalRows()), rows[id]) }
}

// HasNarrowKeys reports whether a segment's values are of a dictionary whose keys can run out.
func (s *Snapshot) HasNarrowKeys(entry *pb.IndexMetadata) bool {
	columns, err := s.Columns()
	if err != nil || len(entry.Fields) == 0 {
		return false // no segment is rewritten without its column's type
	}
	field := FindField(columns, entry.Fields[0])
	if field == nil {
		return false
	}
	values := field.Field
	if values.Kind == array.List {
		values = values.Children[0]
	}
	return values.HasNarrowKeys()
}
