package txn

import (
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/rowset"
)

func init() { register(applyRefreshRowVersionMetadata, footprintRefreshRowVersionMetadata) }

func applyRefreshRowVersionMetadata(s *state, a *pb.RefreshRowVersionMetadata) error {
	if !s.Head.StableRowIDs() {
		return errs.Invalid("only a table with stable row ids has row versions")
	}
	for _, selection := range a.Rows {
		fragment, err := s.fragment(Committed(uint64(selection.FragmentId)))
		if err != nil {
			return err
		}
		versions := rowids.Sequence{{First: s.Manifest.Version, Rows: uint32(fragment.PhysicalRows)}}
		if selection.GetFull() == nil {
			if versions, err = s.restamp(fragment, selection.GetBitmap()); err != nil {
				return errs.At(err, "fragment %d", fragment.Id)
			}
		}
		encoded, err := rowids.EncodeVersions(versions)
		if err != nil {
			return err
		}
		fragment.UpdatedVersions = &pb.DataFragment_InlineLastUpdatedAtVersions{InlineLastUpdatedAtVersions: encoded}
	}
	return nil
}

func (s *state) restamp(fragment *pb.DataFragment, selection []byte) (stamped rowids.Sequence, err error) {
	offsets, err := rowset.Parse(selection)
	if err != nil {
		return nil, err
	}
	if offsets.IsEmpty() || uint64(offsets.Maximum()) >= fragment.PhysicalRows {
		return nil, errs.Invalid("the selection is empty, or passes the fragment's %d rows", fragment.PhysicalRows)
	}
	versions, err := s.lineage(fragment, rowids.UpdatedAt)
	if err != nil {
		return nil, err
	}
	for offset, version := range versions.All() {
		if offsets.Contains(offset) {
			version = s.Manifest.Version
		}
		stamped = stamped.Append(rowids.Run{First: version, Rows: 1})
	}
	return stamped, nil
}

func footprintRefreshRowVersionMetadata(f *Footprint, a *pb.RefreshRowVersionMetadata) {
	for _, selection := range a.Rows {
		f.read(resource{kind: aFragment, id: uint64(selection.FragmentId)})
		f.write(resource{kind: itsRowVersions, id: uint64(selection.FragmentId)})
	}
}
