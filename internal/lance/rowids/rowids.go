// Package rowids reads and writes the sequences that a fragment has on a table
// with stable row ids: an id and two versions for each physical row.
package rowids

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// Run is Rows rows whose values start at First and rise by Step, 0 or 1.
type Run struct {
	First uint64
	Rows  uint32
	Step  uint32
}

// Sequence has one value per row.
type Sequence []Run

// Len is the number of rows.
func (s Sequence) Len() (rows uint64) {
	for _, run := range s {
		rows += uint64(run.Rows)
	}
	return rows
}

// All yields each row's offset and value.
func (s Sequence) All() iter.Seq2[uint32, uint64] {
	return func(yield func(uint32, uint64) bool) {
		cursor := s.Cursor()
		for offset := range uint32(s.Len()) {
			if !yield(offset, cursor.Next()) {
				return
			}
		}
	}
}

// Cursor reads a sequence one value at a time.
type Cursor struct {
	runs Sequence
	used uint32 // of the first run
}

// Cursor starts at the first row.
func (s Sequence) Cursor() Cursor { return Cursor{runs: s} }

// Fill sets each value to the next. It must not be given more than there are rows left.
func (c *Cursor) Fill(values []uint64) {
	for len(values) > 0 {
		for c.used == c.runs[0].Rows {
			c.runs, c.used = c.runs[1:], 0
		}
		run := c.runs[0]
		n := min(int(run.Rows-c.used), len(values))
		next := run.First + uint64(c.used)*uint64(run.Step)
		for i := range values[:n] {
			values[i] = next
			next += uint64(run.Step)
		}
		c.used += uint32(n)
		values = values[n:]
	}
}

// Skip passes over rows, a run at a time. It must not be given more than there are left.
func (c *Cursor) Skip(rows uint64) {
	for rows > 0 {
		if c.used == c.runs[0].Rows {
			c.runs, c.used = c.runs[1:], 0
		}
		n := min(uint64(c.runs[0].Rows-c.used), rows)
		c.used += uint32(n)
		rows -= n
	}
}

// Next must not be called more often than there are rows.
func (c *Cursor) Next() uint64 {
	for c.used == c.runs[0].Rows {
		c.runs, c.used = c.runs[1:], 0
	}
	c.used++
	return c.runs[0].First + uint64((c.used-1)*c.runs[0].Step)
}

// Append adds a run, joining it to the last where it continues that.
func (s Sequence) Append(run Run) Sequence {
	if n := len(s); n > 0 && s[n-1].Step == run.Step && s[n-1].First+uint64(s[n-1].Rows*run.Step) == run.First {
		s[n-1].Rows += run.Rows
		return s
	}
	return append(s, run)
}

// builder keeps a sequence within the rows that its fragment has.
type builder struct {
	runs Sequence
	left uint64
	err  error
	// onlyCounts leaves runs empty.
	onlyCounts bool
}

func (b *builder) add(first, rows uint64, step uint32) {
	if rows > b.left {
		b.err = errs.Corrupt("it has more values than the fragment has rows")
		return
	}
	b.left -= rows
	if rows > 0 && !b.onlyCounts {
		b.runs = b.runs.Append(Run{first, uint32(rows), step})
	}
}

func (b *builder) addSegment(segment *pb.U64Segment) {
	switch kind := segment.GetKind().(type) {
	case *pb.U64Segment_Range_:
		b.add(kind.Range.Start, kind.Range.End-kind.Range.Start, 1)
	case *pb.U64Segment_RangeWithHoles_:
		next := kind.RangeWithHoles.Start
		for _, hole := range append(b.values(kind.RangeWithHoles.Holes), kind.RangeWithHoles.End) {
			b.add(next, hole-next, 1)
			next = hole + 1
		}
	case *pb.U64Segment_RangeWithBitmap_:
		ranged := kind.RangeWithBitmap
		for i := range min(ranged.End-ranged.Start, 8*uint64(len(ranged.Bitmap))) {
			b.add(ranged.Start+i, uint64(ranged.Bitmap[i/8]>>(i%8)&1), 1)
		}
	case *pb.U64Segment_SortedArray, *pb.U64Segment_Array:
		array := segment.GetArray()
		if array == nil {
			array = segment.GetSortedArray()
		}
		for _, value := range b.values(array) {
			b.add(value, 1, 1)
		}
	default:
		b.err = errs.Unsupported("it has a kind of segment that is not supported")
	}
}

