package txn

import (
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
)

// behavior is what an action's file defines. Its wire and JSON forms come from
// its message in actions.proto.
type behavior struct {
	apply     func(*state, proto.Message) error
	footprint func(*Footprint, proto.Message)
}

var behaviors = map[protoreflect.Name]behavior{}

func register[A proto.Message](apply func(*state, A) error, footprint func(*Footprint, A)) {
	var action A
	behaviors[action.ProtoReflect().Descriptor().Name()] = behavior{
		apply:     func(s *state, m proto.Message) error { return apply(s, m.(A)) },
		footprint: func(f *Footprint, m proto.Message) { footprint(f, m.(A)) },
	}
}

// Wrap returns the Action that holds a message such as *pb.AddFragment.
func Wrap(message proto.Message) *pb.Action {
	action := &pb.Action{}
	fields := action.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if fields.Get(i).Message() == message.ProtoReflect().Descriptor() {
			action.ProtoReflect().Set(fields.Get(i), protoreflect.ValueOfMessage(message.ProtoReflect()))
		}
	}
	return action
}

// Step returns a step of the given actions.
func Step(description string, actions ...proto.Message) *pb.UserStep {
	step := &pb.UserStep{Description: description}
	for _, action := range actions {
		step.Actions = append(step.Actions, Wrap(action))
	}
	return step
}

// Actions returns those of an operation's actions that have type A, in order.
func Actions[A proto.Message](operation *pb.CompositeOperation) (found []A) {
	for _, step := range operation.GetSteps() {
		for _, action := range step.Actions {
			if typed, ok := body(action).(A); ok {
				found = append(found, typed)
			}
		}
	}
	return found
}

// Base is what an operation is applied to.
type Base struct {
	// Read is the version that the operation was planned on, and Head the one
	// that it is applied to. Indexes are those of Head.
	Read, Head *table.Snapshot
	Indexes    *table.Indexes
	// Prepared, unless nil, is a version after Read in which the operation's fragment
	// ids were reserved, and on which its index segments were made.
	Prepared *table.Snapshot
	// DeletedRows has, where the manifest of Read does not, a fragment's deleted rows.
	DeletedRows map[uint64]uint64
	// DroppedFields were dropped between Read and Head. Their ids may since have been reused.
	DroppedFields map[int32]bool
	// Now is the time of the commit in Unix milliseconds.
	Now uint64
	// Held, unless nil, says which records a trim keeps although no index needs them.
	Held func(table.Record) bool
	// Lineage, unless nil, reads the row ids or versions that a fragment of Head keeps in a data file.
	Lineage func(*pb.DataFragment, rowids.Kind) (rowids.Sequence, error)
	// Mark goes into the uuids that the operation makes.
	Mark naming.Mark
}

// Result is an applied operation. Its manifest lacks only the stamps of the commit.
type Result struct {
	Manifest *pb.Manifest
	Indices  []*pb.IndexMetadata
	History  *table.History
	// HistoryIsExternal says that History.Content is yet to be written to the entry's file.
	HistoryIsExternal bool
	// Added lists the new fragments in the order of their actions.
	Added []*pb.DataFragment
	// Groups are the rewrites among the changes.
	Groups []Group
	// Lost names the indexes that the rewrites cost coverage, with the reason.
	Lost []Loss
	// Suspects may have entries that the deferred rewrites unmask. Only their files tell.
	Suspects []Suspect
	// CoveredBefore and CoveredAfter are as CoveredByIndex gives them.
	CoveredBefore, CoveredAfter map[string]*roaring.Bitmap
	// SegmentsBefore are those of the head.
	SegmentsBefore []table.Segment
	// FragmentIDs are the ids that the tokens got.
	FragmentIDs map[uint32]uint64
}

// Group is fragments that are replaced by others with the same live rows.
type Group struct {
	// Sources are as they were when the operation was planned.
	Sources []*pb.DataFragment
	// Destinations include empty ones that the operation removed again.
	Destinations []*pb.DataFragment
	// Transition is nil if the history does not record the group.
	Transition *pb.Transition
}

