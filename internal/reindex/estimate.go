package reindex

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Demand is the memory that one process needs to write all new segments.
type Demand struct {
	Holding mem.Holding
	// Shortage is nil, or names an index that would be refused even if it were written alone.
	Shortage error
}

// Demand goes by metadata, and by the budgets that the writer will hand out. The effects come from [Carry.Divide].
func (c *Carry) Demand(ctx context.Context, r Resources, effects []Effect) (Demand, error) {
	demand := Demand{Holding: mem.Holding{}}
	var pieces []piece
	for _, effect := range effects {
		more, err := c.piecesOf(ctx, effect.Name, effect.Split)
		if err != nil {
			return demand, errs.At(err, "index %q", effect.Name)
		}
		pieces = append(pieces, more...)
	}
	if len(pieces) == 0 {
		return demand, nil
	}
	workers, err := c.workersFor(ctx, r, pieces)
	if err != nil {
		return demand, err
	}
	w := c.newWriter(ctx, r, pieces, workers)
	defer w.close()

	var holdings []mem.Holding
	for _, p := range pieces {
		if p.part.Number > 0 {
			holdings = append(holdings, holdings[len(holdings)-1])
			continue
		}
		least, err := c.leastMemory(ctx, p.task, p.part.Of)
		if err != nil {
			return demand, err
		}
		if least > c.filesMemory(r) {
			demand.Shortage = c.shortage(p.task, least)
		}
		holdings = append(holdings, w.holdingOf(p, least))
	}
	slices.SortStableFunc(holdings, func(a, b mem.Holding) int { return cmp.Compare(b.Total(), a.Total()) })
	for _, holding := range holdings[:workers] {
		demand.Holding.Add(holding, 1)
	}
	demand.Holding["translation"] = w.translationBytes(pieces)
	for _, task := range c.Tasks {
		if task.revival != nil {
			demand.Holding["translation"] += task.revival.TableBytes
		}
	}
	return demand, nil
}

// Demand is that of a prepared plan. An adopted segment is written after the others, so the larger counts.
func (p *Plan) Demand(ctx context.Context, r Resources) (Demand, error) {
	var most Demand
	if p.carry == nil {
		return most, nil // the transaction had landed
	}
	for _, carry := range []*Carry{p.carry, p.carry.Adopted} {
		if carry == nil {
			continue
		}
		demand, err := carry.Demand(ctx, r, p.Indexes)
		if err != nil || demand.Shortage != nil {
			return demand, err
		}
		if demand.Holding.Total() > most.Holding.Total() {
			most = demand
		}
	}
	return most, nil
}

// checkMemoryForRest refuses, as the commit of a job would, a segment that is still to be written and does not fit.
func (c *Carry) checkMemoryForRest(ctx context.Context, run *engine.Run) error {
	for _, task := range c.Tasks {
		pieces, err := task.cut(ctx, splitOf(run, task.Index()))
		if err != nil {
			return err
		}
		least, err := c.leastMemory(ctx, task, len(pieces))
		if err != nil {
			return err
		}
		if least <= c.filesMemory(ResourcesOf(run)) {
			continue
		}
		work, err := findPieces(ctx, run, c, pieces)
		if err != nil {
			return err
		}
		if len(work.missing) > 0 {
			return c.shortage(task, least)
		}
	}
	if c.Adopted != nil {
		return c.Adopted.checkMemoryForRest(ctx, run)
	}
	return nil
}

func (c *Carry) shortage(task *SegmentTask, least mem.Budget) error {
	const mebibyte = 1 << 20
	enough := sort.Search(math.MaxInt32, func(mebibytes int) bool {
		work := engine.Resources{Memory: mem.Budget(mebibytes) * mebibyte}.ForWork(c.Head.Root)
		return c.filesMemory(Resources{Memory: work.Memory}) >= least
	})
	return errs.Unsupported("rewriting index %q needs --memory %dMiB or more", task.Index(), enough)
}

// holdingOf returns what one worker holds for a piece.
func (w *writer) holdingOf(p piece, least mem.Budget) mem.Holding {
	if b := p.task.build; b != nil {
		return w.holdingOfBuild(b, p.task.Inputs[0].files.Type)
	}
	// Pages are held as stored, decoded and encoded again. Beyond a few whole ones, more memory is not used.
	const copies, mostPages = 4, 3
	rows := p.task.oldRows()
	stored := cmp.Or(p.bytes(), addressBytes*rows)
	pages := min(copies*stored, mostPages*lancefile.PageBytes)
	repeat := !p.task.Inputs[0].files.Type.ProvesCoverage && !p.task.Inputs[0].files.Type.UsuallyOnce
	tallies := index.TallyBytes(uint64(rows), repeat)
	if p.task.HoldsRowIDs() {
		tallies += IDRunBytes * rows
	}
	budget := w.jobMemory().Bytes()
	return mem.Holding{
		"index files": max(min(pages+least.Bytes(), budget), least.Bytes()),
		"tallies":     min(tallies, budget),
	}
}

// holdingOfBuild is for a segment that is made from rows. All but zones gather their entries first.
func (w *writer) holdingOfBuild(b *build, t *index.Type) mem.Holding {
	const copies = 3
	entries := copies * b.rows * (valueBytes(b.field.Field) + addressBytes)
	if t.Summarizes {
		entries = lancefile.PageBytes
	}
	return mem.Holding{"index files": max(min(entries+b.least.Bytes(), w.buildMemory().Bytes()), b.least.Bytes())}
}

// addressBytes is the size of a row's address.
const addressBytes = 8

// translationBytes is for dense tables and sets of row ids, or else for the batches that take their place.
func (w *writer) translationBytes(pieces []piece) int64 {
	const denseRowBytes = 4
	var rows int64
	for _, record := range table.Downstream(w.records, heldBy(pieces)) {
		for _, source := range record.Sources {
			rows += int64(source.PhysicalRows)
		}
	}
	return min(denseRowBytes*rows+w.idBytes, w.memory.For(mem.Translation).Bytes())
}
