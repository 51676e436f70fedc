// Package hugepage allocates large tables that are read at random.
//
// With small pages, filling a table takes a fault per 4 KiB and nearly every
// read misses the TLB. Both cost more than the translation itself.
package hugepage

import "github.com/rowremap/remap/internal/cast"

// Make returns a zeroed slice, backed by huge pages where the system offers them.
func Make[T cast.Integer](n int) []T {
	table := make([]T, n)
	advise(cast.Bytes(table))
	return table
}
