package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/rowremap/remap/internal/parallel"
)

const (
	// usualTail holds the metadata of most Lance files, and the whole of most other files.
	usualTail = 128 << 10
	// A longer read is split, since one connection is slower than several.
	requestBytes = 8 << 20
)

// objectFile is an open object. The request that learns its size brings its end as well.
type objectFile struct {
	object
	found Object
	tail  []byte
}

func (o object) open(ctx context.Context, tail int64) (OpenFile, error) {
	if o.key == "" {
		return nil, o.missing("open")
	}
	f := &objectFile{object: o}
	err := o.try(ctx, "open", func(ctx context.Context) error {
		body, found, err := o.connection.Tail(ctx, o.key, tail)
		if f.found, f.tail = found, nil; err != nil || body == nil {
			return err
		}
		f.tail = make([]byte, min(found.Size, tail))
		_, err = drain(body, f.tail)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// drain fills dst from a response, and closes that.
func drain(body io.ReadCloser, dst []byte) (int, error) {
	defer body.Close()
	n, err := io.ReadFull(body, dst)
	if err != nil {
		return n, fmt.Errorf("%w: the response broke off after %d of %d bytes", ErrTransient, n, len(dst))
	}
	// Reaching the end also frees the connection for the next request.
	if extra, _ := body.Read(make([]byte, 1)); extra > 0 {
		return 0, errors.New("the store sent more than the range that was asked for")
	}
	return n, nil
}

func (f *objectFile) Name() string { return f.name }
func (f *objectFile) Size() int64  { return f.found.Size }
func (f *objectFile) Close() error { return nil }

func (f *objectFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	if offset < 0 || offset > f.Size()-int64(len(dst)) {
		return &fs.PathError{Op: "read", Path: f.name, Err: io.ErrUnexpectedEOF}
	}
	if tailStart := f.Size() - int64(len(f.tail)); offset+int64(len(dst)) > tailStart {
		ahead := max(tailStart-offset, 0)
		copy(dst[ahead:], f.tail[offset+ahead-tailStart:])
		dst = dst[:ahead]
	}
	return parallel.Do(ctx, parallel.Waiting, (len(dst)+requestBytes-1)/requestBytes, func(_, i int) error {
		return f.fetch(ctx, dst[i*requestBytes:min((i+1)*requestBytes, len(dst))], offset+int64(i)*requestBytes)
	})
}

// fetch goes on from where a response broke off.
func (f *objectFile) fetch(ctx context.Context, dst []byte, offset int64) error {
	return f.try(ctx, "read", func(ctx context.Context) error {
		body, found, err := f.connection.Get(ctx, f.key, offset, int64(len(dst)))
		if err != nil {
			return err
		} else if found.Size != f.found.Size || found.Revision != f.found.Revision {
			_ = body.Close()
			return errors.New("it was replaced while it was being read")
		}
		n, err := drain(body, dst)
		dst, offset = dst[n:], offset+int64(n)
		return err
	})
}
