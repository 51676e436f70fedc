package recluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/rewrite"
)

// spillsLineage reports whether large sequences of row ids and versions go into data files.
func (s Spec) spillsLineage(read *table.Snapshot) bool {
	return read.StableRowIDs() && (s.SpillRowIDs || read.SpillsLineage())
}

// planLineage refuses a job whose row ids and versions would bloat the manifest.
func (p *planner) planLineage(ctx context.Context) error {
	if !p.StableRowIDs() {
		return nil
	}
	if p.spillsLineage(p.Snapshot) {
		if !p.SpillsLineage() {
			p.Warn(fmt.Sprintf("--spill-row-ids sets %s=true in the table's config; "+
				"Lance before 14 cannot open a version that has row ids in data files", table.SpillLineageKey))
		}
		_, err := p.InlineLineageLimit()
		return err
	}
	growth, err := p.manifestGrowth(ctx, rewrite.MostManifestGrowth)
	if err != nil {
		return err
	}
	if growth > rewrite.MostManifestGrowth {
		return errs.Unsupported("%s has stable row ids, and moving its rows would add about %d MiB of ids and "+
			"versions to every later manifest, above the limit of %d MiB. Pass --spill-row-ids to keep them in data "+
			"files, which shuts out Lance before 14", p.Snapshot, (growth+1<<20-1)>>20, rewrite.MostManifestGrowth>>20)
	}
	return nil
}

// giveLineage gives a group's destinations their row ids and versions. The first process to need
// lineage files writes them and records them as a result, which the others use.
func (w *worker) giveLineage(ctx context.Context, g int, move *rewrite.Move, dryRun bool) error {
	if !w.Spec.spillsLineage(w.read) {
		return move.GiveLineage(ctx, w.read, nil, w.Resources.Resources)
	}
	name := fmt.Sprint("lineage-", g)
	recorded, err := w.intactResult(ctx, name)
	if err != nil {
		return err
	}
	if recorded == nil && dryRun {
		return move.GiveLineage(ctx, w.read, nil, w.Resources.Resources)
	}
	spiller, err := move.NewSpiller(w.read, naming.MarkOf(w.ID))
	if err != nil {
		return err
	}
	if recorded != nil {
		if err := useLineageFiles(spiller, recorded); err != nil {
			return errs.At(err, "%s", w.resultPath(name))
		}
		return errs.At(move.GiveLineage(ctx, w.read, spiller, w.Resources.Resources), "%s", w.resultPath(name))
	}
	if err := move.GiveLineage(ctx, w.read, spiller, w.Resources.Resources); err != nil {
		spiller.Remove(ctx, w.Table)
		return err
	}
	attempt := lineageResult(spiller, move)
	if len(attempt.Files) == 0 {
		return nil
	}
	winner, err := w.finish(ctx, name, attempt)
	if err != nil {
		return err
	}
	if slices.Equal(winner.Files, attempt.Files) {
		return nil
	}
	for _, destination := range move.Destinations {
		destination.Files = slices.DeleteFunc(destination.Files, table.IsLineageFile)
	}
	return w.giveLineage(ctx, g, move, dryRun)
}

func lineageResult(spiller *rewrite.Spiller, move *rewrite.Move) *result {
	r := &result{}
	for label, file := range spiller.Files {
		if file.Name == "" {
			continue
		}
		r.Files = append(r.Files, writtenFile{Path: path.Join(table.DataDir, file.Name), Bytes: file.Bytes})
		rows := int64(move.Destinations[label].PhysicalRows)
		r.Fragments = append(r.Fragments, writtenFragment{Label: label, Rows: rows})
	}
	return r
}

func useLineageFiles(spiller *rewrite.Spiller, recorded *result) error {
	spiller.ReadOnly = true
	for i, fragment := range recorded.Fragments {
		if i >= len(recorded.Files) || fragment.Label < 0 || fragment.Label >= len(spiller.Files) {
			return errs.Corrupt("it does not fit the plan")
		}
		file := recorded.Files[i]
		spiller.Files[fragment.Label] = rewrite.LineageFile{Name: path.Base(file.Path), Bytes: file.Bytes}
	}
	return nil
}

// optsIn reports whether the job has yet to set the config that lets all writers spill.
func (j *Job) optsIn(latest *table.Snapshot) bool {
	return j.Spec.SpillRowIDs && latest.StableRowIDs() && !latest.SpillsLineage()
}

// optIn takes a commit of its own: stock writers do not look for a change of the config in a Rewrite,
// and would miss a conflict with it.
func (j *Job) optIn(ctx context.Context, latest *table.Snapshot, options commit.Options) error {
	read, err := j.readVersion(ctx)
	if err != nil {
		return err
	}
	if latest.Manifest.Config[table.SpillLineageKey] != read.Manifest.Config[table.SpillLineageKey] {
		return errs.Conflict("another writer changed %s after version %d", table.SpillLineageKey, j.ReadVersion)
	}
	entry := &pb.UpdateMap_Entry{Key: table.SpillLineageKey, Value: new("true")}
	update := &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{entry}}}
	plan := txn.NewPlan(latest.Version(), txn.Step("let writers keep row ids in data files", update))
	_, err = options.Housekeeping().Apply(ctx, latest, commit.Plan{Transaction: plan})
	if !errors.Is(err, errs.ErrConflict) {
		return err
	}
	// Another job, or another run of this one, may have set the same key.
	now, nowErr := j.latest(ctx)
	if nowErr != nil {
		return nowErr
	}
	if now.SpillsLineage() {
		return nil
	}
	return err
}
