package adopt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// MaxSegmentBytes bounds a file of index metadata.
const MaxSegmentBytes = 1 << 28

// The JSON of pylance's Index. Its files are not used, since the folder itself is listed.
type segmentJSON struct {
	UUID           string            `json:"uuid"`
	Name           string            `json:"name"`
	Fields         []number[int32]   `json:"fields"`
	DatasetVersion uint64            `json:"dataset_version"`
	Fragments      []number[uint32]  `json:"fragment_ids"`
	IndexVersion   *int32            `json:"index_version"`
	Details        []json.RawMessage `json:"index_details"`
	BaseID         *uint32           `json:"base_id"`
	CoveringFields []int32           `json:"covering_fields"`
	ClusteringID   *uint32           `json:"clustering_id"`
	Metadata       map[string]string `json:"metadata"`
}

// number refuses the null that package json would take for field or fragment 0.
type number[T int32 | uint32] struct{ value T }

func (n *number[T]) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return errors.New("the id of a field or a fragment is null")
	}
	return json.Unmarshal(data, &n.value)
}

func plain[T int32 | uint32](numbers []number[T]) (values []T) {
	for _, n := range numbers {
		values = append(values, n.value)
	}
	return values
}

// Parse reads what pylance's create_index_uncommitted returns, as JSON. The bytes
// of the details are an array of numbers, or base64.
func Parse(data []byte) (w table.Waiting, err error) {
	var parsed segmentJSON
	if data, err = txn.PlainText(data); err == nil {
		err = json.Unmarshal(data, &parsed)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return w, errs.Invalid("line %d: not JSON: %w", 1+bytes.Count(data[:min(syntax.Offset, int64(len(data)))], []byte("\n")), err)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return w, errs.Invalid("not pylance's metadata of one segment: %s is a JSON %s", cmp.Or(wrong.Field, "it"), wrong.Value)
	} else if err != nil {
		return w, errs.Invalid("%w", err)
	}
	id, err := uuid.Parse(parsed.UUID)
	switch {
	case err != nil || parsed.Name == "" || len(parsed.Fields) == 0 || parsed.DatasetVersion == 0 || len(parsed.Fragments) == 0 ||
		parsed.IndexVersion == nil || len(parsed.Details) != 2:
		return w, errs.Invalid(`a segment needs "uuid", "name", "fields", "dataset_version", "fragment_ids", "index_version" and "index_details"`)
	case parsed.BaseID != nil || len(parsed.CoveringFields) > 0 || table.IsSystemIndex(parsed.Name):
		return w, errs.Unsupported("a segment with a base path or covering fields, or of one of Lance's own indexes, cannot be adopted")
	case parsed.ClusteringID != nil || len(parsed.Metadata) > 0:
		return w, errs.Unsupported("a segment with a clustering id or metadata cannot be adopted")
	}
	w = table.Waiting{
		Format: table.WaitingFormat, Built: id, Index: parsed.Name, Fields: plain(parsed.Fields), Version: parsed.DatasetVersion,
		Fragments: roaring.BitmapOf(plain(parsed.Fragments)...).ToArray(), IndexVersion: *parsed.IndexVersion,
	}
	if json.Unmarshal(parsed.Details[0], &w.DetailsType) != nil || json.Unmarshal(parsed.Details[1], &w.Details) != nil {
		return w, errs.Invalid(`"index_details" is not a type and its bytes, as an array of numbers or in base64`)
	}
	return w, nil
}

// part is a segment with what is known of its rows.
type part struct {
	table.Waiting
	files  reindex.Built
	values valueSource
}

func (p *part) fragments() *roaring.Bitmap { return roaring.BitmapOf(p.Fragments...) }

func openPart(ctx context.Context, s store.Store, w table.Waiting, dir string, values valueSource) (p *part, err error) {
	p = &part{w, reindex.Built{Entry: w.Entry(), Dir: dir}, values}
	if p.files.Entry.FragmentBitmap, err = p.fragments().ToBytes(); err != nil {
		return nil, err
	}
	var files []*pb.IndexFile
	err = s.Walk(ctx, dir, func(entry store.Entry) error {
		if !entry.Folder {
			files = append(files, &pb.IndexFile{Path: entry.Path, SizeBytes: uint64(entry.Size)})
		}
		return nil
	})
	staged := func(file *pb.IndexFile) bool { return strings.HasPrefix(file.Path, "staging/") }
	switch p.files.Entry.Files = slices.DeleteFunc(slices.Clone(files), staged); {
	case err != nil:
		return nil, err
	case len(files) == 0:
		return nil, errs.Unsupported("%s has no files; stock cleanup may have taken them", dir)
	case len(p.files.Entry.Files) == 0:
		return nil, errs.Invalid("%s has only staged files; pylance's merge_index_metadata finishes the segment", dir)
	}
	return p, nil
}
