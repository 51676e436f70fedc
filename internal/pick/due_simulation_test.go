package pick

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

const simulatedRowBytes = 100

// livingTable is a simulated table under a policy.
type livingTable struct {
	*testing.T
	random    *rand.Rand
	policy    Policy
	fragments []Fragment
	keys      map[uint32][]uint32
	nextID    uint32
	// appended and written count rows.
	appended, written int
}

func newLivingTable(t *testing.T, targetRows int64) *livingTable {
	options := Options{Goal: ByKey, Sort: true, TargetRows: targetRows}
	return &livingTable{
		T: t, random: rand.New(rand.NewPCG(1, 2)), keys: map[uint32][]uint32{},
		policy: Policy{Options: options, Limits: options, MaxDepth: 4},
	}
}

func (l *livingTable) setBudget(rows int64) {
	l.policy.Budget = rows * simulatedRowBytes
	l.policy.TargetBytes = l.policy.Budget / FragmentsPerBudget
}

func (l *livingTable) add(keys []uint32, cluster string) {
	bounds := Keys{
		Sorted: slices.IsSorted(keys),
		Low:    binary.BigEndian.AppendUint32(nil, slices.Min(keys)),
		High:   binary.BigEndian.AppendUint32(nil, slices.Max(keys)),
	}
	rows := int64(len(keys))
	l.fragments = append(l.fragments,
		Fragment{ID: l.nextID, Rows: rows, Bytes: rows * simulatedRowBytes, Files: 1, Cluster: cluster, Keys: bounds})
	l.keys[l.nextID] = keys
	l.nextID++
}

func (l *livingTable) appendRows(rows int, key func() uint32) {
	keys := make([]uint32, rows)
	for i := range keys {
		keys[i] = key()
	}
	l.add(keys, "")
	l.appended += rows
}

// maintain does one run, and returns the rows that it wrote.
func (l *livingTable) maintain() int {
	before := l.written
	room := l.policy.Budget
	for round := 0; ; round++ {
		pieces := Due(l.fragments, l.policy, room).Pieces
		if len(pieces) == 0 {
			return l.written - before
		}
		if round == 8 {
			l.Fatalf("a run does not end: %+v", pieces)
		}
		for _, piece := range pieces {
			l.do(piece)
			room -= piece.LiveRows * simulatedRowBytes
		}
	}
}

func (l *livingTable) do(piece Piece) {
	choice, err := Given(l.fragments, piece, l.policy.Options)
	if err != nil {
		l.Fatal(err)
	}
	for _, g := range choice.Groups {
		var keys []uint32
		for _, id := range g.Sources {
			keys = append(keys, l.keys[id]...)
			delete(l.keys, id)
		}
		if l.policy.Sort {
			slices.Sort(keys)
		}
		l.fragments = slices.DeleteFunc(l.fragments, func(f Fragment) bool { return l.keys[f.ID] == nil })
		cluster := fmt.Sprint(l.nextID)
		for destination := range slices.Chunk(keys, int(g.DestinationRows)) {
			l.add(destination, cluster)
		}
		l.written += len(keys)
	}
}

// depth counts from the rows, and shares nothing with the picker.
func (l *livingTable) depth() (worst int) {
	for _, keys := range l.keys {
		if !slices.IsSorted(keys) {
			l.Fatal("a fragment is not sorted")
		}
		overlapping := 0
		for _, other := range l.keys {
			if other[0] <= keys[0] && keys[0] < other[len(other)-1] {
				overlapping++
			}
		}
		worst = max(worst, overlapping)
	}
	return worst
}

func TestNightsKeepTheDepthAndWriteLittle(t *testing.T) {
	anywhere := func(r *rand.Rand, _ int) uint32 { return r.Uint32() }
	growing := func(r *rand.Rand, night int) uint32 { return uint32(night<<16 + r.IntN(1<<16)) }
	equal := func(*rand.Rand) int { return 100 }
	for _, c := range []struct {
		name       string
		nights     int
		targetRows int64
		rows       func(*rand.Rand) int
		key        func(r *rand.Rand, night int) uint32
		mostWrites float64
	}{
		{"100 equal appends", 100, 1 << 20, equal, anywhere, 4},
		{"the same in many fragments", 100, 250, equal, anywhere, 4.5},
		{"1000 equal appends", 1000, 1 << 20, equal, anywhere, 8.5},
		{"the same in many fragments", 1000, 2000, equal, anywhere, 10},
		{"a growing key", 100, 100, equal, growing, 1},
		{"a growing key in small appends", 300, 10_000, equal, growing, 5},
		{"sizes that vary a hundredfold", 100, 2000, func(r *rand.Rand) int {
			return int(10 * math.Pow(100, r.Float64()))
		}, anywhere, 6},
		{"some appends of one row", 100, 2000, func(r *rand.Rand) int { return 1 + 99*min(r.IntN(5), 1) }, anywhere, 6},
		{"a hot key", 100, 250, equal, func(r *rand.Rand, _ int) uint32 {
			return []uint32{1 << 31, r.Uint32()}[r.IntN(2)]
		}, 5},
		{"ten keys", 100, 250, equal, func(r *rand.Rand, _ int) uint32 { return r.Uint32N(10) }, 5},
		{"late rows", 100, 100, equal, func(r *rand.Rand, night int) uint32 {
			if r.IntN(20) == 0 {
				night = r.IntN(night + 1)
			}
			return growing(r, night)
		}, 5},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLivingTable(t, c.targetRows)
			for night := range c.nights {
				l.appendRows(c.rows(l.random), func() uint32 { return c.key(l.random, night) })
				l.maintain()
				if depth := l.depth(); depth > l.policy.MaxDepth {
					t.Fatalf("night %d: the depth is %d", night, depth)
				}
			}
			writes := float64(l.written) / float64(l.appended)
			t.Logf("each row was written %.2f times, and there are %d fragments", writes, len(l.fragments))
			if writes > c.mostWrites {
				t.Errorf("each row was written %.2f times, expected at most %v", writes, c.mostWrites)
			}
			if most := 2*l.appended/int(c.targetRows) + 12; len(l.fragments) > most {
				t.Errorf("%d fragments, expected at most %d", len(l.fragments), most)
			}
		})
	}
}

