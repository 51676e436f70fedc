package txn

import (
	"fmt"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/pb"
)

// Describe returns an action on one line, for people.
func Describe(action *pb.Action) string {
	if body(action) == nil {
		return "unknown"
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s", Name(action), describeFields(body(action).ProtoReflect())))
}

func describeFields(message protoreflect.Message) string {
	var parts []string
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); message.Has(field) {
			parts = append(parts, fmt.Sprintf("%s=%s", field.Name(), describeField(field, message.Get(field))))
		}
	}
	return strings.Join(parts, " ")
}

func describeField(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.IsMap() {
		return fmt.Sprintf("(%d keys)", value.Map().Len())
	} else if !field.IsList() {
		return describeValue(value)
	}
	var items []string
	var refs []coverage.Ref
	for i := range value.List().Len() {
		item := value.List().Get(i)
		items = append(items, describeValue(item))
		if id, ok := item.Interface().(uint64); ok && id < 1<<32 {
			refs = append(refs, coverage.Ref{ID: uint32(id)})
		} else if message, ok := item.Interface().(protoreflect.Message); ok {
			if ref, ok := message.Interface().(*pb.Ref); ok && ref.GetCommitted() < 1<<32 {
				refs = append(refs, coverage.Ref{ID: uint32(ref.GetCommitted()) + ref.GetLocal(), Local: isLocal(ref)})
			}
		}
	}
	if len(refs) == len(items) {
		return "[" + coverage.FormatRefs(refs) + "]"
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func describeValue(value protoreflect.Value) string {
	switch value := value.Interface().(type) {
	case []byte:
		return fmt.Sprintf("(%d bytes)", len(value))
	case string:
		return fmt.Sprintf("%q", value)
	case protoreflect.Message:
		return describeMessage(value)
	default:
		return fmt.Sprint(value)
	}
}

func describeMessage(message protoreflect.Message) string {
	switch typed := message.Interface().(type) {
	case *pb.UUID:
		if id, err := uuid.FromBytes(typed.Uuid); err == nil {
			return id.String()
		}
	case *pb.Ref:
		if isLocal(typed) {
			return fmt.Sprint("local:", typed.GetLocal())
		}
		return fmt.Sprint(typed.GetCommitted())
	case *pb.FieldRef:
		if isLocalField(typed) {
			return fmt.Sprint("local:", typed.GetLocal())
		}
		return fmt.Sprint(typed.GetCommitted())
	}
	return "{" + describeFields(message) + "}"
}
