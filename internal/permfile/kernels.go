package permfile

import (
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/rowremap/remap/internal/mem"
)

// Each function here hands the long middle of its work to a vector kernel, if there is one, and the rest to the
// kernel's twin, which defines the result.

func countBits(words []uint64) (n int) {
	for _, word := range words {
		n += bits.OnesCount64(word)
	}
	return n
}

// setBits sets that of each value, in a bitmap that starts at a word.
func setBits(words, values []uint64, firstWord uint64) {
	for _, value := range values {
		words[value/64-firstWord] |= 1 << (value % 64)
	}
}

// unpackPlan says how to take 8 fields apart, as four pairs.
type unpackPlan struct {
	// A pair is loaded as 16 bytes from its offset. Each of its fields then takes 8 of those, and a shift.
	bytes   [8][8]byte
	shifts  [8]uint64
	offsets [4]uint64
	mask    uint64
	base    uint64
}

// The unpacking kernels take steps of 8 fields, and read up to 16 bytes past them.
const unpackStep, unpackOverread = 8, 16

// vectorSteps is how many steps a kernel takes towards that many numbers.
func (f framed) vectorSteps(numbers int) int {
	if !vectorized || f.width == 0 || numbers < 8*unpackStep {
		return 0
	}
	return min(numbers/unpackStep, max(len(f.fields)-unpackOverread, 0)/f.width)
}

func (f framed) plan() unpackPlan {
	plan := unpackPlan{mask: 1<<f.width - 1, base: f.base}
	for i := range unpackStep {
		offset := (i &^ 1) * f.width / 8
		plan.offsets[i/2] = uint64(offset)
		plan.shifts[i] = uint64(i * f.width % 8)
		for k := range plan.bytes[i] {
			plan.bytes[i][k] = byte(i*f.width/8 - offset + k)
		}
	}
	return plan
}

// unpack gives the first len(dst) numbers.
func (f framed) unpack(dst []uint64) {
	plan := f.plan()
	f.unpackBy(dst, &plan)
}

func (f framed) unpackBy(dst []uint64, plan *unpackPlan) {
	steps := f.vectorSteps(len(dst))
	if steps > 0 {
		unpackVector(&dst[0], &f.fields[0], steps, f.width, plan)
	}
	f.fields = f.fields[steps*f.width:]
	f.unpackGo(dst[steps*unpackStep:])
}

// tile is as many numbers as stay in the first-level cache from one step to the next, beside a numbering's pages.
type tile [1024]uint64

// unpackNumbered is unpack, and then n.apply.
func (f framed) unpackNumbered(dst []uint64, n *Numbering, scratch *tile) bool {
	plan := f.plan()
	if steps := f.vectorSteps(len(dst)); steps > 0 && n.isEven {
		if !unpackNumberedVector(&dst[0], &f.fields[0], steps, f.width, &plan, &n.even) {
			return false
		}
		f.fields = f.fields[steps*f.width:]
		dst = dst[steps*unpackStep:]
	}
	if hasAddressKernel && n.addressing != nil {
		done := f.unpackAddresses(dst, n.addressing, scratch)
		f.fields = f.fields[done/unpackStep*f.width:]
		dst = dst[done:]
	}
	for part := range slices.Chunk(dst, len(scratch)) {
		positions := scratch[:len(part)]
		f.unpackBy(positions, &plan)
		f.fields = f.fields[len(part)*f.width/8:]
		if !n.number(part, positions) {
			return false
		}
	}
	return true
}

// narrowPlan is an unpackPlan for lanes of 32 bits. The second four fields are loaded from the byte of their first bit.
type narrowPlan struct {
	bytes      [8][4]byte
	shifts     [8]uint32
	mask, base uint32
}

