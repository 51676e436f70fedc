package adopt

import (
	"context"
	"encoding/binary"
	"io"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/sweep"
)

// A writer may change a column in place, and the versions that would tell may be gone. So
// a segment claims a fragment only if the values there are those that it was built from.

// valueSource hands visit the live rows of some fragments.
type valueSource func(ctx context.Context, fragments *roaring.Bitmap, visit valueVisitor) error

// valueVisitor takes some rows, each as its address and a hash of its indexed values.
type valueVisitor func(addresses, hashes []uint64) error

// valuesIn reads a version's rows.
func valuesIn(s *table.Snapshot, fields []int32, memory mem.Budget) (valueSource, error) {
	all, err := s.Columns()
	if err != nil {
		return nil, err
	}
	var columns []*array.Type
	for _, id := range fields {
		field := table.FindField(all, id)
		if field == nil {
			return nil, errs.Unsupported("%s has no field %d, which the segment indexes", s, id)
		}
		columns = append(columns, field.Column)
	}
	return func(ctx context.Context, fragments *roaring.Bitmap, visit valueVisitor) error {
		const batchBytes = 512 << 10
		live := s.FragmentsIn(fragments)
		scans := s.NewScans(ctx, memory, batchBytes, len(live), func(i int) table.Span {
			return table.Span{Fragment: live[i], End: int64(live[i].PhysicalRows), Columns: columns, Deletions: true}
		})
		return scans.Each(ctx, 1, func(_, i int, scan table.Scan) error {
			return readValues(ctx, live[i], scan, visit)
		})
	}, nil
}

func readValues(ctx context.Context, fragment *pb.DataFragment, scan table.Scan, visit valueVisitor) error {
	var addresses, hashes, further []uint64
	return scan.Each(ctx, func() error {
		addresses = addresses[:0]
		hashes = scan.Batch[0].Hashes(hashes)
		for _, column := range scan.Batch[1:] {
			further = column.Hashes(further)
			for row, hash := range further {
				hashes[row] = array.HashAt(hashes[row], hash)
			}
		}
		for row, hash := range hashes {
			if offset := uint32(scan.First) + uint32(row); !scan.Deleted.Contains(offset) {
				hashes[len(addresses)] = hash
				addresses = append(addresses, sweep.Address(uint32(fragment.Id), offset))
			}
		}
		return visit(addresses, hashes[:len(addresses)])
	})
}

// A file of values has two little-endian u64 for each row: its address and its hash.
const valueBytes = 16

func (source valueSource) writeTo(ctx context.Context, out io.Writer, fragments *roaring.Bitmap) error {
	var buffer []byte
	return source(ctx, fragments, func(addresses, hashes []uint64) error {
		buffer = buffer[:0]
		for i, address := range addresses {
			buffer = binary.LittleEndian.AppendUint64(buffer, address)
			buffer = binary.LittleEndian.AppendUint64(buffer, hashes[i])
		}
		_, err := out.Write(buffer)
		return err
	})
}

