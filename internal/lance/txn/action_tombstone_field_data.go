package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyTombstoneFieldData, footprintTombstoneFieldData) }

func applyTombstoneFieldData(s *state, a *pb.TombstoneFieldData) error {
	fragment, err := s.fragment(a.Fragment)
	if err != nil {
		return err
	}
	ids, err := s.fieldIDs(a.FieldIds)
	if err != nil {
		return err
	}
	// New values supersede overlays, and the same values in another file do not.
	files := FilesOf(fragment)
	if a.DataUnchanged {
		files = fragment.Files
	}
	for _, file := range files {
		for slot, id := range file.Fields {
			if slices.ContainsFunc(ids, func(outer int32) bool { return within(s.Manifest.Fields, id, outer) }) {
				file.Fields[slot], s.tombstones[cell{fragment.Id, id}] = deadField, a.DataUnchanged
			}
		}
	}
	for _, id := range ids {
		if !a.DataUnchanged {
			s.noteNewValues(cell{fragment.Id, id})
		}
	}
	s.pruneFiles(fragment)
	return nil
}

func footprintTombstoneFieldData(f *Footprint, a *pb.TombstoneFieldData) {
	f.writeCells(a.Fragment, committedFields(a.FieldIds...))
}
