//go:build !purego

package permfile

import (
	"golang.org/x/sys/cpu"

	"github.com/rowremap/remap/simd"
)

var vectorized = simd.Kernels() == "avx2"

var (
	hasAddressKernel  = vectorized && cpu.X86.HasBMI2
	hasCompressKernel = vectorized && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VBMI2
)

// `go test -bench Kernel ./internal/permfile` times each kernel beside its twin; docs/row-maps.md has the gains.

// unpackVector takes at least one step of 8 fields, and reads up to 16 bytes past them.
//
//go:noescape
func unpackVector(dst *uint64, fields *byte, steps, width int, plan *unpackPlan)

// unpackNumberedVector is unpackVector and numberVector in one pass.
//
//go:noescape
func unpackNumberedVector(dst *uint64, fields *byte, steps, width int, plan *unpackPlan, even *evenNumbering) bool

// listBitsVector takes at least one word, and returns how many bits are set. It stores up to 8 indexes more.
// Meanwhile the processor fetches the memory at next, into which they will be widened.
//
//go:noescape
func listBitsVector(dst *uint16, words *uint64, n int, table *[256][8]uint16, next *uint64) int

// compressBitsVector is listBitsVector in AVX-512. It stores no further than if all bits were set.
//
//go:noescape
func compressBitsVector(dst *uint16, words *uint64, n int, first *[32]uint16, next *uint64) int

// numberBitsVector takes at least one word, stores base plus the index of each bit that is set, and returns how many
// are. It stores up to 4 numbers more.
//
//go:noescape
func numberBitsVector(dst, words *uint64, n int, base uint64, table *bitLists) int

// selectVector takes a positive multiple of 4 words, each with two planes.
//
//go:noescape
func selectVector(dst, planes *uint64, n int, invert *[2]uint64)

// widenVector takes a positive multiple of 16 values, and adds base to each.
//
//go:noescape
func widenVector(dst *uint64, values *uint16, n int, base uint64)

// placeVector takes at least one step of 8 rows, and stops once it has used n indexes. It reads up to 8 more.
//
//go:noescape
func placeVector(
	rows *uint64, indexes *uint16, n int, deleted *byte, steps int, base uint64, table *placeTable,
) (taken, used int)

// numberVector takes a positive multiple of 8 values.
//
//go:noescape
func numberVector(dst, positions *uint64, n int, even *evenNumbering) bool

// addressVector takes a positive multiple of 8 positions. It stops at the first 8 of which their pages do not
// settle all, and returns how many it has numbered.
//
//go:noescape
func addressVector(dst, positions *uint64, n int, a *addressing) int

// unpackNarrowVector and addressNarrowVector are unpackVector and addressVector for positions of 32 bits.
//
//go:noescape
func unpackNarrowVector(dst *uint32, fields *byte, steps, width int, plan *narrowPlan)

//go:noescape
func addressNarrowVector(dst *uint64, positions *uint32, n int, a *addressing) int

// spreadVector takes at least one word, and reads up to 4 live values more than it uses.
//
//go:noescape
func spreadVector(rows, live, deleted *uint64, words int, table *spreadTable)

// narrowVector takes a positive multiple of 8 values.
//
//go:noescape
func narrowVector(dst *uint32, values *uint64, n int)
