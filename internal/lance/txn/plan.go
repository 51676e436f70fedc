// Package txn holds the actions of Transaction V2: what each does to a manifest,
// what it conflicts with, and its stored forms. It does no I/O.
package txn

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// MaxPlanBytes bounds a plan file.
const MaxPlanBytes = 1 << 30

// NewPlan returns a plan with a fresh id, leaving out steps that have no action.
func NewPlan(readVersion uint64, steps ...*pb.UserStep) *pb.Transaction {
	operation := &pb.CompositeOperation{}
	for _, step := range steps {
		if len(step.Actions) > 0 {
			operation.Steps = append(operation.Steps, step)
		}
	}
	return &pb.Transaction{
		ReadVersion: readVersion, Uuid: uuid.NewString(),
		Operation: &pb.Transaction_CompositeOperation{CompositeOperation: operation},
	}
}

// IsJSON reports whether a plan of that name is in the JSON form.
func IsJSON(name string) bool { return strings.HasSuffix(strings.ToLower(name), ".json") }

// EncodePlan returns the protobuf form, or the JSON form.
func EncodePlan(plan *pb.Transaction, asJSON bool) ([]byte, error) {
	if !asJSON {
		return proto.MarshalOptions{Deterministic: true}.Marshal(plan)
	}
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(plan)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build.
	var indented bytes.Buffer
	err = json.Indent(&indented, encoded, "", "  ")
	return append(indented.Bytes(), '\n'), err
}

// DecodePlan parses either form, and refuses a plan with anything unknown in an action.
func DecodePlan(data []byte, asJSON bool) (*pb.Transaction, error) {
	plan := new(pb.Transaction)
	err := unmarshalPlan(data, asJSON, plan)
	switch {
	case err != nil && asJSON && strings.Contains(err.Error(), "unknown field"):
		return nil, errs.Unsupported("the plan has an unknown action or field: %w", err)
	case err != nil && !asJSON && bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return nil, errs.Invalid("it looks like JSON; the name of a JSON plan must end in .json")
	case err != nil:
		return nil, errs.Corrupt("not a plan: %w", err)
	case plan.GetCompositeOperation() == nil:
		return nil, errs.Invalid("not a plan: it holds no CompositeOperation")
	}
	return plan, checkKnown(plan.GetCompositeOperation())
}

func unmarshalPlan(data []byte, asJSON bool, plan *pb.Transaction) error {
	if !asJSON {
		return proto.Unmarshal(data, plan)
	}
	text, err := PlainText(data)
	if err != nil {
		return err
	}
	return protojson.Unmarshal(text, plan)
}

// PlainText returns UTF-8 without a byte order mark, as JSON parsers need it.
func PlainText(data []byte) ([]byte, error) {
	plain, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return plain, err
}
