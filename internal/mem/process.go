package mem

import "runtime"

// ProgramBytes is the code and static data that stay resident, most of them the cloud SDKs'.
const ProgramBytes = 16 << 20

// HeapLimit is the limit that a process with this budget gives the garbage collector. Without
// one, garbage may grow as large as all that is kept.
func (b Budget) HeapLimit() int64 {
	// A budget below small still needs room for what any process holds.
	const anyProcess, small = 32 << 20, 64 << 20
	return max(min(b.Bytes()+anyProcess, small), b.Bytes()-ProgramBytes)
}

// Collect is for the end of a step that has let go of about that many bytes. The next step then reuses them, where
// it would otherwise take fresh pages from the system, whose first touch costs several times as much.
func Collect(bytes int64) {
	const worthCollecting = 32 << 20
	if bytes >= worthCollecting {
		runtime.GC()
	}
}
