package index

import "math"

// entryList holds entries that are to be read at random. Those of neighbouring rows are mostly close to each other,
// and then take 2 bytes each, or none if they are consecutive, so that far more of them stay in the cache.
// The zero value is empty.
type entryList struct {
	blocks []entryBlock
	len    int
}

const entriesInBlock = 1 << 12

// entryBlock has either the distance of each entry from its first, or the entries, or neither if they count up.
type entryBlock struct {
	first uint64
	near  *[entriesInBlock]uint16
	far   *[entriesInBlock]uint64
}

func (l *entryList) add(entries []uint64) {
	for len(entries) > 0 {
		at := l.len % entriesInBlock
		if at == 0 {
			l.blocks = append(l.blocks, entryBlock{first: entries[0]})
		}
		n := min(len(entries), entriesInBlock-at)
		l.blocks[len(l.blocks)-1].put(at, entries[:n])
		l.len += n
		entries = entries[n:]
	}
}

func (b *entryBlock) put(at int, entries []uint64) {
	if b.near == nil && b.far == nil {
		if countUp(entries, b.first+uint64(at)) {
			return
		}
		b.near = new([entriesInBlock]uint16)
		for i := range at {
			b.near[i] = uint16(i)
		}
	}
	if b.near != nil {
		near, first := b.near[at:][:len(entries)], b.first
		var all uint64
		for i, entry := range entries {
			near[i] = uint16(entry - first)
			all |= entry - first
		}
		if all <= math.MaxUint16 {
			return
		}
		b.far = new([entriesInBlock]uint64)
		for i, distance := range b.near[:at] {
			b.far[i] = first + uint64(distance)
		}
		b.near = nil
	}
	copy(b.far[at:], entries)
}

func countUp(entries []uint64, first uint64) bool {
	for i, entry := range entries {
		if entry != first+uint64(i) {
			return false
		}
	}
	return true
}

// gather fills dst with the entries at some positions.
func (l *entryList) gather(dst []uint64, positions []uint32) {
	for i, position := range positions[:len(dst)] {
		b := &l.blocks[position/entriesInBlock]
		switch at := position % entriesInBlock; {
		case b.near != nil:
			dst[i] = b.first + uint64(b.near[at])
		case b.far != nil:
			dst[i] = b.far[at]
		default:
			dst[i] = b.first + uint64(at)
		}
	}
}
