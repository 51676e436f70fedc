package parallel

import (
	"sync/atomic"
	"testing"
)

func TestAheadOpensEachThingOncePerPass(t *testing.T) {
	var open atomic.Int64
	ahead := NewAhead(6, func(int) int { return 2 }, func(i int) (int, error) { open.Add(1); return i, nil })
	order := []int{1, 0, 2, 4, 3, 5, 1, 0}
	for _, i := range order {
		if got, err := ahead.Take(i); got != i || err != nil {
			t.Fatalf("took %d and %v for %d", got, err, i)
		}
	}
	discarded := 0
	ahead.Close(func(int) { discarded++ })
	if discarded != 2 || int(open.Load()) != len(order)+discarded {
		t.Errorf("%d were opened and %d discarded", open.Load(), discarded)
	}
}
