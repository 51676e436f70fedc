//go:build !(amd64 || arm64) || purego

package simd

const vectorName = "go"

// The constant removes every call to the functions below.
const vectorized = false

func unpackVector(*[Group]uint16, *byte, int)                        {}
func blendNullsVector(*[Group]uint16, *[Group / 8]byte) int          { return 0 }
func countVector(*uint16, int, uint16) int                           { return 0 }
func lookupVector(*uint16, int, *[32]byte) int                       { return 0 }
func sweep64Vector(*uint64, *uint16, int, *uint64)                   {}
func sweep32Vector(*uint32, *uint16, int, *uint32)                   {}
func locateVector(*uint32, *uint64, int, *Span, int, *byte, int) int { return 0 }

func gatherVector(*uint64, *uint32, int, *byte, int, int, *uint64, uint, *uint64) int { return 0 }

func packVector(*byte, *[Group]uint16, int)                                   {}
func sweepRuns64Vector(*uint64, int, *uint16, *byte, int, *uint64) (_, _ int) { return }
func sweepRuns32Vector(*uint32, int, *uint16, *byte, int, *uint32) (_, _ int) { return }
func increaseVector(*uint32, *uint32, int) (_, _ uint64)                      { return }
