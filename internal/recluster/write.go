package recluster

import (
	"context"
	"maps"
	"path"

	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
)

// destination is a data file being written.
type destination struct {
	label int
	rows  int64
	path  string
	draft store.Draft
	file  *lancefile.FileWriter
}

// write makes the data files of some destinations, and reads them back.
func (w *worker) write(ctx context.Context, state *groupState, task Task, share share, r *result) error {
	first, end := task.Part*state.PerTask, min((task.Part+1)*state.PerTask, state.Destinations)
	destinations := make([]*destination, end-first)
	var filled []*destination
	for label, rows := range state.totals[first:end] {
		if rows == 0 {
			continue
		}
		d := &destination{label: first + label, rows: int64(rows), path: path.Join(table.DataDir, w.dataFileName(task.Group))}
		var err error
		if d.draft, err = w.Table.Store.Create(ctx, w.Table.Path(d.path), store.Exclusive); err != nil {
			return err
		}
		defer d.draft.Abort()
		if d.file, err = lancefile.NewFileWriter(d.draft, state.version, state.columns); err != nil {
			return err
		}
		destinations[label], filled = d, append(filled, d)
	}
	if len(filled) == 0 {
		return nil
	}
	read, err := w.copyRows(ctx, state, task, share, destinations)
	if err != nil {
		return err
	}
	var drafts []store.Draft
	for _, d := range filled {
		drafts = append(drafts, d.draft)
		size, err := d.file.Finish(w.fileMetadata())
		if r.Files, r.Fragments = append(r.Files, writtenFile{d.path, size}), append(r.Fragments, writtenFragment{d.label, d.rows}); err != nil {
			return err
		}
	}
	return store.CommitAndCheck(ctx, drafts, func() error { return w.check(ctx, state, task, r, read, share) })
}

// fileMetadata is that of the schema in a new data file.
func (w *worker) fileMetadata() map[string][]byte {
	metadata := map[string][]byte{table.AccountedKey: []byte("1")}
	maps.Copy(metadata, w.read.Manifest.SchemaMetadata)
	return metadata
}

func (s *groupState) fragment(file writtenFile, rows int64) *pb.DataFragment {
	return table.NewFragment(path.Base(file.Path), file.Bytes, rows, s.version, s.columns)
}
