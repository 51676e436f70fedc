package job

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/view"
)

// viewObserver lets views watch a recluster: they compute their state from the rows
// that write tasks read back, and ship it before the commit.
type viewObserver struct{ resources view.Resources }

func (viewObserver) Writing(ctx context.Context, latest, read *table.Snapshot) recluster.WriteObserver {
	return viewsOfRun{view.NewSet(ctx, latest, read)}
}

func (o viewObserver) Committing(notes []recluster.Note, options *commit.Options) (func(), error) {
	shipper := &view.Shipper{Resources: o.resources}
	for _, note := range notes {
		var handoffs []view.Handoff
		if err := engine.Unmarshal(note.Content, &handoffs); err != nil {
			return nil, errs.At(err, "%s", note.Location)
		}
		for _, handoff := range handoffs {
			if !slices.Contains(note.Files, engine.File{Path: handoff.Path, Bytes: handoff.Bytes}) {
				return nil, errs.Corrupt("%s names %q, which is not among its files", note.Location, handoff.Path)
			}
		}
		shipper.Handoffs = append(shipper.Handoffs, handoffs...)
	}
	options.Finish = shipper.Finish
	return shipper.Close, nil
}

type viewsOfRun struct{ *view.Set }

func (v viewsOfRun) StartTask(threads int, memory mem.Budget) recluster.TaskObserver {
	if v.Empty() {
		return nil
	}
	return viewsOfTask{v.NewCollector(threads, memory)}
}

type viewsOfTask struct{ *view.Collector }

func (v viewsOfTask) Fragment(fragment *pb.DataFragment, scan func(func([]*array.Array, int) error) error) error {
	rows := v.NewRows()
	if err := scan(rows.Add); err != nil {
		return err
	}
	return rows.End(fragment)
}

func (v viewsOfTask) Finish(
	ctx context.Context, sources []*pb.DataFragment, newPath func() string,
) (recluster.Note, error) {
	var note recluster.Note
	if err := v.AddSources(ctx, sources); err != nil {
		return note, err
	}
	handoffs, err := v.Write(ctx, newPath)
	for _, handoff := range handoffs {
		note.Files = append(note.Files, engine.File{Path: handoff.Path, Bytes: handoff.Bytes})
	}
	if err != nil {
		return note, err
	}
	note.Content, err = json.Marshal(handoffs)
	return note, err
}
