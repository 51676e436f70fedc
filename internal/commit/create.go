package commit

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Create commits a manifest without fragments as version 1 of a table. It does nothing if another writer is first.
func (o Options) Create(ctx context.Context, t *table.Table, manifest *pb.Manifest) error {
	id := uuid.New()
	d := &Draft{pending: map[string][]byte{}, Record: &pb.Transaction{
		Uuid: id.String(), Operation: &pb.Transaction_Overwrite{Overwrite: &pb.Overwrite{Schema: manifest.Fields}},
	}}
	manifest.Version = 1
	first, err := t.NewSnapshot(manifest, nil)
	if err != nil {
		return err
	}
	d.After = first
	l := &loop{Options: o, change: restoreChange{}, namer: newNamer(id), head: d.After, written: map[string]bool{}}
	landed, err := l.write(ctx, d)
	if !landed && !errors.Is(err, errs.ErrOutcomeUnknown) {
		l.removeWritten(ctx, nil)
	}
	return err
}
