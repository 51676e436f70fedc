package txn

import (
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applySetDeletionFile, footprintSetDeletionFile) }

func applySetDeletionFile(s *state, a *pb.SetDeletionFile) error {
	fragment, err := s.fragment(Committed(a.Fragment))
	if err != nil {
		return err
	}
	if file := a.DeletionFile; file == nil || file.BaseId != nil || file.NumDeletedRows > fragment.PhysicalRows {
		return errs.Invalid(
			"the deletion file is missing, has a base of its own, or deletes more than the fragment's %d rows",
			fragment.PhysicalRows)
	}
	if a.DeletionFile.Path != nil {
		return errs.Unsupported("a deletion file with a path of its own is not supported")
	}
	fragment.DeletionFile = proto.CloneOf(a.DeletionFile)
	fragment.DeletionFile.BaseId, err = s.baseID(a.Base)
	return err
}

// Removing a fragment writes its deletions too, so this needs no dependency on the fragment.
func footprintSetDeletionFile(f *Footprint, a *pb.SetDeletionFile) {
	f.write(resource{kind: itsDeletions, id: a.Fragment})
	f.deleted.Add(uint32(a.Fragment))
}
