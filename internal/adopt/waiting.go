package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// A waiting segment's folder has its files under this name, beside its values.
const segmentDir = "segment"

func waitingFor(s *table.Snapshot, index string) ([]table.Waiting, error) {
	all, err := s.Waiting()
	return slices.DeleteFunc(all, func(w table.Waiting) bool { return w.Index != index }), err
}

// openWaiting adds the waiting segments that can join the new one to the parts. The others are dropped.
func (a *adoption) openWaiting(ctx context.Context) (err error) {
	a.waiting, err = waitingFor(a.head, a.Segment.Index)
	if err != nil {
		return err
	}
	for _, w := range a.waiting {
		p, err := a.openWaitingPart(ctx, w)
		switch {
		case errors.Is(err, errs.ErrUnsupported):
			a.warnings = append(a.warnings, fmt.Sprintf("segment %s waits no longer: %v", w.Built, err))
			a.doneWaiting = append(a.doneWaiting, w)
		case err != nil:
			return err
		default:
			a.parts = append(a.parts, p)
		}
	}
	return nil
}

func (a *adoption) openWaitingPart(ctx context.Context, w table.Waiting) (*part, error) {
	if w.Built == a.Segment.Built || !a.sameDefinition(w.Entry(), a.Segment.Entry()) {
		return nil, errs.Unsupported("the new one takes its place")
	}
	values := valuesInFile(a.head.Store, a.head.WaitingPath(w.ID.String(), table.WaitingValues))
	return openPart(ctx, a.head, w, a.head.WaitingPath(w.ID.String(), segmentDir), values)
}

// leaveWaiting adds the new segment's key to the edits of the table metadata. It copies the
// segment to where stock cleanup does not look, with its values, since its version may go.
func (a *adoption) leaveWaiting(ctx context.Context, w table.Waiting, edits map[string]*string, dryRun bool) error {
	encoded, err := json.Marshal(w)
	if err != nil {
		return err
	}
	edits[w.Key()] = new(string(encoded))
	if dryRun {
		return nil
	}
	p := a.newest()
	for _, file := range p.files.Entry.Files {
		from := store.Join(p.files.Dir, file.Path)
		to := a.head.WaitingPath(w.ID.String(), segmentDir, file.Path)
		if err := copyFile(ctx, a.head.Store, from, to); err != nil {
			return err
		}
	}
	draft, err := a.head.Store.Create(ctx, a.head.WaitingPath(w.ID.String(), table.WaitingValues), store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	if err := p.values.writeTo(ctx, draft, p.fragments()); err != nil {
		return err
	}
	return draft.Commit()
}

func copyFile(ctx context.Context, s store.Store, from, to string) error {
	file, err := s.Open(ctx, from)
	if err != nil {
		return err
	}
	defer file.Close()
	return store.WriteCopy(ctx, s, to, file)
}

// checkSameWaiting fails if another builder has landed meanwhile, which this one would have to join.
func (a *adoption) checkSameWaiting(head *table.Snapshot) error {
	now, err := waitingFor(head, a.Segment.Index)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(now, a.waiting, func(x, y table.Waiting) bool { return x.ID == y.ID }) {
		return errs.Conflict("the segments that wait for index %q changed in or before %s", a.Segment.Index, head)
	}
	return nil
}
