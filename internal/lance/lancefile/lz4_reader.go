package lancefile

import (
	"bufio"
	"errors"
	"io"

	"github.com/rowremap/remap/internal/mem"
)

// An LZ4 block is sequences. Each has a token, literal bytes, and a match: a distance as u16, from
// which earlier bytes are repeated. The last sequence ends after its literals.
//
// The token's upper 4 bits count the literals, and its lower ones the match's bytes beyond 4. If a count
// is 15, bytes follow that add to it, up to the first that is not 255: after the token for the literals,
// and after the distance for the match.

const (
	lz4Window     = 64 << 10
	lz4LeastMatch = 4
)

// lz4Reader decompresses one block as a stream. The library can do so only in memory.
type lz4Reader struct {
	block *bufio.Reader
	// recent ends with the latest plain bytes, and has at least a window of them if there are so many.
	recent []byte
	// These are what is left of the current sequence.
	literals, match, distance int
	token                     byte
	matchFollows              bool
}

var errLZ4Distance = errors.New("a match starts outside the block")

func (r *lz4Reader) Read(dst []byte) (int, error) {
	if extra := len(r.recent) - lz4Window; extra > 0 {
		r.recent = r.recent[:copy(r.recent, r.recent[extra:])]
	}
	start := len(r.recent)
	for len(r.recent)-start < len(dst) {
		if err := r.step(len(dst) - (len(r.recent) - start)); err != nil {
			return copy(dst, r.recent[start:]), err
		}
	}
	return copy(dst, r.recent[start:]), nil
}

// step adds at most room bytes, or reads a header.
func (r *lz4Reader) step(room int) error {
	switch {
	case r.literals > 0:
		n := min(r.literals, room)
		r.literals -= n
		_, err := io.ReadFull(r.block, mem.Extend(&r.recent, n))
		return unexpectedEnd(err)
	case r.matchFollows:
		return r.startMatch()
	case r.match > 0:
		n := min(r.match, room)
		r.match -= n
		from := len(r.recent) - r.distance
		// A match may overlap itself, so each copy can be twice as long as the one before.
		for end := len(r.recent) + n; len(r.recent) < end; {
			r.recent = append(r.recent, r.recent[from:min(len(r.recent), from+end-len(r.recent))]...)
		}
		return nil
	}
	return r.startSequence()
}

func (r *lz4Reader) startSequence() (err error) {
	r.token, err = r.block.ReadByte()
	if err != nil {
		return err
	}
	r.matchFollows = true
	r.literals, err = r.count(r.token >> 4)
	return err
}

func (r *lz4Reader) startMatch() error {
	low, err := r.block.ReadByte()
	if err != nil {
		return err // the end of the block, after the last literals
	}
	high, err := r.block.ReadByte()
	if err != nil {
		return unexpectedEnd(err)
	}
	r.distance = int(high)<<8 | int(low)
	if r.distance == 0 || r.distance > len(r.recent) {
		return errLZ4Distance
	}
	beyond, err := r.count(r.token & 15)
	r.match, r.matchFollows = lz4LeastMatch+beyond, false
	return err
}

func (r *lz4Reader) count(inToken byte) (int, error) {
	count := int(inToken)
	for more := inToken == 15; more; {
		added, err := r.block.ReadByte()
		if err != nil {
			return 0, unexpectedEnd(err)
		}
		count, more = count+int(added), added == 255
	}
	return count, nil
}

func unexpectedEnd(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
