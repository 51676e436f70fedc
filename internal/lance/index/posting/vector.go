//go:build (amd64 || arm64) && !purego

package posting

import "github.com/rowremap/remap/simd"

var vectorized = simd.Kernels() != "go"

// packs has, for each mask of 8 lanes, the numbers of the lanes that it selects.
var packs = func() (packs [256][8]byte) { //nolint:unused // the assembly uses it
	for mask := range packs {
		lanes := packs[mask][:0]
		for lane := range byte(8) {
			if mask>>lane&1 != 0 {
				lanes = append(lanes, lane)
			}
		}
	}
	return packs
}()

// unpackVector and packVector work on 4 lanes of rows that are stride bytes apart. The width is from 1 to 32.
//
//go:noescape
func unpackVector(values *uint32, packed *byte, width, stride int)

//go:noescape
func packVector(values *uint32, packed *byte, width, stride int)

// The kernels below take at least one value.
//
//go:noescape
func keepVector(w *buffers, n, document int, places *place, before *uint32, last int) int

//go:noescape
func splitVector(w *buffers, n int, s *summary)

//go:noescape
func leastAboveVector(keys *uint32, n int, frequency uint32) uint32

// readVarintsVector takes size bytes with 3 zeros before them and 16 after. It returns how many
// varints end in them, or -1 if one has more than 4 bytes. It may also give up after more than n.
//
//go:noescape
func readVarintsVector(dst *uint32, n int, src *byte, size int) int

// writeVarintsVector takes values below 1<<28, and returns their size. It needs 4 bytes for each, and for the slack.
//
//go:noescape
func writeVarintsVector(dst *byte, values *uint32, n int) int
