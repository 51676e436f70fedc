package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
)

// Release 0.1.0 left blob columns of format 2.2 out of the fragments that it wrote. Such a table is
// valid, and reads nulls. The record of the rewrite proves the loss, since it lists the files of both
// sides. Once that record is gone, what is left is a file of that release without a blob column.

// lostColumn is a blob column that a rewrite left out.
type lostColumn struct {
	column  *array.Type
	version uint64
	// restorable is the last remaining version that has the values, or 0.
	restorable uint64
	fragments  []uint32
	// sourceFile had values of the column, and destinationFile should have.
	sourceFile, destinationFile string
	// undone says that a later version restored the sources, or replaced all rows.
	undone bool
	// spread says that a later rewrite may have copied the nulls to other fragments.
	spread bool
}

// stillNull returns those of the fragments that a later version has, still without data for the column.
func (l lostColumn) stillNull(s *table.Snapshot) []uint32 {
	return slices.DeleteFunc(slices.Clone(l.fragments), func(id uint32) bool {
		return s.Fragment(id) == nil || table.HasData(s.Fragment(id), l.column)
	})
}

// lostColumns follows a table's versions, in order.
type lostColumns struct {
	// wanted says that the version being checked has blob columns.
	wanted bool
	losses []lostColumn
	// explained has the data files of the rewrites whose sources are known.
	explained map[string]bool
}

// follow takes each remaining version, and the one before it, which is nil for the oldest.
func (l *lostColumns) follow(ctx context.Context, previous, next *table.Snapshot) error {
	ours := next.Manifest.WriterVersion.GetLibrary() == "remap"
	if !l.wanted || !ours && len(l.losses) == 0 {
		return nil
	}
	record, err := next.Transaction(ctx)
	if err != nil {
		return err
	}
	for i := range l.losses {
		loss := &l.losses[i]
		if record.GetOverwrite() != nil || hasDataFile(next, loss.sourceFile) {
			loss.undone = true
		} else if hasDataFile(next, loss.destinationFile) {
			loss.undone = false
		}
		// Other operations that remove a fragment delete or replace its rows, which may be the repair.
		adjacent := previous.Version()+1 == next.Version()
		mayCopy := !adjacent || record.GetUpdate() == nil && record.GetDelete() == nil
		removed := func(id uint32) bool { return !next.Live.Contains(id) }
		if mayCopy && !loss.undone && slices.ContainsFunc(loss.stillNull(previous), removed) {
			loss.spread = true
		}
	}
	if !ours {
		return nil
	}
	for _, group := range rewritten(record, previous, next) {
		for _, destination := range group.NewFragments {
			for _, file := range destination.Files {
				l.explained[file.Path] = true
			}
		}
		for _, column := range blobColumns(next) {
			loss := lossIn(group, column)
			if len(loss.fragments) == 0 {
				continue
			}
			loss.version = next.Version()
			if previous != nil && hasDataFile(previous, loss.sourceFile) {
				loss.restorable = previous.Version()
			}
			l.losses = append(l.losses, loss)
		}
	}
	return nil
}

// blobColumns is empty for a schema that we cannot parse, since no release moves its rows.
func blobColumns(s *table.Snapshot) []*array.Type {
	columns, _ := s.Columns()
	return slices.DeleteFunc(columns, func(t *array.Type) bool { return !lancefile.HasBlobs(t) })
}

// rewritten returns the fragments that a commit replaced, with those that it put in their place.
func rewritten(record *pb.Transaction, previous, next *table.Snapshot) []*pb.Rewrite_Group {
	if record.GetCompositeOperation() == nil || previous == nil || previous.Version()+1 != next.Version() {
		return record.GetRewrite().GetGroups()
	}
	// Actions name their sources by id alone.
	return []*pb.Rewrite_Group{{
		OldFragments: previous.FragmentsIn(roaring.AndNot(previous.Live, next.Live)),
		NewFragments: next.FragmentsIn(roaring.AndNot(next.Live, previous.Live)),
	}}
}

