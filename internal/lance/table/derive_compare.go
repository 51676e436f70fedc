package table

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/sweep"
)

const (
	// narrowRowBytes is the most that a row of a narrow column takes in the files, on average.
	narrowRowBytes = 64
	// smallColumnBytes is so little of a fragment that the column counts as narrow whatever its rows take.
	smallColumnBytes = 1 << 20
)

// comparedCompactions has the *Difference of each compaction that this process has compared, by its digest.
// A commit on a pinned table derives the same ones in every attempt.
var comparedCompactions sync.Map

// compareEveryRow finds what a sample misses, such as the sort of a table that was nearly sorted.
// It takes the comparable columns.
func (c *compaction) compareEveryRow(ctx context.Context, exact []*array.Type) error {
	key := c.digest()
	found, known := comparedCompactions.Load(key)
	if !known {
		difference, err := c.firstDifference(ctx, exact)
		if err != nil {
			return err
		}
		comparedCompactions.Store(key, difference)
		found = difference
	}
	d, _ := found.(*Difference)
	if d == nil {
		return nil
	}
	what := fmt.Sprintf("values in column %q", d.Column.Name())
	return notInOrder(c.old[d.Source], d.SourceRow, c.destinations[d.Destination], d.DestinationRow, what)
}

// digest covers the files of the fragments, which never change.
func (c *compaction) digest() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendln(nil, c.next.Root, c.next.Version(), c.old, c.destinations))
}

func (c *compaction) firstDifference(ctx context.Context, exact []*array.Type) (*Difference, error) {
	columns, err := c.tellingColumns(ctx, exact)
	if err != nil {
		return nil, err
	}
	destinations := make([]sweep.Fragment, len(c.destinations))
	for i, destination := range c.destinations {
		destinations[i] = sweep.Fragment{ID: uint32(i), Rows: uint32(destination.PhysicalRows)}
	}
	transition, err := sweep.Compaction(c.sources, destinations)
	if err != nil {
		return nil, err
	}
	comparison := Comparison{
		Snapshot: c.next, Sources: c.old, Destinations: c.destinations,
		Transition: transition, Memory: c.next.Budget(),
	}
	return comparison.FirstDifference(ctx, columns)
}

// tellingColumns returns columns that show any two rows in each other's place: the narrow ones if no two rows are
// alike in those, as with an id, and else all that can be read. The wide ones may be nearly all of a table's bytes.
func (c *compaction) tellingColumns(ctx context.Context, exact []*array.Type) ([]*array.Type, error) {
	all, err := c.next.Columns()
	if err != nil {
		return nil, err
	}
	all = ReadableColumns(all, slices.Concat(c.old, c.destinations))
	narrow, err := c.narrowColumns(ctx, exact)
	if err != nil {
		return nil, err
	}
	if len(narrow) == 0 || len(narrow) == len(all) {
		return all, nil
	}
	distinct, err := c.areDistinct(ctx, narrow)
	if err != nil {
		return nil, err
	}
	if distinct {
		return narrow, nil
	}
	return all, nil
}

// narrowColumns goes by the largest destination.
func (c *compaction) narrowColumns(ctx context.Context, columns []*array.Type) (narrow []*array.Type, err error) {
	largest := slices.MaxFunc(c.destinations, func(a, b *pb.DataFragment) int {
		return cmp.Compare(a.PhysicalRows, b.PhysicalRows)
	})
	reader, err := c.next.OpenFragment(ctx, largest, columns...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	most := max(narrowRowBytes*int64(largest.PhysicalRows), smallColumnBytes)
	for i, column := range columns {
		if reader.ColumnBytes[i] <= most {
			narrow = append(narrow, column)
		}
	}
	return narrow, nil
}

// areDistinct reports whether no two rows of the destinations are alike in some columns. In doubt it says no.
func (c *compaction) areDistinct(ctx context.Context, columns []*array.Type) (bool, error) {
	starts := []uint64{0}
	for i, destination := range c.destinations {
		starts = append(starts, starts[i]+destination.PhysicalRows)
	}
	rows := starts[len(c.destinations)]
	const hashBytes = 8
	if !c.next.Budget().For(mem.DistinctRows).Fits(hashBytes * int64(rows)) {
		return false, nil
	}
	hashes := make([]uint64, rows)
	var values []uint64
	for some := range slices.Chunk(columns, comparedColumns) {
		scans := c.next.NewScans(ctx, c.next.Budget(), comparedBatchBytes, len(c.destinations), func(i int) Span {
			return Span{Fragment: c.destinations[i], End: int64(c.destinations[i].PhysicalRows), Columns: some}
		})
		err := scans.Each(ctx, 1, func(_, i int, scan Scan) error {
			return scan.Each(ctx, func() error {
				batch := hashes[starts[i]+uint64(scan.First):][:scan.Rows]
				for _, column := range scan.Batch {
					values = column.Hashes(values)
					for row := range batch {
						batch[row] = array.HashAt(values[row], batch[row])
					}
				}
				return nil
			})
		})
		if err != nil {
			return false, err
		}
	}
	slices.Sort(hashes)
	return uint64(len(slices.Compact(hashes))) == rows, nil
}
