// Package mem has the memory budget that all parts of a process draw from, and the handling of raw memory.
package mem

// Budget is the bytes that a part of the program may still use. The user's --memory is the first.
//
// A part takes out what it knows that it will hold, and hands each of its own parts a share of the rest.
// A budget is a value, so sizes depend on the job and never on the timing of goroutines.
type Budget int64

// Bytes returns the budget as a number.
func (b Budget) Bytes() int64 { return int64(b) }

// Fits reports whether the budget has room for that many bytes.
func (b Budget) Fits(bytes int64) bool { return bytes <= int64(b) }

// Count returns how many things of a size the budget has room for.
func (b Budget) Count(bytesEach int64) int64 { return int64(b) / max(bytesEach, 1) }

// Take draws bytes from the budget. It reports false, and draws nothing, if there are not that many.
func (b *Budget) Take(bytes int64) bool {
	if !b.Fits(bytes) {
		return false
	}
	*b -= Budget(bytes)
	return true
}

// Split returns the budget of each of n parts that run side by side.
func (b Budget) Split(n int) Budget { return b / Budget(max(n, 1)) }

// For returns the share of the budget that a use gets.
func (b Budget) For(use Use) Budget {
	return b / sharesInAll * Budget(use.shares)
}

// Without returns what is left beside some uses.
func (b Budget) Without(uses ...Use) Budget {
	left := b
	for _, use := range uses {
		left -= b.For(use)
	}
	return left
}
