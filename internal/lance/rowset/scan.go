package rowset

import (
	"encoding/binary"
	"math/bits"

	"github.com/rowremap/remap/internal/mem"
)

// Scanner yields the addresses of a stored set without building a bitmap. The
// zero value is ready, and reusing one avoids allocation.
type Scanner struct {
	containers []placedContainer
	next       int
	pending    []uint64 // the rest of a container that did not fit
	spill      []uint64
}

type placedContainer struct {
	container
	first uint64 // the address of its value 0
}

// Reset checks a treemap, starts on it and returns its number of addresses. The
// scanner keeps using data.
func (s *Scanner) Reset(data []byte) (size uint64, err error) {
	s.containers, s.next, s.pending = s.containers[:0], 0, nil
	err = eachEntry(data, func(fragment uint32, data []byte) (int, error) {
		return eachContainer(data, func(c container) {
			s.containers = append(s.containers, placedContainer{c, uint64(fragment)<<32 | uint64(c.key)<<16})
			size += uint64(c.cardinality)
		})
	})
	return size, err
}

// ResetSized is Reset for a sized set. An entry for a whole fragment stands for as many rows as rows gives.
func (s *Scanner) ResetSized(data []byte, rows func(fragment uint32) uint32) (size uint64, err error) {
	s.containers, s.next, s.pending = s.containers[:0], 0, nil
	err = eachSizedEntry(data, func(fragment uint32, data []byte) error {
		add := func(c container) {
			s.containers = append(s.containers, placedContainer{c, uint64(fragment)<<32 | uint64(c.key)<<16})
			size += uint64(c.cardinality)
		}
		for first := 0; len(data) == 0 && first < int(rows(fragment)); first += 1 << 16 {
			n := min(int(rows(fragment))-first, 1<<16)
			oneRun := binary.LittleEndian.AppendUint32(nil, uint32(n-1)<<16)
			add(container{key: uint16(first >> 16), cardinality: n, isRuns: true, data: oneRun})
		}
		if len(data) == 0 {
			return nil
		}
		used, err := eachContainer(data, add)
		if err == nil && used < len(data) {
			return errStray(len(data)-used, "a Roaring bitmap")
		}
		return err
	})
	return size, err
}

// Next fills dst as far as the set goes, and returns how many addresses it gave.
func (s *Scanner) Next(dst []uint64) (n int) {
	for {
		copied := copy(dst[n:], s.pending)
		n, s.pending = n+copied, s.pending[copied:]
		if n == len(dst) || s.next == len(s.containers) {
			return n
		}
		c := &s.containers[s.next]
		s.next++
		if c.cardinality <= len(dst)-n {
			c.expand(dst[n : n+c.cardinality])
			n += c.cardinality
			continue
		}
		s.spill = mem.Sized(s.spill, c.cardinality)
		c.expand(s.spill)
		s.pending = s.spill
	}
}

func (c *placedContainer) expand(dst []uint64) {
	n := 0
	switch {
	case c.isRuns:
		for run := c.data; len(run) > 0; run = run[4:] {
			start, last := binary.LittleEndian.Uint16(run), binary.LittleEndian.Uint16(run[2:])
			for i := range uint64(last) + 1 {
				dst[n] = c.first + uint64(start) + i
				n++
			}
		}
	case c.cardinality > mostInArray:
		for i, word := range mem.Cast[uint64](c.data) {
			for base := c.first + 64*uint64(i); word != 0; word &= word - 1 {
				dst[n] = base + uint64(bits.TrailingZeros64(word))
				n++
			}
		}
	default:
		for i, value := range mem.Cast[uint16](c.data) {
			dst[i] = c.first + uint64(value)
		}
	}
}
