package pin

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

const (
	// TagPrefix and a pin's id are the name of its tag.
	TagPrefix = "remap-pin-"
	// TagsDir lies in the root of the main branch, and has the tags of all branches.
	TagsDir = table.RefsDir + "/tags"

	maxTagBytes = 1 << 20
)

func tagIn(root, id string) string { return store.Join(root, TagsDir, TagPrefix+id+".json") }

// TagOf returns the location of a pin's tag.
func TagOf(s *table.Snapshot, id string) string {
	main, _ := s.Main()
	return tagIn(main, id)
}

// WriteTag makes stock cleanup keep the version.
func (p Pin) WriteTag(ctx context.Context, s *table.Snapshot) error {
	size, err := s.Store.Size(ctx, s.ManifestPath(p.Version))
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Unsupported("version %d of %s has been cleaned up", p.Version, s.Root)
	}
	if err != nil {
		return err
	}
	tag := map[string]any{
		"branch": nil, "version": p.Version, "manifestSize": size, "createdAt": p.Created, "updatedAt": p.Created,
	}
	if _, branch := s.Main(); branch != "" {
		tag["branch"] = branch
	}
	encoded, err := json.Marshal(tag)
	if err != nil {
		return err
	}
	return store.WriteAll(ctx, s.Store, TagOf(s, p.ID.String()), store.Replace, encoded)
}

// RestoreTag writes the tag if it is missing, as it is for a pin that remap 0.1.0 added to a branch.
func (p Pin) RestoreTag(ctx context.Context, s *table.Snapshot) error {
	tagged, err := store.Exists(ctx, s.Store, TagOf(s, p.ID.String()))
	if err != nil {
		return err
	}
	if tagged {
		return nil
	}
	return p.WriteTag(ctx, s)
}

// TaggedBranch returns the branch whose version a pin's tag keeps, which is "" for main.
// A tag that is missing gives fs.ErrNotExist.
func TaggedBranch(ctx context.Context, s *table.Snapshot, id string) (string, error) {
	data, err := store.ReadAll(ctx, s.Store, TagOf(s, id), maxTagBytes)
	if err != nil {
		return "", err
	}
	var tag struct {
		Branch string `json:"branch"`
	}
	_ = json.Unmarshal(data, &tag) // a damaged tag keeps nothing, and is main's to remove
	return tag.Branch, nil
}

// Untag removes a pin's tag, and does nothing if there is none.
func Untag(ctx context.Context, s *table.Snapshot, id string) error {
	ctx = context.WithoutCancel(ctx)
	_, branch := s.Main()
	if branch != "" {
		// remap 0.1.0 put the tag in the branch's own folder.
		if err := store.Remove(ctx, s.Store, tagIn(s.Root, id)); err != nil {
			return err
		}
	}
	// A branch starts with the pins of its parent, whose tags are not its own to remove.
	tagged, err := TaggedBranch(ctx, s, id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if tagged != branch {
		return nil
	}
	return store.Remove(ctx, s.Store, TagOf(s, id))
}
