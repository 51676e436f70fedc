package rewrite

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/internal/txn"
	"github.com/rowremap/remap/rowmap"
)

// The properties through which a saved plan tells apply what it needs.
const (
	// MapProperty, followed by a map's id, holds where that map lay at planning.
	MapProperty = table.OwnKeyPrefix + "map."
	// WithdrawProperty, followed by an index's name, lets the rewrite cost it coverage.
	WithdrawProperty = table.OwnKeyPrefix + "withdraw."
)

// namespace makes ids from content, so that the same job run again has the same ones.
var namespace = uuid.MustParse("6f0f6a3e-5f55-4b0c-9a53-72656d617001")

// TransactionID is the same for the same fragments on the same version.
func TransactionID(readVersion uint64, fragments []*pb.DataFragment, mapDigest []byte) string {
	name := fmt.Appendf(nil, "%d %x", readVersion, mapDigest)
	for _, fragment := range fragments {
		for _, file := range fragment.Files {
			name = fmt.Appendf(name, " %q", file.Path)
		}
	}
	return uuid.NewSHA1(namespace, name).String()
}

// Digest hashes a row map's file.
func Digest(ctx context.Context, file store.File) ([]byte, error) {
	hash := sha256.New()
	err := store.Copy(ctx, hash, file)
	return hash.Sum(nil), err
}

// MapID names a map's content within one transaction.
func MapID(transactionID string, digest []byte) string {
	return uuid.NewSHA1(namespace, append([]byte(transactionID), digest...)).String()
}

// Deferred is another engine's rewrite, to be committed without touching index files.
type Deferred struct {
	Read *table.Snapshot
	Map  *rowmap.Reader
	// Sources are as Read.Fit returned them.
	Sources []rowmap.Source
	// Fragments are as ParseFragments returned them.
	Fragments []*pb.DataFragment
	MapID     string
}

// Step checks the fragments, and returns the actions that swap them in for the
// sources. Label n is the local fragment n.
func (r Deferred) Step(ctx context.Context) (*pb.UserStep, error) {
	destinations, err := inLabelOrder(r.Fragments, r.Map.Counts().Totals())
	if err != nil {
		return nil, err
	}
	if len(r.Sources) == 0 {
		return nil, fault.Invalid("the map has no source")
	}
	if err := checkFiles(ctx, r.Read, destinations); err != nil {
		return nil, err
	}
	if r.Read.StableRowIDs() {
		if err := carryLineage(ctx, r.Read, r.Map, r.Sources, destinations); err != nil {
			return nil, err
		}
	}
	var actions []proto.Message
	transition := &pb.AppendFragReuseTransition{Mapping: &pb.AppendFragReuseTransition_StablePartition{
		StablePartition: &pb.StablePartition{MapId: r.MapID, MapSizeBytes: uint64(r.Map.Size())},
	}}
	for label, destination := range destinations {
		ref := txn.Local(uint32(label))
		actions, transition.Destinations = append(actions, txn.FragmentActions(ref, destination, true)...), append(transition.Destinations, ref)
		if destination.PhysicalRows == 0 {
			// The history needs an id for every label, but the table needs no empty fragment.
			actions = append(actions, &pb.RemoveFragment{Fragment: ref, DataUnchanged: true})
		}
	}
	for _, source := range r.Sources {
		ref := txn.Committed(uint64(source.ID))
		actions, transition.Sources = append(actions, &pb.RemoveFragment{Fragment: ref, DataUnchanged: true}), append(transition.Sources, ref)
	}
	if !r.Read.StableRowIDs() {
		actions = append(actions, transition)
	}
	return txn.Step(fmt.Sprintf("rewrite %d fragments into %d", len(r.Sources), len(destinations)), actions...), nil
}

// Propose works out the coverage on Read or a later version. There a source may
// be gone, because all of its rows were deleted.
func (r Deferred) Propose(indexes *table.Indexes) (coverage.Proposal, error) {
	var refs []coverage.Ref
	for label, rows := range r.Map.Counts().Totals() {
		if rows > 0 {
			refs = append(refs, coverage.Ref{ID: uint32(label), Local: true})
		}
	}
	proposed, current := Proposed(r.Sources, refs), indexes.Coverage
	current.Live = roaring.Or(current.Live, roaring.BitmapOf(proposed.Sources...))
	return current.Propose(proposed)
}
