package txn

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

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

// keyFields returns the fields that a segment is keyed on. In a manifest they are
// followed by those that it only carries.
func keyFields(entry *pb.IndexMetadata) []int32 {
	return entry.Fields[:max(0, len(entry.Fields)-len(entry.CoveringFields))]
}

func isLocal(ref *pb.Ref) bool {
	_, local := ref.GetKind().(*pb.Ref_Local)
	return local
}

func isLocalField(ref *pb.FieldRef) bool {
	_, local := ref.GetKind().(*pb.FieldRef_Local)
	return local
}

func localField(token uint32) *pb.FieldRef {
	return &pb.FieldRef{Kind: &pb.FieldRef_Local{Local: token}}
}

var errEmptyRef = errs.Invalid("a reference is missing or empty")

// fragmentID resolves a reference, whether or not the fragment is live. An id
// that the read version had not handed out may be another writer's by now.
func (s *state) fragmentID(ref *pb.Ref) (uint64, error) {
	switch kind := ref.GetKind().(type) {
	case *pb.Ref_Local:
		if id, minted := s.FragmentIDs[kind.Local]; minted {
			return id, nil
		}
		return 0, errs.Invalid("no earlier action adds the local fragment %d", kind.Local)
	case *pb.Ref_Committed:
		if kind.Committed < s.Prepared.NextFragmentID() {
			return kind.Committed, nil
		}
		return 0, errs.Invalid("fragment id %d was neither used nor reserved in %s", kind.Committed, s.Prepared)
	}
	return 0, errEmptyRef
}

func (s *state) fragment(ref *pb.Ref) (*pb.DataFragment, error) {
	id, err := s.fragmentID(ref)
	if err != nil {
		return nil, err
	}
	if s.fragments[id] == nil {
		return nil, errs.Invalid("there is no fragment %d", id)
	}
	return s.fragments[id], nil
}

func (s *state) field(ref *pb.FieldRef) (*pb.Field, error) {
	id := ref.GetCommitted()
	switch {
	case ref.GetKind() == nil:
		return nil, errEmptyRef
	case isLocalField(ref):
		var minted bool
		if id, minted = s.fieldTokens[ref.GetLocal()]; !minted {
			return nil, errs.Invalid("no earlier action adds the local field %d", ref.GetLocal())
		}
	case s.DroppedFields[id],
		fieldByID(s.Read.Manifest.Fields, id) == nil && fieldByID(s.Prepared.Manifest.Fields, id) == nil:
		return nil, errs.Invalid("there is no field %d", id)
	}
	if field := fieldByID(s.Manifest.Fields, id); field != nil {
		return field, nil
	}
	return nil, errs.Invalid("there is no field %d", id)
}

func (s *state) fieldIDs(refs []*pb.FieldRef) (ids []int32, err error) {
	for _, ref := range refs {
		field, err := s.field(ref)
		if err != nil {
			return nil, err
		}
		if slices.Contains(ids, field.Id) {
			return nil, errs.Invalid("field %d is listed twice", field.Id)
		}
		ids = append(ids, field.Id)
	}
	return ids, nil
}

// baseID returns nil for no reference, which means the table's own folders.
func (s *state) baseID(ref *pb.Ref) (*uint32, error) {
	if ref == nil {
		return nil, nil
	}
	if id, minted := s.baseTokens[ref.GetLocal()]; minted && isLocal(ref) {
		return &id, nil
	}
	for _, base := range s.Read.Manifest.BasePaths {
		if _, committed := ref.Kind.(*pb.Ref_Committed); committed && uint64(base.Id) == ref.GetCommitted() {
			return new(base.Id), nil
		}
	}
	return nil, errs.Invalid("there is no base %s", describeMessage(ref.ProtoReflect()))
}

func committedBase(id *uint32) *pb.Ref {
	if id == nil {
		return nil
	}
	return Committed(uint64(*id))
}

// segment returns the entry that an action names by uuid and by index.
func (s *state) segment(id *pb.UUID, name string) (*pb.IndexMetadata, error) {
	if name == table.HistoryName {
		return nil, errHistoryIsNoIndex
	}
	for _, entry := range s.Indices {
		if proto.Equal(entry.Uuid, id) && entry.Name == name {
			return entry, nil
		} else if proto.Equal(entry.Uuid, id) {
			return nil, errs.Invalid("segment %s belongs to index %q, not %q", table.UUIDText(id), entry.Name, name)
		}
	}
	return nil, errs.Invalid("index %q has no segment %s", name, table.UUIDText(id))
}

var errHistoryIsNoIndex = errs.Invalid("%s changes only through AppendFragReuseTransition and TrimFragReuse",
	table.HistoryName)