// lossIn returns a loss without fragments if the group kept the column.
func lossIn(group *pb.Rewrite_Group, column *array.Type) lostColumn {
	loss := lostColumn{column: column}
	for _, source := range group.OldFragments {
		for _, file := range source.Files {
			if table.FileHasData(file, column) {
				loss.sourceFile = file.Path
			}
		}
	}
	if loss.sourceFile == "" {
		return loss
	}
	for _, destination := range group.NewFragments {
		if len(destination.Files) > 0 && !table.HasData(destination, column) {
			loss.fragments = append(loss.fragments, uint32(destination.Id))
			loss.destinationFile = destination.Files[0].Path
		}
	}
	return loss
}

func hasDataFile(s *table.Snapshot, path string) bool {
	return slices.ContainsFunc(s.Manifest.Fragments, func(fragment *pb.DataFragment) bool {
		return slices.ContainsFunc(fragment.Files, func(file *pb.DataFile) bool { return file.Path == path })
	})
}

func (c *checker) checkLostColumns(ctx context.Context, lost *lostColumns) error {
	blobs := blobColumns(c.Snapshot)
	for _, loss := range lost.losses {
		field := table.FindField(blobs, loss.column.Field.Id)
		if field == nil || loss.undone {
			continue
		}
		if !loss.spread && len(loss.stillNull(c.Snapshot)) == 0 {
			c.note("version %d lost the values of column %q, and all its rows have since been updated or deleted; "+
				"any update that gave no new value has kept the null", loss.version, field.Field.Name())
			continue
		}
		remedy := "The version before it has been cleaned up, so only a backup has the values"
		if loss.restorable != 0 {
			remedy = fmt.Sprintf("Version %d still has the values. Before any cleanup, bring it back with "+
				"remap restore --version %[1]d, which also undoes all later changes", loss.restorable)
		}
		c.fault("lost_column", "column %q reads as nulls in the rows that version %d wrote to fragments %s, "+
			"because remap left it out. %s",
			field.Field.Name(), loss.version, coverage.FormatIDs(loss.fragments), remedy)
	}
	return c.checkUnexplainedFiles(ctx, blobs, lost.explained)
}

// checkUnexplainedFiles looks for blob columns that are missing from files that release 0.1.0 wrote.
func (c *checker) checkUnexplainedFiles(ctx context.Context, blobs []*array.Type, explained map[string]bool) error {
	suspects := map[string][]uint32{} // by column
	for _, fragment := range c.Manifest.Fragments {
		missing := slices.DeleteFunc(slices.Clone(blobs), func(t *array.Type) bool {
			return table.HasData(fragment, t)
		})
		if len(missing) == 0 {
			continue
		}
		unchecked, err := c.hasUncheckedFile(ctx, fragment, explained)
		if err != nil {
			return err
		}
		if !unchecked {
			continue
		}
		for _, column := range missing {
			suspects[column.Name()] = append(suspects[column.Name()], uint32(fragment.Id))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(suspects)) {
		c.fault("lost_column", "the blob column %q reads as nulls in fragments %s, which remap 0.1.0 wrote. Unless "+
			"those rows never had blobs, it lost them. The versions of that time have been cleaned up, so only a "+
			"backup has the values", name, coverage.FormatIDs(suspects[name]))
	}
	return nil
}

// hasUncheckedFile reports whether remap wrote a file of the fragment without accounting for all columns.
func (c *checker) hasUncheckedFile(
	ctx context.Context, fragment *pb.DataFragment, explained map[string]bool,
) (bool, error) {
	for _, file := range fragment.Files {
		if _, ours := naming.Read(file.Path); !ours || explained[file.Path] {
			continue
		}
		footer, err := c.ReadFooter(ctx, file)
		if err != nil {
			return false, err
		}
		if footer.MayLackBlobs() {
			return true, nil
		}
	}
	return false, nil
}
