package txn

import (
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyUpdateCompactedSsTables, footprintUpdateCompactedSsTables) }

func applyUpdateCompactedSsTables(s *state, a *pb.UpdateCompactedSsTables) error {
	found, err := s.changeMemWAL(func(details *pb.MemWalDetails) error {
		for _, sstable := range a.CompactedSstables {
			sameShard := func(old *pb.CompactedSsTable) bool { return equal(old.ShardId, sstable.ShardId) }
			at := slices.IndexFunc(details.CompactedSstables, sameShard)
			switch {
			case len(sstable.ShardId.GetUuid()) != len(uuid.UUID{}):
				return errs.Invalid("a shard id must have 16 bytes")
			case at < 0:
				details.CompactedSstables = append(details.CompactedSstables, proto.CloneOf(sstable))
			case sstable.Generation <= details.CompactedSstables[at].Generation:
				return errs.Invalid("shard %s is compacted up to generation %d already",
					table.UUIDText(sstable.ShardId), details.CompactedSstables[at].Generation)
			default:
				details.CompactedSstables[at].Generation = sstable.Generation
			}
		}
		return nil
	})
	if !found {
		return errs.Invalid("the table has no write-ahead log (%s)", table.MemWALName)
	}
	return err
}

// changeMemWAL gives the entry a fresh uuid if it changes, since readers cache by that.
func (s *state) changeMemWAL(change func(*pb.MemWalDetails) error) (found bool, err error) {
	at := slices.IndexFunc(s.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == table.MemWALName })
	if at < 0 {
		return false, nil
	}
	entry, details := s.Indices[at], new(pb.MemWalDetails)
	if err := proto.Unmarshal(entry.IndexDetails.GetValue(), details); err != nil || entry.IndexDetails == nil {
		return true, errs.Corrupt("the details of %s cannot be read", table.MemWALName)
	}
	before := proto.CloneOf(details)
	if err := change(details); err != nil || equal(before, details) {
		return true, err
	}
	entry.Uuid, entry.DatasetVersion, entry.CreatedAt = s.freshUUID(), s.Manifest.Version, &s.Now
	entry.IndexDetails.Value, err = proto.Marshal(details)
	return true, err
}

// finishMemWAL forgets how far a changed index had caught up with the log.
// Without an entry, the log keeps its rows until the index is shown to have them.
func (s *state) finishMemWAL() error {
	_, err := s.changeMemWAL(func(details *pb.MemWalDetails) error {
		changed := func(progress *pb.MemWalDetails_IndexCatchup) bool {
			return !SameSegments(s.Head.Indices, s.Indices, progress.IndexName)
		}
		details.IndexCatchup = slices.DeleteFunc(details.IndexCatchup, changed)
		return nil
	})
	return err
}

// theLog is written by whoever removes or replaces it. Another log's generations start anew.
var theLog = named("the write-ahead log")

func footprintUpdateCompactedSsTables(f *Footprint, a *pb.UpdateCompactedSsTables) {
	f.read(theLog)
	for _, sstable := range a.CompactedSstables {
		f.write(named("the shard %s", table.UUIDText(sstable.ShardId)))
	}
}
