package lancefile

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

type fixedKind int

const (
	// flat holds the values back to back.
	flat fixedKind = iota
	// inlinePacked holds, per group, its width as one word and the packed group.
	inlinePacked
	// outOfLinePacked holds groups of one width. A remainder is raw if the bytes
	// left are exactly its raw size, and else one more group.
	outOfLinePacked
	// runLength holds run values and u8 run lengths: two buffers in a chunk, and
	// elsewhere one, which starts with the u64 size of the values.
	runLength
	// byteSplit holds byte 0 of every value, then byte 1, and so on.
	byteSplit
)

// fixedCodec decodes values of one whole number of bytes.
type fixedCodec struct {
	kind   fixedKind
	size   int       // bytes per value
	width  int       // for outOfLinePacked
	scheme pb.Scheme // general compression of the first buffer, if any
}

func parseFixed(c *pb.Compression) (fixedCodec, error) {
	var codec fixedCodec
	if general := c.GetGeneral(); general != nil {
		codec.scheme = general.GetCompression().GetScheme()
		if codec.scheme == pb.Scheme_SCHEME_UNSPECIFIED {
			return codec, errs.Corrupt("general compression names no scheme")
		}
		c = general.Values
	}
	var valueBits uint64
	switch kind := c.GetKind().(type) {
	case *pb.Compression_Flat:
		valueBits = flatBits(c)
	case *pb.Compression_InlineBitpacking:
		if kind.InlineBitpacking.Values == nil {
			codec.kind, valueBits = inlinePacked, kind.InlineBitpacking.UncompressedBits
		}
	case *pb.Compression_OutOfLineBitpacking:
		packed := kind.OutOfLineBitpacking.Values.GetFlat()
		if packed != nil && packed.BitsPerValue <= kind.OutOfLineBitpacking.UncompressedBits {
			codec.kind, valueBits = outOfLinePacked, kind.OutOfLineBitpacking.UncompressedBits
			codec.width = int(packed.BitsPerValue)
		}
	case *pb.Compression_Rle:
		if flatBits(kind.Rle.RunLengths) == 8 {
			codec.kind, valueBits = runLength, flatBits(kind.Rle.Values)
		}
	case *pb.Compression_ByteStreamSplit:
		codec.kind, valueBits = byteSplit, flatBits(kind.ByteStreamSplit.Values)
	default:
		return codec, unknownCase("compression", c)
	}
	if valueBits != 8 && valueBits != 16 && valueBits != 32 && valueBits != 64 {
		return codec, errs.Unsupported("this compression of integers is not supported: %v", c)
	}
	codec.size = int(valueBits / 8)
	return codec, nil
}

// flatBits is the width of uncompressed flat values, and 0 for anything else.
func flatBits(c *pb.Compression) uint64 {
	if c.GetFlat().GetData() != nil {
		return 0
	}
	return c.GetFlat().GetBitsPerValue()
}

// buffers is the number of value buffers in a chunk.
func (c fixedCodec) buffers() int {
	if c.kind == runLength {
		return 2
	}
	return 1
}

// fixedScratch is the working memory of a fixedCodec.
type fixedScratch struct {
	plain []byte
	group [group * 8]byte
}

// decode fills dst from one buffer, or for runLength in a chunk from two.
func (c fixedCodec) decode(dst []byte, s *fixedScratch, buffers ...[]byte) error {
	src := buffers[0]
	if c.scheme != pb.Scheme_SCHEME_UNSPECIFIED {
		// No encoding is larger than raw values, a byte for each, and a padded group.
		var err error
		if src, err = decompress(&s.plain, c.scheme, src, 2*len(dst)+len(s.group)+16); err != nil {
			return err
		}
	}
	switch c.kind {
	case inlinePacked, outOfLinePacked:
		return c.unpack(dst, src, s)
	case runLength:
		if len(buffers) == 2 {
			return expandRuns(dst, c.size, src, buffers[1])
		}
		if len(src) < 8 || binary.LittleEndian.Uint64(src) > uint64(len(src)-8) {
			return errs.Corrupt("run values do not fit their buffer of %d bytes", len(src))
		}
		end := 8 + binary.LittleEndian.Uint64(src)
		return expandRuns(dst, c.size, src[8:end], src[end:])
	}
	if len(src) < len(dst) {
		return errs.Corrupt("%d bytes of values, expected %d", len(src), len(dst))
	}
	if c.kind == flat {
		copy(dst, src)
		return nil
	}
	joinPlanes(dst, src, c.size)
	return nil
}

