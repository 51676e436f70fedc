package numfile

import (
	"context"
	"io"
	"os"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// open returns the input, which the caller closes. A local path may be a pipe.
func (in Input) open(ctx context.Context) (io.Reader, io.Closer, error) {
	if in.Path == "-" {
		return in.Stdin, io.NopCloser(nil), nil
	}
	if in.Store == nil || !store.IsRemote(in.Path) {
		path, err := store.LocalPath(in.Path)
		if err != nil {
			return nil, nil, err
		}
		file, err := os.Open(path)
		return file, file, err
	}
	file, err := in.Store.Open(ctx, in.Path)
	if err != nil {
		return nil, nil, err
	}
	return io.NewSectionReader(fileAt{ctx, store.Cached(file)}, 0, file.Size()), file, nil
}

// fileAt is for an io.SectionReader, which asks for nothing past the end.
type fileAt struct {
	ctx  context.Context
	file store.File
}

func (f fileAt) ReadAt(dst []byte, offset int64) (int, error) {
	if err := f.file.ReadRange(f.ctx, dst, offset); err != nil {
		return 0, err
	}
	return len(dst), nil
}

// wholeFile returns a stream that can be read at random, or else nil.
func wholeFile(stream io.Reader) *io.SectionReader {
	switch file := stream.(type) {
	case *io.SectionReader:
		if isAtStart(file) {
			return io.NewSectionReader(file, 0, file.Size())
		}
	case *os.File:
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return nil
		}
		if isAtStart(file) {
			return io.NewSectionReader(file, 0, info.Size())
		}
	}
	return nil
}

func isAtStart(file io.Seeker) bool {
	at, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return false
	}
	return at == 0
}

// withRandomAccess calls read on file, or if that is nil on a temporary copy of stream.
func withRandomAccess(file *io.SectionReader, stream io.Reader, read func(*io.SectionReader) error) error {
	if file != nil {
		return read(file)
	}
	copied, err := store.ScratchFile()
	if err != nil {
		return err
	}
	defer copied.Close()
	size, err := io.Copy(copied, stream)
	if err != nil {
		return err
	}
	return read(io.NewSectionReader(copied, 0, size))
}

// boundedReader keeps a small compressed file from filling the disk with its temporary copy.
type boundedReader struct {
	plain  io.Reader
	packed *progressReader
	done   int64
}

func (b *boundedReader) Read(dst []byte) (int, error) {
	const always, mostRatio = 256 << 20, 200
	n, err := b.plain.Read(dst)
	b.done += int64(n)
	if b.done > always && b.done > mostRatio*b.packed.done.Load() {
		return n, errs.Unsupported("it unpacks to more than 256 MiB at over %d to 1, "+
			"which is the limit for a compressed Parquet or Arrow file; unpack it first", mostRatio)
	}
	return n, err
}
