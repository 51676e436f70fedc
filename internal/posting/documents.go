package posting

import "math/bits"

// BytesPerDocument is about what Documents takes for each.
const BytesPerDocument = 2

// Documents says which documents of a partition stay, and how long those are.
type Documents struct {
	// Kept counts the documents that stay, and Tokens their tokens.
	Kept   int
	Tokens uint64

	places []place
	// before counts the documents that stay ahead of each run of runLength.
	before []uint32
}

// place is small, as every posting looks one up. Bit 0 says that the document stays, bits 1 to 7
// count those that stay ahead of it in its run, and the upper byte is the norm of its length.
type place uint16

const runLength = 128

// NewDocuments makes room for n documents.
func NewDocuments(n int) *Documents { return &Documents{places: make([]place, 0, n)} }

// Len counts all documents.
func (d *Documents) Len() int { return len(d.places) }

// Add appends a document.
func (d *Documents) Add(stays bool) {
	if len(d.places)%runLength == 0 {
		d.before = append(d.before, uint32(d.Kept))
	}
	rank := 2 * place(uint32(d.Kept)-d.before[len(d.before)-1])
	if stays {
		rank, d.Kept = rank+1, d.Kept+1
	}
	d.places = append(d.places, rank)
}

// Stays reports whether a document stays.
func (d *Documents) Stays(document int) bool { return d.places[document]&1 != 0 }

// SetLengths takes the number of tokens of the documents from first on, once for each.
func (d *Documents) SetLengths(first int, lengths []uint32) {
	for i, length := range lengths {
		p := &d.places[first+i]
		*p |= place(normOf(length)) << 8
		d.Tokens += uint64(length) * uint64(*p&1)
	}
}

// normOf rounds a length down to a number with an exponent of 5 bits and a mantissa of 3.
func normOf(length uint32) uint8 {
	if length < 8 {
		return uint8(length)
	}
	shift := bits.Len32(length) - 4
	return uint8(shift+1)<<3 | uint8(length>>shift)&7
}

func lengthOf(norm uint8) uint32 {
	if norm < 8 {
		return uint32(norm)
	}
	return uint32(norm&7|8) << (norm>>3 - 1)
}
