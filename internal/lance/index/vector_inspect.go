package index

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
)

func refuseVectorVersion(version int32) string {
	if version == 3 {
		return "vector indexes of index version 3, such as IVF_HNSW_RQ, are not supported"
	}
	return ""
}

func inspectVector(ctx context.Context, s *Segment) (Layout, error) {
	path := store.Join(s.Dir, ivfIndexFile)
	f, source, err := lancefile.OpenAt(ctx, s.Store, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Layout{Untranslatable: "its file " + path + " is missing"}, nil
	case errors.Is(err, errs.ErrUnsupported):
		return Layout{Untranslatable: oldLayout}, nil
	case err != nil:
		return Layout{}, err
	}
	defer source.Close()
	var described struct {
		Type string `json:"type"`
	}
	err = json.Unmarshal(f.Schema.Metadata["lance:index"], &described)
	if err != nil || described.Type == "" {
		return Layout{}, errs.Corrupt("%s does not say what kind of vector index it is", path)
	}
	return Layout{Variant: described.Type, NeedsEveryRow: strings.Contains(described.Type, "HNSW")}, nil
}
