package lancefile

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// decoder appends the n values of a chunk, or of a dictionary, which is one block.
type decoder struct {
	buffers int
	decode  func(dst *array.Array, n int, buffers [][]byte) error
}

func (c *Column) newDecoder(described *pb.Compression, t *array.Type, block bool) (decoder, error) {
	switch kind := described.GetKind().(type) {
	case *pb.Compression_General:
		return c.newGeneralDecoder(kind.General, t, block)
	case *pb.Compression_Flat:
		if t.Kind == array.Fixed && flatBits(described) == uint64(storedBits(t)) {
			return decoder{1, decodeFlat}, nil
		}
	case *pb.Compression_Variable:
		if t.Kind == array.Variable {
			return c.newVariableDecoder(described, nil, block)
		}
	case *pb.Compression_Fsst:
		if symbols, err := fsst.Parse(kind.Fsst.SymbolTable); err != nil {
			return decoder{}, err
		} else if t.Kind == array.Variable {
			return c.newVariableDecoder(kind.Fsst.Values, symbols, block)
		}
	case *pb.Compression_FixedSizeList:
		if vector, err := parseVector(described, t); !block {
			return decoder{len(vector.sizes(nil, 0)), vector.decode}, err
		}
	case *pb.Compression_PackedStruct:
		if t.Kind == array.Struct && packedFits(kind.PackedStruct, t) {
			return decoder{1, decodePacked}, nil
		}
	default:
		codec, err := parseFixed(described)
		if err != nil || t.Kind == array.Fixed && storedBits(t) == 8*codec.size {
			return decoder{codec.buffers(), func(dst *array.Array, n int, buffers [][]byte) error {
				return c.decodeFixed(codec, dst.Extend(n), buffers...)
			}}, err
		}
	}
	return decoder{}, errMisfit(described, t)
}

func (c *Column) newGeneralDecoder(general *pb.General, t *array.Type, block bool) (decoder, error) {
	if general.Values.GetGeneral() != nil {
		return decoder{}, errMisfit(general.Values, t)
	}
	inner, err := c.newDecoder(general.Values, t, block)
	return decoder{inner.buffers, func(dst *array.Array, n int, buffers [][]byte) (err error) {
		if buffers[0], err = decompress(&c.plain, general.Compression.GetScheme(), buffers[0], c.Limit); err != nil {
			return err
		}
		return inner.decode(dst, n, buffers)
	}}, err
}

func decodeFlat(dst *array.Array, n int, buffers [][]byte) error {
	bits := storedBits(dst.Type)
	if len(buffers[0]) < (n*bits+7)/8 {
		return errs.Corrupt("%d bytes for %d values of %d bits", len(buffers[0]), n, bits)
	}
	if bits == 1 {
		array.SpreadBits(dst.Extend(n), buffers[0], 0, false)
	} else {
		copy(dst.Extend(n), buffers[0])
	}
	return nil
}

func decodePacked(dst *array.Array, n int, buffers [][]byte) error {
	size := plainSize(dst.Type)
	if len(buffers[0])/size < n {
		return errs.Corrupt("%d bytes for %d structs of %d", len(buffers[0]), n, size)
	}
	for row := range n {
		_ = decodePlainItem(dst, buffers[0][row*size:(row+1)*size])
	}
	return nil
}

// newVariableDecoder reads n+1 offsets and then the bytes. In a chunk the offsets
// count from its start. A block starts with the width of an offset and the position
// of the bytes, as wide as an offset each, and its offsets count from that position.
func (c *Column) newVariableDecoder(described *pb.Compression, symbols *fsst.Table, block bool) (decoder, error) {
	size := int(flatBits(described.GetVariable().GetOffsets()) / 8)
	if size != 4 && size != 8 || described.GetVariable().GetValues() != nil {
		return decoder{}, errs.Unsupported("strings in the compression %.100s are not supported", described.String())
	}
	return decoder{1, func(dst *array.Array, n int, buffers [][]byte) error {
		offsets, data := buffers[0], buffers[0]
		if block {
			header := blockHeaderSize(data, size)
			offsets, data = data[min(header, len(data)):], data[min(header+(n+1)*size, len(data)):]
		}
		c.ends = mem.Sized(c.ends, n+1)
		if err := parseOffsets(c.ends, offsets, size, len(data)); err != nil {
			return err
		}
		appendValues(dst, data, c.ends, symbols)
		return nil
	}}, nil
}

func blockHeaderSize(block []byte, offsetSize int) int {
	if len(block) > 4 && array.Word(block[1:4]) != 0 {
		return 2*offsetSize + 1 // early writers had a byte for the width, and then the count
	}
	return 2 * offsetSize
}

// parseOffsets fills dst with offsets of a size, which must lie within that many bytes of values.
func parseOffsets(dst []int, stored []byte, size, valueBytes int) error {
	if len(stored)/size < len(dst) {
		return errs.Corrupt("%d bytes for the offsets of %d values", len(stored), len(dst)-1)
	}
	var rising bool
	if size == 4 {
		rising = widenOffsets(dst, mem.Cast[uint32](stored))
	} else {
		rising = widenOffsets(dst, mem.Cast[uint64](stored))
	}
	if !rising || dst[len(dst)-1] > valueBytes {
		return errs.Corrupt("its offsets fall, or pass its %d bytes", valueBytes)
	}
	return nil
}

func widenOffsets[T uint32 | uint64](dst []int, src []T) (rising bool) {
	previous, signs := 0, 0
	for i, offset := range src[:len(dst)] {
		dst[i], signs, previous = int(offset), signs|int(offset)|(int(offset)-previous), int(offset)
	}
	return signs >= 0
}

// appendValues adds those that lie in data between consecutive offsets.
func appendValues(dst *array.Array, data []byte, offsets []int, symbols *fsst.Table) {
	n := len(offsets) - 1
	if symbols == nil || dst.Symbols != nil {
		dst.AppendRange(&array.Array{Type: dst.Type, Len: n, Data: data, Offsets: offsets, Symbols: dst.Symbols}, 0, n)
		return
	}
	dst.Data, dst.Len = symbols.DecodeAll(dst.Data, mem.Extend(&dst.Offsets, n), data, offsets), dst.Len+n
}
