package reindex

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// KindName is the kind of a job that moves no rows, and brings index files up to date after deferred rewrites.
// All of its tasks work on the read version, and the commit checks for conflicts from there.
const KindName = "indexes"

// NewCatchUp returns such a job, which is yet to be prepared. Upkeep may be nil.
func NewCatchUp(latest *table.Snapshot, spec Spec, upkeep *Upkeep) *Plan {
	base := engine.NewPlan(KindName, uuid.New(), latest.Version())
	return NewPlan(base, spec, &CatchUpInputs{}, &catchUp{id: base.ID, read: latest, choices: Choices{Upkeep: upkeep}})
}

func whyCatchUpIsOutdated(read, latest *table.Snapshot) string {
	if SameIndexes(read, latest) {
		return ""
	}
	return "the indexes have changed"
}

// CatchUpInputs are none, since the table says what is to be done.
type CatchUpInputs struct{}

// Check implements [Inputs].
func (CatchUpInputs) Check(*engine.Plan) error { return nil }

// Open implements [Inputs].
func (CatchUpInputs) Open(_ context.Context, run *engine.Run) (Change, error) {
	choices := ChoicesOf(run.Kind)
	return &catchUp{id: run.ID, read: run.Read, choices: choices, extends: run.KindName == ExtendKindName}, nil
}

type catchUp struct {
	NoMoves
	id      uuid.UUID
	read    *table.Snapshot
	choices Choices
	// extends is set for a job of [ExtendKindName].
	extends bool
	// carry is nil until it has been planned.
	carry *Carry
}

func (c *catchUp) PlanCarry(ctx context.Context, _ *table.Snapshot, withdraw []string) (*Carry, error) {
	if c.carry != nil {
		return c.carry, nil
	}
	plan := PlanCarry
	if c.extends {
		plan = planExtension
	}
	carry, err := plan(ctx, CarryRequest{Head: c.read, Withdraw: withdraw, Choices: c.choices})
	if err != nil {
		return nil, err
	}
	c.carry = carry
	return carry, nil
}

func (c *catchUp) Land(
	ctx context.Context, options commit.Options, carry *Carry, made map[*SegmentTask]NewSegment,
) (*commit.Outcome, error) {
	transaction := txn.NewPlan(c.read.Version(), carry.Step(made))
	transaction.Uuid = c.id.String()
	options.Edits = append(slices.Clip(options.Edits), carry.CheckOtherWriters)
	outcome, err := options.Apply(ctx, c.read, commit.Plan{Transaction: transaction})
	if err != nil {
		return nil, carry.nameIndex(err)
	}
	for _, withdrawal := range carry.Withdrawn {
		options.Warn(withdrawal.Reason)
	}
	for _, name := range slices.Sorted(maps.Keys(carry.Kept)) {
		options.Warn(carry.whyKept(name))
	}
	return outcome, nil
}

// nameIndex adds the index to a conflict about one of the old segments, which knows that only by its uuid.
func (c *Carry) nameIndex(failure error) error {
	if !errors.Is(failure, errs.ErrConflict) {
		return failure
	}
	for _, task := range c.Tasks {
		for _, input := range task.Inputs {
			if strings.Contains(failure.Error(), input.UUID) {
				return errs.At(failure, "index %q", task.Index())
			}
		}
	}
	return failure
}
