package recluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/permfile"
	"github.com/rowremap/remap/internal/store"
)

// The pieces of a large sort are joined by several tasks, each of which copies some blocks of source rows to a part.
// Index tasks read those, and write any that are missing. The parts and a footer, end to end, are the whole file.

// joinTasks is how many tasks join a group's pieces, or the parts of its row map. They are few, since each reads a
// little of every piece, or the totals of every part.
func (g Group) joinTasks() int {
	const most = 64
	return min(max(g.MapParts/2, 1), most)
}

func joinPartName(group, part int) string { return fmt.Sprint(joinMapName(group), "-", part) }

// joinPartResult is what such a task leaves. Its files are a part of a permutation, or the labels and the counts of
// a section of a row map.
type joinPartResult struct {
	engine.Output
	// Summary is that of a permutation's part.
	Summary []byte `json:"summary,omitempty"`
	// Checksum is the CRC-32C of the first file, and CountsChecksum that of the second.
	Checksum       uint32 `json:"checksum"`
	CountsChecksum uint32 `json:"counts_checksum,omitempty"`
}

// joinPart writes one part, and reads it back.
func (w *worker) joinPart(
	ctx context.Context, state *groupState, task engine.Task, share share,
) (*joinPartResult, error) {
	result := &joinPartResult{}
	pieces, err := w.openPieces(ctx, state, share)
	if err != nil {
		return result, err
	}
	defer pieces.Close()
	end := pieces.EndOfPart(task.Part, task.Count)
	options := w.plannedPermutation(state)
	options.DeletedOf = w.streamDeletions(ctx, state, int64(end))
	var part permfile.Part
	copyPart := func(ctx context.Context, out io.Writer) (_ int64, err error) {
		part, err = permfile.CopyPart(ctx, out, pieces, options, task.Part, task.Count)
		return part.Bytes, err
	}
	result.Checksum, err = w.addFile(ctx, result, ".part", copyPart)
	if err != nil {
		return result, err
	}
	result.Summary = part.Summary
	stored, err := w.read.Store.Open(ctx, w.run.Locate(result.Files[0]))
	if err != nil {
		return result, err
	}
	defer stored.Close()
	return result, permfile.CheckPart(ctx, pieces, stored, part)
}

// plannedPermutation has no deletions.
func (w *worker) plannedPermutation(state *groupState) permfile.Options {
	sources := permfile.Sources(table.MapSources(state.sources))
	return permfile.Options{
		Sources: sources, DestinationRows: state.plannedRows(), BlockRows: state.BlockRows, TableVersion: w.ReadVersion,
	}
}

// joinPartTasks returns none if one task does a group's whole join.
func (w *worker) joinPartTasks(state *groupState) []engine.Task {
	isOther := func(t engine.Task) bool { return t.Op != opJoinMap || t.Group != state.position || t.Count == 0 }
	return slices.DeleteFunc(slices.Clone(w.Tasks), isOther)
}

// joinParts has the result of each task that writes a part, or nil for one that is not done.
type joinParts []*joinPartResult

func (p joinParts) areAllDone() bool { return len(p) > 0 && !slices.Contains(p, nil) }

func (p joinParts) summaries() []permfile.Part {
	parts := make([]permfile.Part, len(p))
	for i, result := range p {
		parts[i] = permfile.Part{Bytes: result.Files[0].Bytes, Summary: result.Summary}
	}
	return parts
}

func (w *worker) loadJoinParts(ctx context.Context, state *groupState) (joinParts, error) {
	parts := make(joinParts, len(w.joinPartTasks(state)))
	return parts, parallel.Do(ctx, parallel.IOConcurrency, len(parts), func(_, i int) (err error) {
		parts[i], err = w.loadJoinPart(ctx, state, joinPartName(state.position, i))
		return err
	})
}

func (w *worker) loadJoinPart(ctx context.Context, state *groupState, name string) (*joinPartResult, error) {
	result := &joinPartResult{}
	done, err := w.run.Load(ctx, name, result)
	if err != nil || !done {
		return nil, err
	}
	if state.sorted && len(result.Files) != 1 {
		return nil, errs.Corrupt("%s names no part of the permutation", w.run.ResultPath(name))
	}
	if !state.sorted && len(result.Files) != 2 {
		return nil, errs.Corrupt("%s names no section of the row map", w.run.ResultPath(name))
	}
	return result, nil
}

// loadOrWriteJoinParts cannot wait for their tasks, which are in the same stage. It starts at random and looks for
// each part just before it would write it, so that processes which run side by side share the work.
func (w *worker) loadOrWriteJoinParts(ctx context.Context, state *groupState) (joinParts, error) {
	tasks := w.joinPartTasks(state)
	if len(tasks) == 0 {
		return nil, nil
	}
	parts := make(joinParts, len(tasks))
	first := rand.IntN(len(tasks))
	workers, each := w.shareOut(tasks)
	write := func(task engine.Task) (engine.Result, error) { return w.joinPart(ctx, state, task, each) }
	return parts, parallel.Do(ctx, workers, len(tasks), func(_, turn int) (err error) {
		i := (first + turn) % len(tasks)
		parts[i], err = w.loadJoinPart(ctx, state, tasks[i].Name)
		if err != nil || parts[i] != nil {
			return err
		}
		if err := w.run.SideBySide(ctx, 1, tasks[i:i+1], write); err != nil {
			return err
		}
		parts[i], err = w.loadJoinPart(ctx, state, tasks[i].Name)
		return err
	})
}

