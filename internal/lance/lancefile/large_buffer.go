package lancefile

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// Stock Lance makes a page of each batch that it is given, however large. A dictionary, and in format 2.0
// a page's strings, are then one buffer of any size, perhaps compressed as a whole. One that is too large
// for memory is decompressed into a temporary file, and read from there in parts.

// heldBytes is the largest buffer that is kept in memory: twice the size that Lance aims at for a page.
const heldBytes = 16 << 20

// uncompressed is the scheme of a buffer that is stored as it is.
const uncompressed = pb.Scheme_SCHEME_UNSPECIFIED

// bytesReader returns part of a buffer, which is valid until the column reads more.
type bytesReader func(ctx context.Context, offset, size int) ([]byte, error)

// bounded refuses parts that lie outside a buffer of that many bytes.
func (read bytesReader) bounded(total int64) bytesReader {
	return func(ctx context.Context, offset, size int) ([]byte, error) {
		if offset < 0 || size < 0 || int64(size) > total-int64(offset) {
			return nil, errs.Corrupt("%d bytes at position %d lie outside their buffer of %d", size, offset, total)
		}
		return read(ctx, offset, size)
	}
}

// plainBytes returns the size of a buffer once it is decompressed, or 0 if the buffer does not say.
func (c *Column) plainBytes(ctx context.Context, where span, scheme pb.Scheme) (int64, error) {
	if scheme == uncompressed {
		return where.size, nil
	}
	stored, err := c.file.read(ctx, where.part(0, min(where.size, 8)), &c.index)
	if err != nil {
		return 0, err
	}
	size := claimedSize(scheme, stored)
	return int64(size), checkPlainSize(size, int(where.size), c.Limit)
}

// openStored reads parts of an uncompressed buffer from the file itself, into the memory of *buffer.
func (c *Column) openStored(where span, buffer *[]byte) bytesReader {
	return bytesReader(func(ctx context.Context, offset, size int) ([]byte, error) {
		return c.file.read(ctx, where.part(int64(offset), int64(size)), buffer)
	}).bounded(where.size)
}

// openLarge reads parts of a buffer of that many plain bytes in any order, without holding it in memory.
func (c *Column) openLarge(ctx context.Context, where span, scheme pb.Scheme, plain int64) (bytesReader, error) {
	if scheme == uncompressed && c.ahead == nil {
		return c.openStored(where, &c.plain), nil
	}
	temporary, err := c.file.temporaries.create()
	if err != nil {
		return nil, fmt.Errorf("a buffer of %d bytes needs a temporary file: %w", plain, err)
	}
	c.newTemporaries = append(c.newTemporaries, temporary)
	prefix := int64(sizePrefix(scheme))
	stored := &spanReader{ctx: ctx, file: c.file.source, rest: where.part(prefix, where.size-prefix)}
	if err := copyPlain(temporary, stored, scheme, plain); err != nil {
		return nil, err
	}
	return bytesReader(func(_ context.Context, offset, size int) ([]byte, error) {
		c.plain = mem.Sized(c.plain, size)
		_, err := temporary.ReadAt(c.plain, int64(offset))
		return c.plain, err
	}).bounded(plain), nil
}

// copyPlain decompresses a buffer, which must give exactly size bytes.
func copyPlain(out io.Writer, stored *spanReader, scheme pb.Scheme, size int64) error {
	const piece = 256 << 10
	buffered := bufio.NewReaderSize(stored, piece)
	var plain io.Reader = buffered
	switch scheme {
	case pb.Scheme_SCHEME_LZ4:
		plain = &lz4Reader{block: buffered}
	case pb.Scheme_SCHEME_ZSTD:
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		plain = decoder
	}
	buffer := make([]byte, piece)
	for done := int64(0); ; {
		n, err := plain.Read(buffer)
		done += int64(n)
		ended := errors.Is(err, io.EOF)
		switch {
		case stored.err != nil:
			return stored.err
		case err != nil && !ended:
			return errs.Corrupt("a compressed buffer does not decompress: %w", err)
		case done > size || ended && done < size:
			return errs.Corrupt("a compressed buffer does not give the %d bytes that it claims", size)
		}
		if _, err := out.Write(buffer[:n]); err != nil {
			return err
		}
		if ended {
			return nil
		}
	}
}

// spanReader reads part of a file as a stream.
type spanReader struct {
	ctx  context.Context
	file store.File
	rest span
	// err tells a failure of the storage from damage, which a decompressor reports alike.
	err error
}

func (r *spanReader) Read(dst []byte) (int, error) {
	if r.rest.size == 0 {
		return 0, io.EOF
	}
	n := min(int64(len(dst)), r.rest.size)
	r.err = r.file.ReadRange(r.ctx, dst[:n], r.rest.offset)
	if r.err != nil {
		return 0, r.err
	}
	r.rest = r.rest.part(n, r.rest.size-n)
	return int(n), nil
}

// temporaries are the open temporary files of all columns of a [File].
type temporaries struct {
	mu    sync.Mutex
	files map[*os.File]bool
}

func (t *temporaries) create() (*os.File, error) {
	file, err := store.ScratchFile()
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files == nil {
		t.files = map[*os.File]bool{}
	}
	t.files[file] = true
	return file, nil
}

func (t *temporaries) close(files []*os.File) {
	for _, file := range files {
		t.mu.Lock()
		delete(t.files, file)
		t.mu.Unlock()
		_ = file.Close() // nothing in it is needed any more
	}
}

// fileCloser closes a file's source, and the temporary files that its columns still have.
type fileCloser struct {
	source      io.Closer
	temporaries *temporaries
}

func (f fileCloser) Close() error {
	f.temporaries.mu.Lock()
	defer f.temporaries.mu.Unlock()
	for file := range f.temporaries.files {
		_ = file.Close() // nothing in it is needed any more
	}
	clear(f.temporaries.files)
	return f.source.Close()
}
