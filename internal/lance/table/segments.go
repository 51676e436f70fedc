package table

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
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
	if err == nil && bitmap.GetCardinality() > maxCoveredFragments {
		err = errs.Unsupported("%d fragments, above the limit of %d", bitmap.GetCardinality(), maxCoveredFragments)
	}
	return bitmap, errs.At(err, "coverage of index %q", entry.Name)
}

// The types of index that code refers to.
const (
	TypeBTree    = "BTREE"
	TypeInverted = "INVERTED"
	TypeVector   = "VECTOR"
	typeJSON     = "JSON"
	typeMinHash  = "MINHASH_LSH"
)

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

// Indexes reads the history, and looks into the files of vector and full-text
// segments to learn their layout.
func (s *Snapshot) Indexes(ctx context.Context) (*Indexes, error) {
	history, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	all := &Indexes{History: history, Coverage: coverage.Table{
		Live: s.Live, History: history.Transitions(), Tagged: history.Tagged(), Opaque: history.Opaque, StableRowIDs: s.StableRowIDs(),
	}}
	for _, entry := range s.Indices {
		if IsSystemIndex(entry.Name) {
			continue
		}
		segment, err := s.describe(ctx, entry)
		if err != nil {
			return nil, errs.At(err, "%s", s)
		}
		all.Segments, all.Coverage.Segments = append(all.Segments, segment), append(all.Coverage.Segments, segment.Segment)
	}
	return all, nil
}

// DescribeSegment says what an entry's metadata alone tells.
func DescribeSegment(entry *pb.IndexMetadata, stableRowIDs bool) (Segment, error) {
	kind, unknown := typeOf(entry)
	known := unknown == ""
	segment := Segment{Entry: entry, Type: kind.name, Segment: coverage.Segment{
		UUID: UUIDText(entry.Uuid), Index: entry.Name, HoldsRowIDs: stableRowIDs && HoldsRowIDs(entry),
		Ranked: !known || kind.name == TypeVector || kind.name == TypeInverted || kind.name == typeMinHash,
	}}
	var err error
	if segment.Stored, err = StoredCoverage(entry); err != nil {
		return segment, err
	}
	switch {
	case !known:
		segment.Untranslatable = unknown
	case !kind.translated:
		segment.Untranslatable = fmt.Sprintf("readers cannot translate %s indexes", kind.name)
	}
	return segment, nil
}

func (s *Snapshot) describe(ctx context.Context, entry *pb.IndexMetadata) (Segment, error) {
	segment, err := DescribeSegment(entry, s.StableRowIDs())
	switch {
	case err != nil, segment.Untranslatable != "":
	case segment.Stored != nil && segment.Stored.IsEmpty():
		// An index that was defined but not trained has no files.
	case segment.Type == TypeVector:
		err = s.describeVector(ctx, &segment)
	case segment.Type == TypeInverted:
		err = s.describeInverted(ctx, &segment)
	}
	return segment, err
}

// OpenSegment prepares a segment for package index. Records give the rows of the fragments that they retired or made.
func (s *Snapshot) OpenSegment(ctx context.Context, entry *pb.IndexMetadata, records []Record) (*index.Segment, error) {
	kind, unknown := typeOf(entry)
	if unknown != "" {
		return nil, errs.Unsupported("%s", unknown)
	}
	segment := &index.Segment{
		Entry: entry, Type: cmp.Or(kind.inner, kind.name), Derived: kind.inner != "",
		Store: s.Store, Rows: s.rowsOf(records),
	}
	dir, err := s.IndexPath(entry, ".")
	if err != nil {
		return nil, err
	}
	segment.Dir = strings.TrimSuffix(dir, "/.")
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

const oldLayout = "readers cannot translate its old file layout"

func (s *Snapshot) describeInverted(ctx context.Context, segment *Segment) error {
	path, err := s.IndexPath(segment.Entry, "metadata.lance")
	if err != nil {
		return err
	}
	current, err := store.Exists(ctx, s.Store, path)
	if !current {
		segment.Untranslatable = oldLayout
	}
	return err
}

func (s *Snapshot) describeVector(ctx context.Context, segment *Segment) error {
	path, err := s.IndexPath(segment.Entry, "index.idx")
	if err != nil {
		return err
	}
	file, source, err := lancefile.OpenAt(ctx, s.Store, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		segment.Untranslatable = "its file " + path + " is missing"
		return nil
	case errors.Is(err, errs.ErrUnsupported):
		segment.Untranslatable = oldLayout
		return nil
	case err != nil:
		return err
	}
	defer source.Close()
	var described struct {
		Type string `json:"type"`
	}
	if err := json.Unmarshal(file.Schema.Metadata["lance:index"], &described); err != nil || described.Type == "" {
		return errs.Corrupt("%s does not say what kind of vector index it is", path)
	}
	segment.Type, segment.NeedsEveryRow = described.Type, strings.Contains(described.Type, "HNSW")
	return nil
}
