package txn

import (
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyRemoveFragment, footprintRemoveFragment) }

func applyRemoveFragment(s *state, a *pb.RemoveFragment) error {
	id, err := s.fragmentID(a.Fragment)
	if err != nil {
		return err
	}
	fragment, planned := s.fragments[id], s.Read.Fragment(uint32(id))
	// A source whose rows were all deleted since the plan is still part of its rewrite.
	deletedSince := a.DataUnchanged && planned != nil && s.Head.Fragment(uint32(id)) == nil
	if fragment == nil && !deletedSince || s.departed[id] {
		return errs.Invalid("there is no fragment %d", id)
	}
	if s.arrived[id] == nil && planned == nil {
		return errs.Invalid("%s has no fragment %d", s.Read, id)
	} else if s.arrived[id] == nil {
		s.departures = append(s.departures, movement{planned, a.DataUnchanged, s.step})
	}
	s.departed[id] = true
	delete(s.fragments, id)
	return nil
}

func footprintRemoveFragment(f *Footprint, a *pb.RemoveFragment) {
	if isLocal(a.Fragment) {
		return
	}
	id := a.Fragment.GetCommitted()
	f.write(resource{kind: aFragment, id: id})
	f.write(resource{kind: itsDeletions, id: id})
	if a.DataUnchanged {
		f.moved.Add(uint32(id))
	} else {
		f.deleted.Add(uint32(id))
	}
}
