//go:build (amd64 || arm64) && !purego

package simd

// `go test -bench Kernel ./simd` times each vector kernel beside its twin;
// docs/performance.md has the gains.

// unpackVector takes a width from 1 to 16.
//
//go:noescape
func unpackVector(dst *[Group]uint16, src *byte, width int)

// packVector takes a width from 1 to 16.
//
//go:noescape
func packVector(dst *byte, src *[Group]uint16, width int)

//go:noescape
func blendNullsVector(labels *[Group]uint16, levels *[Group / 8]byte) int

// countVector takes a positive multiple of 64 labels, at most 1<<18.
//
//go:noescape
func countVector(labels *uint16, n int, label uint16) int

// lookupVector takes a positive multiple of 16 values and returns the highest.
//
//go:noescape
func lookupVector(values *uint16, n int, planes *[32]byte) int

// sweep64Vector takes a positive multiple of 16 labels. Sixteen rows that hold
// one label and nulls are handled at once, other rows one by one.
//
//go:noescape
func sweep64Vector(dst *uint64, labels *uint16, n int, next *uint64)

// sweep32Vector is sweep64Vector for 32-bit counters.
//
//go:noescape
func sweep32Vector(dst *uint32, labels *uint16, n int, next *uint32)

// sweepRuns64Vector takes at least one run, and stops at one that starts past the
// row last. It stores rows by the 16, and returns the runs and rows that it handled.
//
//go:noescape
func sweepRuns64Vector(dst *uint64, last int, labels *uint16, lengths *byte, n int, next *uint64) (runs, rows int)

// sweepRuns32Vector is sweepRuns64Vector for 32-bit counters.
//
//go:noescape
func sweepRuns32Vector(dst *uint32, last int, labels *uint16, lengths *byte, n int, next *uint32) (runs, rows int)

// increaseVector takes a positive multiple of 8 counts. Fallen is zero if none fell.
//
//go:noescape
func increaseVector(before, after *uint32, n int) (sum, fallen uint64)

// locateVector takes at least one address. It is scalar, and exists because Go cannot prefetch.
//
//go:noescape
func locateVector(rows *uint32, addresses *uint64, n int, spans *Span, mask int, table *byte, entrySize int) int

// gatherVector takes at least one row, and stops at one whose entry starts past
// last. It too is scalar, and exists to prefetch.
//
//go:noescape
func gatherVector(
	dst *uint64, rows *uint32, n int, table *byte, last, entrySize int, shifts *uint64, pageBits uint, next *uint64,
) int
