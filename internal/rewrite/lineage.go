package rewrite

import (
	"cmp"
	"context"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rowids"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/rowmap"
)

// rowVersions is one of the two version sequences, on its way to the destinations.
type rowVersions struct {
	of     func(*pb.DataFragment) ([]byte, *pb.Empty)
	set    func(*pb.DataFragment, []byte)
	source rowids.Cursor
	moved  []rowids.Sequence // by label
}

func newRowVersions(destinations int) []*rowVersions {
	return []*rowVersions{{
		of: func(f *pb.DataFragment) ([]byte, *pb.Empty) {
			return f.GetInlineCreatedAtVersions(), f.GetColumnCreatedAtVersions()
		},
		set: func(f *pb.DataFragment, v []byte) {
			f.CreatedVersions = &pb.DataFragment_InlineCreatedAtVersions{InlineCreatedAtVersions: v}
		},
		moved: make([]rowids.Sequence, destinations),
	}, {
		of: func(f *pb.DataFragment) ([]byte, *pb.Empty) {
			return f.GetInlineLastUpdatedAtVersions(), f.GetColumnLastUpdatedAtVersions()
		},
		set: func(f *pb.DataFragment, v []byte) {
			f.UpdatedVersions = &pb.DataFragment_InlineLastUpdatedAtVersions{InlineLastUpdatedAtVersions: v}
		},
		moved: make([]rowids.Sequence, destinations),
	}}
}

func (v *rowVersions) start(source *pb.DataFragment) error {
	inline, column := v.of(source)
	if column != nil {
		return fault.Unsupported("fragment %d keeps its row versions in a data file (flag bit 11), which is not supported here", source.Id)
	}
	versions, err := rowids.ParseVersions(inline, source.PhysicalRows)
	v.source = versions.Cursor()
	return err
}

// idCheck returns what checks that each destination carries the id of its next row.
func idCheck(destinations []*pb.DataFragment) (func(label uint16, id uint64) bool, error) {
	carried := make([]rowids.Cursor, len(destinations))
	for label, destination := range destinations {
		ids, err := rowids.IDs(destination)
		if err != nil {
			return nil, fault.Unsupported("the table has stable row ids, so each new fragment must carry those of its rows in row_id_meta; label %d: %s", label, err.Error())
		}
		carried[label] = ids.Cursor()
	}
	return func(label uint16, id uint64) bool { return carried[label].Next() == id }, nil
}

// GiveLineage gives the destinations the ids and versions of their rows.
func (m *Move) GiveLineage(ctx context.Context, read *table.Snapshot) error {
	encoders := make([]rowids.Encoder, len(m.Destinations))
	for label := range encoders {
		encoders[label].Pending = min(max(1<<21/len(encoders), 64), 1<<16)
	}
	err := m.carryLineage(ctx, read, func(label uint16, id uint64) bool {
		encoders[label].Add(id)
		return true
	})
	for label := 0; err == nil && label < len(encoders); label++ {
		ids := &pb.DataFragment_InlineRowIds{}
		if ids.InlineRowIds, err = encoders[label].Bytes(); m.Destinations[label].PhysicalRows > 0 {
			m.Destinations[label].RowIds = ids
		}
	}
	return err
}

// carryLineage hands accept the id of each row that the map sends to a label, in
// order, and gives the destinations without row versions their sources'. The map
// must fit the sources.
func (m *Move) carryLineage(ctx context.Context, s *table.Snapshot, accept func(label uint16, id uint64) bool) error {
	labels, sources, destinations := m.Map, m.Sources, m.Destinations
	versions := newRowVersions(len(destinations))
	var block rowmap.Block
	at, nextBlock := 0, 0
	for _, source := range sources {
		ids, err := rowids.IDs(s.Fragment(source.ID))
		if err := cmp.Or(err, versions[0].start(s.Fragment(source.ID)), versions[1].start(s.Fragment(source.ID))); err != nil {
			return err
		}
		for offset, id := range ids.All() {
			if at == len(block.Labels) {
				if err := labels.ReadBlock(ctx, nextBlock, &block); err != nil {
					return err
				}
				at, nextBlock = 0, nextBlock+1
			}
			label, live := block.Labels[at], !block.Deleted(at)
			at++
			if live && !accept(label, id) {
				return fault.Unsupported("the table has stable row ids, and the fragment for label %d does not carry the id %d of row %d of fragment %d where the map puts that row",
					label, id, offset, source.ID)
			}
			for _, v := range versions {
				if version := v.source.Next(); live {
					v.moved[label] = v.moved[label].Append(rowids.Run{First: version, Rows: 1})
				}
			}
		}
	}
	for _, v := range versions {
		for label, destination := range destinations {
			encoded, err := rowids.EncodeVersions(v.moved[label])
			if err != nil {
				return err
			}
			if own, _ := v.of(destination); len(own) == 0 && destination.PhysicalRows > 0 {
				v.set(destination, encoded)
			}
		}
	}
	return nil
}