func (f framed) narrowPlan() narrowPlan {
	plan := narrowPlan{mask: 1<<f.width - 1, base: uint32(f.base)}
	for i := range unpackStep {
		offset := (i &^ 3) * f.width / 8
		plan.shifts[i] = uint32(i * f.width % 8)
		for k := range plan.bytes[i] {
			plan.bytes[i][k] = byte(i*f.width/8 - offset + k)
		}
	}
	return plan
}

// unpackAddresses does the start of unpackNumbered in lanes of 32 bits, which takes half the steps. It returns how many
// rows it has done, a multiple of unpackStep: it stops where pages do not settle a position.
func (f framed) unpackAddresses(dst []uint64, a *addressing, scratch *tile) (done int) {
	// A field may start at the last bit of a byte.
	const widest = 32 - 7
	if f.width > widest || f.base > 1<<31 {
		return 0
	}
	plan := f.narrowPlan()
	positions := mem.Cast[uint32](mem.Bytes(scratch[:]))
	for part := range slices.Chunk(dst[:unpackStep*f.vectorSteps(len(dst))], len(positions)) {
		fields := f.fields[done/unpackStep*f.width:]
		unpackNarrowVector(&positions[0], &fields[0], len(part)/unpackStep, f.width, &plan)
		numbered := addressNarrowVector(&part[0], &positions[0], len(part), a)
		done += numbered
		if numbered < len(part) {
			break
		}
	}
	return done
}

func (f framed) unpackGo(dst []uint64) {
	fields, base := f.fields, f.base
	mask := uint64(1)<<f.width - 1
	i := 0
	for bit := uint(0); i < len(dst) && int(bit/8)+8 <= len(fields); i++ {
		dst[i] = base + le.Uint64(fields[bit/8:bit/8+8])>>(bit%8)&mask
		bit += uint(f.width)
	}
	for ; i < len(dst); i++ {
		dst[i] = f.at(i)
	}
}

// selectRun sets a bit for each position of a merge that belongs to a run.
func selectRun(dst, planes []uint64, width int, run uint64) {
	const step = 4
	planes = planes[:width*len(dst)]
	if n := len(dst) &^ (step - 1); vectorized && width == 2 && n > 0 {
		selectVector(&dst[0], &planes[0], n, &[2]uint64{inversion(run, 0), inversion(run, 1)})
		dst, planes = dst[n:], planes[2*n:]
	}
	selectRunGo(dst, planes, width, run)
}

// inversion is all ones for a plane in which the run's number has a zero.
func inversion(run uint64, plane int) uint64 { return run>>plane&1 - 1 }

func selectRunGo(dst, planes []uint64, width int, run uint64) {
	for i := range dst {
		word := ^uint64(0)
		for plane, bits := range planes[i*width:][:width] {
			word &= bits ^ inversion(run, plane)
		}
		dst[i] = word
	}
}

var firstIndexes = func() (indexes [32]uint16) {
	for i := range indexes {
		indexes[i] = uint16(i)
	}
	return indexes
}()

// bitsOfByte lists the bits that are set in each byte.
var bitsOfByte = func() (table [256][8]uint16) {
	for value := range table {
		rest := uint8(value)
		for i := 0; rest != 0; i++ {
			table[value][i] = uint16(bits.TrailingZeros8(rest))
			rest &= rest - 1
		}
	}
	return table
}()

// widen sets dst[i] to base plus index i. It may overwrite the rest of dst, and reads indexOverread more.
func widen(dst []uint64, indexes []uint16, base uint64) {
	const step = 16
	if n := min(len(indexes)+step-1, len(dst)) &^ (step - 1); vectorized && n > 0 {
		widenVector(&dst[0], &indexes[0], n, base)
		dst, indexes = dst[n:], indexes[min(n, len(indexes)):]
	}
	for i, index := range indexes {
		dst[i] = base + uint64(index)
	}
}

// indexWords is the most words whose bits are listed at a time.
const indexWords = 64

// bitIndexes is working memory, with room for what the kernels touch past the end.
type bitIndexes [64*indexWords + indexOverread]uint16

