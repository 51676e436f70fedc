package reindex

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// To extend an index is to build a segment for fragments that it does not cover, with its stored parameters.

// Gap is the fragments that an index does not cover.
type Gap struct {
	Name      string
	Fragments *roaring.Bitmap
	// Obstacle, unless nil, says why the index cannot be extended.
	// Its class is ErrUnsupported, unless files are damaged.
	Obstacle error
	// Model is the uuid of the segment whose parameters a new one gets.
	Model string
	// least is the memory that the code of its type needs for that.
	least mem.Budget
	// rowBytes is about the size of an indexed value.
	rowBytes int64
	// entryBytes is about what a build holds for each row.
	entryBytes int64
	// summarizes says that the index has zones, which are made of whole fragments.
	summarizes bool
}

// Gaps returns, by name, those of the indexes that lack any of some fragments. It reads the metadata of their files.
func Gaps(ctx context.Context, s *table.Snapshot, fragments *roaring.Bitmap) ([]Gap, error) {
	indexes, err := s.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	covered := txn.CoveredByIndex(indexes.Coverage, indexes.Coverage.Derive())
	var gaps []Gap
	for _, name := range slices.Sorted(maps.Keys(covered)) {
		// An index without recorded coverage may hold any row.
		if covered[name] == nil {
			continue
		}
		if lacking := roaring.AndNot(fragments, covered[name]); !lacking.IsEmpty() {
			gaps = append(gaps, Gap{Name: name, Fragments: lacking})
		}
	}
	return gaps, parallel.Do(ctx, s.SideBySide(), len(gaps), func(_, i int) error {
		return gaps[i].inspect(ctx, s)
	})
}

func (g *Gap) inspect(ctx context.Context, s *table.Snapshot) error {
	c := EmptyCarry(CarryRequest{Head: s})
	task, err := c.newExtension(ctx, g.Name, g.Fragments)
	if errors.Is(err, errs.ErrUnsupported) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		g.Obstacle = err
		return nil
	}
	if err != nil {
		return errs.At(err, "index %q", g.Name)
	}
	g.Model = task.Inputs[0].UUID
	g.least = task.build.least
	g.rowBytes = valueBytes(task.build.field.Field)
	g.entryBytes = heldEntryBytes(task)
	g.summarizes = task.Inputs[0].files.Type.Summarizes
	return nil
}

// heldEntryBytes allows for a value and its copy, its address, and sorting.
func heldEntryBytes(task *SegmentTask) int64 {
	const copies, sortingBytes = 2, 16
	b := task.build
	value := valueBytes(b.field.Field)
	if task.Inputs[0].files.Type.Partitioned {
		// Vectors are held as their codes.
		value = min(value, b.bytes/max(b.rows, 1))
	}
	return copies*value + addressBytes + sortingBytes
}

// Fits reports whether a process with that much memory can close the gap.
func (g Gap) Fits(memory mem.Budget) bool { return g.least <= memory.For(mem.IndexFiles) }

// valueBytes is about what a row of a column takes in memory.
func valueBytes(t *array.Type) int64 {
	const assumedBytes, assumedItems = 32, 4
	switch t.Kind {
	case array.Fixed:
		return int64(max(t.Width, 1))
	case array.FixedList:
		return int64(t.Width) * valueBytes(t.Children[0])
	case array.List:
		return assumedItems * valueBytes(t.Children[0])
	default:
		return assumedBytes
	}
}

// Choice returns the one that closes the gap in some fragments, with segments that each read about that many bytes.
// With 0 there is one.
func (g Gap) Choice(s *table.Snapshot, fragments *roaring.Bitmap, taskBytes int64) Choice {
	lacking := s.FragmentsIn(roaring.And(g.Fragments, fragments))
	if g.Obstacle != nil || len(lacking) == 0 {
		return Choice{}
	}
	return Choice{Covers: shareOut(lacking, segmentsFor(lacking, g.rowBytes, taskBytes))}
}

// mostBuiltSegments bounds how many segments a job builds for an index, since a later merge reads them side by side.
const mostBuiltSegments = 64

func segmentsFor(fragments []*pb.DataFragment, rowBytes, taskBytes int64) int {
	if taskBytes <= 0 {
		return 1
	}
	bytes := rowBytes * physicalRows(fragments)
	return int(min(max(bytes-1, 0)/taskBytes+1, mostBuiltSegments))
}

