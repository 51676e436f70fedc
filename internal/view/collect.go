package view

import (
	"context"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// Set is the views that the tasks of a job compute state for. Goroutines may share it.
type Set struct {
	views []*View

	mu      sync.Mutex
	targets map[*View][]*target
}

// NewSet binds the views of the latest version to the one that a job reads. It leaves
// out those that it cannot, which the commit deals with.
func NewSet(ctx context.Context, latest, read *table.Snapshot) *Set {
	s := &Set{targets: map[*View][]*target{}}
	for _, name := range Names(latest) {
		if d, err := Find(latest, name); err == nil {
			if v, err := d.Bind(ctx, read); err == nil {
				s.views = append(s.views, v)
			}
		}
	}
	return s
}

// Check returns what would now stop a rewrite of the views' table at its commit.
func (s *Set) Check(ctx context.Context) (problems []error) {
	for _, v := range s.views {
		for _, which := range v.Targets {
			_, err := v.openTarget(ctx, which)
			if err == nil {
				continue
			}
			// The commit gives a clone targets of its own.
			if inherited, _ := v.isInherited(ctx, which); !inherited {
				problems = append(problems, v.failed(which, err))
			}
		}
	}
	return problems
}

// Empty reports whether there is no view.
func (s *Set) Empty() bool { return len(s.views) == 0 }

// Reads reports whether any view reads some part of a column.
func (s *Set) Reads(column *array.Type) bool {
	return slices.ContainsFunc(s.views, func(v *View) bool {
		return slices.ContainsFunc(v.fields, func(f field) bool { return f.Column.Field.Id == column.Field.Id })
	})
}

// lacking returns the parts whose state no target is seen to have.
func (s *Set) lacking(ctx context.Context, v *View, parts []part) []part {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &supply{held: v.newHeld(nil), targets: s.targets[v]}
	if _, opened := s.targets[v]; !opened {
		from.unopened = v.Targets
	}
	_, _, missing := v.locate(ctx, from, parts, func(string) {})
	s.targets[v] = from.targets
	return missing
}

// Collector gathers the state that one task computes. Goroutines may share it.
type Collector struct {
	*Set
	resources Resources
	spill     aggregate.Spill
	held      []*held
}

// NewCollector returns one that must be closed.
func (s *Set) NewCollector(threads int, memory mem.Budget) *Collector {
	c := &Collector{
		Set:       s,
		resources: Resources{Threads: threads, Memory: memory, Progress: func(int64, int64) {}},
		spill:     aggregate.Spill{Memory: memory.For(mem.ViewSpill)},
	}
	for _, v := range s.views {
		c.held = append(c.held, v.newHeld(&c.spill))
	}
	return c
}

// Close frees the state.
func (c *Collector) Close() { c.spill.Close() }

// AddSources scans those of some fragments that have no state yet. The commit needs that for its
// comparison, and would else have to scan them all by itself.
func (c *Collector) AddSources(ctx context.Context, fragments []*pb.DataFragment) error {
	if len(fragments) == 0 {
		return nil
	}
	for i, v := range c.views {
		parts, err := v.partsOf(ctx, fragments, nil)
		if err != nil {
			return errs.At(err, "view %q", v.Name)
		}
		if err := v.obtain(ctx, c.held[i], nil, c.lacking(ctx, v, parts), c.resources); err != nil {
			return errs.At(err, "view %q", v.Name)
		}
	}
	return nil
}

// Rows takes all rows of a new fragment, in order. It belongs to one goroutine.
type Rows struct {
	views    []*View
	groupers []*grouper
	batch    aggregate.Rows
}

// NewRows starts on a fragment.
func (c *Collector) NewRows() *Rows {
	r := &Rows{views: c.views}
	for i, v := range c.views {
		memory := c.resources.Memory.For(mem.ViewGroups).Split(c.resources.Threads * len(c.views))
		r.groupers = append(r.groupers, v.newGrouper(c.held[i], memory))
	}
	return r
}

// Add takes n rows of those columns that the views read and the fragment has.
func (r *Rows) Add(columns []*array.Array, n int) error {
	for i, v := range r.views {
		r.batch.Len, r.batch.Inputs = n, r.batch.Inputs[:0]
		for _, f := range v.fields {
			values := valuesOf(columns, f.id())
			if values == nil {
				values = array.New(f.Field)
				values.AppendNulls(n)
			}
			r.batch.Inputs = append(r.batch.Inputs, values)
		}
		if err := r.groupers[i].addRows(r.batch); err != nil {
			return errs.At(err, "view %q", v.Name)
		}
	}
	return nil
}

func valuesOf(columns []*array.Array, id int32) *array.Array {
	for _, column := range columns {
		if column.Field.Id == id {
			return column
		} else if column.Kind != array.Struct {
			continue
		}
		if member := valuesOf(column.Items, id); member != nil {
			return member
		}
	}
	return nil
}

// End says whose rows those were.
func (r *Rows) End(fragment *pb.DataFragment) error {
	for i, v := range r.views {
		if err := r.groupers[i].finish(v.identity(fragment)); err != nil {
			return errs.At(err, "view %q", v.Name)
		}
	}
	return nil
}

// Write makes a handoff for each view, under a path that it asks for. After an error it returns those that may be
// there.
func (c *Collector) Write(ctx context.Context, newPath func() string) ([]Handoff, error) {
	var handoffs []Handoff
	for i, v := range c.views {
		handoff, err := v.writeHandoff(ctx, c.held[i], newPath())
		handoffs = append(handoffs, handoff)
		if err != nil {
			return handoffs, err
		}
	}
	return handoffs, nil
}
