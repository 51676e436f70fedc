//go:build !(amd64 || arm64) || purego

package posting

// The constant removes every call to the functions below.
const vectorized = false

func unpackVector(*uint32, *byte, int, int)                   {}
func packVector(*uint32, *byte, int, int)                     {}
func keepVector(*buffers, int, int, *place, *uint32, int) int { return 0 }
func splitVector(*buffers, int, *summary)                     {}
func leastAboveVector(*uint32, int, uint32) uint32            { return 0 }
func readVarintsVector(*uint32, int, *byte, int) int          { return 0 }
func writeVarintsVector(*byte, *uint32, int) int              { return 0 }
