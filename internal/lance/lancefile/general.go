package lancefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// General compression wraps a buffer. With lz4 that is its plain size as u32 and
// one LZ4 block; with zstd its plain size as u64 and one frame. Old writers left
// the size out before a frame.

var zstdMagic = []byte{0x28, 0xB5, 0x2F, 0xFD}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

// highestRatio is that of a zstd block that repeats one byte.
const highestRatio = 1 << 15

// sizePrefix returns the bytes that a buffer's plain size takes, or 0 for an unknown scheme.
func sizePrefix(scheme pb.Scheme) int {
	switch scheme {
	case pb.Scheme_SCHEME_LZ4:
		return 4
	case pb.Scheme_SCHEME_ZSTD:
		return 8
	}
	return 0
}

func checkPlainSize(size uint64, stored, limit int) error {
	limit = min(limit, highestRatio*stored)
	if size > uint64(limit) {
		return errs.Corrupt("a compressed buffer of %d bytes claims %d, expected at most %d", stored, size, limit)
	}
	return nil
}

// claimedSize is the plain size that a compressed buffer starts with, or 0 if it has none.
func claimedSize(scheme pb.Scheme, src []byte) uint64 {
	prefix := sizePrefix(scheme)
	if len(src) < prefix || scheme == pb.Scheme_SCHEME_ZSTD && bytes.HasPrefix(src, zstdMagic) {
		return 0
	}
	return array.Word(src[:prefix])
}

// decompress returns the plain bytes of src in the memory of *buffer. It
// refuses to make more than limit of them.
func decompress(buffer *[]byte, scheme pb.Scheme, src []byte, limit int) ([]byte, error) {
	prefix := sizePrefix(scheme)
	if prefix == 0 {
		return nil, errs.Unsupported("compression scheme %d is not supported", scheme)
	}
	if len(src) < prefix {
		return nil, errs.Corrupt("a compressed buffer of %d bytes is too short", len(src))
	}
	if prefix == 8 && bytes.HasPrefix(src, zstdMagic) {
		return decompressUnsized(buffer, src, min(limit, highestRatio*len(src)))
	}
	size := array.Word(src[:prefix])
	if err := checkPlainSize(size, len(src), limit); err != nil {
		return nil, err
	}
	*buffer = mem.Sized(*buffer, int(size))
	plain, err := inflate((*buffer)[:size:size], scheme, src[prefix:])
	if err != nil {
		return nil, errs.Corrupt("a compressed buffer does not decompress: %w", err)
	}
	if uint64(len(plain)) != size {
		return nil, errs.Corrupt("a compressed buffer gives %d bytes, expected %d", len(plain), size)
	}
	return plain, nil
}

func decompressUnsized(buffer *[]byte, src []byte, limit int) ([]byte, error) {
	for size := min(8*len(src), limit); ; size = min(4*size, limit) {
		*buffer = mem.Sized(*buffer, size)
		plain, err := inflate((*buffer)[:size:size], pb.Scheme_SCHEME_ZSTD, src)
		if err == nil {
			return plain, nil
		} else if size == limit || !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return nil, errs.Corrupt("a compressed buffer does not decompress into %d bytes: %w", size, err)
		}
	}
}

func inflate(dst []byte, scheme pb.Scheme, src []byte) ([]byte, error) {
	if len(dst) == 0 {
		return dst, nil
	}
	if scheme == pb.Scheme_SCHEME_LZ4 {
		n, err := lz4.UncompressBlock(src, dst)
		return dst[:max(n, 0)], err
	}
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	return decoder.DecodeAll(src, dst[:0])
}

// compression is a scheme and its level. The zero value is none.
type compression struct {
	scheme pb.Scheme
	level  int
}

var schemes = map[string]pb.Scheme{"zstd": pb.Scheme_SCHEME_ZSTD, "lz4": pb.Scheme_SCHEME_LZ4}

func (c compression) isNone() bool { return c.scheme == pb.Scheme_SCHEME_UNSPECIFIED }

// around describes values that are compressed so.
func (c compression) around(values *pb.Compression) *pb.Compression {
	if c.isNone() {
		return values
	}
	general := &pb.General{Compression: &pb.BufferCompression{Scheme: c.scheme}, Values: values}
	return &pb.Compression{Kind: &pb.Compression_General{General: general}}
}

// compressor is the inverse of decompress. It belongs to one goroutine.
type compressor struct {
	lz4  *lz4.Compressor
	zstd [zstd.SpeedBestCompression + 1]*zstd.Encoder
}

func (c *compressor) compress(dst, src []byte, how compression) []byte {
	if how.scheme == pb.Scheme_SCHEME_LZ4 {
		if c.lz4 == nil {
			c.lz4 = new(lz4.Compressor)
		}
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(src)))
		start := len(dst)
		// With room for its bound, a block cannot fail.
		n, _ := c.lz4.CompressBlock(src, mem.Extend(&dst, lz4.CompressBlockBound(len(src))))
		return dst[:start+n]
	}
	level := zstd.SpeedDefault
	if how.level != 0 {
		level = zstd.EncoderLevelFromZstd(how.level)
	}
	if c.zstd[level] == nil {
		// Only a wrong option is an error.
		c.zstd[level], _ = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true), zstd.WithZeroFrames(true),
			zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	}
	// The library grows its output in small steps.
	mem.Extend(&dst, len(src)+64)
	dst = dst[:len(dst)-len(src)-64]
	return c.zstd[level].EncodeAll(src, binary.LittleEndian.AppendUint64(dst, uint64(len(src))))
}
