package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/parallel"
)

const (
	// usualTail holds the first read of a Lance file, and the whole of most other files.
	usualTail = 65 << 10
	// A longer read is split, since one connection is slower than several.
	requestBytes = 8 << 20
)

// opened is what the first request brings: an object's size, and its end.
type opened struct {
	found Object
	tail  []byte
}

// objectFile is an open object.
type objectFile struct {
	object
	opened
	// open ends when the file is closed, and with it all that is being fetched ahead.
	open    context.Context
	stop    func()
	holders sync.Map // of views, to what gives back their memory
}

// OpenEnd is Open for a file of which up to that many of the last bytes will be read first.
func OpenEnd(ctx context.Context, s Store, name string, tail int64) (OpenFile, error) {
	type endOpener interface {
		OpenEnd(ctx context.Context, name string, tail int64) (OpenFile, error)
	}
	if opener, ok := s.(endOpener); ok {
		return opener.OpenEnd(ctx, name, tail)
	}
	return s.Open(ctx, name)
}

// Held returns how many of a file's last bytes can be read without a request.
func Held(file File) int64 {
	if distant, ok := file.(*objectFile); ok {
		return int64(len(distant.tail))
	}
	return 0
}

func (o object) open(ctx context.Context, tail int64) (OpenFile, error) {
	if o.key == "" {
		return nil, o.missing("open")
	}
	first, known := o.router.tails.get(o.name)
	tooShort := len(first.tail) > 0 && int64(len(first.tail)) < min(tail, first.found.Size)
	if !known || tooShort {
		o.router.tails.forget(o.name)
		err := o.try(ctx, "open", func(ctx context.Context) (err error) {
			first, err = o.requestTail(ctx, tail)
			return err
		})
		if err != nil {
			return nil, err
		}
		o.router.tails.put(o.name, first)
	}
	f := &objectFile{object: o, opened: first}
	f.open, f.stop = context.WithCancel(context.Background())
	return f, nil
}

func (o object) requestTail(ctx context.Context, length int64) (opened, error) {
	body, found, err := o.connection.Tail(ctx, o.key, length)
	if err != nil {
		return opened{}, err
	}
	if body == nil {
		return opened{found: found}, nil
	}
	defer body.Close()
	tail := make([]byte, min(found.Size, length))
	_, err = receive(body, tail, true)
	return opened{found, tail}, err
}

// receive fills dst from a response.
func receive(body io.Reader, dst []byte, last bool) (int, error) {
	n, err := io.ReadFull(body, dst)
	if err != nil {
		return n, fmt.Errorf("%w: the response broke off", ErrTransient)
	}
	if !last {
		return n, nil
	}
	// Reaching the end also frees the connection for the next request.
	if extra, _ := body.Read(make([]byte, 1)); extra > 0 {
		return 0, errors.New("the store sent more than the range that was asked for")
	}
	return n, nil
}

func (f *objectFile) Name() string     { return f.name }
func (f *objectFile) Size() int64      { return f.found.Size }
func (f *objectFile) tailStart() int64 { return f.Size() - int64(len(f.tail)) }

func (f *objectFile) onClose(view any, release func()) { f.holders.Store(view, release) }

func (f *objectFile) Close() error {
	f.stop()
	for _, release := range f.holders.Range {
		release.(func())()
	}
	return nil
}

func (f *objectFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	if offset < 0 || offset > f.Size()-int64(len(dst)) {
		return &fs.PathError{Op: "read", Path: f.name, Err: io.ErrUnexpectedEOF}
	}
	if offset+int64(len(dst)) > f.tailStart() {
		before := max(f.tailStart()-offset, 0)
		copy(dst[before:], f.tail[offset+before-f.tailStart():])
		dst = dst[:before]
	}
	if len(dst) == 0 {
		return ctx.Err()
	}
	parts := slices.Collect(slices.Chunk(dst, requestBytes))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(parts), func(_, i int) error {
		return f.fetch(ctx, offset+int64(i)*requestBytes, [][]byte{parts[i]}, func(int) {})
	})
	if err != nil {
		return err
	}
	// This is metadata that the tail was too short for, which whoever opens the file next needs too.
	if offset+int64(len(dst)) == f.tailStart() && f.Size()-offset <= mostKeptBytes {
		f.router.tails.put(f.name, opened{f.found, slices.Concat(dst, f.tail)})
	}
	return nil
}

// fetch fills pieces that follow each other in the file. It goes on from where a response broke off.
func (f *objectFile) fetch(ctx context.Context, offset int64, pieces [][]byte, filled func(piece int)) error {
	next := 0
	end := offset
	for _, piece := range pieces {
		end += int64(len(piece))
	}
	return f.try(ctx, "read", func(ctx context.Context) error {
		body, found, err := f.connection.Get(ctx, f.key, offset, end-offset)
		if err != nil {
			return err
		}
		defer body.Close()
		if found.Size != f.found.Size || found.Revision != f.found.Revision {
			return errors.New("it was replaced while it was being read")
		}
		for ; next < len(pieces); next++ {
			n, err := receive(body, pieces[next], next == len(pieces)-1)
			pieces[next] = pieces[next][n:]
			offset += int64(n)
			if err != nil {
				return err
			}
			filled(next)
		}
		return nil
	})
}