func valuesInFile(s store.Store, path string) valueSource {
	return func(ctx context.Context, fragments *roaring.Bitmap, visit valueVisitor) error {
		file, err := s.Open(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		if file.Size()%valueBytes != 0 {
			return errs.Corrupt("%s is cut short", path)
		}
		const chunkBytes = 4 << 20
		var pairs, addresses, hashes []uint64
		for offset := int64(0); offset < file.Size(); offset += chunkBytes {
			pairs = mem.Sized(pairs, int(min(file.Size()-offset, chunkBytes)/8))
			if err := file.ReadRange(ctx, mem.Bytes(pairs), offset); err != nil {
				return err
			}
			addresses = addresses[:0]
			hashes = hashes[:0]
			for pair := range slices.Chunk(pairs, 2) {
				if fragments.Contains(uint32(pair[0] >> 32)) {
					addresses = append(addresses, pair[0])
					hashes = append(hashes, pair[1])
				}
			}
			if err := visit(addresses, hashes); err != nil {
				return err
			}
		}
		return nil
	}
}

// untouched returns those of some fragments that have the same files in
// both versions, and no row that is live only in the later.
func untouched(ctx context.Context, then, now *table.Snapshot, fragments *roaring.Bitmap) (*roaring.Bitmap, error) {
	candidates := then.FragmentsIn(roaring.And(fragments, now.Live))
	var mu sync.Mutex
	same := roaring.New()
	sameFile := func(a, b *pb.DataFile) bool { return proto.Equal(a, b) }
	err := parallel.Do(ctx, parallel.IOConcurrency, len(candidates), func(_, i int) error {
		old := candidates[i]
		current := now.Fragment(uint32(old.Id))
		if len(current.Overlays) > 0 || !slices.EqualFunc(old.Files, current.Files, sameFile) {
			return nil
		}
		before, err := then.Deletions(ctx, old)
		if err != nil {
			return err
		}
		after, err := now.Deletions(ctx, current)
		if err != nil {
			return err
		}
		if roaring.AndNot(before, after).IsEmpty() {
			mu.Lock()
			defer mu.Unlock()
			same.Add(uint32(old.Id))
		}
		return nil
	})
	return same, err
}

// checksums has, by fragment, a sum over its rows that does not depend on their order.
type checksums map[uint32]uint64

func (c checksums) add(addresses, hashes []uint64) error {
	for i, address := range addresses {
		if address != sweep.Deleted {
			c[uint32(address>>32)] += array.HashAt(hashes[i], address)
		}
	}
	return nil
}

// changed returns those of some fragments whose values are not the ones that the parts were built from.
func (a *adoption) changed(ctx context.Context, fragments *roaring.Bitmap) (*roaring.Bitmap, error) {
	current, err := valuesIn(a.head, a.Segment.Fields, a.resources.Memory)
	if err != nil {
		return nil, err
	}
	built := checksums{}
	for _, window := range windowsOf(a.head.FragmentsIn(fragments), a.resources.Memory) {
		if err := a.addBuilt(ctx, built, window); err != nil {
			return nil, err
		}
	}
	now := checksums{}
	if err := current(ctx, fragments, now.add); err != nil {
		return nil, err
	}
	differing := roaring.New()
	for id := range roaring.Values(fragments) {
		if built[id] != now[id] {
			differing.Add(id)
		}
	}
	return differing, nil
}

// windowsOf cuts fragments into as many as can be followed at a time. Each window is a pass over the parts' values.
func windowsOf(fragments []*pb.DataFragment, memory mem.Budget) []*roaring.Bitmap {
	// A bit says whether a row is deleted, and another whether it is of the part in hand.
	const rowsPerByte = 4
	var windows []*roaring.Bitmap
	var room int64
	for _, fragment := range fragments {
		bytes := int64(fragment.PhysicalRows) / rowsPerByte
		if len(windows) == 0 || bytes > room {
			windows = append(windows, roaring.New())
			room = memory.For(mem.FollowedRows).Bytes()
		}
		windows[len(windows)-1].Add(uint32(fragment.Id))
		room -= bytes
	}
	return windows
}

// addBuilt follows the parts' rows into some fragments of the head. It fills in traced, if that is wanted.
func (a *adoption) addBuilt(ctx context.Context, sums checksums, fragments *roaring.Bitmap) error {
	present, _, err := a.head.Since(ctx, 0)
	if err != nil {
		return err
	}
	var grouper rowset.Grouper
	follow := func(i, batch int, translate func(context.Context, []uint64) error) error {
		found := rowset.Union{}
		sources := a.parts[i].fragments()
		sources.AndNot(roaring.AndNot(a.head.Live, fragments))
		err := a.parts[i].values.inBatches(ctx, sources, batch/2, func(addresses, hashes []uint64) error {
			if err := translate(ctx, addresses); err != nil {
				return err
			}
			if err := present.Filter(ctx, addresses); err != nil {
				return err
			}
			if a.traced != nil {
				grouper.Add(addresses)
				grouper.Drain(found.Add)
			}
			return sums.add(addresses, hashes)
		})
		if err != nil || a.traced == nil {
			return err
		}
		return a.traced.Add(i, found)
	}
	return a.set.Trace(ctx, a.resources, fragments, follow)
}

// inBatches gives visit at least some number of rows at once, except for the last time.
func (source valueSource) inBatches(
	ctx context.Context, fragments *roaring.Bitmap, leastRows int, visit valueVisitor,
) error {
	var addresses, hashes []uint64
	err := source(ctx, fragments, func(moreAddresses, moreHashes []uint64) error {
		addresses = append(addresses, moreAddresses...)
		hashes = append(hashes, moreHashes...)
		if len(addresses) < leastRows {
			return nil
		}
		err := visit(addresses, hashes)
		addresses = addresses[:0]
		hashes = hashes[:0]
		return err
	})
	if err != nil {
		return err
	}
	return visit(addresses, hashes)
}