func (b *builder) values(array *pb.EncodedU64Array) []uint64 {
	switch kind := array.GetKind().(type) {
	case *pb.EncodedU64Array_U16Array:
		return widen[uint16](kind.U16Array)
	case *pb.EncodedU64Array_U32Array:
		return widen[uint32](kind.U32Array)
	case *pb.EncodedU64Array_U64Array:
		return widen[uint64](kind.U64Array)
	}
	b.err = errs.Unsupported("it has a kind of array that is not supported")
	return nil
}

func widen[T uint16 | uint32 | uint64](array *pb.EncodedU64Array_Offsets) []uint64 {
	offsets := mem.Cast[T](array.Offsets)
	values := make([]uint64, len(offsets))
	for i, offset := range offsets {
		values[i] = array.Base + uint64(offset)
	}
	return values
}

// eachField calls visit with each field of a message, as a message of its own. That takes little memory, where
// a whole sequence takes some 200 bytes for each of its runs.
func eachField(data []byte, visit func(field []byte) error) error {
	for len(data) > 0 {
		_, _, size := protowire.ConsumeField(data)
		if size < 0 {
			return errs.Corrupt("%w", protowire.ParseError(size))
		}
		if err := visit(data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

func (b *builder) addIDs(data []byte) error {
	var stored pb.RowIdSequence
	err := eachField(data, func(field []byte) error {
		if err := proto.Unmarshal(field, &stored); err != nil {
			return errs.Corrupt("%w", err)
		}
		for _, segment := range stored.Segments {
			b.addSegment(segment)
		}
		return b.err
	})
	return errs.At(err, "row ids")
}

// ParseIDs reads at most rows ids, rows being below 2^32.
func ParseIDs(data []byte, rows uint64) (Sequence, error) {
	b := builder{left: rows}
	err := b.addIDs(data)
	return b.runs, err
}

// CountIDs checks ids as ParseIDs does, but does not keep them.
func CountIDs(data []byte, rows uint64) (uint64, error) {
	b := builder{left: rows, onlyCounts: true}
	err := b.addIDs(data)
	return rows - b.left, err
}

// IDs returns the id of each of a fragment's rows, if the manifest has them.
func IDs(fragment *pb.DataFragment) (Sequence, error) {
	if fragment.GetColumnRowIds() != nil {
		return nil, errs.Unsupported("fragment %d keeps its row ids in a data file (flag bit 11)", fragment.Id)
	}
	ids, err := ParseIDs(fragment.GetInlineRowIds(), fragment.PhysicalRows)
	if err != nil {
		return nil, err
	}
	if ids.Len() != fragment.PhysicalRows {
		return nil, errs.Invalid("%d row ids for %d rows", ids.Len(), fragment.PhysicalRows)
	}
	return ids, nil
}

// ParseVersions reads a version for each row. Without data, every row has version 1.
func ParseVersions(data []byte, rows uint64) (Sequence, error) {
	if len(data) == 0 {
		return Sequence{{First: 1, Rows: uint32(rows)}}, nil
	}
	var stored pb.RowVersionSequence
	b := builder{left: rows}
	err := eachField(data, func(field []byte) error {
		if err := proto.Unmarshal(field, &stored); err != nil {
			return errs.Corrupt("%w", err)
		}
		for _, run := range stored.Runs {
			span := builder{left: b.left, onlyCounts: true}
			span.addSegment(run.Span)
			if span.err != nil {
				return span.err
			}
			b.add(run.Version, b.left-span.left, 0)
		}
		return nil
	})
	if err != nil {
		return nil, errs.At(err, "row versions")
	}
	if b.left > 0 {
		return nil, errs.Corrupt("row versions for %d of %d rows", rows-b.left, rows)
	}
	return b.runs, nil
}

func rangeOf(start uint64, rows uint32) *pb.U64Segment {
	span := &pb.U64Segment_Range{Start: start, End: start + uint64(rows)}
	return &pb.U64Segment{Kind: &pb.U64Segment_Range_{Range: span}}
}

// EncodeVersions is the inverse of ParseVersions.
func EncodeVersions(versions Sequence) (encoded []byte, err error) {
	// Messages laid end to end merge, so one with a single run serves for all.
	span := &pb.U64Segment_Range{}
	stored := &pb.RowVersionSequence_Run{Span: &pb.U64Segment{Kind: &pb.U64Segment_Range_{Range: span}}}
	message := &pb.RowVersionSequence{Runs: []*pb.RowVersionSequence_Run{stored}}
	encoded = make([]byte, 0, VersionRunBytes*len(versions))
	for _, run := range versions {
		span.Start = span.End
		span.End += uint64(run.Rows)
		stored.Version = run.First
		encoded, err = proto.MarshalOptions{}.MarshalAppend(encoded, message)
		if err != nil {
			return nil, err
		}
	}
	return encoded, nil
}
