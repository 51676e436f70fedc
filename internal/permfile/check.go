package permfile

import (
	"context"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// DeletionRule says how the rows without a position must relate to the deleted rows of some sources.
type DeletionRule int

const (
	// ExactDeletions wants them to be the same.
	ExactDeletions DeletionRule = iota
	// LaterDeletions allows the sources to have lost more rows since.
	LaterDeletions
	// AnyDeletions does not compare them.
	AnyDeletions
)

// Check reads a whole permutation. It fails with errs.ErrCorrupt unless each position belongs to one row, and with
// errs.ErrInvalid unless it has these sources and keeps to the rule. Nil stands for its own sources.
func Check(ctx context.Context, r *Reader, sources []Source, rule DeletionRule) error {
	if sources == nil {
		sources = r.info.Sources
	}
	unique := newBijection(r.info.Live, exactPositions)
	described := newSourceRows(r.info.Sources)
	var live uint64
	err := r.eachBlock(ctx, newSourceRows(sources), rule, func(first uint64, all, positions []uint64) error {
		live += uint64(len(positions))
		i := unique.add(positions)
		if i < 0 {
			return nil
		}
		row := first + uint64(nthLive(all, i))
		return errs.Corrupt("%s: %s %s", r.info.Name, described.describe(row), unique.fault(positions[i]))
	})
	if err != nil {
		return err
	}
	if live != r.info.Live {
		return errs.Corrupt("%s has %d live rows, but its destinations have %d", r.info.Name, live, r.info.Live)
	}
	if fault := unique.lateFault(); fault != "" {
		return errs.Corrupt("%s: %s", r.info.Name, fault)
	}
	return nil
}

func nthLive(positions []uint64, n int) int {
	return slices.IndexFunc(positions, func(position uint64) bool {
		if position != NoPosition {
			n--
		}
		return n < 0
	})
}

// Copy writes a permutation as one file, and returns its size. The options may cut the destinations and the blocks
// at other places. It fails unless the rows without a position are exactly the deleted ones of the options' sources.
func Copy(ctx context.Context, out io.Writer, r *Reader, options Options) (size int64, err error) {
	w, err := NewWriter(out, options)
	if err != nil {
		return 0, err
	}
	defer w.Abort()
	write := func(_ uint64, _, live []uint64) error { return w.Write(live) }
	if err := r.eachBlock(ctx, options.sourceRows(), ExactDeletions, write); err != nil {
		return 0, err
	}
	if err := w.Close(); err != nil {
		return 0, err
	}
	return w.Size(), nil
}

// visitor gets a block's first row, the positions of all its rows, and those of the live ones.
type visitor func(first uint64, all, live []uint64) error

// eachBlock compares each block with the sources, and then calls visit unless that is nil.
func (r *Reader) eachBlock(ctx context.Context, given sourceRows, rule DeletionRule, visit visitor) error {
	return r.eachBlockOf(ctx, 0, r.info.Shape.Blocks(), given, rule, visit)
}

func (r *Reader) eachBlockOf(
	ctx context.Context, firstBlock, endBlock int, given sourceRows, rule DeletionRule, visit visitor,
) error {
	if err := r.compareSources(given.sources); err != nil {
		return err
	}
	var b Block
	var deleted, live []uint64
	for block := firstBlock; block < endBlock; block++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := r.ReadBlock(ctx, block, &b); err != nil {
			return err
		}
		first, rows := r.info.Shape.Block(block)
		var err error
		deleted, err = given.appendDeleted(deleted[:0], first, rows)
		if err != nil {
			return err
		}
		if i, fault := compareDeleted(&b, deleted, rule); fault != "" {
			return errs.Invalid("%s: %s %s", r.info.Name, given.describe(first+uint64(i)), fault)
		}
		if visit == nil {
			continue
		}
		live = livePositions(live, b.Positions)
		if err := visit(first, b.Positions, live); err != nil {
			return err
		}
	}
	return nil
}

// livePositions leaves out those of deleted rows, in the memory of buffer.
func livePositions(buffer, positions []uint64) []uint64 {
	buffer = mem.Sized(buffer, len(positions))
	live := 0
	// Without a branch, since rows are deleted at random. Only NoPosition has the highest bit.
	for _, position := range positions {
		buffer[live] = position
		live += int(^position >> 63)
	}
	return buffer[:live]
}

// compareDeleted returns a row of a block that breaks the rule, and how. The fault is empty if there is none.
func compareDeleted(b *Block, deleted []uint64, rule DeletionRule) (row int, fault string) {
	if rule == AnyDeletions {
		return 0, ""
	}
	agreed := 0
	for _, offset := range deleted {
		switch {
		case b.Positions[offset] == NoPosition:
			agreed++
		case rule == ExactDeletions:
			return int(offset), "is deleted, but has a position"
		}
	}
	if agreed == len(b.Positions)-b.live {
		return 0, ""
	}
	for i, position := range b.Positions {
		if position != NoPosition {
			continue
		}
		if _, found := slices.BinarySearch(deleted, uint64(i)); !found {
			return i, "is live, but has no position"
		}
	}
	return 0, ""
}

// compareSources fails unless some sources have the ids and the physical rows of the permutation's, in that order.
func (r *Reader) compareSources(sources []Source) error {
	if len(sources) != len(r.info.Sources) {
		return errs.Invalid("%s has %d sources, expected %d", r.info.Name, len(r.info.Sources), len(sources))
	}
	for i, noted := range r.info.Sources {
		if given := sources[i]; given.ID != noted.ID || given.Rows != noted.Rows {
			return errs.Invalid("%s: source %d is fragment %d with %d rows, expected fragment %d with %d",
				r.info.Name, i, noted.ID, noted.Rows, given.ID, given.Rows)
		}
	}
	return nil
}
