package numfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/rowremap/remap/internal/errs"
)

// bufferBytes is the size of a read from a stream.
const bufferBytes = 1 << 16

var (
	gzipMagic      = []byte{0x1F, 0x8B, 0x08}
	zstdMagic      = []byte{0x28, 0xB5, 0x2F, 0xFD}
	arrowFileMagic = []byte("ARROW1")
	arrowMessage   = []byte{0xFF, 0xFF, 0xFF, 0xFF}
	parquetMagic   = []byte("PAR1")
)

// splitName returns a file name's extension and that of its compression, without dots.
func splitName(path string) (extension, compression string) {
	path = strings.ToLower(path)
	if last := filepath.Ext(path); slices.Contains([]string{".gz", ".gzip", ".zst", ".zstd"}, last) {
		path = strings.TrimSuffix(path, last)
		compression = last[1:]
	}
	return strings.TrimPrefix(filepath.Ext(path), "."), compression
}

// readStream decompresses a stream if need be, and reads it in its format.
func (s *sink) readStream(stream io.Reader) error {
	file := wholeFile(stream)
	stored := &progressReader{Reader: stream}
	if file != nil {
		stored.total = file.Size()
		stored.report = s.Progress
	}
	extension, compression := splitName(s.Path)
	format := cmp.Or(s.Format, extension)
	isRaw := format == "u16" || format == "u64"
	buffered := bufio.NewReaderSize(stored, bufferBytes)
	// Raw numbers can start with any bytes, so there only the name says "compressed".
	if isRaw && compression == "" {
		return s.readRaw(buffered, format)
	}
	plain, err := newDecompressor(buffered)
	if err != nil {
		return err
	}
	if plain == nil && isRaw {
		return errs.Invalid("its name says that it is compressed, but it is neither gzip nor zstd")
	}
	if plain != nil {
		defer plain.Close()
		file = nil
		buffered = bufio.NewReaderSize(plain, bufferBytes)
	}
	if isRaw {
		return s.readRaw(buffered, format)
	}
	head, err := buffered.Peek(len(arrowFileMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	unpacked := &boundedReader{plain: buffered, packed: stored}
	switch {
	case bytes.HasPrefix(head, parquetMagic):
		return withRandomAccess(file, unpacked, s.readParquet)
	case bytes.HasPrefix(head, arrowFileMagic):
		return withRandomAccess(file, unpacked, s.readArrowFile)
	case bytes.HasPrefix(head, arrowMessage):
		return s.readArrowStream(buffered)
	case slices.Contains([]string{"parquet", "pq", "arrow", "arrows", "feather", "ipc"}, format):
		return errs.Invalid("it should be %s, but it starts with %q", format, head)
	}
	return s.readText(buffered)
}

// newDecompressor returns nil for a stream that is not compressed.
func newDecompressor(stream *bufio.Reader) (io.ReadCloser, error) {
	head, _ := stream.Peek(4) // the next read meets the error again
	// Parallel zstd writers start with a frame that decoders skip.
	skippable := len(head) == 4 && head[0]&0xF0 == 0x50 && bytes.Equal(head[1:], []byte{0x2A, 0x4D, 0x18})
	switch {
	case bytes.HasPrefix(head, gzipMagic):
		decoder, err := gzip.NewReader(stream)
		if err != nil {
			return nil, errs.At(err, "gzip")
		}
		return decoder, nil
	case bytes.Equal(head, zstdMagic) || skippable:
		decoder, err := zstd.NewReader(stream, zstd.WithDecoderMaxWindow(1<<28))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, nil
}

// progressReader counts the bytes of the file as it is stored.
type progressReader struct {
	io.Reader
	// done is read while a zstd decoder reads ahead on a goroutine of its own.
	done   atomic.Int64
	total  int64
	report func(done, total int64) // may be nil
}

func (p *progressReader) Read(dst []byte) (int, error) {
	n, err := p.Reader.Read(dst)
	done := p.done.Add(int64(n))
	if p.report != nil {
		p.report(done, p.total)
	}
	return n, err
}

// guard turns a panic of a format library on damaged input into an error.
func guard(format string, err *error) {
	if cause := recover(); cause != nil {
		*err = errs.Corrupt("damaged %s data: %v", format, cause)
	}
}
