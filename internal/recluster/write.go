package recluster

import (
	"context"
	"maps"
	"path"

	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/store"
)

// destination is a data file being written.
type destination struct {
	label int
	rows  int64
	// mostHeld is the memory for each column with narrow dictionaries.
	mostHeld int
	// stored has its size once the file is finished.
	stored writtenFile
	draft  store.Draft
	file   *lancefile.FileWriter
}

// start creates a destination's file, whose name says that its rows are in the given order.
// The caller aborts its draft.
func (w *worker) start(ctx context.Context, group int, state *groupState, order string, d *destination) (err error) {
	d.stored.Path = path.Join(state.dataFolder(), naming.MarkOf(w.ID).DataFile(order, group))
	d.draft, err = w.Table.Store.Create(ctx, w.locate(d.stored), store.Exclusive)
	if err != nil {
		return err
	}
	d.file, err = lancefile.NewFragmentWriter(d.draft, state.version, state.columns, d.rows, d.mostHeld)
	if err != nil {
		d.draft.Abort()
	}
	return err
}

func (w *worker) finishDestination(d *destination) (err error) {
	metadata := map[string][]byte{table.AccountedKey: []byte("1")}
	maps.Copy(metadata, w.read.Manifest.SchemaMetadata)
	d.stored.Bytes, err = d.file.Finish(metadata)
	return err
}

// write makes the data files of some destinations, and reads them back.
func (w *worker) write(ctx context.Context, state *groupState, task Task, share share, r *result) error {
	first := task.Part * state.PerTask
	end := min(first+state.PerTask, state.Destinations)
	destinations := make([]*destination, end-first)
	// A destination that needs more for its dictionaries is written again later, alone.
	holders := int64(len(destinations) * max(lancefile.NarrowDictionaries(state.columns), 1))
	mostHeld := int(min(share.memory.For(mem.DictionaryKeys).Count(holders), lancefile.MostHeldBytes))
	var filled []*destination
	var drafts []store.Draft
	for i, rows := range state.totals[first:end] {
		if rows == 0 {
			continue
		}
		d := &destination{label: first + i, rows: int64(rows), mostHeld: mostHeld}
		if err := w.start(ctx, task.Group, state, w.Order, d); err != nil {
			return err
		}
		defer d.draft.Abort()
		destinations[i] = d
		filled = append(filled, d)
		drafts = append(drafts, d.draft)
	}
	if len(filled) == 0 {
		return nil
	}
	checksums, err := w.copyRows(ctx, state, task, share, destinations)
	if err != nil {
		return err
	}
	for _, d := range filled {
		if err := w.finishDestination(d); err != nil {
			return err
		}
	}
	c := &cutting{worker: w, group: task.Group, state: state, memory: share.memory, result: r}
	defer c.removeReplaced(ctx)
	for _, d := range filled {
		c.written = append(c.written, d.stored)
	}
	return store.CommitAndCheck(ctx, drafts, func() error {
		for _, d := range filled {
			if err := c.keepOrCut(ctx, d); err != nil {
				return err
			}
		}
		return w.check(ctx, state, task, r, checksums, share)
	})
}

func (s *groupState) fragment(file writtenFile, rows int64) *pb.DataFragment {
	fragment := table.NewFragment(path.Base(file.Path), file.Bytes, rows, s.version, s.columns)
	if s.Base != nil {
		fragment.Files[0].BaseId = new(s.Base.ID)
	}
	return fragment
}
