// Package adopt commits an index segment that another program built on an earlier version.
//
// The segment claims the fragments that it has all rows of. If a move has mixed its rows with
// those of another builder, it waits beside the table, and the last builder to land merges them.
package adopt

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
)

// KindName is the kind of a job that adopts a segment. Its read version is the one that the segment was built on.
// The builder's folder does not have the job's mark, so nothing that removes the job touches it.
const KindName = "adopt"

// Inputs are a segment, and the version that it is brought to.
type Inputs struct {
	// Segment is as Parse gave it.
	Segment table.Waiting `json:"segment"`
	// Transaction, unless empty, is the id that a pin recorded for the segment's version.
	Transaction string `json:"transaction,omitempty"`
	// HeadVersion was the latest at planning. The commit checks for conflicts from there.
	HeadVersion uint64 `json:"head_version"`
}

// ID is that of the commit, and the same each time that a segment is adopted.
func (in Inputs) ID() uuid.UUID { return uuid.NewSHA1(in.Segment.Built, []byte("adopt")) }

// Plan returns the job, which is yet to be prepared.
func (in Inputs) Plan(latest *table.Snapshot, spec reindex.Spec, resources reindex.Resources) (*reindex.Plan, error) {
	encoded, err := json.Marshal(in.Segment)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(encoded)
	spec.Given = hex.EncodeToString(digest[:])
	in.HeadVersion = latest.Version()
	base := engine.NewPlanFor(KindName, in.ID(), in.Segment.Version)
	return reindex.NewPlan(base, spec, &in, &adoption{Inputs: in, head: latest, resources: resources}), nil
}

// Check implements [reindex.Inputs].
func (in Inputs) Check(plan *engine.Plan) error {
	w := in.Segment
	if w.Format != table.WaitingFormat || w.Index == "" || table.IsSystemIndex(w.Index) ||
		len(w.Fields) == 0 || len(w.Fragments) == 0 {
		return errs.Corrupt("it does not describe a segment")
	}
	if plan.Transaction != in.ID() || plan.ReadVersion != w.Version || in.HeadVersion < w.Version {
		return errs.Corrupt("its id or its versions do not fit its segment")
	}
	return nil
}

// Open implements [reindex.Inputs].
func (in Inputs) Open(ctx context.Context, run *engine.Run) (reindex.Change, error) {
	head, err := run.Table.At(ctx, in.HeadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, run.CleanedUp(in.HeadVersion)
	}
	if err != nil {
		return nil, err
	}
	return &adoption{Inputs: in, job: run.ID, head: head, resources: reindex.ResourcesOf(run)}, nil
}

// BelongTo implements [reindex.Storable].
func (a *adoption) BelongTo(_ context.Context, j *engine.Job) error {
	a.job = j.ID
	return nil
}
