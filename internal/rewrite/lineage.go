package rewrite

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/rowmap"
)

// lineage has a fragment's sequences, and rowLineage the values of one row, in the order of rowids.Kinds.
type (
	lineage    [len(rowids.Kinds)]rowids.Sequence
	rowLineage [len(rowids.Kinds)]uint64
)

// packedLineage collects the lineage of one destination.
type packedLineage [len(rowids.Kinds)]rowids.Packed

func newPackedLineage(destinations int) []packedLineage {
	packed := make([]packedLineage, destinations)
	for label := range packed {
		for i, kind := range rowids.Kinds {
			packed[label][i].Step = kind.Step()
		}
	}
	return packed
}

func (p *packedLineage) unpack() (all lineage) {
	for i := range p {
		all[i] = p[i].Sequence()
	}
	return all
}

func packedSize(packed []packedLineage) (size int64) {
	for label := range packed {
		for i := range packed[label] {
			size += packed[label][i].Size()
		}
	}
	return size
}

func readLineage(ctx context.Context, s *table.Snapshot, fragment *pb.DataFragment) (all lineage, err error) {
	for i, kind := range rowids.Kinds {
		all[i], err = s.Lineage(ctx, fragment, kind)
		if err != nil {
			return all, err
		}
	}
	return all, nil
}