// shareOut cuts fragments into at most that many runs with about the same number of rows.
func shareOut(fragments []*pb.DataFragment, runs int) [][]uint32 {
	perRun := physicalRows(fragments)/int64(runs) + 1
	shares := make([][]uint32, runs)
	var before int64
	for _, fragment := range fragments {
		run := before / perRun
		shares[run] = append(shares[run], uint32(fragment.Id))
		before += int64(fragment.PhysicalRows)
	}
	return slices.DeleteFunc(shares, func(share []uint32) bool { return len(share) == 0 })
}

// addExtensions adds a task for each segment that the choices cover.
func (c *Carry) addExtensions(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(c.Choices.ByIndex)) {
		if err := c.addExtensionsOf(ctx, name, c.Choices.ByIndex[name]); err != nil {
			return errs.At(err, "index %q", name)
		}
	}
	return nil
}

func (c *Carry) addExtensionsOf(ctx context.Context, name string, choice Choice) error {
	if len(choice.Hosts) > 0 && len(choice.Hosts) != len(choice.Covers) {
		return errs.Corrupt("the plan has %d tasks for %d new segments", len(choice.Hosts), len(choice.Covers))
	}
	for i, fragments := range choice.Covers {
		task, err := c.newExtension(ctx, name, roaring.BitmapOf(fragments...))
		if err != nil {
			return err
		}
		if len(choice.Hosts) > 0 {
			if err := c.giveToHost(task, fragments, choice.Hosts[i]); err != nil {
				return err
			}
		}
		c.Tasks = append(c.Tasks, task)
	}
	return nil
}

// newExtension takes the index's last segment as the model, which has the newest centroids if they differ.
func (c *Carry) newExtension(ctx context.Context, name string, fragments *roaring.Bitmap) (*SegmentTask, error) {
	if fragments.IsEmpty() || !roaring.AndNot(fragments, c.Head.Live).IsEmpty() {
		return nil, errs.Corrupt("the plan extends it over fragments that %s does not have", c.Head)
	}
	model, found, err := lastSegment(ctx, c.Head, name)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errs.Corrupt("the plan extends it, but %s has no such index", c.Head)
	}
	if len(model.Entry.Fields) > 1 {
		return nil, errs.Unsupported("it has several columns")
	}
	if isUntrained(model) {
		return nil, errs.Unsupported("it has not been trained")
	}
	files, err := c.Head.OpenSegment(ctx, model.Entry, nil)
	if err != nil {
		return nil, err
	}
	if c.Head.StableRowIDs() && files.Derived && files.Type.Summarizes && model.Entry.GetIndexVersion() == 0 {
		return nil, errs.Unsupported("with stable row ids, Lance 13 and 14 would miss the rows that it covers")
	}
	return c.newBuild(ctx, model, files, fragments)
}

// isUntrained is true of a segment that only defines its index, and has not even a folder.
func isUntrained(segment table.Segment) bool {
	return segment.Stored != nil && segment.Stored.IsEmpty() && len(segment.Entry.Files) == 0
}

// HasIndex reports whether a version has an index of that name.
func HasIndex(s *table.Snapshot, name string) bool {
	return slices.ContainsFunc(s.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == name })
}

func lastSegment(ctx context.Context, s *table.Snapshot, name string) (_ table.Segment, found bool, _ error) {
	indexes, err := s.Indexes(ctx)
	if err != nil {
		return table.Segment{}, false, err
	}
	for _, segment := range slices.Backward(indexes.Segments) {
		if segment.Index == name {
			return segment, true, nil
		}
	}
	return table.Segment{}, false, nil
}

// sameDefinition reports whether two segments index the same values, in the same way as far as the manifest tells.
func sameDefinition(a, b table.Segment) bool {
	sameType := index.TypeOf(a.Entry) == index.TypeOf(b.Entry) && a.HoldsRowIDs == b.HoldsRowIDs
	// The details of a wrapper have the path to its values.
	sameValues := index.Identify(a.Entry).Inner == nil || proto.Equal(a.Entry.IndexDetails, b.Entry.IndexDetails)
	return sameType && sameValues && slices.Equal(a.Entry.Fields, b.Entry.Fields)
}
