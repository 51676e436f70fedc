package pick

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// deleteRows takes a row out of about a third of the fragments.
func (s *simulation) deleteRows() {
	for i, f := range s.fragments {
		keys := s.keys[f.ID]
		if len(keys) < 2 || s.random.IntN(3) > 0 {
			continue
		}
		at := s.random.IntN(len(keys))
		s.keys[f.ID] = slices.Delete(slices.Clone(keys), at, at+1)
		s.fragments[i].Deleted++
		s.fragments[i].Keys = keysOf(s.keys[f.ID])
	}
}

// stockBins returns what Lance 15 would rewrite. It does not use the picker's idea of that.
func (s *simulation) stockBins() (bins [][]Fragment) {
	var bin []Fragment
	endBin := func() {
		if len(bin) > 1 || len(bin) == 1 && 10*bin[0].Deleted > bin[0].Rows {
			bins = append(bins, bin)
		}
		bin = nil
	}
	for _, f := range s.fragments {
		if f.Deleted == 0 && f.Bytes >= s.options.StockBytes {
			endBin()
		} else {
			bin = append(bin, f)
		}
	}
	endBin()
	return bins
}

// compact runs stock compaction, which ends a file at the table's limit, and reports whether it rewrote rows.
func (s *simulation) compact() bool {
	bins := s.stockBins()
	for _, bin := range bins {
		var keys []byte
		for _, f := range bin {
			keys = append(keys, s.keys[f.ID]...)
			s.fragments = slices.DeleteFunc(s.fragments, func(other Fragment) bool { return other.ID == f.ID })
		}
		for piece := range slices.Chunk(keys, int(divideUp(s.options.TargetBytes, s.sortedRowBytes))) {
			s.add(piece, "")
			s.fragments[len(s.fragments)-1].Compacted = true
		}
	}
	return len(bins) > 0
}

// runTwice does a job, checks that a second has nothing to do, and reports whether the first had.
func (s *simulation) runTwice(when string) bool {
	groups := s.run()
	before := slices.Clone(s.fragments)
	if s.run() > 0 {
		s.Fatalf("%s: a second run moves some of %+v", when, before)
	}
	return groups > 0
}

// change is a day's work on the table.
func (s *simulation) change() {
	s.deleteRows()
	for range s.random.IntN(3) {
		s.appendRows()
		for i := range s.fragments {
			s.fragments[i].Compacted = false
		}
	}
}

// forEachByteLimit starts tables with a limit of about 16 rows, so that one deleted row is under a tenth.
func forEachByteLimit(t *testing.T, test func(s *simulation, seed uint64)) {
	options := Options{
		Goal: ByKey, Sort: true, KeysKnown: true,
		TargetRows: 1000, StockRows: 1000, TargetBytes: 1600, StockBytes: 1200,
	}
	for name, sortedRowBytes := range map[string]int64{"as planned": 100, "smaller once sorted": 80} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(200) {
				s := &simulation{T: t, options: options, keys: map[uint32][]byte{}}
				s.random = rand.New(rand.NewPCG(seed, 0))
				s.rowBytes = 100
				s.sortedRowBytes = sortedRowBytes
				for liveRows(s.fragments) < 80 {
					s.appendRows()
				}
				test(s, seed)
			}
		})
	}
}

func TestASecondSortHasNothingToDoUnderAByteLimit(t *testing.T) {
	forEachByteLimit(t, func(s *simulation, seed uint64) {
		for night := range 6 {
			s.runTwice(fmt.Sprintf("seed %d, night %d", seed, night))
			s.change()
		}
	})
}

func TestTakingTurnsWithStockCompactionEndsUnderAByteLimit(t *testing.T) {
	forEachByteLimit(t, func(s *simulation, seed uint64) {
		mostRepairs := 1
		if s.sortedRowBytes < s.rowBytes {
			mostRepairs = 2 // a repair may be planned from unsorted rows too, and so come out small
		}
		for night := range 6 {
			when := fmt.Sprintf("seed %d, night %d", seed, night)
			s.runTwice(when)
			repairs := 0
			for s.compact() {
				if s.runTwice(when) {
					repairs++
				}
				if repairs > mostRepairs {
					s.Fatalf("%s: the sort undoes stock compaction %d times: %+v", when, repairs, s.fragments)
				}
			}
			s.checkSorted()
			s.change()
		}
	})
}
