package index

import (
	"iter"
	"math/bits"

	"github.com/rowremap/remap/internal/mem"
)

// deadVectors has a bit for each row of auxiliary.idx that is being rewritten, counted from the first of those.
type deadVectors []uint64

func deadWords(rows int64) int64 { return rows/64 + 1 }

func (d deadVectors) has(row int64) bool { return d[row>>6]>>(row&63)&1 != 0 }

// drop notes which of the addresses from a row on are Dead, and moves the others to the front.
func (d deadVectors) drop(addresses []uint64, row int64) []uint64 {
	n := 0
	for i, address := range addresses {
		if address == Dead {
			at := row + int64(i)
			d[at>>6] |= 1 << (at & 63)
		} else {
			addresses[n] = address
			n++
		}
	}
	return addresses[:n]
}

// liveRuns yields the stretches without a dead one among n rows, counted from the row first.
func (d deadVectors) liveRuns(first int64, n int) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		from := 0
		for base := -int(first & 63); base < n; base += 64 {
			for word := d[(first+int64(base))>>6]; word != 0; word &= word - 1 {
				at := base + bits.TrailingZeros64(word)
				if at >= n {
					break
				}
				if at > from && !yield(from, at) {
					return
				}
				from = max(from, at+1)
			}
		}
		if from < n {
			yield(from, n)
		}
	}
}

// appendLive appends the live ones of some vectors of size bytes each, from a row on.
func (d deadVectors) appendLive(dst, vectors []byte, row int64, size int) []byte {
	// Runs of single bytes are short. A copy of a fixed size that may take too much
	// needs no call, and no branch on their length.
	type piece = [64]byte
	at := len(dst)
	mem.Extend(&dst, len(vectors))
	for from, to := range d.liveRuns(row, len(vectors)/size) {
		start, n := from*size, (to-from)*size
		if n <= len(piece{}) && start+len(piece{}) <= len(vectors) {
			*(*piece)(dst[at:]) = piece(vectors[start:])
		} else {
			copy(dst[at:], vectors[start:start+n])
		}
		at += n
	}
	return dst[:at]
}
