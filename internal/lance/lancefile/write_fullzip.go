package lancefile

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// itemEncoding stores each value apart from its neighbours.
type itemEncoding struct {
	described *pb.Compression
	// One of the two sizes in bytes is 0.
	size, lengthSize int
	encode           func(dst []byte, row int) []byte
}

// Longer values are compressed one by one, as stock Lance does.
const compressedFrom = 32 << 10

func (p *leafPage) chooseItems(a *array.Array, longest int) itemEncoding {
	switch a.Kind {
	case array.Fixed:
		return itemEncoding{flatCompression(8 * a.Width), a.Width, 0, func(dst []byte, row int) []byte {
			return append(dst, a.Value(row)...)
		}}
	case array.FixedList:
		vector := vectorLayoutOf(a)
		return itemEncoding{vector.describe(), vector.itemSize(), 0, func(dst []byte, row int) []byte {
			vector.encode(a, row, row+1, func(int) *[]byte { return &dst })
			return dst
		}}
	case array.Struct:
		return p.packedItems(a)
	}
	if !p.general.isNone() || longest > compressedFrom && p.named != "none" {
		// Never lz4, with which stock Lance fails on a null.
		how := compression{pb.Scheme_SCHEME_ZSTD, p.general.level}
		a.Expand()
		return itemEncoding{how.around(describeVariable(a)), 0, a.OffsetSize(), func(dst []byte, row int) []byte {
			return p.compress(dst, a.Value(row), how)
		}}
	}
	return bytesItems(p.withSymbols(a, longest))
}

func bytesItems(a *array.Array) itemEncoding {
	return itemEncoding{describeVariable(a), 0, a.OffsetSize(), func(dst []byte, row int) []byte {
		return append(dst, a.Value(row)...)
	}}
}

// packedItems joins the members of a struct of which some vary in size.
func (p *leafPage) packedItems(a *array.Array) itemEncoding {
	described, members := &pb.VariablePackedStruct{}, make([]itemEncoding, len(a.Items))
	for i, member := range a.Items {
		if member.Kind == array.Variable {
			members[i] = bytesItems(p.ownSymbols(member))
		} else {
			members[i] = p.chooseItems(member, 0)
		}
		field := &pb.VariablePackedStruct_Member{Value: members[i].described}
		if members[i].size > 0 {
			field.Width = &pb.VariablePackedStruct_Member_BitsPerValue{BitsPerValue: uint64(8 * members[i].size)}
		} else {
			lengthBits := uint64(8 * members[i].lengthSize)
			field.Width = &pb.VariablePackedStruct_Member_BitsPerLength{BitsPerLength: lengthBits}
		}
		described.Fields = append(described.Fields, field)
	}
	packed := &pb.Compression{Kind: &pb.Compression_VariablePackedStruct{VariablePackedStruct: described}}
	return itemEncoding{packed, 0, 4, func(dst []byte, row int) []byte {
		for _, member := range members {
			dst = member.appendItem(dst, row)
		}
		return dst
	}}
}

// ownSymbols is withSymbols for several arrays at once.
func (p *leafPage) ownSymbols(a *array.Array) *array.Array {
	if coded := p.withSymbols(a, math.MaxInt); coded != a {
		return coded.Slice(0, coded.Len)
	}
	return a
}

// appendItem puts a value after its length, if it has one.
func (e itemEncoding) appendItem(dst []byte, row int) []byte {
	start := len(dst) + e.lengthSize
	dst = e.encode(append(dst, padding[:e.lengthSize]...), row)
	if e.lengthSize > 0 {
		binary.LittleEndian.PutUint32(dst[start-e.lengthSize:], uint32(len(dst)-start))
	}
	return dst
}

func (p *leafPage) writeFullZip(longest int) error {
	if longest > math.MaxInt32 || p.entries.n > math.MaxUint32 {
		return errSplit
	}
	items := p.chooseItems(p.values, longest)
	layout := &pb.FullZipLayout{
		BitsRep: uint32(bits.Len16(p.shape.maxRep)), BitsDef: uint32(bits.Len16(p.shape.maxDef)), Layers: p.layers,
		NumItems: uint32(p.entries.n), NumVisibleItems: uint32(p.values.Len), ValueCompression: items.described,
		Width: &pb.FullZipLayout_BitsPerValue{BitsPerValue: uint32(8 * items.size)},
	}
	if items.size == 0 {
		layout.Width = &pb.FullZipLayout_BitsPerOffset{BitsPerOffset: uint32(8 * items.lengthSize)}
	}
	page := &pb.PageLayout{Kind: &pb.PageLayout_FullZip{FullZip: layout}}
	control := controlSize(layout.BitsRep + layout.BitsDef)
	numbers := p.values
	for numbers.Kind == array.FixedList {
		numbers = numbers.Items[0]
	}
	if control == 0 && numbers.Kind == array.Fixed && len(numbers.Data) == items.size*p.values.Len {
		return p.w.emit(p.values.Type, p.rows, page, numbers.Data)
	}
	p.chunks.reset()
	p.chunks.reserve(p.entries.n*(control+items.lengthSize) + max(items.size*p.values.Len, len(p.values.Data)) + 4)
	data, positions, slot := p.chunks.data, mem.Sized(p.positions, p.rows+1)[:0], 0
	for i := range p.entries.n {
		rep, def := p.entries.at(i)
		if rep == p.shape.maxRep {
			positions = append(positions, len(data))
		}
		data = binary.LittleEndian.AppendUint32(data, uint32(rep)<<layout.BitsDef|uint32(def))[:len(data)+control]
		if def <= p.shape.leaf().visible {
			if def == 0 || items.size > 0 {
				data = items.appendItem(data, slot)
			}
			slot++
		}
	}
	p.chunks.data, p.positions = data, positions
	if items.size > 0 && layout.BitsRep == 0 {
		return p.w.emit(p.values.Type, p.rows, page, data)
	}
	size := 1 << bits.Len(uint(max(bits.Len(uint(len(data)))-1, 0)/8))
	index := make([]byte, 0, size*(p.rows+1)+8)
	for _, position := range append(positions, len(data)) {
		index = binary.LittleEndian.AppendUint64(index, uint64(position))[:len(index)+size]
	}
	return p.w.emit(p.values.Type, p.rows, page, data, index)
}
