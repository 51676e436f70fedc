package cleanup

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// InBases lists the files that some jobs wrote to the table's own data bases, needed or not.
//
// Other tables may use the same base, and their versions are unknown here. So it passes over a job that was not
// planned on the table at this location, as those in a copy of a table were not.
func InBases(ctx context.Context, s *table.Snapshot, jobs ...uuid.UUID) (items []*Item, err error) {
	marks := map[naming.Mark]bool{}
	for _, id := range jobs {
		if s.MadeJobID(id) {
			marks[naming.MarkOf(id)] = true
		}
	}
	if len(marks) == 0 {
		return nil, nil
	}
	walked := map[string]bool{s.Path(table.DataDir): true}
	for _, base := range s.OwnDataBases() {
		dir, err := s.DataDirOf(&base.Id)
		if err != nil {
			return nil, err
		}
		if walked[dir] {
			continue
		}
		walked[dir] = true
		err = s.Store.Walk(ctx, dir, func(entry store.Entry) error {
			// A sidecar goes by the name of its folder.
			name, _, nested := strings.Cut(entry.Path, "/")
			mark, ours := naming.Read(name)
			if !ours || !marks[mark] || entry.Folder || entry.Link || nested && !naming.IsSidecarFolder(name) {
				return nil
			}
			item := outsideItem(dir, entry, Data)
			item.name, item.mark, item.files = name, mark, []string{path.Join(table.DataDir, entry.Path)}
			if strings.HasPrefix(entry.Path, naming.TemporaryPrefix) {
				item.Kind = Temporary
			}
			items = append(items, item)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return items, nil
}

func outsideItem(dir string, entry store.Entry, kind Kind) *Item {
	return &Item{
		Path: store.Join(dir, entry.Path), Kind: kind, Bytes: entry.Size, Modified: entry.Modified, outside: true,
	}
}

// withTagsOfBranch takes the items within a table's folder. The tags of all branches lie in that of main, so it adds
// a branch's own, and from main's takes out those of the branches that still exist.
func withTagsOfBranch(ctx context.Context, s *table.Snapshot, within []*Item) (items []*Item, err error) {
	main, branch := s.Main()
	candidates := within
	if branch != "" {
		// Tags in the branch's own folder are where remap 0.1.0 put them.
		items, candidates = within, nil
		dir := store.Join(main, pin.TagsDir)
		err := s.Store.Walk(ctx, dir, func(entry store.Entry) error {
			name, mark, ours := places[pin.TagsDir].read(entry.Path)
			if ours && !entry.Folder && !entry.Link {
				item := outsideItem(dir, entry, Tag)
				item.name, item.mark = name, mark
				candidates = append(candidates, item)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for _, item := range candidates {
		ours := true
		if item.Kind == Tag {
			if ours, err = ownsTag(ctx, s, item.name); err != nil {
				return nil, err
			}
		}
		if ours {
			items = append(items, item)
		}
	}
	return items, nil
}

func ownsTag(ctx context.Context, s *table.Snapshot, id string) (bool, error) {
	tagged, err := pin.TaggedBranch(ctx, s, id)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	_, branch := s.Main()
	if tagged == branch {
		return true, nil
	}
	if branch != "" || store.CheckRelative(tagged) != nil {
		return false, nil
	}
	exists, err := store.Exists(ctx, s.Store, s.Path(table.BranchesDir, tagged, table.VersionsDir, "."))
	return !exists, err
}
