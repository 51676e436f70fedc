package txn

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// finishGroups matches the fragments that go with their data unchanged to those
// that come so, and checks that no row is lost between them.
//
// A transition names its own group. The other fragments form a group for each
// step that both removes and adds some, and one more for all that are left.
func (s *state) finishGroups() error {
	sources, destinations := unchangedByID(s.departures), unchangedByID(s.arrivals)
	for _, transition := range s.transitions {
		if err := s.groupOf(transition, sources, destinations); err != nil {
			return errs.At(err, "AppendFragReuseTransition")
		}
	}
	byStep := map[int]*Group{}
	gather := func(movements []movement, left map[uint64]*pb.DataFragment, list func(*Group) *[]*pb.DataFragment) {
		for _, m := range movements {
			if left[m.fragment.Id] != nil {
				if byStep[m.step] == nil {
					byStep[m.step] = &Group{}
				}
				*list(byStep[m.step]) = append(*list(byStep[m.step]), m.fragment)
			}
		}
	}
	gather(s.departures, sources, func(g *Group) *[]*pb.DataFragment { return &g.Sources })
	gather(s.arrivals, destinations, func(g *Group) *[]*pb.DataFragment { return &g.Destinations })
	var rest Group
	for _, step := range slices.Sorted(maps.Keys(byStep)) {
		if group := byStep[step]; len(group.Sources) > 0 && len(group.Destinations) > 0 {
			s.Groups = append(s.Groups, *group)
		} else {
			rest.Sources = append(rest.Sources, group.Sources...)
			rest.Destinations = append(rest.Destinations, group.Destinations...)
		}
	}
	if len(rest.Sources)+len(rest.Destinations) > 0 {
		s.Groups = append(s.Groups, rest)
	}
	for _, group := range s.Groups {
		if err := s.checkRows(group); err != nil {
			return err
		}
	}
	return nil
}

func unchangedByID(movements []movement) map[uint64]*pb.DataFragment {
	fragments := map[uint64]*pb.DataFragment{}
	for _, m := range movements {
		if m.unchanged {
			fragments[m.fragment.Id] = m.fragment
		}
	}
	return fragments
}

// groupOf takes a transition's fragments out of those that are left, and fills in its digests.
func (s *state) groupOf(transition pendingTransition, sources, destinations map[uint64]*pb.DataFragment) (err error) {
	take := func(refs []*pb.Ref, left map[uint64]*pb.DataFragment, verb string) (taken []*pb.DataFragment, err error) {
		for _, ref := range refs {
			id, err := s.fragmentID(ref)
			if err != nil {
				return nil, err
			}
			if left[id] == nil {
				return nil, errs.Invalid(
					"fragment %d must be %s by this operation with its data unchanged, and be in one transition only",
					id, verb)
			}
			taken = append(taken, left[id])
			delete(left, id)
		}
		return taken, nil
	}
	group := Group{Transition: transition.record}
	if group.Sources, err = take(transition.action.Sources, sources, "removed"); err != nil {
		return err
	}
	if group.Destinations, err = take(transition.action.Destinations, destinations, "added"); err != nil {
		return err
	}
	for _, source := range group.Sources {
		if len(source.Overlays) > 0 {
			return errs.Unsupported("fragment %d has overlays, so its indexes may be stale and cannot follow it",
				source.Id)
		}
		group.Transition.Sources = append(group.Transition.Sources, &pb.FragmentDigest{
			Id: source.Id, PhysicalRows: source.PhysicalRows, NumDeletedRows: s.deletedRows(source),
		})
	}
	for _, destination := range group.Destinations {
		digest := &pb.FragmentDigest{Id: destination.Id, PhysicalRows: destination.PhysicalRows}
		group.Transition.Destinations = append(group.Transition.Destinations, digest)
	}
	s.Groups = append(s.Groups, group)
	return nil
}

func (s *state) deletedRows(planned *pb.DataFragment) uint64 {
	return cmp.Or(planned.DeletionFile.GetNumDeletedRows(), s.DeletedRows[planned.Id])
}

func (s *state) checkRows(group Group) error {
	var live, moved uint64
	for _, source := range group.Sources {
		live += source.PhysicalRows - s.deletedRows(source)
	}
	for _, destination := range group.Destinations {
		if destination.DeletionFile != nil || s.fragments[destination.Id] == nil && destination.PhysicalRows > 0 {
			return errs.Invalid("fragment %d is the result of a rewrite, so this operation cannot delete its rows",
				destination.Id)
		}
		moved += destination.PhysicalRows
	}
	if live != moved {
		return errs.Invalid(
			"fragments %s have %d live rows, but those that replace them with their data unchanged have %d",
			coverage.FormatIDs(table.FragmentIDs(group.Sources)), live, moved)
	}
	return s.checkColumns(group)
}

// checkColumns refuses destinations without a field that a source has data for.
// Readers would fill it with nulls.
func (s *state) checkColumns(group Group) error {
	wanted := s.fieldsWithData(group.Sources...)
	for _, destination := range group.Destinations {
		if destination.PhysicalRows == 0 {
			continue
		}
		has := s.fieldsWithData(destination)
		for _, field := range s.Manifest.Fields {
			if wanted[field.Id] && !has[field.Id] && !s.DroppedFields[field.Id] {
				return errs.Invalid("a new fragment has no data for field %d (%q), which its sources have",
					field.Id, field.Name)
			}
		}
	}
	return nil
}

// fieldsWithData returns the fields that the fragments' files list, and those above them. Whether
// a file lists a nested column by its leaves, by its root or by both depends on its format and type.
func (s *state) fieldsWithData(fragments ...*pb.DataFragment) map[int32]bool {
	ids := map[int32]bool{}
	for _, fragment := range fragments {
		for _, file := range fragment.Files {
			for _, id := range file.Fields {
				ids[id] = true
			}
		}
	}
	for _, field := range slices.Backward(s.Manifest.Fields) { // parents come first
		if ids[field.Id] {
			ids[field.ParentId] = true
		}
	}
	return ids
}
