package mem

import "runtime"

// Huge returns a zeroed table that is to be read at random, backed by huge pages where the system offers them.
//
// With small pages, filling a table takes a fault per 4 KiB and nearly every
// read misses the TLB. Both cost more than the translation itself.
func Huge[T Integer](n int) []T {
	table := make([]T, n)
	advise(Bytes(table))
	return table
}

// StartHeapOnHugePages does the same for that many bytes of the allocations to come. The advice outlasts the table,
// and Go fills the lowest free addresses first. It is cheap while the heap is fresh, and needs no clearing.
func StartHeapOnHugePages(bytes int) {
	Huge[byte](bytes)
	runtime.GC()
}
