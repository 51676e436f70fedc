package numfile

import (
	"io"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// readRaw reads little-endian numbers. Only u64 has a null, which is all ones.
func (s *sink) readRaw(stream io.Reader, format string) error {
	if s.Column != "" {
		return errs.Usage("raw numbers have no column %q", s.Column)
	}
	size := 8
	var narrow []uint16
	if format == "u16" {
		size = 2
		narrow = make([]uint16, 1<<15)
	}
	for {
		room := s.room()
		target := mem.Bytes(room)
		if narrow != nil {
			target = mem.Bytes(narrow[:min(len(narrow), len(room))])
		}
		read, err := fill(stream, target)
		if err != nil {
			return err
		}
		if read%size != 0 {
			return errs.Invalid("%d bytes are left over at its end, so it is cut short or is not %s", read%size, format)
		}
		room = room[:read/size]
		if narrow != nil {
			for i := range room {
				room[i] = uint64(narrow[i])
			}
		} else if err := s.checkRange(room); err != nil {
			return err
		}
		if err := s.advance(len(room)); err != nil {
			return err
		}
		if read < len(target) {
			return nil
		}
	}
}

// fill is io.ReadFull, except that only a stream's own errors count: a
// decompressor reports a truncated file as io.ErrUnexpectedEOF.
func fill(stream io.Reader, dst []byte) (int, error) {
	filled := 0
	for filled < len(dst) {
		n, err := stream.Read(dst[filled:])
		filled += n
		if err == io.EOF {
			break
		}
		if err != nil {
			return filled, err
		}
	}
	return filled, nil
}

// checkRange rejects the values at the start of room that are too high for the kind.
func (s *sink) checkRange(values []uint64) error {
	if s.Kind == Addresses {
		return nil
	}
	for i, value := range values {
		if value <= s.Kind.highest || value == Null {
			continue
		}
		if err := s.rejectAt(i, s.Kind.outOfRange(value)); err != nil {
			return err
		}
	}
	return nil
}
