package match

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// Activity is what progress reports call the matching.
const Activity = "matching rows"

// matcher decides what comes back of each old index.
type matcher struct {
	old, head *table.Snapshot
	// names are the columns that the user asked to match by, if any.
	names     []string
	resources reindex.Resources

	// key and indexes are set by match.
	key     key
	indexes []*oldIndex
	// changed is set by match too, if most rows have no partner.
	changed []string
	// scans is how many fragments it has read at once.
	scans int
}

// oldIndex is an index of the earlier version.
type oldIndex struct {
	name, typeName string
	// exists says that the head has an index of that name.
	exists bool
	// withdrawn says that the user has left it out.
	withdrawn bool
	// obstacle, unless nil, says why the index cannot come back, whatever the rows are.
	obstacle error
	column   column
	// pairings has one for each set of segments that can be merged. Unmerged says why, if there are several.
	pairings []*pairing
	unmerged error
}

func (m *matcher) pairings() []*pairing {
	var all []*pairing
	for _, index := range m.indexes {
		all = append(all, index.pairings...)
	}
	return all
}

// memory is what the buffers of object storage leave.
func (m *matcher) memory() mem.Budget { return store.MemoryBeside(m.head.Root, m.resources.Memory) }

// match reads no rows unless an index can come back.
func (m *matcher) match(ctx context.Context, withdraw []string) error {
	both, err := schemasOf(m.old, m.head)
	if err != nil {
		return err
	}
	m.key, err = both.chooseKey(m.names)
	if err != nil {
		return err
	}
	if err := m.openIndexes(ctx, both, withdraw); err != nil {
		return err
	}
	pairings := m.pairings()
	if len(pairings) == 0 {
		return nil
	}
	if err := m.readRows(ctx, pairings); err != nil {
		return err
	}
	tableMemory := m.memory().For(mem.PartnerTables).Split(len(pairings))
	err = parallel.Do(ctx, parallel.Threads(m.resources.Threads), len(m.indexes), func(_, i int) error {
		return errs.At(m.indexes[i].pairOff(ctx, m.head.Live, tableMemory), "index %q", m.indexes[i].name)
	})
	if err != nil {
		return err
	}
	if len(m.key.columns) > 0 && m.mostRowsLackPartners() {
		m.changed, err = m.changedColumns(ctx)
	}
	return err
}

func (m *matcher) openIndexes(ctx context.Context, both schemas, withdraw []string) error {
	for _, entry := range m.old.Indices {
		seen := slices.ContainsFunc(m.indexes, func(index *oldIndex) bool { return index.name == entry.Name })
		if seen || table.IsSystemIndex(entry.Name) {
			continue
		}
		index := &oldIndex{name: entry.Name, typeName: m.typeName(ctx, entry)}
		index.exists = reindex.HasIndex(m.head, entry.Name)
		m.indexes = append(m.indexes, index)
		if index.exists {
			continue
		}
		if slices.Contains(withdraw, entry.Name) {
			index.withdrawn = true
			continue
		}
		err := m.openIndex(ctx, index, entry, both)
		switch {
		case errors.Is(err, errs.ErrUnsupported):
			index.obstacle = err
		case isLoss(err):
			if conflict := m.cleanedUp(ctx); conflict != nil {
				return conflict
			}
			index.obstacle = fmt.Errorf("its files are damaged, or stock cleanup has taken them: %w", err)
		case err != nil:
			return errs.At(err, "index %q", entry.Name)
		}
	}
	return nil
}

// typeName asks the files of a segment, since the manifest calls all vector indexes alike.
// The name is only for the report, so files that cannot be read leave the manifest's.
func (m *matcher) typeName(ctx context.Context, entry *pb.IndexMetadata) string {
	only := *m.old
	only.Indices = []*pb.IndexMetadata{entry}
	indexes, err := only.Indexes(ctx)
	if err != nil {
		return table.IndexType(entry)
	}
	return indexes.Segments[0].Type
}

// isLoss reports whether a failure may be due to a file that is gone.
func isLoss(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errs.ErrCorrupt) }

// cleanedUp returns a conflict if either version is known to be gone, which explains any missing file.
func (m *matcher) cleanedUp(ctx context.Context) error {
	for _, s := range []*table.Snapshot{m.old, m.head} {
		_, err := s.At(ctx, s.Version())
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Conflict("%s has been cleaned up meanwhile", s)
		}
	}
	return nil
}

// openIndex takes the entry of any of the index's segments.
func (m *matcher) openIndex(ctx context.Context, index *oldIndex, entry *pb.IndexMetadata, both schemas) (err error) {
	if len(entry.Fields) != 1 {
		return errs.Unsupported("it has %d columns, and only an index of one is supported", len(entry.Fields))
	}
	index.column, err = both.indexed(entry.Fields[0])
	if err != nil {
		return err
	}
	sets, unmerged, err := reindex.OpenDropped(ctx, m.old, index.name)
	if err != nil {
		return err
	}
	// An index that is refused must be left without any.
	var pairings []*pairing
	for _, set := range sets {
		if !index.column.keptOffsets() && !set.ChangeOffsets(comparedType(index.column.now)) {
			return both.otherType(index.column)
		}
		slots, err := newSlots(ctx, m.old, set)
		if err != nil {
			return err
		}
		pairings = append(pairings,
			&pairing{Dropped: set, column: index.column, slots: slots, needsRowIDs: set.NeedsRowIDs(m.head)})
	}
	index.pairings = pairings
	index.unmerged = unmerged
	return nil
}

// pairOff gives each fragment to the first of the index's new segments that can cover it.
func (x *oldIndex) pairOff(ctx context.Context, live *roaring.Bitmap, tableMemory mem.Budget) error {
	open := live.Clone()
	for _, p := range x.pairings {
		if err := p.pairOff(ctx, open, tableMemory); err != nil {
			return err
		}
		open.AndNot(p.covered)
	}
	return nil
}

// revive returns the tasks that write the new segments.
func (m *matcher) revive() (*reindex.Carry, error) {
	var revivals []reindex.Revival
	for _, p := range m.pairings() {
		if !p.covered.IsEmpty() {
			revivals = append(revivals, reindex.Revival{
				Dropped: p.Dropped, Field: p.column.now.Field.Field.Id, Fragments: p.covered,
				Translate: p.translate, TableBytes: p.partners.bytes(),
			})
		}
	}
	resources := m.resources
	resources.Memory = m.memory().For(mem.RevivedHistory)
	return reindex.Revive(m.head, revivals, resources)
}
