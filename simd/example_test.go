package simd_test

import (
	"fmt"

	"github.com/rowremap/remap/simd"
)

func ExampleSweep() {
	next := new(simd.Counters[uint32])
	next[0], next[1] = 100, 200
	labels := []uint16{1, 0, simd.Null, 1}
	numbers := make([]uint32, len(labels))
	simd.Sweep(numbers, labels, next)
	fmt.Println(numbers, simd.Count(labels, 1))
	// Output: [200 100 4294967295 201] 2
}
