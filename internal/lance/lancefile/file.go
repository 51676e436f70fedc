// Package lancefile reads and writes Lance files in formats 2.0, 2.1 and 2.2.
//
// A file has no header. It holds buffers at multiples of 64 bytes, then one
// ColumnMetadata message per column, a table of those messages, a table of the
// global buffers, and this footer, all little-endian:
//
//	offset  type      value
//	0       u64       position of the first column's metadata
//	8       u64       position of the column table
//	16      u64       position of the global buffer table
//	24      u32 u32   number of global buffers, number of columns
//	32      u16 u16   major and minor version
//	36      4 B       "LANC"
//
// A table entry is a u64 position and a u64 size. Global buffer 0 holds the
// schema and the row count.
package lancefile

import (
	"context"
	"encoding/binary"
	"io"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

const (
	magic      = "LANC"
	footerSize = 40
	entrySize  = 16
	alignment  = 64

	// DefaultTail is a first read that holds the metadata of most files.
	DefaultTail = 64 << 10
	// footerTail is one for a reader of no pages. A plan and a commit make it for each file while nothing else runs.
	footerTail = 4 << 10
	// largeFile is the size from which a file on a disk is always opened with a footerTail.
	largeFile = 16 * DefaultTail
)

// span is a range of bytes that lies inside its file.
type span struct{ offset, size int64 }

// part returns size bytes from offset within s.
func (s span) part(offset, size int64) span { return span{s.offset + offset, size} }

// File is an open Lance file. It may be shared between goroutines.
type File struct {
	Version Version
	Schema  *pb.Schema
	Rows    int64

	source    store.File
	tail      []byte // the end of the file, kept from opening it
	tailStart int64
	columns   []span
	globals   []span

	temporaries *temporaries
}

// Open reads a file's footer and schema. Its first read takes the last tail
// bytes, and whatever lies in them is never read again.
func Open(ctx context.Context, source store.File, tail int64) (*File, error) {
	f := &File{source: source, tailStart: source.Size(), temporaries: new(temporaries)}
	if err := f.open(ctx, tail); err != nil {
		return nil, errs.At(err, "%s", source.Name())
	}
	return f, nil
}

func (f *File) open(ctx context.Context, tail int64) error {
	size := f.source.Size()
	if size < footerSize {
		return errs.Corrupt("not a Lance file: %d bytes are too few for a footer", size)
	}
	// An aligned start keeps the buffers in the tail aligned in memory.
	if err := f.extendTail(ctx, max(0, size-max(tail, footerSize))&^(alignment-1)); err != nil {
		return err
	}
	footer := f.tail[len(f.tail)-footerSize:]
	if string(footer[36:]) != magic {
		return errs.Corrupt("not a Lance file, or cut short: it ends in %q, expected %q", footer[36:], magic)
	}
	le := binary.LittleEndian
	var err error
	if f.Version, err = VersionOf(uint32(le.Uint16(footer[32:])), uint32(le.Uint16(footer[34:]))); err != nil {
		return err
	}
	if first := le.Uint64(footer); first < uint64(f.tailStart) {
		// The schema usually lies just ahead of the column metadata.
		ahead := min(max(tail, footerTail), DefaultTail)
		if err := f.extendTail(ctx, max(0, int64(first)-ahead)&^(alignment-1)); err != nil {
			return err
		}
	}
	if f.columns, err = f.readTable(ctx, le.Uint64(footer[8:]), le.Uint32(footer[28:])); err != nil {
		return errs.At(err, "column table")
	}
	if f.globals, err = f.readTable(ctx, le.Uint64(footer[16:]), le.Uint32(footer[24:])); err != nil {
		return errs.At(err, "global buffer table")
	}
	return f.readDescriptor(ctx)
}

func (f *File) extendTail(ctx context.Context, start int64) error {
	tail := make([]byte, f.source.Size()-start)
	copy(tail[f.tailStart-start:], f.tail)
	if err := f.source.ReadRange(ctx, tail[:f.tailStart-start], start); err != nil {
		return err
	}
	f.tail, f.tailStart = tail, start
	return nil
}

func (f *File) readTable(ctx context.Context, position uint64, entries uint32) ([]span, error) {
	where, err := f.span(position, uint64(entries)*entrySize)
	if err != nil {
		return nil, err
	}
	table, err := f.read(ctx, where, new([]byte))
	if err != nil {
		return nil, err
	}
	words := mem.Cast[uint64](table)
	spans := make([]span, entries)
	for i := range spans {
		if spans[i], err = f.span(words[2*i], words[2*i+1]); err != nil {
			return nil, errs.At(err, "entry %d", i)
		}
	}
	return spans, nil
}

func (f *File) readDescriptor(ctx context.Context) error {
	data, err := f.GlobalBuffer(ctx, 0)
	if err != nil {
		return err
	}
	var descriptor pb.FileDescriptor
	if err := proto.Unmarshal(data, &descriptor); err != nil {
		return errs.Corrupt("file descriptor: %w", err)
	}
	if descriptor.Schema == nil || descriptor.Length > math.MaxInt64 {
		return errs.Corrupt("file descriptor: no schema, or an impossible row count")
	}
	f.Schema, f.Rows = descriptor.Schema, int64(descriptor.Length)
	return nil
}

func (f *File) span(offset, size uint64) (span, error) {
	if end := uint64(f.source.Size()); offset > end || size > end-offset {
		return span{}, errs.Corrupt("%d bytes at position %d lie outside the file's %d bytes", size, offset, end)
	}
	return span{int64(offset), int64(size)}, nil
}

// read returns read-only bytes: from the tail if they lie in it, else in *buffer.
func (f *File) read(ctx context.Context, s span, buffer *[]byte) ([]byte, error) {
	if at := s.offset - f.tailStart; at >= 0 {
		return f.tail[at : at+s.size : at+s.size], nil
	}
	*buffer = mem.Sized(*buffer, int(s.size))
	data := (*buffer)[:s.size:s.size]
	missing := min(s.size, f.tailStart-s.offset)
	copy(data[missing:], f.tail)
	return data, f.source.ReadRange(ctx, data[:missing], s.offset)
}

// OpenAt opens the file at a location. The caller closes the second result.
func OpenAt(ctx context.Context, s store.Store, path string) (*File, io.Closer, error) {
	return openAt(ctx, s, path, DefaultTail)
}

// OpenFooterAt is OpenAt for a caller that wants little more than the schema and the row count.
func OpenFooterAt(ctx context.Context, s store.Store, path string) (*File, io.Closer, error) {
	return openAt(ctx, s, path, footerTail)
}

func openAt(ctx context.Context, s store.Store, path string, tail int64) (*File, io.Closer, error) {
	source, err := s.Open(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	// On a disk a second read is cheap, and the end of a large file has few of the pages that will be wanted.
	if !store.IsRemote(path) && source.Size() > largeFile {
		tail = footerTail
	}
	file, err := Open(ctx, source, tail)
	if err != nil {
		_ = source.Close()
		return nil, nil, err
	}
	return file, fileCloser{source, file.temporaries}, nil
}

// Name is the file's location.
func (f *File) Name() string { return f.source.Name() }

// Size is the file's size in bytes.
func (f *File) Size() int64 { return f.source.Size() }

// StoredColumns is the number of columns that have pages of their own.
func (f *File) StoredColumns() int { return len(f.columns) }

// GlobalBuffers is the number of global buffers, the schema's included.
func (f *File) GlobalBuffers() int { return len(f.globals) }

// GlobalBuffer returns the read-only content of a global buffer.
func (f *File) GlobalBuffer(ctx context.Context, index int) ([]byte, error) {
	if index < 0 || index >= len(f.globals) {
		return nil, errs.Corrupt("global buffer %d is missing: the file has %d", index, len(f.globals))
	}
	return f.read(ctx, f.globals[index], new([]byte))
}
