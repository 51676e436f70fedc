package parallel

import "sync"

// Ahead opens numbered things before their turn, for work that would otherwise wait on each.
// They are taken in about rising order, in passes that do not overlap.
type Ahead[T any] struct {
	depth int
	open  func(i int) (T, error)

	mu sync.Mutex
	// These count passes.
	opened, taken []int
	waiting       map[int]func() (T, error)
}

// NewAhead keeps up to depth of count things open beyond those that were taken.
func NewAhead[T any](count, depth int, open func(i int) (T, error)) *Ahead[T] {
	return &Ahead[T]{depth: depth, open: open, opened: make([]int, count), taken: make([]int, count), waiting: map[int]func() (T, error){}}
}

// Take returns what open does for i. It is the caller's from then on.
func (a *Ahead[T]) Take(i int) (T, error) {
	a.mu.Lock()
	for j := i; j <= i+a.depth && j < len(a.opened); j++ {
		if a.opened[j] == a.taken[i] {
			result := sync.OnceValues(func() (T, error) { return a.open(j) })
			if a.waiting[j], a.opened[j] = result, a.opened[j]+1; j > i {
				go result() //nolint:errcheck // Take asks again
			}
		}
	}
	result := a.waiting[i]
	delete(a.waiting, i)
	a.taken[i]++
	a.mu.Unlock()
	return result()
}

// Close hands discard what was opened and never taken.
func (a *Ahead[T]) Close(discard func(T)) {
	for _, result := range a.waiting {
		if thing, err := result(); err == nil {
			discard(thing)
		}
	}
	clear(a.waiting)
}
