package mem

import "golang.org/x/sys/unix"

func advise(memory []byte) {
	// Go aligns allocations of this size to pages. A refusal only costs speed.
	if len(memory) >= 2<<20 {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	}
}
