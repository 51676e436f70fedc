package adopt

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/sweep"
)

// A writer may change a column in place, and the versions that would tell may be gone. So
// a segment claims a fragment only if the values there are those that it was built from.

// valueSource hands visit the live rows of some fragments, each as its address and a hash of its indexed values.
type valueSource func(ctx context.Context, fragments *roaring.Bitmap, visit func(addresses, hashes []uint64) error) error

// valuesIn reads a version's rows.
func valuesIn(s *table.Snapshot, fields []int32, memory mem.Budget) (valueSource, error) {
	all, err := s.Columns()
	var columns []*array.Type
	for _, id := range fields {
		field := table.FindField(all, id)
		if field == nil {
			return nil, cmp.Or(err, errs.Unsupported("%s has no field %d, which the segment indexes", s, id))
		}
		columns = append(columns, field.Column)
	}
	return func(ctx context.Context, fragments *roaring.Bitmap, visit func(addresses, hashes []uint64) error) error {
		live := s.FragmentsIn(fragments)
		return s.NewScans(ctx, memory, 512<<10, len(live), func(i int) table.Span {
			return table.Span{Fragment: live[i], End: int64(live[i].PhysicalRows), Columns: columns, Deletions: true}
		}).Each(ctx, 1, func(_, i int, scan table.Scan) error { return readValues(ctx, live[i], scan, visit) })
	}, nil
}

func readValues(ctx context.Context, fragment *pb.DataFragment, scan table.Scan, visit func(addresses, hashes []uint64) error) error {
	var addresses, hashes, further []uint64
	return scan.Each(ctx, func() error {
		addresses, hashes = addresses[:0], scan.Batch[0].Hashes(hashes)
		for _, column := range scan.Batch[1:] {
			further = column.Hashes(further)
			for row, hash := range further {
				hashes[row] = array.HashAt(hashes[row], hash)
			}
		}
		for row, hash := range hashes {
			if offset := uint32(scan.First) + uint32(row); !scan.Deleted.Contains(offset) {
				hashes[len(addresses)], addresses = hash, append(addresses, sweep.Address(uint32(fragment.Id), offset))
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
			buffer = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(buffer, address), hashes[i])
		}
		_, err := out.Write(buffer)
		return err
	})
}

func valuesInFile(s store.Store, path string) valueSource {
	return func(ctx context.Context, fragments *roaring.Bitmap, visit func(addresses, hashes []uint64) error) error {
		file, err := s.Open(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		if file.Size()%valueBytes != 0 {
			return errs.Corrupt("%s is cut short", path)
		}
		var pairs, addresses, hashes []uint64
		for offset := int64(0); err == nil && offset < file.Size(); offset += int64(8 * len(pairs)) {
			pairs, addresses, hashes = mem.Sized(pairs, int(min(file.Size()-offset, 4<<20)/8)), addresses[:0], hashes[:0]
			if err := file.ReadRange(ctx, mem.Bytes(pairs), offset); err != nil {
				return err
			}
			for pair := range slices.Chunk(pairs, 2) {
				if fragments.Contains(uint32(pair[0] >> 32)) {
					addresses, hashes = append(addresses, pair[0]), append(hashes, pair[1])
				}
			}
			err = visit(addresses, hashes)
		}
		return err
	}
}

// untouched returns those of some fragments that have the same files in both versions, and no row that is live only in the later.
func untouched(ctx context.Context, then, now *table.Snapshot, fragments *roaring.Bitmap) (*roaring.Bitmap, error) {
	candidates := then.FragmentsIn(roaring.And(fragments, now.Live))
	var mu sync.Mutex
	same := roaring.New()
	return same, parallel.Do(ctx, parallel.IOConcurrency, len(candidates), func(_, i int) error {
		old, current := candidates[i], now.Fragment(uint32(candidates[i].Id))
		if len(current.Overlays) > 0 || !slices.EqualFunc(old.Files, current.Files, func(a, b *pb.DataFile) bool { return proto.Equal(a, b) }) {
			return nil
		}
		before, beforeErr := then.Deletions(ctx, old)
		after, err := now.Deletions(ctx, current)
		if err := cmp.Or(beforeErr, err); err != nil || !roaring.AndNot(before, after).IsEmpty() {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		same.Add(uint32(old.Id))
		return nil
	})
}

// changed returns those of some fragments whose values are not the ones that the parts were built from.
func (a *adoption) changed(ctx context.Context, fragments *roaring.Bitmap) (*roaring.Bitmap, error) {
	differences := map[uint32]uint64{}
	add := func(addresses, hashes []uint64, sign uint64) {
		for i, address := range addresses {
			if address != sweep.Deleted {
				differences[uint32(address>>32)] += sign * array.HashAt(hashes[i], address)
			}
		}
	}
	present, _, err := a.head.Since(ctx, 0)
	current, currentErr := valuesIn(a.head, a.newest().Fields, a.Resources.Memory)
	if err := cmp.Or(err, currentErr); err != nil {
		return nil, err
	}
	err = a.joint.Trace(ctx, a.Resources, fragments, func(i, batch int, translate func(context.Context, []uint64) error) error {
		var addresses, hashes []uint64
		if a.traced != nil {
			a.traced[i] = roaring64.New()
		}
		flush := func() error {
			if err := translate(ctx, addresses); err != nil {
				return err
			}
			if err := present.Filter(ctx, addresses); err != nil {
				return err
			}
			if a.traced != nil {
				a.traced[i].AddMany(addresses)
			}
			add(addresses, hashes, 1)
			addresses, hashes = addresses[:0], hashes[:0]
			return nil
		}
		sources := a.parts[i].fragments()
		sources.AndNot(roaring.AndNot(a.head.Live, fragments))
		err := a.parts[i].values(ctx, sources, func(more, theirs []uint64) error {
			if addresses, hashes = append(addresses, more...), append(hashes, theirs...); len(addresses) < batch/2 {
				return nil
			}
			return flush()
		})
		if err != nil {
			return err
		}
		return flush()
	})
	if err == nil {
		err = current(ctx, fragments, func(addresses, hashes []uint64) error {
			add(addresses, hashes, math.MaxUint64)
			return nil
		})
	}
	differing := roaring.New()
	for id, difference := range differences {
		if difference != 0 {
			differing.Add(id)
		}
	}
	return differing, err
}
