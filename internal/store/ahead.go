package store

import (
	"context"
	"math"
	"sort"
	"sync"
)

// Range is some bytes of a file.
type Range struct{ Offset, Size int64 }

func (r Range) end() int64 { return r.Offset + r.Size }

// Distant reports whether each read of a file costs a round trip.
func Distant(file File) bool {
	_, distant := file.(*objectFile)
	return distant
}

// Ahead is one goroutine's view of a distant file, whose reads it has announced. It fetches
// them before they are due. Any other read works too, and costs a request.
type Ahead struct {
	*objectFile
	mu    sync.Mutex // for Close, which the file calls
	paths []*Path
}

// NewAhead returns nil unless the file is Distant.
func NewAhead(file File) *Ahead {
	if distant, ok := file.(*objectFile); ok {
		return &Ahead{objectFile: distant}
	}
	return nil
}

// Path is ranges that will be read one after the other.
type Path struct {
	view  *Ahead
	steps []Range
	// held has the extents of the steps from at on.
	held []*extent
	at   int
	// limit is the offset from which on nothing is fetched before it is asked for.
	limit int64
	// wish is the window that the path would like, while it is active.
	wish int64
	// trust is the most extents that it holds. It grows while steps are read in turn, and a leap ends it.
	trust  int
	latest int // the step that was read last
}

// The most that a path holds. It is enough for 1 GB a second if a request takes 50 ms.
const windowExtents = 64

// Follow announces ranges in rising order. Within one of up to 1 MiB, reads may come in any order.
func (a *Ahead) Follow(ranges []Range) *Path {
	p := &Path{view: a, limit: math.MaxInt64, trust: 1}
	var reached int64
	for _, r := range ranges {
		if r.Offset < reached || r.Size < 0 || r.Size > a.Size()-r.Offset {
			continue
		}
		for offset := r.Offset; offset < min(r.end(), a.tailStart()); offset += extentBytes {
			p.steps = append(p.steps, Range{offset, min(extentBytes, r.end()-offset)})
		}
		reached = r.end()
	}
	a.paths = append(a.paths, p)
	return p
}

// Between says that only the part of the path between two offsets is likely to be read, and all of it if sure is set.
func (p *Path) Between(from, to int64, sure bool) {
	p.view.mu.Lock()
	defer p.view.mu.Unlock()
	p.limit = to
	p.moveTo(p.find(from))
	p.latest = p.at
	if sure {
		p.trust = windowExtents
	}
}

// Start begins to fetch for several views at once, so that neighbouring columns share requests.
func Start(ctx context.Context, views ...*Ahead) {
	// All count as active before any takes its share of the budget.
	for _, a := range views {
		a.eachPath(func(p *Path) { p.setActive(p.hasWork()) })
	}
	var wanted []*extent
	for _, a := range views {
		a.eachPath(func(p *Path) {
			if p.wish > 0 {
				wanted = p.extend(wanted)
			}
		})
	}
	load(ctx, wanted)
}

// eachPath holds the view's lock.
func (a *Ahead) eachPath(visit func(*Path)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.paths {
		visit(p)
	}
}

// hasWork reports whether the path has a step left below its limit.
func (p *Path) hasWork() bool { return p.at < len(p.steps) && p.steps[p.at].Offset < p.limit }

// find returns the first step that ends after an offset.
func (p *Path) find(offset int64) int {
	return sort.Search(len(p.steps), func(i int) bool { return p.steps[i].end() > offset })
}

func (p *Path) moveTo(step int) {
	passed := step - p.at
	if passed < 0 || passed > len(p.held) {
		passed = len(p.held)
	}
	for _, e := range p.held[:passed] {
		e.release()
	}
	p.held = p.held[passed:]
	p.at = step
}

// setActive enters the path among those that share the budget. Each gets a part in proportion to
// what it has to read, as columns that are read side by side go through their bytes at that rate.
func (p *Path) setActive(active bool) {
	if !active {
		p.view.router.wished.Add(-p.wish)
		p.wish = 0
		return
	}
	if p.wish > 0 {
		return
	}
	for i, step := range p.steps[p.at:min(p.at+windowExtents, len(p.steps))] {
		if i == 0 || step.Offset < p.limit {
			p.wish += bufferBytes(step)
		}
	}
	p.view.router.wished.Add(p.wish)
	p.view.onClose(p.view, p.view.Rest)
}

// extend appends the extents that it adds to the window. It waits until a good part of that is
// empty, so that they make long requests.
func (p *Path) extend(wanted []*extent) []*extent {
	router := p.view.router
	granted := min(float64(router.reading.total)/float64(router.wished.Load()), 1)
	window := int64(float64(p.wish) * granted)
	var held int64
	for _, e := range p.held {
		held += bufferBytes(e.Range)
	}
	if window-held < min(window/2, 2*mergedBytes) || len(p.held) > p.trust*7/8 {
		return wanted
	}
	for _, step := range p.steps[p.at+len(p.held):] {
		held += bufferBytes(step)
		isFull := held > window || len(p.held) >= p.trust || step.Offset >= p.limit
		if isFull && len(p.held) > 0 {
			break
		}
		e := p.view.newExtent(step, &router.reading)
		if e == nil {
			break
		}
		p.held = append(p.held, e)
		wanted = append(wanted, e)
	}
	return wanted
}

// extentAt returns nil for an offset that is on no path, or if there is no memory.
func (a *Ahead) extentAt(ctx context.Context, offset int64) *extent {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.paths {
		step := p.find(offset)
		if step == len(p.steps) || p.steps[step].Offset > offset {
			continue
		}
		if step < p.at || step > p.at+len(p.held) {
			p.trust = 1
		} else if step == p.latest+1 {
			p.trust = min(4*p.trust, windowExtents)
		}
		p.latest = step
		// The step before stays, since a batch starts with the chunk that the last one ended in.
		if step > p.at && step-p.at < len(p.held) {
			p.moveTo(step - 1)
		} else {
			p.moveTo(step)
		}
		p.setActive(true)
		load(ctx, p.extend(nil))
		if step-p.at < len(p.held) {
			p.held[step-p.at].users.Add(1)
			return p.held[step-p.at]
		}
	}
	return nil
}

// ReadRange implements File.
func (a *Ahead) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	return a.readThrough(ctx, dst, offset, a.extentAt)
}

// Rest gives back the view's memory, until it is read again.
func (a *Ahead) Rest() {
	a.eachPath(func(p *Path) {
		p.moveTo(len(p.steps))
		p.setActive(false)
	})
}

// readThrough reads from the extents that find returns, and straight from the store once it returns nil.
func (f *objectFile) readThrough(
	ctx context.Context, dst []byte, offset int64, find func(context.Context, int64) *extent,
) error {
	for len(dst) > 0 && offset >= 0 && offset < f.tailStart() {
		e := find(ctx, offset)
		if e == nil {
			break
		}
		n, err := e.read(ctx, dst, offset)
		e.release()
		if err != nil {
			return err
		}
		dst = dst[n:]
		offset += int64(n)
	}
	return f.ReadRange(ctx, dst, offset)
}

// InOrder returns a view of a file for one goroutine that will read some ranges, in rising order.
func InOrder(ctx context.Context, file File, ranges ...Range) File {
	a := NewAhead(file)
	if a == nil {
		return file
	}
	a.Follow(ranges).Between(0, math.MaxInt64, true)
	Start(ctx, a)
	return a
}
