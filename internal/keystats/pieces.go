package keystats

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// PartitionType is that of the key which a vector index gives to rows.
var PartitionType = array.Of("uint32")

// piece is some consecutive live rows, at least one, that lie in one block of a fragment.
type piece struct {
	// fragment is a position among the fragments that are read, and block one among that fragment's blocks.
	fragment, block int
	// liveBefore counts the live rows of the fragment before these.
	liveBefore int64
	// keys and others are valid only during the visit.
	keys, others []*array.Array
}

func (p piece) rows() int { return p.keys[0].Len }

// pieceReader reads the keys of live rows, beside their values in other columns.
type pieceReader struct {
	Reader
	// index, unless empty, makes a row's partition its key, which is null if the index leaves the row out.
	// Fragments that it does not cover are skipped.
	index  string
	others []*table.FieldColumn
	// blockRows counts physical rows.
	blockRows int64
}

func (r pieceReader) keyTypes() []*array.Type {
	if r.index != "" {
		return []*array.Type{PartitionType}
	}
	return typesOf(r.Keys)
}

// each hands visit the pieces of one fragment in order, and those of several fragments at once. It takes the
// share KeyScans of the memory.
func (r pieceReader) each(ctx context.Context, fragments []*pb.DataFragment, visit func(piece) error) error {
	if r.index == "" {
		positions := make([]int, len(fragments))
		for i := range positions {
			positions[i] = i
		}
		return r.scan(ctx, fragments, positions, nil, visit)
	}
	r.Memory = r.Memory.For(mem.KeyScans)
	return r.eachWindow(ctx, r.index, fragments, func(positions []int, window PartitionWindow) error {
		return r.scan(ctx, fragments, positions, window, visit)
	})
}

// scan reads the fragments at some positions. The window is nil if the key is columns.
func (r pieceReader) scan(
	ctx context.Context, fragments []*pb.DataFragment, positions []int, window PartitionWindow, visit func(piece) error,
) error {
	fields := slices.Concat(r.Keys, r.others)
	var columns []*array.Type
	for _, field := range fields {
		columns = append(columns, field.Column)
	}
	sizes, err := r.Snapshot.RowCounts(ctx, table.FragmentIDs(pickAt(fragments, positions)))
	if err != nil {
		return err
	}
	scans := r.Snapshot.NewScans(ctx, r.Memory, batchBytes, len(positions), func(i int) table.Span {
		fragment := fragments[positions[i]]
		return table.Span{Fragment: fragment, End: int64(sizes[i].Rows), Columns: columns, Deletions: true}
	})
	threads := scansAtOnce(r.Threads, r.Memory.Split(max(len(columns), 1)))
	return scans.Each(ctx, threads, func(_, i int, scan table.Scan) error {
		c := &cutter{
			piece:      piece{fragment: positions[i], keys: array.NewAll(r.keyTypes())},
			blockRows:  r.blockRows,
			scan:       scan,
			partitions: window[sizes[i].ID],
			visit:      visit,
		}
		c.others = array.NewAll(typesOf(r.others))
		if len(fields) == 0 {
			return c.cut(nil, 0, int64(sizes[i].Rows))
		}
		values := make([]*array.Array, len(fields))
		return scan.Each(ctx, func() error {
			for k, field := range fields {
				values[k] = field.Values(scan.Batch[k])
			}
			return c.cut(values, scan.First, scan.First+int64(scan.Rows))
		})
	})
}

// cutter makes the pieces of one fragment.
type cutter struct {
	piece
	blockRows int64
	scan      table.Scan
	// partitions is nil if the key is columns.
	partitions []uint32
	visit      func(piece) error
	live       []uint32
}

// cut takes the key columns and then the others, for the physical rows from first up to end.
func (c *cutter) cut(values []*array.Array, first, end int64) error {
	const mostRows = 1 << 16
	deleted := c.scan.Deleted.Iterator()
	deleted.AdvanceIfNeeded(uint32(first))
	for offset := first; offset < end; {
		c.block = int(offset / c.blockRows)
		stop := min(int64(c.block+1)*c.blockRows, offset+mostRows, end)
		c.live = c.live[:0]
		for ; offset < stop; offset++ {
			if deleted.HasNext() && int64(deleted.PeekNext()) == offset {
				deleted.Next()
				continue
			}
			c.live = append(c.live, uint32(offset-first))
		}
		if len(c.live) == 0 {
			continue
		}
		c.gather(values, first)
		if err := c.visit(c.piece); err != nil {
			return err
		}
		c.liveBefore += int64(len(c.live))
	}
	return nil
}

// gather fills the piece with the live rows, which count from the offset first.
func (c *cutter) gather(values []*array.Array, first int64) {
	keyColumns := len(values) - len(c.others)
	for k, column := range values[:keyColumns] {
		c.keys[k].Reset().AppendRows(column, c.live)
	}
	for k, column := range values[keyColumns:] {
		c.others[k].Reset().AppendRows(column, c.live)
	}
	if c.partitions == nil {
		return
	}
	keys := c.keys[0].Reset()
	for _, row := range c.live {
		if partition := c.partitions[first+int64(row)]; partition == 0 {
			keys.AppendNulls(1)
		} else {
			array.Append(keys, partition)
		}
	}
}

// strata choose one of each so many live rows. A hash places it, so that no period in the keys can bias them.
type strata struct {
	rows int64
	seed uint64
}

// strataFor chooses at most that many of a fragment's rows, and at least one if it has any.
func strataFor(size table.RowCount, most int64) strata {
	return strata{max((int64(size.LiveRows())+most-1)/most, 1), uint64(size.ID)}
}

// eachIn hands visit the chosen rows of a piece, whose fragment has that many live rows.
func (s strata) eachIn(p piece, liveRows int64, visit func(row int)) {
	end := min(p.liveBefore+int64(p.rows()), liveRows)
	for start := p.liveBefore / s.rows * s.rows; start < end; start += s.rows {
		width := min(s.rows, liveRows-start)
		chosen := start + int64(array.HashAt(s.seed, uint64(start))%uint64(width))
		if chosen >= p.liveBefore && chosen < end {
			visit(int(chosen - p.liveBefore))
		}
	}
}