// state is the working copy that actions change.
type state struct {
	Base
	Result
	step int

	fragments            map[uint64]*pb.DataFragment
	nextFragment         uint64
	reserved             uint64
	nextField            int32
	fieldTokens          map[uint32]int32
	baseTokens           map[uint32]uint32
	wasReset             bool
	arrivals, departures []movement
	arrived              map[uint64]*pb.DataFragment
	departed             map[uint64]bool
	named                *roaring.Bitmap           // ids that cannot be filled as reserved ones; made on demand
	tombstones           map[cell]bool             // whose data is awaited again, to whether it is unchanged
	rewritten            map[int32]*roaring.Bitmap // by field, the fragments with new values
	adjustments          map[*pb.IndexMetadata]adjustment
	transitions          []pendingTransition
	trim                 bool
	replaced             []*pb.IndexMetadata // segments removed as unchanged that no added one has replaced yet
	places               map[string]int      // of the added segments, by uuid
}

// movement is a fragment that an action added or removed.
type movement struct {
	fragment  *pb.DataFragment
	unchanged bool
	step      int
}

// Apply runs an operation's actions in order on a copy of the head's manifest.
func Apply(operation *pb.CompositeOperation, base Base) (*Result, error) {
	if err := checkKnown(operation); err != nil {
		return nil, err
	}
	s := newState(base)
	for i, step := range operation.Steps {
		s.step = i
		for k, action := range step.Actions {
			if err := behaviors[Name(action)].apply(s, body(action)); err != nil {
				return nil, errs.At(err, "step %d, action %d (%s)", i+1, k+1, Name(action))
			}
		}
	}
	for _, finish := range []func() error{
		s.finishFragments, s.finishSchema, s.checkSiblings, s.finishGroups,
		s.finishHistory, s.finishCoverage, s.finishTrim, s.finishMemWAL,
	} {
		if err := finish(); err != nil {
			return nil, err
		}
	}
	return &s.Result, nil
}

func newState(base Base) *state {
	base.Prepared = cmp.Or(base.Prepared, base.Read)
	s := &state{
		Base: base,
		Result: Result{
			Manifest:    proto.CloneOf(base.Head.Manifest),
			History:     base.Indexes.History,
			FragmentIDs: map[uint32]uint64{},
		},
		fragments:    map[uint64]*pb.DataFragment{},
		nextFragment: base.Head.NextFragmentID(),
		nextField:    highestFieldID(base.Head.Manifest) + 1,
		fieldTokens:  map[uint32]int32{},
		baseTokens:   map[uint32]uint32{},
		adjustments:  map[*pb.IndexMetadata]adjustment{},
		arrived:      map[uint64]*pb.DataFragment{},
		departed:     map[uint64]bool{},
		tombstones:   map[cell]bool{},
		rewritten:    map[int32]*roaring.Bitmap{},
	}
	s.Manifest.Version++
	for _, fragment := range s.Manifest.Fragments {
		s.fragments[fragment.Id] = fragment
	}
	for _, entry := range base.Head.Indices {
		s.Indices = append(s.Indices, proto.CloneOf(entry))
	}
	return s
}

func (s *state) finishFragments() error {
	for at, unchanged := range s.tombstones {
		if unchanged && s.fragments[at.fragment] != nil {
			return errs.Invalid("field %d of fragment %d is tombstoned as unchanged, but no data file binds it again",
				at.field, at.fragment)
		}
	}
	s.Manifest.Fragments = s.Manifest.Fragments[:0]
	for _, fragment := range s.fragments {
		s.Manifest.Fragments = append(s.Manifest.Fragments, fragment)
	}
	slices.SortFunc(s.Manifest.Fragments, func(a, b *pb.DataFragment) int { return cmp.Compare(a.Id, b.Id) })
	for _, arrival := range s.arrivals {
		if fragment := arrival.fragment; s.fragments[fragment.Id] == fragment {
			if err := checkLineageColumns(fragment); err != nil {
				return err
			}
			s.Added = append(s.Added, fragment)
		}
	}
	// Reservations come after the operation's own ids, so that they end at the counter.
	if next := s.nextFragment + s.reserved; next >= 1<<32 {
		return errs.Unsupported("the table would run out of fragment ids")
	} else if next > 0 {
		s.Manifest.MaxFragmentId = new(uint32(next - 1))
	}
	return nil
}
