package mapfile

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// mostIdleParts is how many parts stay open while no block of theirs is being read.
const mostIdleParts = 16

// openParts is shared by all maps, since the limit on open files is the process's.
var openParts = partPool{open: map[partKey]*openPart{}}

type partKey struct {
	owner *partedMap
	index int
}

// openPart is a part's file, and by label the rows of the parts before it.
type openPart struct {
	// opening is a lock that can be waited for with a context. It guards the next two fields until they are set.
	opening chan struct{}
	file    *file
	before  []uint32

	// These are guarded by the pool's lock.
	key   partKey
	users int
}

// partPool keeps the parts that are being read, and a few that were read last.
type partPool struct {
	mu   sync.Mutex
	open map[partKey]*openPart
	idle []*openPart // the oldest first
}

// use returns a part's entry, which is new if it has none, with one more user.
func (p *partPool) use(key partKey) *openPart {
	p.mu.Lock()
	defer p.mu.Unlock()
	part := p.open[key]
	if part == nil {
		part = &openPart{key: key, opening: make(chan struct{}, 1)}
		p.open[key] = part
	}
	if at := slices.Index(p.idle, part); at >= 0 {
		p.idle = slices.Delete(p.idle, at, at+1)
	}
	part.users++
	return part
}

// acquire returns a part that stays open until it is released. Of several goroutines, only one calls open.
// A failure is not kept, since it may be that of the caller's context.
func (p *partPool) acquire(ctx context.Context, key partKey, open func() (*file, []uint32, error)) (*openPart, error) {
	part := p.use(key)
	if err := part.ensureOpen(ctx, open); err != nil {
		p.release(part)
		return nil, err
	}
	return part, nil
}

func (part *openPart) ensureOpen(ctx context.Context, open func() (*file, []uint32, error)) (err error) {
	select {
	case part.opening <- struct{}{}:
		defer func() { <-part.opening }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if part.file == nil {
		part.file, part.before, err = open()
	}
	return err
}

// adopt takes a part that is open already, and that nobody can have asked for yet.
func (p *partPool) adopt(key partKey, f *file, before []uint32) {
	part := p.use(key)
	part.file, part.before = f, before
	p.release(part)
}

func (p *partPool) release(part *openPart) {
	p.mu.Lock()
	defer p.mu.Unlock()
	part.users--
	if part.users > 0 {
		return
	}
	p.idle = append(p.idle, part)
	if len(p.idle) > mostIdleParts {
		_ = p.drop(0) // it was only read
	}
}

// drop closes an idle part.
func (p *partPool) drop(at int) error {
	part := p.idle[at]
	p.idle = slices.Delete(p.idle, at, at+1)
	delete(p.open, part.key)
	if part.file == nil {
		return nil
	}
	return part.file.Close()
}

// closeAll closes the parts of a map, which nobody may be reading.
func (p *partPool) closeAll(owner *partedMap) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for at := len(p.idle) - 1; at >= 0; at-- {
		if p.idle[at].key.owner == owner {
			err = errors.Join(err, p.drop(at))
		}
	}
	return err
}
