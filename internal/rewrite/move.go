package rewrite

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// Move is a row map, its sources, and the fragments that take their rows.
type Move struct {
	// Map and its File are nil for a move that is only being planned.
	Map   *rowmap.Reader
	File  store.File
	MapID string
	// Parts may stand for a map that is not written yet. They serve to rewrite indexes, but not to commit.
	Parts []table.MapPart
	// Checked says that the map's nulls have been compared with the sources' deletions.
	Checked bool
	// Sources are as of the version that was read.
	Sources []table.RowCount
	// Destinations are in label order, empty ones included.
	Destinations []*pb.DataFragment
}

// take checks another engine's fragments, as ParseFragments returned them, and makes them the destinations.
func (m *Move) take(ctx context.Context, read *table.Snapshot, fragments []*pb.DataFragment) (err error) {
	m.Destinations, err = inLabelOrder(fragments, m.Map.Totals())
	if err != nil {
		return err
	}
	if len(m.Sources) == 0 {
		return errs.Invalid("the map has no source")
	}
	if err := checkFiles(ctx, read, m.Destinations); err != nil {
		return err
	}
	if !read.StableRowIDs() {
		return nil
	}
	return m.checkLineage(ctx, read)
}

func (m *Move) partition() *pb.StablePartition {
	if m.File == nil {
		return &pb.StablePartition{}
	}
	return &pb.StablePartition{MapId: m.MapID, MapSizeBytes: uint64(m.File.Size())}
}

// step returns the actions that swap the destinations in for the sources.
func (m *Move) step(refs []coverage.Ref, inHistory bool) *pb.UserStep {
	var actions []proto.Message
	transition := &pb.AppendFragReuseTransition{
		Mapping: &pb.AppendFragReuseTransition_StablePartition{StablePartition: m.partition()},
	}
	for label, destination := range m.Destinations {
		ref := reindex.WireRef(refs[label])
		actions = append(actions, txn.FragmentActions(ref, destination, true)...)
		transition.Destinations = append(transition.Destinations, ref)
		if destination.PhysicalRows == 0 {
			// A record needs an id for every label, but the table needs no empty fragment.
			actions = append(actions, &pb.RemoveFragment{Fragment: ref, DataUnchanged: true})
		}
	}
	for _, source := range m.Sources {
		ref := txn.Committed(uint64(source.ID))
		actions = append(actions, &pb.RemoveFragment{Fragment: ref, DataUnchanged: true})
		transition.Sources = append(transition.Sources, ref)
	}
	if inHistory {
		actions = append(actions, transition)
	}
	return txn.Step(fmt.Sprintf("rewrite %d fragments into %d", len(m.Sources), len(m.Destinations)), actions...)
}

// record numbers the destinations from an id on.
func (m *Move) record(firstID uint32) table.Record {
	transition := &pb.Transition{Mapping: &pb.Transition_StablePartition{StablePartition: m.partition()}}
	for _, source := range m.Sources {
		transition.Sources = append(transition.Sources, &pb.FragmentDigest{
			Id: uint64(source.ID), PhysicalRows: uint64(source.Rows), NumDeletedRows: uint64(source.Deleted),
		})
	}
	for label, destination := range m.Destinations {
		transition.Destinations = append(transition.Destinations, &pb.FragmentDigest{
			Id: uint64(firstID) + uint64(label), PhysicalRows: destination.PhysicalRows,
		})
	}
	return table.Record{Transition: transition, Own: true, Parts: m.Parts}
}
