package recluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
)

// spillsLineage reports whether large sequences of row ids and versions go into data files.
func (s Spec) spillsLineage(read *table.Snapshot) bool {
	return read.StableRowIDs() && (s.SpillRowIDs || read.SpillsLineage())
}

// lineageResult names the files with the row ids and versions of some destinations, one for each of Fragments.
type lineageResult struct {
	engine.Output
	Fragments []writtenFragment `json:"fragments"`
}

// writeLineage writes a group's lineage files ahead of the commit.
func (w *worker) writeLineage(ctx context.Context, group int, share share) error {
	written, err := w.collect(ctx, group)
	if err != nil {
		return err
	}
	if err := w.attachMap(ctx, written); err != nil {
		return err
	}
	return w.giveLineage(ctx, group, written.move, reindex.Resources{Threads: share.threads, Memory: share.memory})
}

// giveLineage gives a group's destinations their row ids and versions. The first process to need
// lineage files writes them and records them as a result, which the others use.
func (w *worker) giveLineage(ctx context.Context, group int, move *rewrite.Move, resources reindex.Resources) error {
	if !w.Spec.spillsLineage(w.read) {
		return move.GiveLineage(ctx, w.read, nil, resources)
	}
	name := fmt.Sprint("lineage-", group)
	var recorded lineageResult
	found, err := w.run.Load(ctx, name, &recorded)
	if err != nil {
		return err
	}
	if !found && w.run.Options.DryRun {
		return move.GiveLineage(ctx, w.read, nil, resources)
	}
	spiller, err := move.NewSpiller(w.read, w.Mark())
	if err != nil {
		return err
	}
	spiller.Quota = w.run.Quota
	if found {
		if err := recorded.handTo(spiller); err != nil {
			return errs.At(err, "%s", w.run.ResultPath(name))
		}
		return errs.At(move.GiveLineage(ctx, w.read, spiller, resources), "%s", w.run.ResultPath(name))
	}

	if err := move.GiveLineage(ctx, w.read, spiller, resources); err != nil {
		spiller.Remove(ctx, w.read.Table)
		return err
	}
	result := lineageResultOf(spiller, move)
	ours := result.Files
	if len(ours) == 0 {
		return nil
	}
	if err := w.run.Record(ctx, name, result); err != nil {
		return err
	}
	if slices.Equal(result.Files, ours) {
		return nil
	}
	for _, destination := range move.Destinations {
		destination.Files = slices.DeleteFunc(destination.Files, table.IsLineageFile)
	}
	return w.giveLineage(ctx, group, move, resources)
}

func lineageResultOf(spiller *rewrite.Spiller, move *rewrite.Move) *lineageResult {
	r := &lineageResult{}
	for label, file := range spiller.Files {
		if file.Name == "" {
			continue
		}
		r.Files = append(r.Files, engine.File{Path: path.Join(table.DataDir, file.Name), Bytes: file.Bytes})
		rows := int64(move.Destinations[label].PhysicalRows)
		r.Fragments = append(r.Fragments, writtenFragment{Label: label, Rows: rows})
	}
	return r
}

// handTo has a spiller use the recorded files, and write none.
func (r lineageResult) handTo(spiller *rewrite.Spiller) error {
	spiller.ReadOnly = true
	for i, fragment := range r.Fragments {
		if i >= len(r.Files) || fragment.Label < 0 || fragment.Label >= len(spiller.Files) {
			return errs.Corrupt("it does not fit the plan")
		}
		file := r.Files[i]
		spiller.Files[fragment.Label] = rewrite.LineageFile{Name: path.Base(file.Path), Bytes: file.Bytes}
	}
	return nil
}

// optsIn reports whether the job has yet to set the config that lets all writers spill.
func (w *worker) optsIn(latest *table.Snapshot) bool {
	return w.Spec.SpillRowIDs && latest.StableRowIDs() && !latest.SpillsLineage()
}

// optIn takes a commit of its own: stock writers do not look for a change of the config in a Rewrite,
// and would miss a conflict with it.
func (w *worker) optIn(ctx context.Context, latest *table.Snapshot) error {
	if latest.Manifest.Config[table.SpillLineageKey] != w.read.Manifest.Config[table.SpillLineageKey] {
		return errs.Conflict("another writer changed %s after version %d", table.SpillLineageKey, w.ReadVersion)
	}
	entry := &pb.UpdateMap_Entry{Key: table.SpillLineageKey, Value: new("true")}
	update := &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{entry}}}
	plan := txn.NewPlan(latest.Version(), txn.Step("let writers keep row ids in data files", update))
	_, err := w.run.Options.Housekeeping().Apply(ctx, latest, commit.Plan{Transaction: plan})
	if !errors.Is(err, errs.ErrConflict) {
		return err
	}
	// Another job, or another run of this one, may have set the same key.
	now, nowErr := w.run.Latest(ctx)
	if nowErr != nil {
		return nowErr
	}
	if now.SpillsLineage() {
		return nil
	}
	return err
}
