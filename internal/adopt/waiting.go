package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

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
	for i := 0; err == nil && i < len(a.waiting); i++ {
		w := a.waiting[i]
		var p *part
		if w.Built == a.Segment.Built || !a.sameDefinition(w.Entry(), a.Segment.Entry()) {
			err = errs.Unsupported("the new one takes its place")
		} else if p, err = openPart(ctx, a.head.Store, w, a.head.WaitingPath(w.ID.String(), segmentDir),
			valuesInFile(a.head.Store, a.head.WaitingPath(w.ID.String(), table.WaitingValues))); err == nil {
			_, err = a.head.Follow(ctx, w.Version, p.fragments())
		}
		if err == nil {
			a.parts = append(a.parts, p)
		} else if errors.Is(err, errs.ErrUnsupported) {
			a.warnings, a.keys[w.Key()], err = append(a.warnings, fmt.Sprintf("segment %s waits no longer: %v", w.Built, err)), nil, nil
		}
	}
	return err
}

// leaveWaiting copies the new segment to where stock cleanup does not look, with its values, since its version may go.
func (a *adoption) leaveWaiting(ctx context.Context, id uuid.UUID) error {
	p, s := a.newest(), a.head.Store
	w := p.Waiting
	w.ID, w.Made = id, time.Now().UTC()
	encoded, err := json.Marshal(w)
	if a.keys[w.Key()] = new(string(encoded)); err != nil || a.DryRun {
		return err
	}
	for _, entry := range p.files.Entry.Files {
		file, err := s.Open(ctx, store.Join(p.files.Dir, entry.Path))
		if err != nil {
			return err
		}
		if err := errors.Join(store.WriteCopy(ctx, s, a.head.WaitingPath(id.String(), segmentDir, entry.Path), file), file.Close()); err != nil {
			return err
		}
	}
	draft, err := s.Create(ctx, a.head.WaitingPath(id.String(), table.WaitingValues), store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	if err := p.values.writeTo(ctx, draft, p.fragments()); err != nil {
		return err
	}
	return draft.Commit()
}

// editWaiting fails if another builder has landed meanwhile, which this one would have to join.
func (a *adoption) editWaiting(_ context.Context, head *table.Snapshot, keys map[string]*string) error {
	now, err := waitingFor(head, a.Segment.Index)
	if err == nil && !slices.EqualFunc(now, a.waiting, func(x, y table.Waiting) bool { return x.ID == y.ID }) {
		err = errs.Conflict("the segments that wait for index %q changed in or before %s", a.Segment.Index, head)
	}
	maps.Copy(keys, a.keys)
	return err
}
