package lancefile

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
)

// General compression wraps a buffer. With lz4 that is its plain size as u32 and
// one LZ4 block; with zstd its plain size as u64 and one frame. Old writers left
// the size out before a frame.

var zstdMagic = []byte{0x28, 0xB5, 0x2F, 0xFD}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

// decompress returns the plain bytes of src in the memory of *buffer. It
// refuses to make more than limit of them.
func decompress(buffer *[]byte, scheme pb.Scheme, src []byte, limit int) ([]byte, error) {
	prefix := 4
	if scheme == pb.Scheme_SCHEME_ZSTD {
		prefix = 8
	} else if scheme != pb.Scheme_SCHEME_LZ4 {
		return nil, fault.Unsupported("compression scheme %d is not supported", scheme)
	}
	if len(src) < prefix {
		return nil, fault.Corrupt("a compressed buffer of %d bytes is too short", len(src))
	}
	size, exact := uint64(binary.LittleEndian.Uint32(src)), true
	if prefix == 8 && bytes.HasPrefix(src, zstdMagic) {
		prefix, size, exact = 0, uint64(limit), false
	} else if prefix == 8 {
		size = binary.LittleEndian.Uint64(src)
	}
	if size > uint64(limit) {
		return nil, fault.Corrupt("a compressed buffer claims %d bytes, expected at most %d", size, limit)
	}
	*buffer = cast.Sized(*buffer, int(size))
	plain, err := inflate((*buffer)[:size:size], scheme, src[prefix:])
	if err != nil {
		return nil, fault.Corrupt("a compressed buffer does not decompress: %w", err)
	}
	if exact && uint64(len(plain)) != size {
		return nil, fault.Corrupt("a compressed buffer gives %d bytes, expected %d", len(plain), size)
	}
	return plain, nil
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
