package reindex

import (
	"context"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
)

// Creation is a new zone map over the job's destinations, and the fragments that stay.
type Creation struct {
	Field int32 `json:"field"`
	// FragmentsBelow leaves out those that were added after the plan, so that they do not outdate finished tasks.
	FragmentsBelow uint64 `json:"fragments_below"`
	// Segments is about how many it has, so that each can be a task.
	Segments int `json:"segments"`
}

// NewCreation returns one whose segments each read about that many bytes.
func NewCreation(s *table.Snapshot, field *table.FieldColumn, taskBytes int64) *Creation {
	return &Creation{
		Field:          field.Field.Field.Id,
		FragmentsBelow: s.NextFragmentID(),
		Segments:       segmentsFor(s.Manifest.Fragments, valueBytes(field.Field), taskBytes),
	}
}

// addCreations adds the tasks of each index that the choices create.
func (c *Carry) addCreations(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(c.Choices.ByIndex)) {
		creation := c.Choices.ByIndex[name].Creates
		// Another writer's index of that name serves in its place.
		if creation == nil || len(c.segmentsOf(name)) > 0 {
			continue
		}
		if err := c.addCreation(ctx, name, *creation); err != nil {
			return errs.At(err, "the new index %q", name)
		}
	}
	return nil
}

func (c *Carry) addCreation(ctx context.Context, name string, creation Creation) error {
	columns, err := c.Head.Columns()
	if err != nil {
		return err
	}
	field := table.FindField(columns, creation.Field)
	if field == nil {
		return nil // another writer has dropped the column, as it would have dropped the index
	}
	files, err := index.NewZoneMap(field.Field)
	if err != nil {
		return err
	}
	files.Entry.Name = name
	files.Entry.Fields = []int32{creation.Field}
	model, err := table.DescribeSegment(files.Entry, c.Head.StableRowIDs())
	if err != nil {
		return err
	}
	segments := min(max(creation.Segments, 1), mostBuiltSegments)
	all := c.after.Live.Clone()
	all.RemoveRange(creation.FragmentsBelow, 1<<32)
	all.AddMany(table.FragmentIDs(c.Fragments))
	for _, fragments := range shareOut(c.fragments(all), segments) {
		task, err := c.newBuild(ctx, model, files, roaring.BitmapOf(fragments...))
		if err != nil {
			return err
		}
		task.build.creates = true
		c.Tasks = append(c.Tasks, task)
	}
	return nil
}

func (c *Carry) createsIndex() bool {
	return slices.ContainsFunc(c.Tasks, func(task *SegmentTask) bool { return task.build != nil && task.build.creates })
}