// eachLiveRow visits the sources' live rows in order, each with its label in a row map or its position in
// a permutation.
func (m *Move) eachLiveRow(
	ctx context.Context, read *table.Snapshot, visit func(place uint64, row *rowLineage) error,
) error {
	reader := placeReader{move: m}
	var row rowLineage
	var cursors [len(rowids.Kinds)]rowids.Cursor
	for _, source := range m.Sources {
		sequences, err := readLineage(ctx, read, read.Fragment(source.ID))
		if err != nil {
			return err
		}
		for i := range cursors {
			cursors[i] = sequences[i].Cursor()
		}
		for left := int(source.Rows); left > 0; {
			places, err := reader.next(ctx, left)
			if err != nil {
				return err
			}
			left -= len(places)
			for _, place := range places {
				for i := range cursors {
					row[i] = cursors[i].Next()
				}
				if place == rowmap.NoPosition {
					continue
				}
				if err := visit(place, &row); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// placeReader gives the label or the position of each source row in turn, and rowmap.NoPosition for a deleted one.
type placeReader struct {
	move      *Move
	nextBlock int
	labels    rowmap.Block
	block     rowmap.PermutationBlock
	// unread is the end of the block's positions.
	unread []uint64
}

// next returns those of at least one row.
func (r *placeReader) next(ctx context.Context, most int) ([]uint64, error) {
	if len(r.unread) == 0 {
		if err := r.readBlock(ctx); err != nil {
			return nil, err
		}
		r.unread = r.block.Positions
		r.nextBlock++
	}
	places := r.unread[:min(most, len(r.unread))]
	r.unread = r.unread[len(places):]
	return places, nil
}

func (r *placeReader) readBlock(ctx context.Context) error {
	if r.move.Permutation != nil {
		return r.move.Permutation.ReadBlock(ctx, r.nextBlock, &r.block)
	}
	if err := r.move.Map.ReadBlock(ctx, r.nextBlock, &r.labels); err != nil {
		return err
	}
	r.block.Positions = mem.Sized(r.block.Positions, len(r.labels.Labels))
	for row, label := range r.labels.Labels {
		r.block.Positions[row] = uint64(label)
		if r.labels.Deleted(row) {
			r.block.Positions[row] = rowmap.NoPosition
		}
	}
	return nil
}

// GiveLineage gives the destinations the ids and versions of their rows. Without a spiller, all stay in the manifest.
func (m *Move) GiveLineage(ctx context.Context, read *table.Snapshot, spiller *Spiller, r reindex.Resources) error {
	return m.eachLineage(ctx, read, r, func(label int, moved lineage) error {
		return spiller.place(ctx, read, label, m.Destinations[label], moved)
	})
}

// eachLineage visits the destinations that have rows, maybe several at once, with what the sources say of those
// rows, which is valid until visit returns. The move must fit the sources.
func (m *Move) eachLineage(
	ctx context.Context, read *table.Snapshot, r reindex.Resources, visit func(label int, moved lineage) error,
) error {
	if m.Permutation != nil {
		return m.eachPermutedLineage(ctx, read, r, visit)
	}
	for first := 0; first < len(m.Destinations); {
		packed, err := m.collectLineage(ctx, read, first, r.Memory.For(mem.LineageRows))
		if err != nil {
			return err
		}
		err = parallel.Do(ctx, m.lineageWorkers(r), len(packed), func(_, i int) error {
			if m.Destinations[first+i].PhysicalRows == 0 {
				return nil
			}
			return visit(first+i, packed[i].unpack())
		})
		if err != nil {
			return err
		}
		first += len(packed)
	}
	return nil
}

// lineageWorkers is how many destinations may have their lineage unpacked at once.
func (m *Move) lineageWorkers(r reindex.Resources) int {
	// Three runs at worst, and one more while a column is read back.
	const rowBytes = 4 * 16
	var rows uint64
	for _, destination := range m.Destinations {
		rows = max(rows, destination.PhysicalRows)
	}
	fit := r.Memory.For(mem.LineageEncoding).Count(int64(rows*rowBytes + 1))
	return int(max(min(fit, int64(parallel.Threads(r.Threads))), 1))
}

// collectLineage takes as many destinations from first on as fit the memory, and at least one.
func (m *Move) collectLineage(
	ctx context.Context, read *table.Snapshot, first int, memory mem.Budget,
) ([]packedLineage, error) {
	const rowsBetweenChecks = 1 << 18
	packed, rows := newPackedLineage(len(m.Destinations)-first), 0
	err := m.eachLiveRow(ctx, read, func(place uint64, row *rowLineage) error {
		label := int(place)
		if label < first || label >= first+len(packed) {
			return nil
		}
		for i, value := range row {
			packed[label-first][i].Add(value)
		}
		rows++
		if rows%rowsBetweenChecks == 0 && len(packed) > 1 && !memory.Fits(packedSize(packed)) {
			// The upper half waits for a later pass over the map.
			clear(packed[len(packed)/2:])
			packed = packed[:len(packed)/2]
		}
		return nil
	})
	return packed, err
}

// checkLineage checks that another engine's destinations carry the ids of their rows, and that their row
// versions can be read. If it is to complete them, those without versions get their sources', in the manifest.
func (m *Move) checkLineage(ctx context.Context, read *table.Snapshot, r reindex.Resources, complete bool) error {
	return m.eachLineage(ctx, read, r, func(label int, moved lineage) error {
		destination := m.Destinations[label]
		ids, err := read.RowIDs(ctx, destination)
		if err != nil && rowids.RowID.Spilled(destination) {
			return errs.At(err, "label %d", label)
		}
		if err != nil {
			return errs.Unsupported("the table has stable row ids, so each new fragment must carry those of its rows "+
				"in row_id_meta; label %d: %s", label, err.Error())
		}
		carried := ids.Cursor()
		for offset, id := range moved[0].All() {
			if carried.Next() != id {
				return errs.Unsupported("the table has stable row ids, and the fragment for label %d does not carry "+
					"the id %d in its row %d, where the row with that id is to go", label, id, offset)
			}
		}
		if err := checkVersions(ctx, read, destination); err != nil || !complete {
			return errs.At(err, "label %d", label)
		}
		var inManifest *Spiller
		return inManifest.complete(ctx, read, label, destination, moved)
	})
}

func checkVersions(ctx context.Context, read *table.Snapshot, destination *pb.DataFragment) error {
	for _, kind := range []rowids.Kind{rowids.CreatedAt, rowids.UpdatedAt} {
		if !hasSequence(destination, kind) {
			continue
		}
		if _, err := read.Lineage(ctx, destination, kind); err != nil {
			return err
		}
	}
	return nil
}

func hasSequence(fragment *pb.DataFragment, kind rowids.Kind) bool {
	return kind.Spilled(fragment) || len(kind.Inline(fragment)) > 0
}

func lacksLineage(fragment *pb.DataFragment) bool {
	lacks := func(kind rowids.Kind) bool { return !hasSequence(fragment, kind) }
	return fragment.PhysicalRows > 0 && slices.ContainsFunc(rowids.Kinds[:], lacks)
}

// withPlaceholderIDs returns a copy in which the destinations that have no row ids yet have one run of them. It only
// serves to look for conflicts, in which ids have no part, and must never be committed.
func (m *Move) withPlaceholderIDs() (*Move, error) {
	copied := *m
	copied.Destinations = slices.Clone(m.Destinations)
	for label, destination := range m.Destinations {
		if destination.PhysicalRows == 0 || hasRowIDs(destination) {
			continue
		}
		ids, err := rowids.EncodeIDs(rowids.Sequence{{Rows: uint32(destination.PhysicalRows), Step: 1}})
		if err != nil {
			return nil, err
		}
		copied.Destinations[label] = table.CloneSharingBytes(destination)
		rowids.RowID.SetInline(copied.Destinations[label], ids)
	}
	return &copied, nil
}
