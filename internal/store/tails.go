package store

import (
	"slices"
	"strings"
	"sync"
)

// mostKeptBytes is the longest tail that is kept although no Open asked for it.
const mostKeptBytes = 1 << 20

// tails keeps the ends of files that never change, so that opening one again takes no request.
// Once it is full it keeps what it has: a job passes over its files in a circle.
type tails struct {
	mu      sync.Mutex
	folders []string
	byName  map[string]opened
	room    int64
}

// Unchanging tells a store that no file in some folders is ever replaced. Opening one may then
// succeed after another process has deleted it, until its folder is listed; Size always asks.
func Unchanging(s Store, folders ...string) {
	if r, ok := s.(*Router); ok {
		r.tails.mu.Lock()
		defer r.tails.mu.Unlock()
		for _, folder := range folders {
			folder = Join(folder)
			if !slices.Contains(r.tails.folders, folder) {
				r.tails.folders = append(r.tails.folders, folder)
			}
		}
	}
}

// Remember spares the request to read an unchanging file that the caller has just written.
func Remember(s Store, name string, content []byte) {
	if r, ok := s.(*Router); ok && IsRemote(name) && len(content) <= mostKeptBytes {
		r.tails.put(name, opened{Object{Size: int64(len(content))}, content})
	}
}

func (t *tails) get(name string) (opened, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept, ok := t.byName[name]
	return kept, ok
}

func (o opened) cost() int64 { return int64(len(o.tail)) + 512 }

// put takes the place of a shorter tail.
func (t *tails) put(name string, file opened) {
	t.mu.Lock()
	defer t.mu.Unlock()
	added := file.cost()
	if kept, known := t.byName[name]; known {
		added -= kept.cost()
	}
	unchanging := slices.ContainsFunc(t.folders, func(folder string) bool { return strings.HasPrefix(name, folder) })
	if unchanging && added > 0 && added <= t.room {
		t.byName[name] = file
		t.room -= added
	}
}

func (t *tails) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(name)
}

func (t *tails) drop(name string) {
	if kept, ok := t.byName[name]; ok {
		t.room += kept.cost()
		delete(t.byName, name)
	}
}

// keepListed forgets what a folder no longer holds. The names are sorted.
func (t *tails) keepListed(folder string, names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	folder = Join(folder)
	if !slices.Contains(t.folders, folder) {
		return
	}
	for location := range t.byName {
		if below, inside := strings.CutPrefix(location, folder); inside {
			name, _, _ := strings.Cut(below, "/")
			if _, listed := slices.BinarySearch(names, name); !listed {
				t.drop(location)
			}
		}
	}
}
