package txn

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyAppendFragReuseTransition, footprintAppendFragReuseTransition) }

// The digests are filled in by finishGroups, since the action may come before
// those that add and remove its fragments.
func applyAppendFragReuseTransition(s *state, a *pb.AppendFragReuseTransition) error {
	if s.Head.StableRowIDs() {
		return errs.Unsupported("a table with stable row ids cannot have a tagged history")
	}
	if s.History.Opaque {
		return errs.Unsupported("the history has records that are not understood, so it cannot be extended")
	}
	transition := &pb.Transition{}
	if partition := a.GetStablePartition(); partition != nil {
		transition.Mapping = &pb.Transition_StablePartition{StablePartition: partition}
	} else if compaction := a.GetOrderedCompaction(); compaction != nil {
		transition.Mapping = &pb.Transition_OrderedCompaction{OrderedCompaction: compaction}
	}
	s.transitions = append(s.transitions, pendingTransition{transition, a})
	return nil
}

type pendingTransition struct {
	record *pb.Transition
	action *pb.AppendFragReuseTransition
}

func (s *state) finishHistory() error {
	if len(s.transitions) == 0 {
		return nil
	}
	mapIDs, appended := map[string]bool{}, &pb.ReuseContent{}
	for _, record := range s.History.Records {
		mapIDs[record.GetStablePartition().GetMapId()] = true
	}
	for _, transition := range s.transitions {
		if partition := transition.record.GetStablePartition(); partition != nil {
			n := len(transition.record.Destinations)
			if mapIDs[partition.MapId] || n < 1 || n > counts.MaxDestinations {
				return errs.Invalid("the row map %s is used twice, or has %d destinations", partition.MapId, n)
			}
			mapIDs[partition.MapId] = true
		}
		appended.Transitions = append(appended.Transitions, transition.record)
	}
	encoded, err := proto.Marshal(appended)
	if err != nil {
		return err
	}
	err = s.replaceHistory(slices.Concat(s.History.Content, encoded), 1)
	if errors.Is(err, errs.ErrCorrupt) {
		err = errs.Invalid("the transition does not fit the history: %s", err.Error())
	}
	return err
}

// Transitions merge onto the history as it stands. Their sources' actions carry the conflicts.
func footprintAppendFragReuseTransition(*Footprint, *pb.AppendFragReuseTransition) {}
