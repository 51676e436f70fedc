package engine

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/naming"
)

// Format is the version of a job's files. Format 5 is format 6 without blobs; a release that does not know of their
// sidecars would remove those at the job's end. Format 4 also lacks maintenance, stored curves, segments that
// tasks build from the rows in hand, and row maps that several tasks join. Format 3 also lacks sorts and exact sizes.
// Format 2 also lacks a kind, a list of tasks and work in parts, and format 1 bases, pieces and lineage files.
const Format = 6

// Plan is what all jobs store.
type Plan struct {
	Format int `json:"format"`
	// KindName is a key of [Kinds].
	KindName string `json:"kind"`
	// ID is random. No two jobs share a mark, so removing one never touches the files of another.
	ID uuid.UUID `json:"id"`
	// Transaction is the id of the job's commit, or zero if that is ID.
	Transaction uuid.UUID `json:"transaction,omitzero"`
	Created     time.Time `json:"created"`
	ReadVersion uint64    `json:"read_version"`
	// Tasks come stage by stage.
	Tasks []Task `json:"tasks"`
	// Folders has the places outside the table to which tasks write, by the name that stands for each in results.
	Folders map[string]string `json:"folders,omitempty"`
}

// NewPlan returns one without tasks.
func NewPlan(kind string, id uuid.UUID, readVersion uint64) Plan {
	return Plan{Format: Format, KindName: kind, ID: id, Created: time.Now().UTC(), ReadVersion: readVersion}
}

// NewPlanFor is for a transaction whose id follows from what the user gave, so that it is committed
// once however many jobs try.
func NewPlanFor(kind string, transaction uuid.UUID, readVersion uint64) Plan {
	plan := NewPlan(kind, commit.NewJobID(transaction), readVersion)
	plan.Transaction = transaction
	return plan
}

// TransactionID is the id of the job's commit.
func (p *Plan) TransactionID() uuid.UUID { return cmp.Or(p.Transaction, p.ID) }

// Base makes a struct that embeds a Plan a [Kind].
func (p *Plan) Base() *Plan { return p }

// Mark is in the name of all that the job writes.
func (p *Plan) Mark() naming.Mark { return naming.MarkOf(p.ID) }

// Named returns the tasks with some names, or in the families of those names, in the plan's order.
func (p *Plan) Named(names ...string) ([]Task, error) {
	families := byFamily(p.Tasks)
	var positions []int
	for _, name := range names {
		if families[name] == nil {
			return nil, errs.Usage("job %s has no task %.50q; remap job status lists them", p.ID, name)
		}
		positions = append(positions, families[name]...)
	}
	slices.Sort(positions)
	var tasks []Task
	for _, position := range slices.Compact(positions) {
		tasks = append(tasks, p.Tasks[position])
	}
	return tasks, nil
}

// Decode reads a stored plan of any kind.
func (kinds Kinds) Decode(stored []byte) (Kind, error) {
	var header struct {
		Format int    `json:"format"`
		Kind   string `json:"kind"`
	}
	if err := Unmarshal(stored, &header); err != nil {
		return nil, err
	}
	if header.Format > Format {
		return nil, errs.Unsupported("it has format %d, which a newer version of remap wrote", header.Format)
	}
	const firstWithKind = 3
	if header.Format < 1 || (header.Kind == "") != (header.Format < firstWithKind) {
		return nil, errs.Corrupt("it is not the plan of a job")
	}
	decode := kinds[header.Kind]
	if decode == nil {
		return nil, errs.Unsupported("it is of the kind %.50q, which a newer version of remap planned", header.Kind)
	}
	kind, err := decode(stored)
	if err != nil {
		return nil, err
	}
	if kind.Base().ReadVersion == 0 {
		return nil, errs.Corrupt("it has no read version")
	}
	return kind, checkTasks(kind.Base().Tasks)
}

// Unmarshal decodes a job's file.
func Unmarshal(stored []byte, into any) error {
	if err := json.Unmarshal(stored, into); err != nil {
		return errs.Corrupt("it is damaged (%w); remap job abort removes the job", err)
	}
	return nil
}
