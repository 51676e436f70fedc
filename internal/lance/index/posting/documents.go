package posting

import (
	"math"

	"github.com/rowremap/remap/internal/mem"
)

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

// Add appends a document for each address, which stays unless that is dead.
// It moves those that stay to the front, and returns them.
func (d *Documents) Add(addresses []uint64, dead uint64) []uint64 {
	live := 0
	for rest := addresses; len(rest) > 0; {
		if len(d.places)%runLength == 0 {
			d.before = append(d.before, uint32(d.Kept))
		}
		places := mem.Extend(&d.places, min(len(rest), runLength-len(d.places)%runLength))
		start := live
		// With live added, this counts those that stay ahead of a document in its run.
		ahead := d.Kept - int(d.before[len(d.before)-1]) - live
		for i, address := range rest[:len(places)] {
			stays := 0
			if address != dead {
				stays = 1
			}
			places[i] = place(2*(ahead+live) + stays)
			addresses[live] = address
			live += stays
		}
		rest = rest[len(places):]
		d.Kept += live - start
	}
	return addresses[:live]
}

// Staying takes a value for each document from first on.
// It moves those of the ones that stay to the front, and returns them.
func (d *Documents) Staying(first int, values []uint32) []uint32 {
	n := 0
	for i, p := range d.places[first:][:len(values)] {
		values[n] = values[i]
		n += int(p & 1)
	}
	return values[:n]
}

// Stays reports whether a document stays.
func (d *Documents) Stays(document int) bool { return d.places[document]&1 != 0 }

// SetLengths takes the number of tokens of the documents from first on, once for each.
func (d *Documents) SetLengths(first int, lengths []uint32) {
	places := d.places[first:][:len(lengths)]
	tokens := d.Tokens
	for i, length := range lengths {
		p := places[i]
		places[i] = p | place(normOf(length))<<8
		tokens += uint64(length) * uint64(p&1)
	}
	d.Tokens = tokens
}

// normOf rounds a length down to a number with an exponent of 5 bits and a mantissa of 3.
func normOf(length uint32) uint8 {
	if length < 8 {
		return uint8(length)
	}
	// A float64 has the same bits, with a bias in its exponent.
	return uint8(math.Float64bits(float64(length))>>49 - (1023+2)<<3)
}

func lengthOf(norm uint8) uint32 {
	if norm < 8 {
		return uint32(norm)
	}
	return uint32(norm&7|8) << (norm>>3 - 1)
}
