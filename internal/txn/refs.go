package txn

import "github.com/rowremap/remap/internal/pb"

// Committed refers to a fragment or a base by its id.
func Committed(id uint64) *pb.Ref { return &pb.Ref{Kind: &pb.Ref_Committed{Committed: id}} }

// Local refers to a fragment or a base that the same operation adds.
func Local(token uint32) *pb.Ref { return &pb.Ref{Kind: &pb.Ref_Local{Local: token}} }

// CommittedFields refers to fields by their ids.
func CommittedFields(ids ...int32) []*pb.FieldRef {
	refs := make([]*pb.FieldRef, len(ids))
	for i, id := range ids {
		refs[i] = &pb.FieldRef{Kind: &pb.FieldRef_Committed{Committed: id}}
	}
	return refs
}

// KeyFields returns the fields that a segment is keyed on. In a manifest they are
// followed by those that it only carries.
func KeyFields(entry *pb.IndexMetadata) []int32 {
	return entry.Fields[:max(0, len(entry.Fields)-len(entry.CoveringFields))]
}
