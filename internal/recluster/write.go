package recluster

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// writeResult is what a write task leaves. Its files are those of Fragments, the observer's, the sidecars,
// and last Piece.
type writeResult struct {
	engine.Output
	// Fragments has several, in order, for a label that was cut.
	Fragments []writtenFragment `json:"fragments,omitempty"`
	// Crowded names, for each of Fragments, the columns whose dictionaries use more than half of their keys.
	Crowded []string `json:"crowded,omitempty"`
	// Piece says where the task's rows came from. Only a large sort has one.
	Piece *engine.File `json:"piece,omitempty"`
	// SidecarBytes is the size of the sidecars, but for those that are links.
	SidecarBytes int64 `json:"sidecar_bytes,omitempty"`
	// CheckSeconds is how long reading the files back took.
	CheckSeconds float64 `json:"check_seconds,omitempty"`
	// Note is the observer's.
	Note json.RawMessage `json:"views,omitempty"`

	// location is that of the stored result.
	location string
}

type writtenFragment struct {
	Label int   `json:"label"`
	Rows  int64 `json:"rows"`
}

func (r writeResult) dataFiles() []engine.File { return r.Files[:len(r.Fragments)] }

// labelsOf returns those of a write task.
func (g Group) labelsOf(part int) labelRange {
	first := part * g.PerTask
	return labelRange{first, min(first+g.PerTask, g.Destinations)}
}

// writeTask makes the data files of some destinations, and reads them back.
type writeTask struct {
	*worker
	state *groupState
	part  int
	share share
	feed  *reindex.Feed
	// parts are those of the group's row map.
	parts  []mapPart
	result *writeResult
	// written has all finished files, also those that pieces have replaced.
	written []engine.File

	// blobs are those of all destinations, and sidecars those of the ones that are kept.
	blobs    []*destinationBlobs
	sidecars []engine.File
	// blobChanges has what new descriptors add to the checksum of each column.
	blobChanges    []uint64
	payloadReaders chan *table.PayloadReader
}

// destination is a data file being written.
type destination struct {
	label int
	rows  int64
	// mostHeld is the memory for each column with narrow dictionaries.
	mostHeld int
	// stored has its size once the file is finished.
	stored engine.File
	draft  store.Draft
	file   *lancefile.FileWriter
	// blobs is nil unless a column has any.
	blobs *destinationBlobs
	// A piece is cut from whole, and starts at the row first of its label.
	whole *destination
	first int64
}

// writePage moves the payloads of a page's blobs, and writes the page.
func (d *destination) writePage(e *lancefile.Encoder, column int, page *array.Array) error {
	if d.blobs != nil {
		if err := d.blobs.move(column, page); err != nil {
			return err
		}
	}
	return d.file.WritePage(e, column, page)
}

func (w *worker) write(
	ctx context.Context, state *groupState, part int, share share, feed *reindex.Feed,
) (*writeResult, error) {
	result := &writeResult{}
	parts, err := w.loadParts(ctx, state)
	if err != nil {
		return result, err
	}
	t := &writeTask{worker: w, state: state, part: part, share: share, feed: feed, parts: parts, result: result}
	t.blobChanges = make([]uint64, len(state.columns))
	t.payloadReaders = make(chan *table.PayloadReader, share.threads)
	defer t.removeReplaced(ctx)
	if err := t.writeAndCheck(ctx); err != nil {
		return result, err
	}
	result.Files = append(result.Files, t.sidecars...)
	if result.Piece != nil {
		result.Files = append(result.Files, *result.Piece)
	}
	return result, nil
}

func (t *writeTask) writeAndCheck(ctx context.Context) error {
	labels := t.state.labelsOf(t.part)
	byLabel := make([]*destination, labels.end-labels.first)
	// A destination that needs more for its dictionaries is written again later, alone.
	holders := len(byLabel) * max(lancefile.NarrowDictionaries(t.state.columns), 1)
	mostHeld := int(min(t.share.memory.For(mem.DictionaryKeys).Split(holders), lancefile.MostHeldBytes))
	var filled []*destination
	var drafts []store.Draft
	for label := labels.first; label < labels.end; label++ {
		d := &destination{label: label, rows: rowsOfLabel(t.parts, label), mostHeld: mostHeld}
		if d.rows == 0 {
			continue
		}
		if err := t.start(ctx, t.order(), d); err != nil {
			return err
		}
		defer d.draft.Abort()
		byLabel[label-labels.first] = d
		filled = append(filled, d)
		drafts = append(drafts, d.draft)
	}
	if len(filled) == 0 {
		return nil
	}

	checksums, err := t.copyRows(ctx, byLabel, len(filled))
	if err != nil {
		return err
	}
	for _, d := range filled {
		if err := t.finish(d); err != nil {
			return err
		}
	}
	return store.CommitAndCheck(ctx, drafts, func() error {
		for _, d := range filled {
			if err := t.keepOrCut(ctx, d); err != nil {
				return err
			}
		}
		for c, change := range t.blobChanges {
			checksums[c] += change
		}
		return t.check(ctx, checksums)
	})
}

// order is what the names of the task's files say of their rows.
func (t *writeTask) order() string { return cmp.Or(t.state.OwnOrder, t.Order) }

// start creates a destination's file, whose name says that its rows are in the given order.
// The caller aborts its draft.
func (t *writeTask) start(ctx context.Context, order string, d *destination) (err error) {
	d.stored.Path = path.Join(t.state.dataFolder(), t.Mark().DataFile(order, t.state.position))
	d.draft, err = t.read.Store.Create(ctx, t.run.Locate(d.stored), store.Exclusive)
	if err != nil {
		return err
	}
	d.blobs = t.startBlobs(ctx, d)
	out := t.run.Quota.Writer(d.draft)
	d.file, err = lancefile.NewFragmentWriter(out, t.state.version, t.state.columns, d.rows, d.mostHeld)
	if err != nil {
		d.draft.Abort()
	}
	return err
}

func (t *writeTask) finish(d *destination) (err error) {
	metadata := map[string][]byte{table.AccountedKey: []byte("1")}
	maps.Copy(metadata, t.read.Manifest.SchemaMetadata)
	d.stored.Bytes, err = d.file.Finish(metadata)
	if err != nil {
		return err
	}
	t.written = append(t.written, d.stored)
	return nil
}

// removeReplaced removes the files that the result does not name.
func (t *writeTask) removeReplaced(ctx context.Context) {
	kept := map[engine.File]bool{}
	for _, file := range t.result.Files {
		kept[file] = true
	}
	for _, b := range t.blobs {
		t.written = append(t.written, b.sidecars...)
	}
	t.run.RemoveFiles(ctx, slices.DeleteFunc(t.written, func(file engine.File) bool { return kept[file] }))
}

func (s *groupState) fragment(file engine.File, rows int64) *pb.DataFragment {
	fragment := table.NewFragment(path.Base(file.Path), file.Bytes, rows, s.version, s.columns)
	if s.Base != nil {
		fragment.Files[0].BaseId = new(s.Base.ID)
	}
	return fragment
}
