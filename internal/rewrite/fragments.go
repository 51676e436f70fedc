package rewrite

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/parallel"
)

// MaxFragmentsBytes bounds a file of fragment metadata.
const MaxFragmentsBytes = 1<<31 - 1

// The JSON of pylance's FragmentMetadata.to_json. The id is not used: the commit assigns one.
type fragmentJSON struct {
	Files           []json.RawMessage `json:"files"`
	PhysicalRows    *uint32           `json:"physical_rows"`
	RowIDs          *sequenceJSON     `json:"row_id_meta"`
	CreatedVersions *sequenceJSON     `json:"created_at_version_meta"`
	UpdatedVersions *sequenceJSON     `json:"last_updated_at_version_meta"`
}

type fileJSON struct {
	Path          string  `json:"path"`
	Fields        []int32 `json:"fields"`
	ColumnIndices []int32 `json:"column_indices"`
	Major         uint32  `json:"file_major_version"`
	Minor         uint32  `json:"file_minor_version"`
	Size          uint64  `json:"file_size_bytes"`
	BaseID        *uint32 `json:"base_id"`
	MetadataSize  uint64  `json:"file_metadata_size_bytes"`
}

// sequenceJSON is {"inline": [...]}, or for a sequence in a data file "Column" or {"column": {}}.
type sequenceJSON struct {
	inline  []byte
	spilled bool
}

func (s *sequenceJSON) UnmarshalJSON(data []byte) error {
	if string(data) == `"Column"` {
		s.spilled = true
		return nil
	}
	var object struct {
		Inline []byte          `json:"inline"`
		Column json.RawMessage `json:"column"`
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return err
	}
	s.inline, s.spilled = object.Inline, object.Column != nil
	return nil
}

func (s *sequenceJSON) set(fragment *pb.DataFragment, kind rowids.Kind) {
	switch {
	case s == nil:
	case s.spilled:
		kind.SetSpilled(fragment)
	default:
		kind.SetInline(fragment, s.inline)
	}
}

var (
	fragmentKeys = []string{
		"id", "files", "physical_rows", "row_id_meta", "created_at_version_meta", "last_updated_at_version_meta",
	}
	fileKeys = []string{
		"path", "fields", "column_indices", "file_major_version", "file_minor_version", "file_size_bytes", "base_id",
		"file_metadata_size_bytes",
	}
)

// ParseFragments reads a JSON array of pylance's fragment metadata. An entry may
// also be a string that holds that JSON, or null for an empty destination.
func ParseFragments(data []byte) ([]*pb.DataFragment, error) {
	data, err := txn.PlainText(data)
	if err != nil {
		return nil, errs.Invalid("%w", err)
	}
	var entries []json.RawMessage
	if err := json.Unmarshal(data, &entries); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + bytes.Count(data[:min(syntax.Offset, int64(len(data)))], []byte("\n"))
			return nil, errs.Invalid("line %d: not a JSON array of fragment metadata: %w", line, err)
		}
		return nil, errs.Invalid("expected a JSON array with the metadata of one fragment for each label")
	}
	fragments := make([]*pb.DataFragment, len(entries))
	for i, entry := range entries {
		fragments[i], err = parseFragment(entry)
		if err != nil {
			return nil, errs.At(err, "entry %d", i)
		}
	}
	return fragments, nil
}

