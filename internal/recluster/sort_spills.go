package recluster

import (
	"context"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/permfile"
	"github.com/rowremap/remap/internal/sorting"
	"github.com/rowremap/remap/sweep"
)

// rankedSpills gives a write task of a large sort its rows, with their addresses.
//
// The task's destinations are an exact stretch of the sorted rows, which starts and ends within some buckets. It ranks
// all rows of those, and passes over the ones that are its neighbours'. So the result does not depend on the sample.
type rankedSpills struct {
	*writeTask
	buckets labelRange
	// ranked is the rows of those buckets, and own those of the task, as positions among all sorted rows.
	ranked, own span
	ranks       *sorting.Ranks
}

// rankSpills sorts the keys of a task's buckets. The caller closes the result's ranks.
func (t *writeTask) rankSpills(ctx context.Context) (*rankedSpills, error) {
	r := &rankedSpills{writeTask: t, own: t.state.positionsOf(t.part)}
	if err := r.findBuckets(ctx); err != nil {
		return nil, err
	}
	columns := t.state.keyColumns()
	order, err := t.newKeyOrder(ctx, t.state, func() (*keyrange.Labeller, error) {
		return t.sharedRanges(ctx, t.state, t.state.typesOf(columns))
	})
	if err != nil {
		return nil, err
	}
	ranking := share{t.share.threads, t.share.memory.For(mem.RankedKeys)}
	r.ranks, err = t.rank(ctx, order, r.ranked.count(), ranking, func(add func(keyrange.Keys) error) error {
		return r.readChecked(ctx, columns, func(b *batch, _ [][]uint64) error { return add(b.columns) })
	})
	return r, err
}

// findBuckets adds up what the scatter tasks counted.
func (r *rankedSpills) findBuckets(ctx context.Context) error {
	spills, err := r.loadSpills(ctx, r.state)
	if err != nil {
		return err
	}
	before := make([]int64, r.state.Buckets+1)
	for bucket, rows := range spills.rows {
		before[bucket+1] = before[bucket] + rows
	}
	if spilled := before[r.state.Buckets]; spilled != r.state.LiveRows {
		return errs.Corrupt("job %s spilled %d rows of group %d, which has %d",
			r.ID, spilled, r.state.position, r.state.LiveRows)
	}
	afterFirst, _ := slices.BinarySearch(before, r.own.from+1)
	end, _ := slices.BinarySearch(before, r.own.to)
	r.buckets = labelRange{afterFirst - 1, end}
	r.ranked = span{before[r.buckets.first], before[r.buckets.end]}
	return nil
}

// readChecked hands visit the spilled rows, with the hashes of each column. It fails at the end unless
// they are what the scatter tasks read from the sources.
func (r *rankedSpills) readChecked(ctx context.Context, columns []int, visit func(*batch, [][]uint64) error) error {
	want, found := newChecksums(len(columns)), newChecksums(len(columns))
	hashes := make([][]uint64, len(columns))
	var rows int64
	err := r.fromSpills(r.state, r.buckets)(ctx, columns, 0, want, func(b *batch) error {
		rows += int64(len(b.addresses))
		if rows > r.ranked.count() {
			return r.damaged()
		}
		for k, column := range b.columns {
			hashes[k] = column.Hashes(hashes[k])
			addToChecksums(found[k], hashes[k], b.addresses, b.part, 1)
		}
		return visit(b, hashes)
	})
	if err != nil {
		return err
	}
	if rows != r.ranked.count() || !slices.EqualFunc(want, found, slices.Equal) {
		return r.damaged()
	}
	return nil
}

func (r *rankedSpills) damaged() error {
	return errs.Corrupt("the spills in %s differ from the sources; remap job abort removes the job",
		r.run.Path("spill"))
}

// read is a [rowSource]. The lane with the first column also writes the task's piece of the permutation.
func (r *rankedSpills) read(
	ctx context.Context, columns []int, _ int, checksums [][]uint64, visit func(*batch) error,
) error {
	if !slices.Contains(columns, 0) {
		return r.readPlaced(ctx, columns, checksums, nil, visit)
	}
	file, err := r.writeFile(ctx, r.run.Path("map", r.newID()+".piece"), func(out io.Writer) (int64, error) {
		piece := &pieceWriter{state: r.state, out: permfile.NewPieceWriter(out, r.state.Rows, r.state.BlockRows)}
		if err := r.readPlaced(ctx, columns, checksums, piece, visit); err != nil {
			return 0, err
		}
		return piece.close()
	})
	if err != nil {
		return err
	}
	r.result.Piece = &file
	r.written = append(r.written, file)
	return nil
}

// readPlaced takes a nil piece if another lane writes that.
func (r *rankedSpills) readPlaced(
	ctx context.Context, columns []int, checksums [][]uint64, piece *pieceWriter, visit func(*batch) error,
) error {
	var arrived int64
	var places []uint32
	var placed batch
	return r.readChecked(ctx, columns, func(b *batch, hashes [][]uint64) error {
		places = mem.Sized(places, len(b.addresses))
		if err := r.ranks.Read(places, arrived); err != nil {
			return err
		}
		arrived += int64(len(places))
		placed.columns = b.columns
		placed.addresses = r.place(places, placed.addresses)
		for k := range hashes {
			addToChecksums(checksums[k], hashes[k], placed.addresses, 0, 1)
		}
		if piece != nil {
			if err := piece.add(b, places, placed.addresses); err != nil {
				return err
			}
		}
		return visit(&placed)
	})
}

// place turns ranks into positions among the task's own rows, and returns their addresses in the memory of buffer.
func (r *rankedSpills) place(ranks []uint32, buffer []uint64) []uint64 {
	addresses := mem.Sized(buffer, len(ranks))
	skipped, rows := uint32(r.own.from-r.ranked.from), uint32(r.own.count())
	firstLabel, each := uint32(r.state.labelsOf(r.part).first), uint32(r.state.DestinationRows)
	for i := range ranks {
		// A rank before the task's own wraps around, and so is beyond them too.
		ranks[i] -= skipped
		addresses[i] = sweep.Address(firstLabel+ranks[i]/each, ranks[i]%each)
		if ranks[i] >= rows {
			addresses[i] = sweep.Deleted
		}
	}
	return addresses
}

// pieceWriter gathers the rows of one run at a time, since its buckets each go through the same source rows.
type pieceWriter struct {
	state     *groupState
	out       *permfile.PieceWriter
	run       int
	rows      []uint64
	positions []uint32
}

// add takes a batch of a spill, with each row's position in the task and its new address.
func (p *pieceWriter) add(spilled *batch, positions []uint32, addresses []uint64) error {
	if spilled.run != p.run {
		if err := p.flush(); err != nil {
			return err
		}
		p.run = spilled.run
	}
	first := uint64(p.state.partRows(spilled.part).from)
	for i, address := range addresses {
		if address != sweep.Deleted {
			_, number := sweep.Split(spilled.addresses[i])
			p.rows = append(p.rows, first+uint64(number))
			p.positions = append(p.positions, positions[i])
		}
	}
	return nil
}

func (p *pieceWriter) flush() error {
	if len(p.rows) == 0 {
		return nil
	}
	err := p.out.Add(p.rows, p.positions)
	p.rows = p.rows[:0]
	p.positions = p.positions[:0]
	return err
}

func (p *pieceWriter) close() (int64, error) {
	if err := p.flush(); err != nil {
		return 0, err
	}
	return p.out.Close()
}
