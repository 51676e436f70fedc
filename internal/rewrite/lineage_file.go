package rewrite

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// MostManifestGrowth is the bytes of lineage that a rewrite may add to the manifest without a word.
// Every later commit writes them again.
const MostManifestGrowth = 16 << 20

// LineageFile is a data file with nothing but row ids and versions.
type LineageFile struct {
	// Name is within the table's data folder.
	Name  string
	Bytes int64
}

// Spiller moves the large sequences of one move's destinations into a file for each.
type Spiller struct {
	// Files has an entry for each label, without a name where there is no file. One that is set
	// beforehand is not written again, but is still compared with the sources.
	Files []LineageFile
	// ReadOnly makes it an error that a file is needed and not set.
	ReadOnly bool
	// Quota, unless nil, bounds the files.
	Quota *store.Quota

	limit uint64
	mark  naming.Mark
}

// NewSpiller follows the config of the version that was read. Its files get a job's mark.
func (m *Move) NewSpiller(read *table.Snapshot, mark naming.Mark) (*Spiller, error) {
	limit, err := read.InlineLineageLimit()
	if err != nil {
		return nil, err
	}
	return &Spiller{Files: make([]LineageFile, len(m.Destinations)), limit: limit, mark: mark}, nil
}

// completeLineage gives another engine's destinations the sequences that they lack, and applies the spiller's
// limit to all. Without a spiller, they stay in the manifest.
func (m *Move) completeLineage(ctx context.Context, read *table.Snapshot, spiller *Spiller, r reindex.Resources) error {
	complete := func(label int, moved lineage) error {
		return spiller.complete(ctx, read, label, m.Destinations[label], moved)
	}
	if slices.ContainsFunc(m.Destinations, lacksLineage) {
		return m.eachLineage(ctx, read, r, complete)
	}
	return parallel.Do(ctx, m.lineageWorkers(r), len(m.Destinations), func(_, label int) error {
		return complete(label, lineage{})
	})
}

// complete is place for a destination that may have sequences of its own, which it keeps.
func (s *Spiller) complete(
	ctx context.Context, read *table.Snapshot, label int, destination *pb.DataFragment, moved lineage,
) error {
	for i, kind := range rowids.Kinds {
		if !hasSequence(destination, kind) {
			continue
		}
		moved[i] = nil
		if s == nil || uint64(len(kind.Inline(destination))) <= s.limit {
			continue
		}
		own, err := kind.Parse(destination)
		if err != nil {
			return err
		}
		moved[i] = own
	}
	return s.place(ctx, read, label, destination, moved)
}

// InlineLineageBytes is what the ids and versions of some fragments take in a manifest.
func InlineLineageBytes(fragments ...*pb.DataFragment) (size int64) {
	for _, fragment := range fragments {
		for _, kind := range rowids.Kinds {
			size += int64(len(kind.Inline(fragment)))
		}
	}
	return size
}

// Remove deletes the files. What it cannot delete is only litter.
func (s *Spiller) Remove(ctx context.Context, t *table.Table) {
	for _, file := range s.Files {
		if file.Name != "" {
			_ = t.Store.Delete(context.WithoutCancel(ctx), t.Path(table.DataDir, file.Name))
		}
	}
}

// place gives a destination the sequences that are not nil. A nil spiller leaves all in the manifest.
func (s *Spiller) place(
	ctx context.Context, read *table.Snapshot, label int, destination *pb.DataFragment, all lineage,
) error {
	// No run of versions is smaller than this, which spares encoding millions of them.
	const leastVersionRunBytes = 8
	var kinds []rowids.Kind
	var columns []rowids.Sequence
	for i, kind := range rowids.Kinds {
		if all[i] == nil {
			continue
		}
		tooLarge := s != nil && kind != rowids.RowID && uint64(len(all[i]))*leastVersionRunBytes > s.limit
		if !tooLarge {
			encoded, err := kind.Encode(all[i])
			if err != nil {
				return err
			}
			kind.SetInline(destination, encoded)
			tooLarge = s != nil && uint64(len(encoded)) > s.limit
		}
		if tooLarge {
			kinds = append(kinds, kind)
			columns = append(columns, all[i])
		}
	}
	if len(kinds) == 0 {
		return nil
	}
	return s.spill(ctx, read, label, destination, kinds, columns)
}

func (s *Spiller) spill(
	ctx context.Context, read *table.Snapshot, label int, destination *pb.DataFragment,
	kinds []rowids.Kind, columns []rowids.Sequence,
) error {
	version, err := read.FileVersion()
	if err != nil {
		return err
	}
	file := &s.Files[label]
	if file.Name == "" && s.ReadOnly {
		return errs.Corrupt("it names no file for the row ids and versions of label %d", label)
	}
	if file.Name == "" {
		file.Name = s.mark.DataFile(unordered, 0)
		file.Bytes, err = s.write(ctx, read.Store, read.Path(table.DataDir, file.Name), version, kinds, columns)
		if err != nil {
			return err
		}
	}
	rows := int64(destination.PhysicalRows)
	entry := table.NewFragment(file.Name, file.Bytes, rows, version, table.LineageColumns(kinds...)).Files[0]
	for i, kind := range kinds {
		entry.Fields[i] = int32(kind)
		kind.SetSpilled(destination)
	}
	destination.Files = append(destination.Files, entry)
	for i, kind := range kinds {
		stored, err := read.Lineage(ctx, destination, kind)
		if err != nil {
			return err
		}
		if !slices.Equal(stored, columns[i]) {
			return errs.Corrupt("column %s, read back from %s, differs from the sources",
				kind, read.Path(table.DataDir, file.Name))
		}
	}
	return nil
}

// unordered takes the place of the digest of a key in the name of a lineage file.
const unordered = "00000000"

// write returns the size of the file.
func (s *Spiller) write(
	ctx context.Context, storage store.Store, path string, version lancefile.Version,
	kinds []rowids.Kind, columns []rowids.Sequence,
) (int64, error) {
	const pageRows = 1 << 18
	draft, err := storage.Create(ctx, path, store.Exclusive)
	if err != nil {
		return 0, err
	}
	defer draft.Abort()
	types := table.LineageColumns(kinds...)
	file, err := lancefile.NewFileWriter(s.Quota.Writer(draft), version, types)
	if err != nil {
		return 0, err
	}
	var encoder lancefile.Encoder
	for c, values := range columns {
		page := array.New(types[c])
		cursor := values.Cursor()
		for left := values.Len(); left > 0; left -= min(left, pageRows) {
			page.Reset()
			for range min(left, pageRows) {
				array.Append(page, cursor.Next())
			}
			if err := file.WritePage(&encoder, c, page); err != nil {
				return 0, err
			}
		}
	}
	size, err := file.Finish(nil)
	if err != nil {
		return 0, err
	}
	return size, draft.Commit()
}
