package recluster

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
)

// conflicts finds out early whether other writers have made a job's commit impossible.
type conflicts struct {
	withdraw []string
	// outline has the job's sources, and destinations without files.
	outline *rewrite.Rewrite
	// checked is the newest version that has no conflict.
	checked *table.Snapshot
}

func newConflicts(p *Plan, read *table.Snapshot, extension *reindex.Extension, withdraw []string) *conflicts {
	outline := &rewrite.Rewrite{
		Read: read, ID: p.ID.String(), Defer: p.Spec.Defer, Choices: reindex.ChoicesIn(p.Indexes), Extension: extension,
	}
	for _, g := range p.Groups {
		move := &rewrite.Move{Destinations: []*pb.DataFragment{{PhysicalRows: 1}}}
		for _, id := range g.Sources {
			rows := uint32(read.Fragment(id).GetPhysicalRows())
			move.Sources = append(move.Sources, table.RowCount{ID: id, Rows: rows})
		}
		outline.Moves = append(outline.Moves, move)
	}
	return &conflicts{withdraw: withdraw, outline: outline, checked: read}
}

func (c *conflicts) check(ctx context.Context, latest *table.Snapshot) error {
	if err := c.outline.CheckCommits(ctx, latest); err != nil {
		return err
	}
	if hasNewSegment(c.checked, latest) {
		// The plan found that all indexes can follow the rows, so a refusal is due to another writer.
		_, err := c.outline.PlanEffects(ctx, latest, c.withdraw, reindex.Split{})
		if errors.Is(err, errs.ErrUnsupported) {
			return errs.Conflict("the indexes changed after version %d: %s", c.outline.Read.Version(), err.Error())
		}
		if err != nil {
			return err
		}
	}
	c.checked = latest
	return nil
}

func hasNewSegment(before, now *table.Snapshot) bool {
	return slices.ContainsFunc(now.Indices, func(entry *pb.IndexMetadata) bool {
		same := func(old *pb.IndexMetadata) bool { return proto.Equal(old.Uuid, entry.Uuid) }
		return !table.IsSystemIndex(entry.Name) && !slices.ContainsFunc(before.Indices, same)
	})
}
