package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// remap keeps its own record of each move, which outlasts Lance's history. The
// table metadata has a key for each record, so that it lands with its commit:
//
//	remap.move.ID = "FORMAT:UNIX_MILLISECONDS"
//
// The record is _remap/moves/ID.binpb, and its row maps are _remap/maps/MAP_ID.lance, and its permutations
// _remap/maps/MAP_ID.perm.
const (
	OwnDir        = "_remap"
	OwnMapsDir    = "maps"
	MovesDir      = "moves"
	MaintainDir   = "maintain"
	JobsDir       = "jobs"
	MoveKeyPrefix = OwnKeyPrefix + "move."

	RowMapSuffix      = ".lance"
	PermutationSuffix = ".perm"
)

// A record has the lowest format that can hold it, so that older releases read all that they can.
const (
	transitionsFormat  = 1
	permutationsFormat = 2
)

// MoveKey is an entry of the table metadata.
type MoveKey struct {
	ID   string
	Made time.Time
	// Format is that of the record.
	Format uint32
}

// Entry returns the key and the value.
func (k MoveKey) Entry() (key, value string) {
	return MoveKeyPrefix + k.ID, fmt.Sprintf("%d:%d", k.Format, k.Made.UnixMilli())
}

// MoveKeys lists the records that the snapshot has.
func (s *Snapshot) MoveKeys() (keys []MoveKey, err error) {
	for _, key := range slices.Sorted(maps.Keys(s.Manifest.TableMetadata)) {
		id, ours := strings.CutPrefix(key, MoveKeyPrefix)
		if !ours {
			continue
		}
		var format uint32
		var made int64
		value := s.Manifest.TableMetadata[key]
		if _, err := fmt.Sscanf(value, "%d:%d", &format, &made); format > permutationsFormat {
			return nil, errs.Unsupported("%s: the record %s has format %d; a newer version of remap reads it",
				s, key, format)
		} else if err != nil || uuid.Validate(id) != nil {
			return nil, errs.Corrupt("%s: the table metadata %.60q = %.40q does not name a record of a move",
				s, key, value)
		}
		keys = append(keys, MoveKey{ID: id, Made: time.UnixMilli(made), Format: format})
	}
	return keys, nil
}

// MovePath returns the location of a record.
func (t *Table) MovePath(id string) string { return t.Path(OwnDir, MovesDir, id+".binpb") }

// OwnMapPath returns the location of a row map of our own records.
func (t *Table) OwnMapPath(mapID string) string {
	return t.Path(OwnDir, OwnMapsDir, mapID+RowMapSuffix)
}

// OwnPermutationPath returns the location of a permutation.
func (t *Table) OwnPermutationPath(id string) string {
	return t.Path(OwnDir, OwnMapsDir, id+PermutationSuffix)
}

// OwnRecords reads our records. It also returns the locations of those that are
// missing, as they are in a clone of the table.
func (s *Snapshot) OwnRecords(ctx context.Context) (records []Record, missing []string, err error) {
	keys, err := s.MoveKeys()
	if err != nil {
		return nil, nil, err
	}
	stored := make([]*pb.MoveRecord, len(keys))
	err = parallel.Do(ctx, parallel.IOConcurrency, len(keys), func(_, i int) (err error) {
		stored[i], err = s.ReadMoveRecord(ctx, keys[i].ID)
		return err
	})
	for i, record := range stored {
		if record == nil {
			missing = append(missing, s.MovePath(keys[i].ID))
		}
		for _, move := range RecordsIn(record) {
			move.Key = keys[i]
			records = append(records, move)
		}
	}
	return records, missing, err
}

