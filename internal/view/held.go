package view

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// held is the state of one view that this process has in hand. Goroutines may share it.
type held struct {
	types []*array.Type
	spill *aggregate.Spill

	mu     sync.Mutex
	pieces map[string]*piece
}

// piece is one state.
type piece struct {
	summary
	chunks []aggregate.Chunk
}

func (v *View) newHeld(spill *aggregate.Spill) *held {
	return &held{types: v.layout.State, spill: spill, pieces: map[string]*piece{}}
}

func (h *held) find(id string) *piece {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pieces[id]
}

func (h *held) each(p *piece, visit func([]*array.Array) error) error {
	return h.spill.Each(p.chunks, h.types, visit)
}

// builder gathers one piece.
type builder struct {
	held   *held
	chunks []aggregate.Chunk
	sum    checksum
}

// add takes arrays that nothing changes afterwards.
func (b *builder) add(state []*array.Array) error {
	b.sum.add(state, 0, state[0].Len)
	chunk, err := b.held.spill.Put(state)
	b.chunks = append(b.chunks, chunk)
	return err
}

func (b *builder) addCopy(state []*array.Array) error {
	copied := make([]*array.Array, len(state))
	for i, column := range state {
		copied[i] = column.Slice(0, column.Len)
	}
	return b.add(copied)
}

func (b *builder) summary(id string) summary { return summary{id, b.sum.rows, b.sum.value()} }

func (b *builder) end(id string) {
	p := &piece{b.summary(id), b.chunks}
	b.held.mu.Lock()
	defer b.held.mu.Unlock()
	b.held.pieces[id] = p
}

// grouper turns a fragment's rows into a piece. Groups that pass its memory get several rows, which fold as any do.
type grouper struct {
	builder
	table  *aggregate.Table
	memory mem.Budget
}

func (v *View) newGrouper(h *held, memory mem.Budget) *grouper {
	return &grouper{builder{held: h}, v.layout.NewTable(), memory}
}

func (g *grouper) addRows(rows aggregate.Rows) error {
	g.table.AddRows(rows)
	if g.table.Full(g.memory) {
		return g.table.Drain(g.add)
	}
	return nil
}

func (g *grouper) finish(id string) error {
	if err := g.table.Drain(g.add); err != nil {
		return err
	}
	g.end(id)
	return nil
}

// obtain gets the state of parts in hand: from a target that has it, or else from their rows.
func (v *View) obtain(ctx context.Context, h *held, targets []*target, parts []part, r Resources) error {
	var done atomic.Int64
	parts = distinct(parts)
	total := liveRows(parts)
	found := make([]bool, len(parts))
	err := parallel.Do(ctx, r.Threads, len(parts), func(_, i int) error {
		found[i] = h.find(parts[i].id) != nil || h.copyFrom(ctx, targets, parts[i].id)
		return nil
	})
	if err != nil {
		return err
	}
	var missing []part
	for i, p := range parts {
		if found[i] {
			done.Add(p.rows)
		} else {
			missing = append(missing, p)
		}
	}
	return v.scan(ctx, missing, r, func(_ int, p part, each rowsOfPart) error {
		g := v.newGrouper(h, r.Memory.For(mem.ViewGroups).Split(r.Threads))
		if err := each(g.addRows); err != nil {
			return err
		}
		if err := g.finish(p.id); err != nil {
			return err
		}
		r.Progress(done.Add(p.rows), total)
		return nil
	})
}

func (h *held) copyFrom(ctx context.Context, targets []*target, id string) bool {
	for _, t := range targets {
		if e, b := t.find(id), (&builder{held: h}); e != nil {
			if _, _, err := (stretch{[]*entry{e}, e.spans}).read(ctx, false, b.addCopy); err == nil {
				b.end(id)
				return true
			}
		}
	}
	return false
}
