package recluster

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

// sourceSize is what the planner knows of a fragment besides its rows.
type sourceSize struct {
	bytes int64
	// targetRows is the job's target, or less if that many such rows would overflow 32-bit offsets.
	targetRows int64
}

func (p *planner) measureAll(ctx context.Context, ids []uint32) error {
	sizes := make([]sourceSize, len(ids))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(ids), func(_, i int) (err error) {
		sizes[i], err = p.measure(ctx, p.Fragment(ids[i]))
		return err
	})
	p.sizes = make(map[uint32]sourceSize, len(ids))
	for i, id := range ids {
		p.sizes[id] = sizes[i]
	}
	return err
}

// measure reads the metadata of a fragment's files only if its rows are large.
func (p *planner) measure(ctx context.Context, fragment *pb.DataFragment) (sourceSize, error) {
	bytes, err := p.storedBytes(ctx, fragment)
	if err != nil {
		return sourceSize{}, err
	}
	rows := int64(fragment.PhysicalRows)
	if rows == 0 || bytes <= rows*lancefile.FairRowBytes {
		return sourceSize{bytes, p.TargetRows}, nil
	}
	largest, err := p.largestStrings(ctx, fragment)
	if err != nil {
		return sourceSize{}, err
	}
	// Rows differ in size, and a destination that turns out too large is written twice.
	fitting := lancefile.RowsThatFit(largest / rows)
	return sourceSize{bytes, min(p.TargetRows, fitting-fitting/4)}, nil
}

func (p *planner) storedBytes(ctx context.Context, fragment *pb.DataFragment) (total int64, err error) {
	for _, file := range fragment.Files {
		size := int64(file.FileSizeBytes)
		path, err := p.DataPath(file)
		if err != nil {
			return 0, err
		}
		if size == 0 {
			if size, err = p.Store.Size(ctx, path); err != nil {
				return 0, err
			}
		}
		total += size
	}
	return total, nil
}

// largestStrings returns the stored bytes of a fragment's largest field of strings with 32-bit offsets.
func (p *planner) largestStrings(ctx context.Context, fragment *pb.DataFragment) (largest int64, err error) {
	columns, err := columnsOf(p.Snapshot, []uint32{uint32(fragment.Id)})
	if errors.Is(err, errs.ErrUnsupported) {
		return 0, nil // it is refused if it is to move
	} else if err != nil {
		return 0, err
	}
	var fields []*array.Type
	for _, column := range columns {
		for _, id := range lancefile.NarrowStrings(column) {
			fields = append(fields, table.FindField(columns, id).Column)
		}
	}
	reader, err := p.OpenFragment(ctx, fragment, fields...)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for _, bytes := range reader.ColumnBytes {
		largest = max(largest, bytes)
	}
	return largest, nil
}

// destinationsFor returns how many fragments the live rows of some sources fill.
func (p *planner) destinationsFor(ids []uint32) int64 {
	var ordinaryRows int64
	var large float64 // destinations
	for _, id := range ids {
		rows := int64(p.sources[id].LiveRows())
		if target := p.sizes[id].targetRows; target == p.TargetRows {
			ordinaryRows += rows
		} else {
			large += float64(rows) / float64(target)
		}
	}
	rest := float64(ordinaryRows%p.TargetRows) / float64(p.TargetRows)
	return max(ordinaryRows/p.TargetRows+int64(math.Ceil(rest+large)), 1)
}

// isWhole reports whether a compaction has no reason but its smallness to move a fragment.
func (p *planner) isWhole(id uint32) bool {
	s := p.sources[id]
	files := slices.DeleteFunc(slices.Clone(p.Fragment(id).Files), table.IsLineageFile)
	return s.LiveRows() == s.Rows && int64(s.Rows) <= 2*p.TargetRows && len(files) == 1
}

// isFull reports whether a fragment has enough rows, or as many as stock Lance can read.
func (p *planner) isFull(id uint32) bool {
	if 2*int64(p.sources[id].Rows) >= p.sizes[id].targetRows {
		return true
	}
	fragment := p.Fragment(id)
	if clusterOf(fragment, fullOrder, nil) == "" {
		return false
	}
	// The column that filled it may have been dropped since.
	return !slices.ContainsFunc(fragment.Files[0].Fields, func(id int32) bool {
		return !slices.ContainsFunc(p.Manifest.Fields, func(field *pb.Field) bool { return field.Id == id })
	})
}

// The destinations that one task writes at once: all of a group's if they are this few, and else some of a spill's.
const (
	mostDirect = 128
	perSpill   = 16
	// Below this, the pages of a destination would be too short to encode well.
	leastPageBytes = 256 << 10
)

// divide cuts a group's work into tasks.
func (p *planner) divide(g *Group, columns []*array.Type) {
	// Besides its pages, a destination holds the keys of narrow dictionaries, in buffers that grow by doubling.
	const bytesPerKey = 8
	destinations := int64(g.Destinations)
	heldKeys := int64(lancefile.NarrowDictionaries(columns)) * (g.LiveRows / destinations)
	switch {
	case p.isCompaction():
		g.PerTask = 1 // each reads only its own part of the sources
	case destinations == 1,
		destinations <= min(mostDirect, p.Memory.Count(8*leastPageBytes+bytesPerKey*heldKeys)) && g.Bytes <= p.TaskBytes:
		g.PerTask = g.Destinations
	default:
		byTaskSize := p.TaskBytes * destinations / max(g.Bytes, 1)
		byMemory := p.Memory.Count(4 * bytesPerKey * heldKeys)
		g.PerTask = int(max(min(perSpill, byTaskSize, byMemory), 1))
		// Enough tasks that several cores have work, and that a crash loses little.
		const leastScatters, leastRows = 8, 1 << 16
		g.Scatters = int(max(min(max(g.Bytes/p.TaskBytes+1, leastScatters), g.Rows/leastRows), 1))
	}
	if parts := min(g.Bytes/p.TaskBytes+1, int64(g.mapShape().Blocks())); g.Bytes > p.TaskBytes && parts > 1 {
		g.MapParts = int(max(parts, int64(g.Scatters), g.Rows>>31+1))
		if g.Scatters > 0 {
			g.Scatters = g.MapParts
		}
	}
}
