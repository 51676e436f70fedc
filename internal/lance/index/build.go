package index

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// BuildJob makes a new segment of an index from rows. It trains nothing.
type BuildJob struct {
	// Model is a segment of that index. The new one gets its parameters, its layout and its index version.
	Model  *Segment
	Output *Output
	// Memory is the job's budget in bytes, apart from the batch that Read hands out.
	Memory mem.Budget
	// Threads is how many goroutines may compute at once. It is at least 1.
	Threads int
	// Covered lists the fragments of the new segment, in rising order.
	Covered []uint32
	// Rows is about how many Read has, deleted ones included.
	Rows int64
	// Read hands visit rows of those fragments, and is called once. For zones it has whole fragments, in order.
	Read func(ctx context.Context, visit func(Batch) error) error
}

// Batch is consecutive rows of one fragment, deleted ones included. It is valid only during the call that gets it.
type Batch struct {
	Fragment uint32
	// First is the offset of the first row.
	First uint32
	// Values are those of the indexed field. A row within a null struct is null. None is compressed.
	Values *array.Array
	// Entries has what the segment stores for each row, an address or a stable row id, or Dead if the row is deleted.
	Entries []uint64
}

// CheckBuild refuses, from metadata alone, a model of which Build cannot make a segment over a field of that type.
// It returns the least BuildJob.Memory that Build needs.
func CheckBuild(ctx context.Context, model *Segment, field *array.Type) (mem.Budget, error) {
	if err := model.Type.CheckBuilds(); err != nil {
		return 0, err
	}
	if err := Check(ctx, model); err != nil {
		return 0, err
	}
	if model.Derived {
		return checkJSONBuild(ctx, model, field)
	}
	return model.Type.checkBuild(ctx, model, field)
}

// Build writes the files of the new segment. The model must have passed CheckBuild.
func Build(ctx context.Context, job *BuildJob) error {
	if job.Model.Derived {
		return buildJSON(ctx, job)
	}
	return job.Model.Type.build(ctx, job)
}

// forWriters returns what the writers that are shared with rewrites need to know of the job.
func (j *BuildJob) forWriters(to *Output) *Job {
	return &Job{Output: to, Memory: j.Memory, Covered: j.Covered}
}

// wantValues refuses values of another type than those that a model stores.
func wantValues(stored, values *array.Type) error {
	if !sameValues(stored, values) {
		return errs.Unsupported("it holds values of type %s, but its column has %s", stored.Arrow, values.Arrow)
	}
	return nil
}

// wantListed is wantValues for a type that lists its values, of which Lance reads many into one array.
func wantListed(stored, values *array.Type) error {
	if stored.HasNarrowKeys() {
		return errs.Unsupported("its values are a dictionary with keys of type %s, which new ones could outnumber",
			stored.Key.Arrow)
	}
	return wantValues(stored, values)
}

// CheckBuilds refuses a type of which no segment is ever made from rows.
func (t *Type) CheckBuilds() error {
	if t.build == nil {
		return errs.Unsupported("remap does not build %s segments", t)
	}
	return nil
}
