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
	size, narrow := 8, []uint16(nil)
	if format == "u16" {
		size, narrow = 2, make([]uint16, 1<<15)
	}
	for {
		room := s.room()
		target := mem.Bytes(room)
		if narrow != nil {
			target = mem.Bytes(narrow[:min(len(narrow), len(room))])
		}
		bytes, err := fill(stream, target)
		if err != nil {
			return err
		}
		if bytes%size != 0 {
			return errs.Invalid("%d bytes are left over at its end, so it is cut short or is not %s", bytes%size, format)
		}
		room = room[:bytes/size]
		if narrow != nil {
			for i := range room {
				room[i] = uint64(narrow[i])
			}
		} else if err := s.checkRange(room); err != nil {
			return err
		}
		if err := s.advance(len(room)); err != nil || bytes < len(target) {
			return err
		}
	}
}

// fill is io.ReadFull, except that only a stream's own errors count: a
// decompressor reports a truncated file as io.ErrUnexpectedEOF.
func fill(stream io.Reader, dst []byte) (n int, err error) {
	for n < len(dst) && err == nil {
		var read int
		read, err = stream.Read(dst[n:])
		n += read
	}
	if err == io.EOF {
		return n, nil
	}
	return n, err
}

func (s *sink) checkRange(values []uint64) (err error) {
	for i := 0; s.Kind != Addresses && i < len(values) && err == nil; i++ {
		if values[i] > s.Kind.highest && values[i] != Null {
			values[i], err = s.rejectAt(i, s.Kind.outOfRange(values[i]))
		}
	}
	return err
}