// decodeKnown refuses a key that is not listed, unless its value is empty.
func decodeKnown(data []byte, known []string, target any) error {
	var object map[string]json.RawMessage
	for _, into := range []any{&object, target} {
		if err := json.Unmarshal(data, into); err != nil {
			return errs.Invalid("not pylance's metadata: %w", err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		value := strings.Join(strings.Fields(string(object[key])), "")
		empty := slices.Contains([]string{"null", "[]", "{}", "0"}, value)
		if !empty && !slices.Contains(known, key) {
			return errs.Unsupported("a new fragment with %q is not supported", key)
		}
	}
	return nil
}

func parseFragment(entry []byte) (*pb.DataFragment, error) {
	var quoted *string
	if json.Unmarshal(entry, &quoted) == nil {
		if quoted == nil {
			return &pb.DataFragment{}, nil
		}
		entry = []byte(*quoted)
	}
	var parsed fragmentJSON
	if err := decodeKnown(entry, fragmentKeys, &parsed); err != nil {
		return nil, err
	}
	if parsed.PhysicalRows == nil || *parsed.PhysicalRows > 0 && len(parsed.Files) == 0 {
		return nil, errs.Invalid(`it needs "physical_rows" and "files"`)
	}
	fragment := &pb.DataFragment{PhysicalRows: uint64(*parsed.PhysicalRows)}
	for _, stored := range parsed.Files {
		var file fileJSON
		if err := decodeKnown(stored, fileKeys, &file); err != nil {
			return nil, err
		}
		fragment.Files = append(fragment.Files, &pb.DataFile{
			Path: file.Path, Fields: file.Fields, ColumnIndices: file.ColumnIndices,
			FileMajorVersion: file.Major, FileMinorVersion: file.Minor, FileSizeBytes: file.Size, BaseId: file.BaseID,
			FileMetadataSizeBytes: file.MetadataSize,
		})
	}
	parsed.RowIDs.set(fragment, rowids.RowID)
	parsed.CreatedVersions.set(fragment, rowids.CreatedAt)
	parsed.UpdatedVersions.set(fragment, rowids.UpdatedAt)
	return fragment, nil
}

// inLabelOrder matches fragments to a map's destinations. The list may leave the empty ones out.
func inLabelOrder(fragments []*pb.DataFragment, totals []uint32) ([]*pb.DataFragment, error) {
	var filled int
	for _, total := range totals {
		filled += int(min(total, 1))
	}
	if len(fragments) != len(totals) && len(fragments) != filled {
		return nil, errs.Invalid("%d fragments, but the map has %d destinations, %d of them with rows",
			len(fragments), len(totals), filled)
	}
	ordered := make([]*pb.DataFragment, len(totals))
	next := 0
	for label, total := range totals {
		ordered[label] = &pb.DataFragment{}
		if total == 0 && len(fragments) != len(totals) {
			continue
		}
		rows := fragments[next].PhysicalRows
		if rows != uint64(total) {
			return nil, errs.Invalid("entry %d has %d rows, but the map gives label %d to %d", next, rows, label, total)
		}
		if rows > 0 {
			ordered[label] = fragments[next]
		}
		next++
	}
	return ordered, nil
}

// checkFiles refuses data files that are not new, or do not fit the table. It fills in sizes that are missing.
func checkFiles(ctx context.Context, s *table.Snapshot, fragments []*pb.DataFragment) error {
	used := map[string]bool{}
	for _, fragment := range s.Manifest.Fragments {
		for _, file := range fragment.Files {
			used[file.Path] = true
		}
	}
	var files []*pb.DataFile
	for _, fragment := range fragments {
		for _, file := range fragment.Files {
			if used[file.Path] {
				return errs.Invalid("the data file %s is listed twice, or is in %s already", file.Path, s)
			}
			used[file.Path] = true
			files = append(files, file)
		}
	}
	fields := map[int32]*pb.Field{}
	for _, field := range s.Manifest.Fields {
		fields[field.Id] = field
	}
	return parallel.Do(ctx, parallel.IOConcurrency, len(files), func(_, i int) error {
		return checkFile(ctx, s, fields, files[i])
	})
}

// checkFile catches one that was written under other field ids than the table's, whose columns readers would mix up.
func checkFile(ctx context.Context, s *table.Snapshot, fields map[int32]*pb.Field, entry *pb.DataFile) error {
	path, err := s.DataPath(entry)
	if err != nil {
		return err
	}
	file, source, err := lancefile.OpenAt(ctx, s.Store, path)
	if err != nil {
		return err
	}
	defer source.Close()
	entry.FileSizeBytes = cmp.Or(entry.FileSizeBytes, uint64(file.Size()))
	for _, own := range file.Schema.Fields {
		if rowids.IsField(own.Id) || !slices.Contains(entry.Fields, own.Id) {
			continue
		}
		want := fields[own.Id]
		if own.Name != want.GetName() || own.LogicalType != want.GetLogicalType() {
			return errs.Invalid("%s has %q (%s) as field %d, but %s has %q (%s); "+
				"write the fragments with the table's schema",
				path, own.Name, own.LogicalType, own.Id, s, want.GetName(), want.GetLogicalType())
		}
	}
	return nil
}
