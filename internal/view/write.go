package view

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/store"
)

const (
	// A file ends with the state that takes it past fileRows.
	fileRows = 1 << 20
	// Small pages are encoded while they are in the cache.
	pageBytes = 1 << 20
)

// change is one commit to a target.
type change struct {
	// retire are files whose rows go, apart from those of keep. All foreign fragments go too.
	retire []string
	keep   []*entry
	// add are states of held.
	add  []string
	held *held
	// marker replaces the target's.
	marker marker
	// confirm, unless nil, may stop each attempt.
	confirm func(context.Context) error
}

// retiring returns a change that rewrites some files, less their bad states and those that keep rejects.
func (t *target) retiring(ctx context.Context, files []string, keep func(*entry) bool, threads int) (change, error) {
	c := change{retire: files, marker: t.marker}
	for _, file := range files {
		for _, e := range t.files[file] {
			if !e.bad && keep(e) {
				c.keep = append(c.keep, e)
			}
		}
	}
	_, _, err := verify(ctx, c.keep, threads)
	c.keep = slices.DeleteFunc(c.keep, func(e *entry) bool { return e.bad })
	return c, err
}

// commit gives a conflict if another writer has shipped or moved any of the same states.
func (t *target) commit(ctx context.Context, o commit.Options, c change) (err error) {
	w := &writer{target: t, mark: naming.NewMark(), files: map[string][]*entry{}, pending: array.NewAll(t.columns)}
	defer func() { w.discard(ctx, err != nil && !errors.Is(err, errs.ErrOutcomeUnknown)) }()
	if err := w.writeAll(ctx, c); err != nil {
		return err
	}
	var actions []proto.Message
	gone := slices.Clone(t.foreign)
	for _, file := range c.retire {
		if t.ours[file] != nil {
			gone = append(gone, t.ours[file])
		}
	}
	for _, fragment := range gone {
		actions = append(actions, &pb.RemoveFragment{Fragment: txn.Committed(fragment.Id)})
	}
	for i, fragment := range w.fragments {
		actions = append(actions, txn.FragmentActions(txn.Local(uint32(i)), fragment, false)...)
	}
	o = o.Housekeeping()
	o.Edits = []commit.Edit{func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
		if err := t.edit(head, c, w.files, keys); err != nil {
			return err
		}
		if c.confirm == nil {
			return nil
		}
		return c.confirm(ctx)
	}}
	plan := txn.NewPlan(t.Version(), txn.Step("keep a view's state", actions...))
	_, err = o.Apply(ctx, t.Snapshot, commit.Plan{Transaction: plan})
	return err
}

func (t *target) edit(head *table.Snapshot, c change, written map[string][]*entry, keys map[string]*string) error {
	before, now, ours := t.Manifest.TableMetadata, head.Manifest.TableMetadata, map[string]bool{}
	for _, file := range c.retire {
		keys[statesPrefix+file] = nil
		if now[statesPrefix+file] != before[statesPrefix+file] {
			return errs.Conflict("another writer has moved the same states in %s", head)
		}
	}
	for file, entries := range written {
		stamped := make([]*entry, len(entries))
		for i, e := range entries {
			ours[e.ID] = true
			stamped[i] = e
			if e.version == 0 {
				stamped[i] = &entry{summary: e.summary, version: head.Version() + 1, shipped: time.Now().Unix()}
			}
		}
		keys[statesPrefix+file] = formatEntries(stamped)
	}
	for key, text := range now {
		if strings.HasPrefix(key, statesPrefix) && text != before[key] {
			if theirs, _ := parseEntries(text); slices.ContainsFunc(theirs, func(e *entry) bool { return ours[e.ID] }) {
				return errs.Conflict("another writer has shipped the same states in %s", head)
			}
		}
	}
	if now[markerKey] != before[markerKey] {
		return errs.Conflict("%s is another's now", head)
	} else if c.marker != t.marker {
		keys[markerKey] = encode(c.marker)
	}
	return nil
}

// writer makes a target's data files.
type writer struct {
	*target
	mark      naming.Mark
	files     map[string][]*entry
	fragments []*pb.DataFragment

	// The open file, if draft is not nil.
	name    string
	draft   store.Draft
	file    *lancefile.FileWriter
	rows    int64
	encoder lancefile.Encoder
	pending []*array.Array
	// expected are the states whose rows come next. Of the first, done have come.
	expected []*entry
	done     int64
}

func (w *writer) writeAll(ctx context.Context, c change) error {
	for _, s := range stretchesOf(c.keep) {
		if err := w.expect(ctx, s.entries...); err != nil {
			return err
		}
		if _, _, err := s.read(ctx, false, w.add); err != nil {
			return err
		}
	}
	for _, id := range c.add {
		p := c.held.find(id)
		if err := w.expect(ctx, &entry{summary: p.summary}); err != nil {
			return err
		}
		if err := c.held.each(p, w.add); err != nil {
			return err
		}
	}
	return w.endFile()
}

func (w *writer) expect(ctx context.Context, entries ...*entry) error {
	if w.rows >= fileRows {
		if err := w.endFile(); err != nil {
			return err
		}
	}
	if w.draft == nil {
		if err := w.startFile(ctx); err != nil {
			return err
		}
	}
	w.expected, w.done = entries, 0
	w.files[w.name] = append(w.files[w.name], entries...)
	w.rows += rowsOf(entries)
	return nil
}

func (w *writer) startFile(ctx context.Context) (err error) {
	w.name = w.mark.DataFile(w.marker.Definition[:8], 0)
	w.files[w.name] = nil // so that discard removes whatever a failure leaves
	if w.draft, err = w.Store.Create(ctx, w.Path(table.DataDir, w.name), store.Exclusive); err != nil {
		return err
	}
	w.file, err = lancefile.NewFileWriter(w.draft, fileVersion, w.columns)
	return err
}

func (w *writer) add(state []*array.Array) error {
	for range state[0].Len {
		if w.done == w.expected[0].Rows {
			w.expected, w.done = w.expected[1:], 0
		}
		w.pending[0].Data = append(w.pending[0].Data, w.expected[0].ID...)
		w.done++
		w.pending[0].EndValue()
	}
	for i, column := range state {
		w.pending[i+1].AppendRange(column, 0, column.Len)
	}
	return w.writePages(pageBytes)
}

func (w *writer) writePages(leastBytes int) error {
	for i, page := range w.pending {
		if page.Size() >= leastBytes {
			if err := w.file.WritePage(&w.encoder, i, page); err != nil {
				return err
			}
			page.Reset()
		}
	}
	return nil
}

func (w *writer) endFile() error {
	if w.draft == nil {
		return nil
	}
	if err := w.writePages(0); err != nil {
		return err
	}
	size, err := w.file.Finish(nil)
	if err != nil {
		return err
	}
	w.fragments = append(w.fragments, table.NewFragment(w.name, size, w.rows, fileVersion, w.columns))
	err = w.draft.Commit()
	w.draft.Abort()
	w.draft, w.rows = nil, 0
	return err
}

func (w *writer) discard(ctx context.Context, all bool) {
	if w.draft != nil {
		w.draft.Abort()
	}
	for name := range maps.Keys(w.files) {
		if all {
			_ = w.Store.Delete(context.WithoutCancel(ctx), w.Path(table.DataDir, name)) // what stays is only litter
		}
	}
}