func (c fixedCodec) unpack(dst, src []byte, s *fixedScratch) error {
	for groupSize := group * c.size; len(dst) > 0; dst = dst[min(len(dst), groupSize):] {
		width := uint64(c.width)
		if c.kind == inlinePacked && len(src) >= c.size {
			var word [8]byte
			copy(word[:], src[:c.size])
			width, src = binary.LittleEndian.Uint64(word[:]), src[c.size:]
		} else if c.kind == inlinePacked {
			return errs.Corrupt("a packed group is missing")
		} else if len(dst) < groupSize && len(src) == len(dst) {
			copy(dst, src)
			return nil
		}
		if width > uint64(8*c.size) || len(src) < packedSize(int(width)) {
			return errs.Corrupt("a packed group of width %d does not fit %d-bit values in %d bytes",
				width, 8*c.size, len(src))
		}
		if len(dst) >= groupSize {
			unpackGroup(dst, src, c.size, int(width))
		} else {
			unpackGroup(s.group[:], src, c.size, int(width))
			copy(dst, s.group[:])
		}
		src = src[packedSize(int(width)):]
	}
	return nil
}

func expandRuns(dst []byte, size int, values, lengths []byte) error {
	if len(values) != size*len(lengths) {
		return errs.Corrupt("%d bytes of run values for %d run lengths", len(values), len(lengths))
	}
	var missing int
	switch size {
	case 1:
		missing = fillRuns(dst, values, lengths)
	case 2:
		missing = fillRuns(mem.Cast[uint16](dst), mem.Cast[uint16](values), lengths)
	case 4:
		missing = fillRuns(mem.Cast[uint32](dst), mem.Cast[uint32](values), lengths)
	default:
		missing = fillRuns(mem.Cast[uint64](dst), mem.Cast[uint64](values), lengths)
	}
	if missing > 0 {
		return errs.Corrupt("the runs end %d values early", missing)
	}
	return nil
}

// fillRuns returns how many values the runs fall short of dst.
func fillRuns[T word](dst, values []T, lengths []byte) int {
	perWord := 64 / bitsOf[T]()
	spread := ^uint64(0) / uint64(^T(0))
	at := 0
	for i, value := range values {
		end := min(at+int(lengths[i]), len(dst))
		// Whole words may run past the end of the run: the next run overwrites them.
		for repeated := uint64(value) * spread; at < end && at+4*perWord <= len(dst); at += 4 * perWord {
			*(*[4]uint64)(mem.Cast[uint64](dst[at : at+4*perWord])) = [4]uint64{repeated, repeated, repeated, repeated}
		}
		for ; at < end; at++ {
			dst[at] = value
		}
		at = end
	}
	return len(dst) - at
}

func flatCompression(bits int) *pb.Compression {
	return &pb.Compression{Kind: &pb.Compression_Flat{Flat: &pb.Flat{BitsPerValue: uint64(bits)}}}
}

// describe is the inverse of parseFixed.
func (c fixedCodec) describe() *pb.Compression {
	described := &pb.Compression{}
	switch valueBits := 8 * c.size; c.kind {
	case flat:
		described = flatCompression(valueBits)
	case inlinePacked:
		packing := &pb.InlineBitpacking{UncompressedBits: uint64(valueBits)}
		described.Kind = &pb.Compression_InlineBitpacking{InlineBitpacking: packing}
	case outOfLinePacked:
		described.Kind = &pb.Compression_OutOfLineBitpacking{OutOfLineBitpacking: &pb.OutOfLineBitpacking{
			UncompressedBits: uint64(valueBits), Values: flatCompression(c.width),
		}}
	case runLength:
		runs := &pb.Rle{Values: flatCompression(valueBits), RunLengths: flatCompression(8)}
		described.Kind = &pb.Compression_Rle{Rle: runs}
	case byteSplit:
		split := &pb.ByteStreamSplit{Values: flatCompression(valueBits)}
		described.Kind = &pb.Compression_ByteStreamSplit{ByteStreamSplit: split}
	}
	return compression{scheme: c.scheme}.around(described)
}
