package keystats

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	lanceindex "github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// PartitionBounds returns the lowest and highest partition of each fragment's live rows in a vector index, as four
// bytes with the highest first, and whether the rows are in that order. Partitions are numbered as a sort numbers
// them, so only those of segments with the same centroids compare. A fragment that the index does not cover gets
// bounds that enclose every partition. The reader's Keys are not used.
func (r Reader) PartitionBounds(ctx context.Context, index string, fragments []*pb.DataFragment) ([]Bounds, error) {
	bounds := make([]Bounds, len(fragments))
	for i := range bounds {
		bounds[i] = unbounded()
	}
	err := r.eachWindow(ctx, index, fragments, func(positions []int, window PartitionWindow) error {
		scans := r.Snapshot.ScanFragments(ctx, r.Memory, pickAt(fragments, positions), nil, true)
		return scans.Each(ctx, scansAtOnce(r.Threads, r.Memory), func(_, i int, scan table.Scan) error {
			at := positions[i]
			bounds[at] = boundsOfPartitions(window[uint32(fragments[at].Id)], scan.Deleted)
			return nil
		})
	})
	return bounds, err
}

func boundsOfPartitions(partitions []uint32, deleted *roaring.Bitmap) Bounds {
	low, high := uint32(math.MaxUint32), uint32(0)
	sorted := true
	skipped := deleted.Iterator()
	for offset, partition := range partitions {
		if skipped.HasNext() && int(skipped.PeekNext()) == offset {
			skipped.Next()
			continue
		}
		sorted = sorted && partition >= high
		low = min(low, partition)
		high = max(high, partition)
	}
	if low > high {
		return Bounds{Sorted: true}
	}
	return Bounds{
		Sorted: sorted,
		Low:    binary.BigEndian.AppendUint32(nil, low),
		High:   binary.BigEndian.AppendUint32(nil, high),
	}
}

// eachWindow hands visit the partitions of the fragments that an index covers, for as many at a time as the memory
// allows and at least for one, with their positions among the fragments.
func (r Reader) eachWindow(
	ctx context.Context, index string, fragments []*pb.DataFragment,
	visit func(positions []int, window PartitionWindow) error,
) error {
	ids := make([]uint32, len(fragments))
	for i, fragment := range fragments {
		ids[i] = uint32(fragment.Id)
	}
	bySegment, err := r.groupBySegment(ctx, index, ids)
	if err != nil {
		return err
	}
	sizes, err := r.Snapshot.RowCounts(ctx, ids)
	if err != nil {
		return err
	}
	loader := PartitionLoader{
		Snapshot: r.Snapshot, Index: index, Threads: r.Threads, Memory: r.Memory, Orders: PartitionOrders{},
	}
	for _, positions := range packWindows(bySegment, sizes, MostWindowRows(r.Snapshot, r.Memory)) {
		window, err := loader.Load(ctx, pickAt(sizes, positions))
		if err != nil {
			return errs.At(err, "index %q", index)
		}
		if err := visit(positions, window); err != nil {
			return err
		}
	}
	return nil
}

// groupBySegment returns, for each segment of an index, the positions of the ids that it is the first to cover.
func (r Reader) groupBySegment(ctx context.Context, index string, ids []uint32) (groups [][]int, err error) {
	indexes, err := r.Snapshot.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	left := roaring.BitmapOf(ids...)
	for position, served := range indexes.Coverage.Derive() {
		segment := indexes.Segments[position]
		if segment.Index != index || served == nil {
			continue
		}
		if !lanceindex.TypeOf(segment.Entry).Partitioned {
			return nil, errs.Invalid("index %q is a %s, which has no partitions; name its column", index, segment.Type)
		}
		var group []int
		for i, id := range ids {
			if served.Contains(id) && left.CheckedRemove(id) {
				group = append(group, i)
			}
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// packWindows divides a group only if it is too large for one window, since each part reads its whole segment.
func packWindows(groups [][]int, sizes []table.RowCount, mostRows int64) (windows [][]int) {
	var window []int
	var rows int64
	makeRoom := func(more int64) {
		if len(window) > 0 && rows+more > mostRows {
			windows = append(windows, window)
			window = nil
			rows = 0
		}
	}
	for _, group := range groups {
		var groupRows int64
		for _, i := range group {
			groupRows += int64(sizes[i].Rows)
		}
		makeRoom(groupRows)
		for _, i := range group {
			makeRoom(int64(sizes[i].Rows))
			window = append(window, i)
			rows += int64(sizes[i].Rows)
		}
	}
	if len(window) > 0 {
		windows = append(windows, window)
	}
	return windows
}

func pickAt[T any](all []T, positions []int) []T {
	picked := make([]T, len(positions))
	for i, position := range positions {
		picked[i] = all[position]
	}
	return picked
}