// fill lists the bits that are set in 1 to indexWords words, and returns how many there are. Meanwhile the processor
// may fetch as many entries of next, which can be empty.
func (x *bitIndexes) fill(words, next []uint64) int {
	_ = x[64*len(words)]
	switch {
	case hasCompressKernel:
		return compressBitsVector(&x[0], &words[0], len(words), &firstIndexes, unsafe.SliceData(next))
	case vectorized:
		return listBitsVector(&x[0], &words[0], len(words), &bitsOfByte, unsafe.SliceData(next))
	}
	return x.fillGo(words)
}

func (x *bitIndexes) fillGo(words []uint64) (count int) {
	for i, word := range words {
		indexes := x[count:][:bits.OnesCount64(word)]
		for k := range indexes {
			indexes[k] = uint16(64*i + bits.TrailingZeros64(word))
			word &= word - 1
		}
		count += len(indexes)
	}
	return count
}

// sparseShare is the most of a bitmap that may be set for numberBits, which is slow for a byte with more than 4 bits.
const sparseShare = 0.27

// numberBitsRoom is how many numbers numberBits may store for some words.
func numberBitsRoom(words int) int { return 64*words + 4 }

// numberBits needs the vector kernels, and has fill and widen for its twin. It returns the number of bits, and may
// overwrite the rest of dst. One pass takes a tenth less time than two on an AMD EPYC without AVX-512.
func numberBits(dst, words []uint64, base uint64) int {
	_ = dst[numberBitsRoom(len(words))-1]
	return numberBitsVector(&dst[0], &words[0], len(words), base, bitsOfWord())
}

// bitLists has the bits that are set, for each byte of a word and each of its values.
type bitLists [8][256][8]uint8

var bitsOfWord = sync.OnceValue(func() *bitLists {
	table := new(bitLists)
	for at := range table {
		for value, list := range &bitsOfByte {
			for i, bit := range list {
				table[at][value][i] = uint8(8*at) + uint8(bit)
			}
		}
	}
	return table
})

// addressing is a numbering's pages for a kernel that needs no second lookup. It serves row addresses in fragments
// with consecutive ids, and positions below 2^31.
type addressing struct {
	// pages has the low half of each entry of Numbering.pages, and above it what to add to a position for its
	// offset in the page's first destination. Their number is a power of two.
	pages []uint64
	// beyondPages has the bits that no position in a page has, and inPage those in which a page's positions differ.
	beyondPages      uint64
	pageBits, inPage uint32

	firstID, lastDestination uint32
}

// newAddressing returns nil for a numbering that it cannot serve.
func newAddressing(n *Numbering) *addressing {
	if n.live() == 0 || n.live() > 1<<31 {
		return nil
	}
	firstID := n.starts[0] >> 32
	for i, start := range n.starts {
		if start != (firstID+uint64(i))<<32 {
			return nil
		}
	}
	positionBits := bits.Len64(n.live() - 1)
	a := &addressing{
		pages:       make([]uint64, 1<<positionBits>>n.pageBits),
		beyondPages: ^uint64(0) << positionBits,
		pageBits:    uint32(n.pageBits), inPage: 1<<n.pageBits - 1,
		firstID: uint32(firstID), lastDestination: uint32(len(n.starts) - 1),
	}
	for i := range a.pages {
		first := uint64(i) << n.pageBits
		if first >= n.live() {
			a.pages[i] = uint64(uint32(n.unsettled(first)))
			continue
		}
		_, offset := n.Locate(first)
		a.pages[i] = (uint64(offset)-first)<<32 | uint64(uint32(n.pages[i]))
	}
	return a
}

// numberByPages stops at the first position that its page does not settle, and returns its index.
func (n *Numbering) numberByPages(dst, positions []uint64) int {
	const step = 8
	dst = dst[:len(positions)]
	done := 0
	if count := len(positions) &^ (step - 1); hasAddressKernel && n.addressing != nil && count > 0 {
		done = addressVector(&dst[0], &positions[0], count, n.addressing)
	}
	return done + n.numberByPagesGo(dst[done:], positions[done:])
}

