package txn

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// draftActions are in Lance 15, but remap does not apply them.
var draftActions = map[protowire.Number]string{
	20: " (ReserveRowIds)",
	21: " (AssertCellsUnchanged)",
	22: " (DropIndex)",
}

// body returns the message inside an action, or nil.
func body(action *pb.Action) proto.Message {
	reflected := action.ProtoReflect()
	field := reflected.WhichOneof(reflected.Descriptor().Oneofs().Get(0))
	if field == nil {
		return nil
	}
	return reflected.Get(field).Message().Interface()
}

// Name returns an action's name, such as "AddFragment".
func Name(action *pb.Action) protoreflect.Name {
	if message := body(action); message != nil {
		return message.ProtoReflect().Descriptor().Name()
	}
	return "unknown"
}

func firstUnknownField(message proto.Message) (protowire.Number, bool) {
	number, _, n := protowire.ConsumeTag(message.ProtoReflect().GetUnknown())
	return number, n > 0
}

// checkKnown refuses what could change an operation's meaning unseen. Unknown
// fields deeper down, in files and schema fields, are only carried along.
func checkKnown(operation *pb.CompositeOperation) error {
	if number, found := firstUnknownField(operation); found {
		return errs.Unsupported(
			"the operation has the unknown field %d; it may be of an earlier draft of Transaction V2", number)
	}
	for s, step := range operation.Steps {
		for a, action := range step.Actions {
			if number, found := firstUnknownField(action); found {
				return errs.Unsupported("step %d, action %d: action number %d%s is not supported",
					s+1, a+1, number, draftActions[number])
			}
			if body(action) == nil {
				return errs.Invalid("step %d, action %d is empty", s+1, a+1)
			}
			if number, found := firstUnknownField(body(action)); found {
				return errs.Unsupported("step %d, action %d: %s has the unknown field %d",
					s+1, a+1, Name(action), number)
			}
		}
	}
	return nil
}
