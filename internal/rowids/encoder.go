package rowids

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/pb"
)

// Encoder stores ids as they come, in whichever kind of segment is smallest.
type Encoder struct {
	// Pending is how many ids go into one segment, apart from a range.
	Pending int
	ids     []uint64
	stored  pb.RowIdSequence
}

// Add takes the id of the next row.
func (e *Encoder) Add(id uint64) {
	if e.ids = append(e.ids, id); len(e.ids) >= e.Pending {
		e.flush()
	}
}

// Bytes ends the sequence.
func (e *Encoder) Bytes() ([]byte, error) {
	e.flush()
	return proto.Marshal(&e.stored)
}

func (e *Encoder) flush() {
	if len(e.ids) == 0 {
		return
	}
	segment, segments := segmentOf(e.ids), e.stored.Segments
	if e.ids = e.ids[:0]; len(segments) > 0 && segment.GetRange() != nil {
		if last := segments[len(segments)-1].GetRange(); last != nil && last.End == segment.GetRange().Start {
			last.End = segment.GetRange().End
			return
		}
	}
	e.stored.Segments = append(segments, segment)
}

func segmentOf(ids []uint64) *pb.U64Segment {
	low, n, sorted := slices.Min(ids), uint64(len(ids)), slices.IsSorted(ids)
	span := slices.Max(ids) - low + 1
	switch {
	case sorted && span == n:
		return rangeOf(low, uint32(n))
	case sorted && span/8 < 2*n:
		bitmap := make([]byte, (span+7)/8)
		for _, id := range ids {
			bitmap[(id-low)/8] |= 1 << ((id - low) % 8)
		}
		return &pb.U64Segment{Kind: &pb.U64Segment_RangeWithBitmap_{RangeWithBitmap: &pb.U64Segment_RangeWithBitmap{Start: low, End: low + span, Bitmap: bitmap}}}
	}
	array := &pb.EncodedU64Array{}
	switch {
	case span <= 1<<16:
		array.Kind = &pb.EncodedU64Array_U16Array{U16Array: offsetsFrom[uint16](low, ids)}
	case span <= 1<<32:
		array.Kind = &pb.EncodedU64Array_U32Array{U32Array: offsetsFrom[uint32](low, ids)}
	default:
		array.Kind = &pb.EncodedU64Array_U64Array{U64Array: offsetsFrom[uint64](0, ids)}
	}
	if sorted {
		return &pb.U64Segment{Kind: &pb.U64Segment_SortedArray{SortedArray: array}}
	}
	return &pb.U64Segment{Kind: &pb.U64Segment_Array{Array: array}}
}

func offsetsFrom[T uint16 | uint32 | uint64](base uint64, ids []uint64) *pb.EncodedU64Array_Offsets {
	offsets := make([]T, len(ids))
	for i, id := range ids {
		offsets[i] = T(id - base)
	}
	return &pb.EncodedU64Array_Offsets{Base: base, Offsets: cast.Bytes(offsets)}
}
