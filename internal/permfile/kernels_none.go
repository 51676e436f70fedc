//go:build !amd64 || purego

package permfile

// The constants remove every call to the functions below.
const vectorized, hasAddressKernel, hasCompressKernel = false, false, false

func unpackVector(*uint64, *byte, int, int, *unpackPlan)                              {}
func unpackNumberedVector(*uint64, *byte, int, int, *unpackPlan, *evenNumbering) bool { return false }

func listBitsVector(*uint16, *uint64, int, *[256][8]uint16, *uint64) int { return 0 }
func compressBitsVector(*uint16, *uint64, int, *[32]uint16, *uint64) int { return 0 }
func numberBitsVector(*uint64, *uint64, int, uint64, *bitLists) int      { return 0 }
func selectVector(*uint64, *uint64, int, *[2]uint64)                     {}
func widenVector(*uint64, *uint16, int, uint64)                          {}
func numberVector(*uint64, *uint64, int, *evenNumbering) bool            { return false }
func addressVector(*uint64, *uint64, int, *addressing) int               { return 0 }
func unpackNarrowVector(*uint32, *byte, int, int, *narrowPlan)           {}
func addressNarrowVector(*uint64, *uint32, int, *addressing) int         { return 0 }
func spreadVector(*uint64, *uint64, *uint64, int, *spreadTable)          {}
func narrowVector(*uint32, *uint64, int)                                 {}

func placeVector(*uint64, *uint16, int, *byte, int, uint64, *placeTable) (taken, used int) {
	return 0, 0
}