// openJoinParts returns the file that each result has at a position. The group closes them.
func (w *worker) openJoinParts(ctx context.Context, state *groupState, parts joinParts, at int) ([]store.File, error) {
	files := make([]store.File, len(parts))
	return files, parallel.Do(ctx, parallel.IOConcurrency, len(parts), func(_, i int) error {
		written := parts[i].Files[at]
		location := w.run.Locate(written)
		file, err := store.OpenEnd(ctx, store.Reopening(w.read.Store, location), location, 1)
		if err != nil {
			return err
		}
		w.keepOpen(state, file)
		if file.Size() != written.Bytes {
			return errs.Corrupt("%s has %d bytes, expected %d", location, file.Size(), written.Bytes)
		}
		files[i] = file
		return nil
	})
}

// readJoinParts returns the permutation that the parts make, or nil if the plan has none.
func (w *worker) readJoinParts(ctx context.Context, state *groupState) (store.File, error) {
	parts, err := w.loadOrWriteJoinParts(ctx, state)
	if err != nil || !parts.areAllDone() {
		return nil, err
	}
	footer, err := permfile.JoinParts(ctx, w.plannedPermutation(state), parts.summaries())
	if err != nil || footer == nil {
		return nil, w.atJoinParts(err, state)
	}
	files, err := w.openJoinParts(ctx, state, parts, 0)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("the permutation whose first part is %s", files[0].Name())
	return store.EndToEnd(name, append(files, store.Bytes{Location: name, Data: footer})...), nil
}

func (w *worker) atJoinParts(err error, state *groupState) error {
	return errs.At(err, "the results %s-* of job %s", joinMapName(state.position), w.ID)
}

// layOutJoinParts returns the file that the parts make. That is nil if a part is missing, or if merged runs would
// make one copy of all pieces much smaller.
func (w *worker) layOutJoinParts(ctx context.Context, state *groupState, parts joinParts) (*engine.Joined, error) {
	if !parts.areAllDone() {
		return nil, nil
	}
	if !state.sorted {
		return w.layOutSections(ctx, state, parts)
	}
	footer, err := permfile.JoinParts(ctx, w.plannedPermutation(state), parts.summaries())
	if err != nil || footer == nil {
		return nil, w.atJoinParts(err, state)
	}
	files, err := w.openJoinParts(ctx, state, parts, 0)
	if err != nil {
		return nil, err
	}
	joined := &engine.Joined{Concatenation: &store.Concatenation{}, Checksums: map[string]uint32{}, Unchecked: true}
	for i, file := range files {
		joined.AppendFile(file)
		joined.Checksums[file.Name()] = parts[i].Checksum
	}
	_, err = joined.Write(footer)
	return joined, err
}

// copyMapPart is a task of the join stage. It also has a share of the pieces forgotten, which the commit deletes.
func (w *worker) copyMapPart(ctx context.Context, state *groupState, part int) error {
	if store.InPlace(w.read.Store, w.read.Root) == nil {
		return nil
	}
	parts, err := w.loadJoinParts(ctx, state)
	if err != nil || part >= len(parts) {
		return err
	}
	joined, err := w.layOutJoinParts(ctx, state, parts)
	if err != nil || joined == nil {
		return err
	}
	var own []string
	for _, file := range parts[part].Files {
		own = append(own, w.run.Locate(file))
	}
	if _, err := w.run.CopyShare(ctx, 1, *joined, own); err != nil {
		return err
	}
	for _, location := range own {
		store.Evict(location)
	}
	if !state.sorted {
		return w.evictSection(ctx, state, part, len(parts))
	}
	for writer := part; writer < state.writeTasks(); writer += len(parts) {
		written, err := w.loadWritten(ctx, state, writer)
		if err != nil {
			return err
		}
		store.Evict(w.run.Locate(*written.Piece))
	}
	return nil
}

// concatenateParts records the permutation or the row map as the result of the join, unless there is one. It leaves
// the work to one copy of all if the files of the tasks cannot be joined.
func (w *worker) concatenateParts(ctx context.Context, state *groupState) error {
	if len(w.joinPartTasks(state)) == 0 || w.run.Options.DryRun {
		return nil
	}
	name := joinMapName(state.position)
	done, err := w.run.Load(ctx, name, &mapResult{})
	if err != nil || done {
		return err
	}
	parts, err := w.loadJoinParts(ctx, state)
	if err != nil {
		return err
	}
	joined, err := w.layOutJoinParts(ctx, state, parts)
	if errors.Is(err, errs.ErrCorrupt) && !state.sorted {
		w.run.Options.Warn(fmt.Sprintf("%v, so the row map is joined again from its parts", err))
		return nil
	}
	if err != nil || joined == nil {
		return err
	}
	path := w.newMapPath(state)
	if err := w.run.CreateJoined(ctx, *joined, path); err != nil {
		return err
	}
	result := &mapResult{}
	if state.sorted {
		result.Totals = state.plannedRows()
	}
	result.Files = []engine.File{{Path: w.read.Relative(path), Bytes: joined.Size()}}
	return w.run.Record(ctx, name, result)
}