// ReadMoveRecord returns nil for one that is missing.
func (t *Table) ReadMoveRecord(ctx context.Context, id string) (*pb.MoveRecord, error) {
	data, err := store.ReadAll(ctx, t.Store, t.MovePath(id), maxMetadataBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record, err := ParseMoveRecord(data)
	return record, errs.At(err, "%s", t.MovePath(id))
}

// ParseMoveRecord checks each transition by itself.
func ParseMoveRecord(data []byte) (*pb.MoveRecord, error) {
	record := new(pb.MoveRecord)
	if err := decode(data, record); err != nil {
		return nil, err
	}
	if want := recordFormat(record); record.FormatVersion != want {
		return nil, errs.Corrupt("it has format %d, expected %d", record.FormatVersion, want)
	}
	for i, move := range RecordsIn(record) {
		if err := move.check(); err != nil {
			return nil, errs.At(err, "transition %d", i)
		}
	}
	return record, nil
}

func recordFormat(stored *pb.MoveRecord) uint32 {
	if len(stored.PermutedMoves) > 0 {
		return permutationsFormat
	}
	return transitionsFormat
}

// RecordsIn returns the moves of a stored record, which may be nil.
func RecordsIn(stored *pb.MoveRecord) (records []Record) {
	for _, transition := range stored.GetTransitions() {
		records = append(records, Record{Transition: transition, Own: true})
	}
	for _, move := range stored.GetPermutedMoves() {
		transition := &pb.Transition{Sources: move.Sources, Destinations: move.Destinations}
		records = append(records, Record{Transition: transition, Permutation: move.Permutation, Own: true})
	}
	return records
}

// NewMoveRecord is the inverse of [RecordsIn]. The result names our own copy of each row map.
func NewMoveRecord(records []Record) *pb.MoveRecord {
	stored := new(pb.MoveRecord)
	for _, record := range records {
		if record.Permutation != nil {
			stored.PermutedMoves = append(stored.PermutedMoves, &pb.PermutedMove{
				Sources: record.Sources, Destinations: record.Destinations, Permutation: record.Permutation,
			})
			continue
		}
		transition := proto.CloneOf(record.Transition)
		if partition := transition.GetStablePartition(); partition != nil {
			partition.BaseId = nil
		}
		stored.Transitions = append(stored.Transitions, transition)
	}
	stored.FormatVersion = recordFormat(stored)
	return stored
}

// Unrecorded returns those of some past moves that can join the records that there are. It leaves out one that is
// known, and one whose fragment ids are ambiguous because an overwrite gave them out again.
func (s *Snapshot) Unrecorded(known, past []Record) (fresh []Record, err error) {
	known = slices.Clone(known)
	for _, move := range past {
		if err := move.check(); err != nil {
			return nil, errs.At(err, "a past move")
		}
		_, clash := inLineageOrder(append(known, move))
		if clash == nil && move.idsRise() && !slices.ContainsFunc(IDs(move.Sources), s.Live.Contains) {
			known = append(known, move)
			fresh = append(fresh, move)
		}
	}
	return fresh, nil
}

// idsRise reports whether each destination has a higher id than all sources, as new fragments do.
func (r Record) idsRise() bool {
	highest := slices.Max(IDs(r.Sources))
	return !slices.ContainsFunc(IDs(r.Destinations), func(id uint32) bool { return id <= highest })
}

// AllRecords joins the history with our own records, each after those that made its sources.
func (s *Snapshot) AllRecords(ctx context.Context, history *History) ([]Record, error) {
	own, _, err := s.OwnRecords(ctx)
	if err != nil || len(own) == 0 {
		return history.Records, err
	}
	// A live source means that its id was given out again, after the table was overwritten.
	var all []Record
	retired := roaring.New()
	for _, record := range slices.Concat(history.Records, own) {
		sources := IDs(record.Sources)
		firstSeen := retired.CheckedAdd(sources[0])
		if firstSeen && (!record.Own || !slices.ContainsFunc(sources, s.Live.Contains)) {
			all = append(all, record)
		}
	}
	all, err = inLineageOrder(all)
	return all, errs.At(err, "%s: the records of its moves", s)
}

// Downstream returns the records that rows of some fragments pass through. Each
// record must come after those that made its sources.
func Downstream(records []Record, fragments *roaring.Bitmap) (passed []Record) {
	reached := fragments.Clone()
	for _, record := range records {
		if slices.ContainsFunc(IDs(record.Sources), reached.Contains) {
			passed = append(passed, record)
			reached.AddMany(IDs(record.Destinations))
		}
	}
	return passed
}

// Reached returns some fragments, and all that their rows have been in since.
func Reached(records []Record, fragments *roaring.Bitmap) *roaring.Bitmap {
	reached := fragments.Clone()
	for _, record := range Downstream(records, fragments) {
		reached.AddMany(IDs(record.Destinations))
	}
	return reached
}
