package numfile

import (
	"context"
	"fmt"

	"github.com/rowremap/remap/internal/errs"
)

// sink collects values in the caller's buffer.
type sink struct {
	Input
	ctx     context.Context
	buffer  []uint64
	filled  int
	flushed int64
	flush   func([]uint64) ([]uint64, error)
	failure error // of flush, which is no fault of the input
}

// room returns free space for at least one value.
func (s *sink) room() []uint64 { return s.buffer[s.filled:] }

// advance accepts n values that were written to room.
func (s *sink) advance(n int) error {
	s.filled += n
	if s.filled < len(s.buffer) {
		return nil
	}
	return s.drain()
}

// drain hands the values to flush.
func (s *sink) drain() error {
	s.failure = s.ctx.Err()
	if s.failure != nil || s.filled == 0 {
		return s.failure
	}
	next, err := s.flush(s.buffer[:s.filled])
	if err != nil {
		s.failure = err
		return err
	}
	s.buffer = next
	s.flushed += int64(s.filled)
	s.filled = 0
	return nil
}

func (s *sink) add(value uint64) error {
	s.buffer[s.filled] = value
	return s.advance(1)
}

// reject reports a value that is not of the kind. If it returns nil, reading goes on with Bad in the value's place.
func (s *sink) reject(place string, cause error) error {
	err := errs.Invalid("%s: %w", place, cause)
	if s.OnBad == nil {
		return err
	}
	s.OnBad(errs.At(err, "%s", s.Name()))
	return nil
}

// rejectAt is reject for the value at index i of room, which it replaces.
func (s *sink) rejectAt(i int, cause error) error {
	s.room()[i] = Bad
	return s.reject(fmt.Sprintf("value %d", s.flushed+int64(s.filled+i)+1), cause)
}
