package mapfile

import (
	"slices"

	"github.com/rowremap/remap/simd"
)

// mostCounted is the most labels for which a vector pass each beats one tally.
const mostCounted = 20

// FewLabels is the most labels that are worth giving to [Tally] on this processor.
var FewLabels = func() int {
	if simd.Kernels() == "go" {
		return 2
	}
	return mostCounted
}()

// Tally is [simd.Tally], except that it counts only the expected labels unless those are nil.
func Tally(labels []uint16, totals *simd.Counters[uint32], expected []uint16) {
	const piece = 8192 // stays in the first-level cache
	if expected == nil {
		simd.Tally(labels, totals)
		return
	}
	for part := range slices.Chunk(labels, piece) {
		for _, label := range expected {
			totals[label] += uint32(simd.Count(part, label))
		}
	}
}

// Changed lists in buffer the labels whose counts differ. It returns nil if they would fill it.
func Changed(buffer []uint16, before, after []uint32) []uint16 {
	after = after[:len(before)]
	n := 0
	for label, count := range before {
		buffer[n] = uint16(label)
		if after[label] != count {
			n++
		}
		if n == len(buffer) {
			return nil
		}
	}
	return buffer[:n]
}
