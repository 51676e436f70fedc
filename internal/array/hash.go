package array

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/mem"
)

const nullHash = 0x6E756C6C_A5C3_0F1E

// Hashes returns a hash of each row, in the memory of buffer. It depends on the
// values alone, not on how a file stored them.
func (a *Array) Hashes(buffer []uint64) []uint64 {
	a.Expand()
	hashes := mem.Sized(buffer, a.Len)
	switch {
	case a.Kind == Fixed && a.Width == 8:
		copy(hashes, Values[uint64](a))
	case a.Kind == Fixed && a.Width == 4:
		for row, value := range Values[uint32](a) {
			hashes[row] = uint64(value)
		}
	case a.Kind == Fixed && a.Width < 8:
		for row := range hashes {
			hashes[row] = Word(a.Value(row))
		}
	case a.Kind == Variable:
		a.hashStrings(hashes)
	case a.IsScalar():
		for row := range hashes {
			hashes[row] = xxh3.Hash(a.Value(row))
		}
	case a.Kind == FixedList && a.Items[0].Kind == Fixed:
		a.hashVectors(hashes)
	default:
		a.hashNested(hashes)
	}
	for row, null := range a.Nulls {
		if null != 0 {
			hashes[row] = nullHash
		}
	}
	return hashes
}

// hashStrings spares a call for each short one, and a branch on its length.
func (a *Array) hashStrings(hashes []uint64) {
	data, offsets := a.Data, a.Offsets[:len(hashes)+1]
	for row := range hashes {
		from, size := offsets[row], uint(offsets[row+1]-offsets[row])
		if size > 16 {
			hashes[row] = xxh3.Hash(data[from:offsets[row+1]])
			continue
		}
		var padded *[16]byte
		if from+16 <= len(data) {
			padded = (*[16]byte)(data[from:])
		} else {
			padded = new([16]byte)
			copy(padded[:], data[from:])
		}
		keep := &firstBytes[size]
		low, high := binary.LittleEndian.Uint64(padded[:8])&keep[0], binary.LittleEndian.Uint64(padded[8:])&keep[1]
		hashes[row] = stir(low+uint64(size)*0x9E3779B97F4A7C15) + high
	}
}

// firstBytes has, for each n, two words whose first n bytes are all ones.
var firstBytes = func() (masks [17][2]uint64) {
	for n := range masks {
		masks[n] = [2]uint64{1<<(8*n) - 1, 1<<(8*max(n-8, 0)) - 1}
	}
	return masks
}()

func (a *Array) hashVectors(hashes []uint64) {
	items := a.Items[0]
	size := a.Width * items.Width
	for row := range hashes {
		hashes[row] = xxh3.Hash(items.Data[row*size : (row+1)*size])
		if first := row * a.Width; first < len(items.Nulls) && items.NullCount(first, first+a.Width) > 0 {
			hashes[row] += xxh3.Hash(items.NullsAt(first, a.Width))
		}
	}
}

func (a *Array) hashNested(hashes []uint64) {
	clear(hashes)
	for _, child := range a.Items {
		below := child.Hashes(nil)
		for row := range hashes {
			from, to := row*max(a.Width, 1), (row+1)*max(a.Width, 1)
			if a.Kind == List {
				from, to = a.Offsets[row], a.Offsets[row+1]
			}
			for _, hash := range below[from:to] {
				hashes[row] = stir(hashes[row]+1) + hash
			}
			hashes[row] = stir(hashes[row] + uint64(to-from))
		}
	}
}

// HashAt joins a row's hash with its place. The sum of these over some rows is the
// same in whatever order they are read, and changes if two of them swap places.
func HashAt(hash, place uint64) uint64 { return stir(hash + place*0xC2B2AE3D27D4EB4F) }
