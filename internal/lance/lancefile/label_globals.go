package lancefile

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// Global is a global buffer that may take gigabytes, as a row map's counts do. Goroutines may share it.
type Global struct {
	file, cached *File
	where        span
}

// Global finds a global buffer without reading it.
func (f *File) Global(index int) (*Global, error) {
	if index < 0 || index >= len(f.globals) {
		return nil, errs.Corrupt("global buffer %d is missing: the file has %d", index, len(f.globals))
	}
	return &Global{file: f, cached: f.withSource(store.Cached(f.source)), where: f.globals[index]}, nil
}

// Size is the buffer's size in bytes.
func (g *Global) Size() int64 { return g.where.size }

// ReadAll returns the whole buffer, which is read-only.
func (g *Global) ReadAll(ctx context.Context) ([]byte, error) {
	var buffer []byte
	if g.where.offset < g.file.tailStart {
		buffer = mem.Huge[byte](int(g.where.size))
	}
	return g.file.read(ctx, g.where, &buffer)
}

// ReadRange fills dst from an offset in the buffer. A distant file is read through the store's cache.
func (g *Global) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	size := int64(len(dst))
	if offset < 0 || size > g.where.size-offset {
		return errs.Corrupt("%d bytes at position %d lie outside their buffer of %d", size, offset, g.where.size)
	}
	data, err := g.cached.read(ctx, g.where.part(offset, size), &dst)
	copy(dst, data)
	return err
}

// StartGlobalBuffer begins a global buffer and returns its index. [Writer.ExtendGlobalBuffer] adds the content,
// and nothing else may be written in between.
func (w *Writer) StartGlobalBuffer() int { return w.AddGlobalBuffer(nil) }

// ExtendGlobalBuffer adds to the global buffer that was started last.
func (w *Writer) ExtendGlobalBuffer(data []byte) error {
	w.globals[len(w.globals)-1].size += w.write(data).size
	return w.err
}