func TestRunsWithinABudgetConverge(t *testing.T) {
	for _, c := range []struct{ fragments, budgetRows, maxDepth, mostWrites int }{
		{10, 2500, 4, 2}, {10, 1200, 1, 4}, {20, 4000, 1, 3}, {100, 8000, 4, 3}, {100, 3000, 1, 5},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			l := newLivingTable(t, 1<<20)
			l.policy.MaxDepth = c.maxDepth
			l.setBudget(int64(c.budgetRows))
			for range c.fragments {
				l.appendRows(1000, l.random.Uint32)
			}
			for !Due(l.fragments, l.policy, l.policy.Budget).IsEmpty() {
				written := l.maintain()
				if written == 0 || written > c.budgetRows || l.written > c.mostWrites*l.appended {
					t.Fatalf("a run wrote %d rows, and all runs %d of %d", written, l.written, l.appended)
				}
			}
			t.Logf("each row was written %.2f times", float64(l.written)/float64(l.appended))
			if depth := l.depth(); depth > c.maxDepth {
				t.Errorf("the depth is %d", depth)
			}
		})
	}
}

func TestAnyTableReachesItsPolicy(t *testing.T) {
	for seed := range uint64(200) {
		l := newLivingTable(t, 40)
		l.random = rand.New(rand.NewPCG(seed, 0))
		l.policy.MaxDepth = 1 + l.random.IntN(4)
		if seed%2 == 0 {
			l.setBudget(int64(110 + l.random.IntN(300)))
		}
		keys := uint32(2 + l.random.IntN(1<<l.random.IntN(12)))
		for range 6 {
			for range 1 + l.random.IntN(8) {
				low := l.random.Uint32N(keys)
				width := 1 + l.random.Uint32N(keys-low)
				l.appendRows(1+l.random.IntN(100), func() uint32 { return low + l.random.Uint32N(width) })
			}
			for runs := 0; !Due(l.fragments, l.policy, l.policy.Budget).IsEmpty(); runs++ {
				if l.maintain() == 0 || runs == 300 {
					t.Fatalf("seed %d: run %d gets no further", seed, runs)
				}
			}
			if depth := l.depth(); depth > l.policy.MaxDepth {
				t.Fatalf("seed %d: the depth is %d, above %d", seed, depth, l.policy.MaxDepth)
			}
		}
	}
}

func TestCompactionAloneWritesLittle(t *testing.T) {
	l := newLivingTable(t, 20_000)
	l.policy.Goal = Compact
	l.policy.Sort = false
	for range 1000 {
		l.appendRows(100, l.random.Uint32)
		l.maintain()
		if most := l.appended/10_000 + 8; len(l.fragments) > most {
			t.Fatalf("%d fragments, expected at most %d", len(l.fragments), most)
		}
	}
	if l.written > 5*l.appended {
		t.Errorf("%d rows written for %d", l.written, l.appended)
	}
}

func TestNightsWithinABudgetKeepAllKeysShallow(t *testing.T) {
	for _, c := range []struct{ appendsInBudget, nights, mostDepth int }{
		{6, 60, 8}, {8, 150, 8}, {12, 150, 8}, {30, 150, 6},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			l := newLivingTable(t, 1<<20)
			l.setBudget(int64(100 * c.appendsInBudget))
			worst, sum := 0, 0
			for range c.nights {
				l.appendRows(100, l.random.Uint32)
				l.maintain()
				worst = max(worst, l.depth())
				sum += l.depth()
			}
			t.Logf("each row was written %.2f times, and the depth was %.1f on average and %d at worst",
				float64(l.written)/float64(l.appended), float64(sum)/float64(c.nights), worst)
			if worst > c.mostDepth {
				t.Errorf("the depth reached %d", worst)
			}
		})
	}
}
