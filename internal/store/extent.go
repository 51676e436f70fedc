package store

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	extentBytes = 1 << 20
	// Extents share a request up to this length, and across gaps that cost less than another request.
	mergedBytes = 4 << 20
	gapBytes    = 64 << 10
)

// buffers has a pool for each power of two up to extentBytes.
var buffers [21]sync.Pool

// extent is a range of a file that has been asked for ahead of its use.
type extent struct {
	Range
	file   *objectFile
	budget *budget
	buffer *[]byte
	// users counts the request that fills it too. The last one frees the buffer.
	users atomic.Int32
	ready chan struct{}
	err   error
}

func sizeClass(size int64) int { return bits.Len64(uint64(max(size, 4<<10) - 1)) }

func bufferBytes(r Range) int64 { return 1 << sizeClass(r.Size) }

// newExtent returns nil if the budget has no room. The caller passes it to load, and releases it.
func (f *objectFile) newExtent(where Range, from *budget) *extent {
	class := sizeClass(where.Size)
	if !from.take(1 << class) {
		return nil
	}
	e := &extent{Range: where, file: f, budget: from, ready: make(chan struct{})}
	e.buffer, _ = buffers[class].Get().(*[]byte)
	if e.buffer == nil {
		e.buffer = new(make([]byte, 1<<class))
	}
	e.users.Store(2)
	return e
}

func (e *extent) release() {
	if e.users.Add(-1) == 0 {
		e.budget.give(int64(len(*e.buffer)))
		buffers[sizeClass(e.Size)].Put(e.buffer)
	}
}

// read waits for the extent, and copies from an offset in the file as much as it has of dst.
func (e *extent) read(ctx context.Context, dst []byte, offset int64) (int, error) {
	dst = dst[:min(int64(len(dst)), e.end()-offset)]
	select {
	case <-e.ready:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// The context that ended was that of the reader who asked first.
	if errors.Is(e.err, context.Canceled) || errors.Is(e.err, context.DeadlineExceeded) {
		return len(dst), e.file.ReadRange(ctx, dst, offset)
	}
	if e.err != nil {
		return 0, e.err
	}
	return copy(dst, (*e.buffer)[offset-e.Offset:]), nil
}

// load starts to fill extents, with one request for each run of neighbours.
func load(ctx context.Context, extents []*extent) {
	slices.SortFunc(extents, func(a, b *extent) int {
		return cmp.Or(cmp.Compare(a.file.name, b.file.name), cmp.Compare(a.Offset, b.Offset))
	})
	for len(extents) > 0 {
		n := runLength(extents)
		go extents[0].file.fill(ctx, extents[:n])
		extents = extents[n:]
	}
}

// runLength returns how many of the first extents can share a request.
func runLength(extents []*extent) int {
	first := extents[0]
	for n := 1; n < len(extents); n++ {
		next := extents[n]
		gap := next.Offset - extents[n-1].end()
		if next.file != first.file || gap < 0 || gap > gapBytes || next.end()-first.Offset > mergedBytes {
			return n
		}
	}
	return len(extents)
}

// fill hands over each extent as soon as it has arrived.
func (f *objectFile) fill(ctx context.Context, run []*extent) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(f.open, cancel)
	defer stop()
	// Each extent has two pieces: the gap before it, which is thrown away, and its own bytes.
	var pieces [][]byte
	var gaps []byte
	for i, e := range run {
		gap := 0
		if i > 0 {
			gap = int(e.Offset - run[i-1].end())
		}
		gaps = slices.Grow(gaps, gap)
		pieces = append(pieces, gaps[:gap], (*e.buffer)[:e.Size])
	}
	finish := func(err error) {
		run[0].err = err
		close(run[0].ready)
		run[0].release()
		run = run[1:]
	}
	err := f.fetch(ctx, run[0].Offset, pieces, func(piece int) {
		if piece%2 == 1 {
			finish(nil)
		}
	})
	for len(run) > 0 {
		finish(err)
	}
}
