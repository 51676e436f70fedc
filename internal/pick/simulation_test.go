package pick

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// simulation is a table whose rows have keys of one byte.
type simulation struct {
	*testing.T
	random    *rand.Rand
	options   Options
	fragments []Fragment
	keys      map[uint32][]byte
	nextID    uint32
	// cuts says that some destinations turn out too large, and are written in pieces.
	cuts bool
	// rowBytes is what a row takes in a fragment that is not sorted, and sortedRowBytes in one that is.
	rowBytes, sortedRowBytes int64
}

func keysOf(keys []byte) Keys {
	return Keys{Sorted: slices.IsSorted(keys), Low: []byte{slices.Min(keys)}, High: []byte{slices.Max(keys)}}
}

func (s *simulation) add(keys []byte, cluster string) {
	f := Fragment{ID: s.nextID, Rows: int64(len(keys)), Files: 1, Cluster: cluster, Keys: keysOf(keys)}
	f.Bytes = f.Rows * s.rowBytes
	if f.Keys.Sorted {
		f.Bytes = f.Rows * s.sortedRowBytes
	}
	s.fragments = append(s.fragments, f)
	s.keys[s.nextID] = keys
	s.nextID++
}

// appendRows adds a fragment with a few neighbouring keys, of which one is often frequent.
func (s *simulation) appendRows() {
	low, width := s.random.IntN(12), 1+s.random.IntN(3)
	keys := make([]byte, 1+s.random.IntN(25))
	for i := range keys {
		keys[i] = byte(low + s.random.IntN(width))
	}
	if s.random.IntN(2) == 0 {
		slices.Sort(keys)
	}
	s.add(keys, "")
}

// run does a job, and returns how many groups it had.
func (s *simulation) run() int {
	choice, err := Choose(s.fragments, s.options)
	if err != nil {
		s.Fatal(err)
	}
	for _, g := range choice.Groups {
		var keys []byte
		for _, id := range g.Sources {
			keys = append(keys, s.keys[id]...)
		}
		if s.options.Sort {
			slices.Sort(keys)
		}
		s.fragments = slices.DeleteFunc(s.fragments, func(f Fragment) bool { return slices.Contains(g.Sources, f.ID) })
		cluster := fmt.Sprint(s.nextID)
		for destination := range slices.Chunk(keys, int(g.DestinationRows)) {
			pieceRows := len(destination)
			if s.cuts {
				pieceRows = 1 + s.random.IntN(2*pieceRows)
			}
			for piece := range slices.Chunk(destination, pieceRows) {
				s.add(piece, cluster)
			}
		}
	}
	return len(choice.Groups)
}

func (s *simulation) checkSorted() {
	for i, a := range s.fragments {
		overlaps := func(b Fragment) bool { return a.Keys.Low[0] < b.Keys.High[0] && b.Keys.Low[0] < a.Keys.High[0] }
		if !a.Keys.Sorted || slices.ContainsFunc(s.fragments[:i], overlaps) {
			s.Fatalf("fragment %d is unsorted or overlaps another: %+v", a.ID, s.fragments)
		}
	}
}

func (s *simulation) checkNotJoined() {
	for i, f := range s.fragments[1:] {
		before := s.fragments[i]
		if f.Cluster+before.Cluster != "" && max(f.Rows, before.Rows) < s.options.StockRows {
			s.Fatalf("stock compaction would rewrite fragment %d: %+v", f.ID, s.fragments)
		}
	}
}

func TestAJobLeavesNothingForTheNextOrForStockCompaction(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		cuts    bool
	}{
		"sort":           {Options{Goal: ByKey, Sort: true, KeysKnown: true, TargetRows: 10, StockRows: 10}, false},
		"sort with cuts": {Options{Goal: ByKey, Sort: true, KeysKnown: true, TargetRows: 10}, true},
		"compaction":     {Options{Goal: Compact, TargetRows: 10, StockRows: 10}, false},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(300) {
				s := &simulation{T: t, options: c.options, cuts: c.cuts, keys: map[uint32][]byte{}}
				s.random = rand.New(rand.NewPCG(seed, 0))
				for night := range 8 {
					for range 1 + s.random.IntN(3) {
						s.appendRows()
					}
					s.run()
					s.checkNotJoined()
					if c.options.Sort {
						s.checkSorted()
					}
					before := slices.Clone(s.fragments)
					if s.run() > 0 {
						t.Fatalf("seed %d, night %d: a second run moves some of %+v", seed, night, before)
					}
				}
			}
		})
	}
}
