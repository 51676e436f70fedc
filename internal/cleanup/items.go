package cleanup

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// Kind is what an item is.
type Kind string

// The kinds.
const (
	Data        Kind = "data"
	Index       Kind = "index"
	RowMap      Kind = "row_map"
	Record      Kind = "record"
	Deletions   Kind = "deletions"
	Transaction Kind = "transaction"
	Job         Kind = "job"
	Lease       Kind = "lease"
	Tag         Kind = "tag"
	Temporary   Kind = "temporary"
)

// Item is a file or a folder that remap wrote.
type Item struct {
	// Path is relative to the table, or the whole location of a file that lies outside it.
	Path     string
	Kind     Kind
	Bytes    int64
	Modified time.Time

	// name is what a manifest would know it by.
	name string
	mark naming.Mark
	// files and folders are all that it is made of. A folder comes before its content.
	// They are relative to the table, where a data file in a base counts as data/NAME.
	files, folders []string
	// outside is set for a data file in a base, and for the tag of a branch's pin.
	outside bool
}

// Name is what [Referenced] knows the item by.
func (i *Item) Name() string { return i.name }

// place is a folder whose entries are items if read says so.
type place struct {
	kind Kind
	read func(entry string) (name string, mark naming.Mark, ours bool)
}

// amongLances is for a folder that Lance writes to as well.
func amongLances(entry string) (string, naming.Mark, bool) {
	mark, ours := naming.Read(entry)
	return entry, mark, ours
}

func uuidBetween(prefix, suffix string) func(string) (string, naming.Mark, bool) {
	return func(entry string) (string, naming.Mark, bool) {
		id, err := uuid.Parse(strings.TrimSuffix(strings.TrimPrefix(entry, prefix), suffix))
		return id.String(), naming.MarkOf(id), err == nil && entry == prefix+id.String()+suffix
	}
}

func mapName(entry string) (string, naming.Mark, bool) {
	if strings.HasSuffix(entry, table.PermutationSuffix) {
		return uuidBetween("", table.PermutationSuffix)(entry)
	}
	return uuidBetween("", table.RowMapSuffix)(entry)
}

func leaseName(entry string) (string, naming.Mark, bool) {
	kind, _, _ := strings.Cut(entry, ".")
	id, _, ours := uuidBetween(kind+".", ".json")(entry)
	return id, "", ours && slices.Contains(pin.Kinds, pin.Kind(kind))
}

// noItem is for a folder in which only temporary files are litter.
func noItem(string) (string, naming.Mark, bool) { return "", "", false }

var places = map[string]place{
	table.DataDir:         {Data, amongLances},
	table.IndicesDir:      {Index, amongLances},
	table.RowMapsDir:      {RowMap, amongLances},
	table.DeletionsDir:    {Deletions, amongLances},
	table.TransactionsDir: {Transaction, amongLances},

	pin.TagsDir: {Tag, uuidBetween(pin.TagPrefix, ".json")},
	path.Join(table.OwnDir, table.OwnMapsDir): {RowMap, mapName},
	path.Join(table.OwnDir, table.MovesDir):   {Record, uuidBetween("", ".binpb")},
	path.Join(table.OwnDir, table.WaitingDir): {Index, uuidBetween("", "")},
	path.Join(table.OwnDir, table.JobsDir):    {Job, uuidBetween("", "")},
	path.Join(table.OwnDir, pin.LeasesDir):    {Lease, leaseName},

	path.Join(table.OwnDir, table.MaintainDir): {Temporary, noItem},
}

// topFolders are walked whole, since a walk from further down would follow a link above it.
var topFolders = []string{
	table.OwnDir, table.DataDir, table.IndicesDir, table.RowMapsDir, table.DeletionsDir,
	table.TransactionsDir, table.RefsDir, table.VersionsDir,
}

// findItems lists all that is ours, needed or not.
func findItems(ctx context.Context, t *table.Snapshot) ([]*Item, error) {
	found := make([]map[string]*Item, len(topFolders))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(topFolders), func(_, i int) error {
		found[i] = map[string]*Item{}
		return t.Store.Walk(ctx, t.Path(topFolders[i]), func(entry store.Entry) error {
			entry.Path = topFolders[i] + "/" + entry.Path
			if !entry.Link {
				addEntry(found[i], entry)
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	var items []*Item
	var jobs []uuid.UUID
	for _, some := range found {
		for _, item := range some {
			items = append(items, item)
			if item.Kind == Job {
				jobs = append(jobs, uuid.MustParse(item.name))
			}
		}
	}
	items, err = withTagsOfBranch(ctx, t, items)
	if err != nil {
		return nil, err
	}
	inBases, err := InBases(ctx, t, jobs...)
	if err != nil {
		return nil, err
	}
	items = append(items, inBases...)
	slices.SortFunc(items, func(a, b *Item) int { return strings.Compare(a.Path, b.Path) })
	return items, nil
}

func addEntry(items map[string]*Item, entry store.Entry) {
	item, inPlace := itemOf(entry.Path)
	name := path.Base(entry.Path)
	temporary := strings.HasPrefix(name, naming.TemporaryPrefix) && !entry.Folder
	if temporary && (inPlace || path.Dir(entry.Path) == table.VersionsDir) {
		// It is litter even in a folder that is needed.
		mark, _ := naming.Read(name)
		if item != nil && item.Path != entry.Path {
			mark = item.mark
		}
		item = &Item{Path: entry.Path, Kind: Temporary, mark: mark}
	} else if item == nil {
		return
	}
	if items[item.Path] == nil {
		items[item.Path] = item
	}
	item = items[item.Path]
	item.Bytes += entry.Size
	if entry.Modified.After(item.Modified) {
		item.Modified = entry.Modified
	}
	if entry.Folder {
		item.folders = append(item.folders, entry.Path)
	} else {
		item.files = append(item.files, entry.Path)
	}
}

// itemOf returns nil for what is not part of an item.
func itemOf(file string) (item *Item, inPlace bool) {
	for dir, p := range places {
		if rest, within := strings.CutPrefix(file, dir+"/"); within {
			entry, _, _ := strings.Cut(rest, "/")
			if name, mark, ours := p.read(entry); ours {
				return &Item{Path: dir + "/" + entry, Kind: p.kind, name: name, mark: mark}, true
			}
			return nil, true
		}
	}
	return nil, false
}
