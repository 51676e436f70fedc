package index

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// Old files have their keys in no order, so a merge sorts them. It goes through the keys in
// windows, each as wide as memory allows, and reads all keys once for each.

// keyBounds are the keys from low on and below high. Each is an array of one key, or nil for no bound.
type keyBounds struct{ low, high *array.Array }

func (b keyBounds) has(keys *array.Array, row int) bool {
	if b.low != nil && array.Compare(keys, row, b.low, 0) < 0 {
		return false
	}
	return b.high == nil || array.Compare(keys, row, b.high, 0) < 0
}

// keyPlace says where a key's set is stored.
type keyPlace struct {
	// key is a row of the window's keys.
	key   uint32
	input int32
	row   int64
}

// keyWindow has all keys of all inputs within some bounds.
type keyWindow struct {
	keyBounds
	keys   *array.Array
	places []keyPlace
}

func (w *keyWindow) size() int { return w.keys.Size() + len(w.places)*int(unsafe.Sizeof(keyPlace{})) }

func (w *keyWindow) compare(a, b keyPlace) int {
	return array.Compare(w.keys, int(a.key), w.keys, int(b.key))
}

// add takes those keys of a batch that lie within the bounds.
func (w *keyWindow) add(input int, keys *array.Array, first int64) {
	var within []uint32
	for i := range keys.Len {
		if w.has(keys, i) {
			key := uint32(w.keys.Len + len(within))
			w.places = append(w.places, keyPlace{key: key, input: int32(input), row: first + int64(i)})
			within = append(within, uint32(i))
		}
	}
	w.keys.AppendRows(keys, within)
}

// halve lowers the upper bound to the middle key, unless that would leave no key.
func (w *keyWindow) halve() {
	slices.SortFunc(w.places, w.compare)
	middle := w.places[len(w.places)/2]
	n, _ := slices.BinarySearchFunc(w.places, middle, w.compare)
	if n == 0 {
		return
	}
	w.high = w.keys.Slice(int(middle.key), int(middle.key)+1)
	w.places = w.places[:n]
	rows := make([]uint32, n)
	for i := range w.places {
		rows[i] = w.places[i].key
		w.places[i].key = uint32(i)
	}
	kept := array.New(w.keys.Type)
	kept.AppendRows(w.keys, rows)
	w.keys = kept
}

// readWindow returns the lowest keys within some bounds, sorted.
func (w *setsWriter) readWindow(ctx context.Context, bounds keyBounds) (*keyWindow, error) {
	window := &keyWindow{keyBounds: bounds, keys: array.New(w.keys.Type)}
	room := max(int(w.job.Memory.For(mem.MergedKeys)), 1<<20)
	for input, source := range w.sources {
		err := source.eachKeys(ctx, func(keys *array.Array, first int64) {
			window.add(input, keys, first)
			if window.size() > room {
				window.halve()
			}
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(window.places, window.compare)
	return window, nil
}

// addMerged takes the part's keys from several inputs, in rising order.
func (w *setsWriter) addMerged(ctx context.Context) error {
	left, err := w.boundsOfPart(ctx)
	if err != nil {
		return err
	}
	for {
		window, err := w.readWindow(ctx, left)
		if err != nil {
			return err
		}
		if err := w.addWindow(ctx, window); err != nil {
			return err
		}
		if window.high == left.high {
			return nil
		}
		left.low = window.high
	}
}

func (w *setsWriter) addWindow(ctx context.Context, window *keyWindow) error {
	for i, place := range window.places {
		set, err := w.sources[place.input].setAt(ctx, place.row)
		if err != nil {
			return err
		}
		if err := w.addOldSet(ctx, int(place.input), place.row, set); err != nil {
			return err
		}
		if i+1 == len(window.places) || window.compare(place, window.places[i+1]) != 0 {
			w.endKey(window.keys, int(place.key))
		}
	}
	return nil
}

// boundsOfPart cuts at the keys with which the parts of the largest input would start, were it rewritten alone.
// If that has its keys in order, the parts are even. If not, those keys are a sample.
func (w *setsWriter) boundsOfPart(ctx context.Context) (keyBounds, error) {
	if w.part == Whole {
		return keyBounds{}, nil
	}
	withKeys := slices.DeleteFunc(slices.Clone(w.sources), func(s *setSource) bool { return s.Rows == 0 })
	if len(withKeys) == 0 {
		return keyBounds{}, nil
	}
	largest := slices.MaxFunc(withKeys, func(a, b *setSource) int { return cmp.Compare(a.Size(), b.Size()) })
	var rows []int64
	for number := 1; number < w.part.Of; number++ {
		rows = append(rows, min(largest.firstRowOf(Part{number, w.part.Of}), largest.Rows-1))
	}
	var cuts []*array.Array
	err := largest.eachKeys(ctx, func(keys *array.Array, first int64) {
		for len(rows) > 0 && rows[0] < first+int64(keys.Len) {
			at := int(rows[0] - first)
			cuts = append(cuts, keys.Slice(at, at+1))
			rows = rows[1:]
		}
	})
	if err != nil {
		return keyBounds{}, err
	}
	slices.SortFunc(cuts, func(a, b *array.Array) int { return array.Compare(a, 0, b, 0) })
	open := []*array.Array{nil}
	cuts = slices.Concat(open, cuts, open)
	return keyBounds{low: cuts[w.part.Number], high: cuts[w.part.Number+1]}, nil
}
