package parallel

import "sync"

// Ahead opens numbered things before their turn, for work that would otherwise wait on each.
// They are taken in about rising order, in passes that do not overlap.
type Ahead[T any] struct {
	depth func(T) int
	open  func(i int) (T, error)

	mu sync.Mutex
	// These count passes.
	opened, taken []int
	waiting       map[int]func() (T, error)
}

// NewAhead takes the number of things, and a function that says how many to keep open beyond one that is taken.
func NewAhead[T any](count int, depth func(T) int, open func(i int) (T, error)) *Ahead[T] {
	return &Ahead[T]{
		depth:   depth,
		open:    open,
		opened:  make([]int, count),
		taken:   make([]int, count),
		waiting: map[int]func() (T, error){},
	}
}

// Len is the number of things.
func (a *Ahead[T]) Len() int { return len(a.opened) }

// Take returns what open does for i. It is the caller's from then on.
func (a *Ahead[T]) Take(i int) (T, error) {
	a.mu.Lock()
	pass := a.taken[i]
	a.prepare(i, pass)
	result := a.waiting[i]
	delete(a.waiting, i)
	a.taken[i]++
	a.mu.Unlock()
	thing, err := result()
	if err != nil {
		return thing, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for j, last := i+1, min(i+a.depth(thing), len(a.opened)-1); j <= last; j++ {
		if a.prepare(j, pass) {
			go a.waiting[j]() //nolint:errcheck // Take asks again
		}
	}
	return thing, nil
}

// prepare reports whether it is the first to do so for i in a pass.
func (a *Ahead[T]) prepare(i, pass int) bool {
	if a.opened[i] != pass {
		return false
	}
	a.waiting[i], a.opened[i] = sync.OnceValues(func() (T, error) { return a.open(i) }), pass+1
	return true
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
