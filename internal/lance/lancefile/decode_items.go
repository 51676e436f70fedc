package lancefile

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// itemDecoder appends a value that is stored apart from its neighbours, as in a
// full-zip page or a packed struct.
type itemDecoder func(dst *array.Array, stored []byte) error

func errMisfit(c *pb.Compression, t *array.Type) error {
	if c.GetKind() == nil {
		return unknownCase("compression", c)
	}
	return errs.Corrupt("the compression %.100s does not fit the type %s", c.String(), t.Arrow)
}

// newItemDecoder also returns the bytes of each item, or 0 if that varies.
func (c *Column) newItemDecoder(described *pb.Compression, t *array.Type) (itemDecoder, int, error) {
	switch kind := described.GetKind().(type) {
	case *pb.Compression_Flat:
		if t.Kind == array.Fixed && t.Width > 0 && flatBits(described) == uint64(8*t.Width) {
			return decodePlainItem, t.Width, nil
		}
	case *pb.Compression_Variable, *pb.Compression_Fsst, *pb.Compression_General:
		if t.Kind == array.Variable {
			decode, err := c.newBytesDecoder(described)
			return decode, 0, err
		}
	case *pb.Compression_FixedSizeList:
		vector, err := parseVector(described, t)
		return vector.decodeItem, vector.itemSize(), err
	case *pb.Compression_PackedStruct:
		if size := plainSize(t); t.Kind == array.Struct && packedFits(kind.PackedStruct, t) {
			return decodePlainItem, size, nil
		}
	case *pb.Compression_VariablePackedStruct:
		if members := kind.VariablePackedStruct.Fields; t.Kind == array.Struct && len(members) == len(t.Children) {
			decode, err := c.newMembersDecoder(members, t)
			return decode, 0, err
		}
	}
	return nil, 0, errMisfit(described, t)
}

func packedFits(packed *pb.PackedStruct, t *array.Type) bool {
	size := plainSize(t)
	fits := len(packed.BitsPerValue) == len(t.Children) && size > 0 && flatBits(packed.Values) == uint64(8*size)
	for i := 0; fits && i < len(t.Children); i++ {
		fits = packed.BitsPerValue[i] == uint64(8*plainSize(t.Children[i]))
	}
	return fits
}

// decodePlainItem takes the bytes of a row's parts in order.
func decodePlainItem(dst *array.Array, stored []byte) error {
	switch {
	case dst.Is(arrow.BOOL):
		dst.AppendValue([]byte{min(stored[0], 1)})
	case dst.Kind == array.Struct:
		for _, member := range dst.Items {
			size := plainSize(member.Type)
			_ = decodePlainItem(member, stored[:size])
			stored = stored[size:]
		}
		dst.Len++
	default:
		copy(extendPlain(dst, 1), stored)
	}
	return nil
}

// extendPlain adds n numbers or vectors, and returns their bytes for the caller to fill.
func extendPlain(dst *array.Array, n int) []byte {
	for dst.Kind == array.FixedList {
		dst.Len += n
		dst, n = dst.Items[0], n*dst.Width
	}
	return dst.Extend(n)
}

func (c *Column) newBytesDecoder(described *pb.Compression) (itemDecoder, error) {
	if general := described.GetGeneral(); general != nil {
		return func(dst *array.Array, stored []byte) error {
			return c.appendDecompressed(dst, general.Compression.GetScheme(), stored)
		}, nil
	}
	var symbols *fsst.Table
	var err error
	if coded := described.GetFsst(); coded != nil {
		symbols, err = fsst.Parse(coded.SymbolTable)
	}
	return func(dst *array.Array, stored []byte) error {
		if symbols != nil {
			dst.Data, stored = symbols.Decode(dst.Data, stored), nil
		}
		dst.AppendValue(stored)
		return nil
	}, err
}

// appendDecompressed decompresses a value in its place, unless it does not say its size.
func (c *Column) appendDecompressed(dst *array.Array, scheme pb.Scheme, stored []byte) error {
	size := claimedSize(scheme, stored)
	if size == 0 {
		plain, err := decompress(&c.plain, scheme, stored, c.Limit)
		dst.AppendValue(plain)
		return err
	}
	if err := checkPlainSize(size, len(stored), c.Limit); err != nil {
		return err
	}
	if err := c.budget.check(int(size)); err != nil {
		return err
	}
	place := mem.Extend(&dst.Data, int(size))
	dst.EndValue()
	plain, err := decompress(&place, scheme, stored, c.Limit)
	copy(place, plain) // free, unless the library has moved to a buffer of its own
	return err
}

func (c *Column) newMembersDecoder(members []*pb.VariablePackedStruct_Member, t *array.Type) (itemDecoder, error) {
	decoders, sizes := make([]itemDecoder, len(members)), make([]int, len(members))
	for i, member := range members {
		var err error
		decoders[i], sizes[i], err = c.newItemDecoder(member.Value, t.Children[i])
		if err != nil {
			return nil, err
		}
		length := member.GetBitsPerLength()
		if member.GetBitsPerValue() != uint64(8*sizes[i]) || sizes[i] == 0 && length != 32 && length != 64 {
			return nil, errMisfit(member.Value, t.Children[i])
		}
	}
	return func(dst *array.Array, stored []byte) error {
		for i, member := range members {
			value, rest, err := cutValue(stored, sizes[i], int(member.GetBitsPerLength()/8))
			if err != nil {
				return err
			}
			if err := decoders[i](dst.Items[i], value); err != nil {
				return err
			}
			stored = rest
		}
		dst.Len++
		return nil
	}, nil
}