func (n *Numbering) numberByPagesGo(dst, positions []uint64) int {
	pages, shifts := n.pages, n.shifts
	pageBits := n.pageBits & 63
	dst = dst[:len(positions)]
	for i, position := range positions {
		page := position >> pageBits
		if page >= uint64(len(pages)) {
			return i
		}
		destination := (position + pages[page]) >> pageBits
		if destination >= uint64(len(shifts)) {
			return i
		}
		dst[i] = position + shifts[destination]
	}
	return len(positions)
}

// number is Numbering.number.
func (e *evenNumbering) number(dst, positions []uint64) bool {
	const step = 8
	dst = dst[:len(positions)]
	if n := len(positions) &^ (step - 1); vectorized && n > 0 {
		if !numberVector(&dst[0], &positions[0], n, e) {
			return false
		}
		dst, positions = dst[n:], positions[n:]
	}
	return e.numberGo(dst, positions)
}

func (e evenNumbering) numberGo(dst, positions []uint64) bool {
	dst = dst[:len(positions)]
	for i, position := range positions {
		if position > e.last {
			return false
		}
		dst[i] = e.start + position + position*e.inverse>>(e.scale&63)*e.gap
	}
	return true
}

// spreadTable says, for each byte of deleted rows, how the next live values go to those 8 rows, four at a time.
type spreadTable struct {
	moves [256]struct {
		// halves says which half of a value each half of a row takes, and deleted is all ones for such a row.
		halves  [2][8]uint32
		deleted [2][4]uint64
	}
	// taken has the bytes of live values that the first four rows take, and that all do.
	taken [256][2]uint32
}

var spreading = sync.OnceValue(func() *spreadTable {
	table := new(spreadTable)
	for deleted := range table.moves {
		move := &table.moves[deleted]
		for four := range 2 {
			var next uint32
			for row := range 4 {
				if deleted>>(4*four+row)&1 == 1 {
					move.deleted[four][row] = NoPosition
					continue
				}
				move.halves[four][2*row] = next
				move.halves[four][2*row+1] = next + 1
				next += 2
			}
			table.taken[deleted][four] = 4 * next
		}
		table.taken[deleted][1] += table.taken[deleted][0]
	}
	return table
})

// spread moves the values of the live rows from the end of rows to their places, and gives the deleted ones all ones.
// No value moves towards the end, so none is overwritten before it is read.
func spread(rows, deleted []uint64, live int) {
	from := len(rows) - live
	if !vectorized {
		spreadGo(rows, deleted, from)
		return
	}
	// The kernel loads four values at a time, so it leaves at least that many.
	words, left := len(deleted), 0
	for words > 0 && left < 4 {
		words--
		left += min(len(rows)-64*words, 64) - bits.OnesCount64(deleted[words])
	}
	if words > 0 {
		spreadVector(&rows[0], &rows[from], &deleted[0], words, spreading())
	}
	rows = rows[64*words:]
	spreadGo(rows, deleted[words:], len(rows)-left)
}

func spreadGo(rows, deleted []uint64, from int) {
	for i, word := range deleted {
		part := rows[64*i : min(64*i+64, len(rows))]
		for k := range part {
			gone := word & 1
			part[k] = rows[min(from, len(rows)-1)] | -gone
			from += int(gone ^ 1)
			word >>= 1
		}
	}
}

// narrow keeps the low half of each value.
func narrow(dst []uint32, values []uint64) {
	const step = 8
	dst = dst[:len(values)]
	if n := len(values) &^ (step - 1); vectorized && n > 0 {
		narrowVector(&dst[0], &values[0], n)
		dst, values = dst[n:], values[n:]
	}
	for i, value := range values {
		dst[i] = uint32(value)
	}
}
