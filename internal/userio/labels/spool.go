// Package labels turns a user's file of labels into a row map.
//
// What the labels mean depends on how many there are, which is known only at the
// end of the input. So they are first spooled to a temporary file.
package labels

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"os"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/numfile"
)

// What a spooled entry is. Each batch is its labels as u16, then these as bytes.
const (
	isLabel byte = iota
	isNull
	isBlank
)

const (
	batch      = 1 << 16
	entryBytes = 3
)

// Spool holds all entries of an input.
type Spool struct {
	name string
	file *os.File

	// entries counts labels, nulls and empty lines.
	entries, nulls, blanks, trailingBlanks uint64
	firstBlankLine                         int
	highest                                uint16
	firstNull, firstBad                    position
	badCause                               error
}

// position is where an entry lies among the others.
type position struct{ entries, blanks uint64 }

// Read spools an input for sources of at most so many rows. The caller closes the result.
func Read(ctx context.Context, in numfile.Input, rows uint64) (*Spool, error) {
	file, err := store.ScratchFile()
	if err != nil {
		return nil, err
	}
	s := &Spool{name: in.Name(), file: file}
	in.Kind = numfile.Labels
	if in.Blanks == numfile.RefuseBlanks {
		in.Blanks = numfile.MarkBlanks
	}
	in.OnBad = func(cause error) {
		if s.badCause == nil {
			s.badCause = cause
			s.firstBad.entries = math.MaxUint64 // until tally comes to the value
		}
	}
	in.OnBlank = func(line int) {
		if s.firstBlankLine == 0 {
			s.firstBlankLine = line
		}
	}
	labels := make([]uint16, batch)
	kinds := make([]byte, batch)
	err = numfile.Read(ctx, in, make([]uint64, batch), func(values []uint64) error {
		for i, value := range values {
			labels[i], kinds[i] = s.tally(value)
		}
		// The slack lets Fit give the count of an input that is only somewhat too long.
		if most := 2*rows + 1<<24; s.entries > most {
			return errs.Invalid("%s: too many labels: more than %d labels and empty lines for %d rows",
				s.name, most, rows)
		}
		if _, err := file.Write(mem.Bytes(labels[:len(values)])); err != nil {
			return err
		}
		_, err := file.Write(kinds[:len(values)])
		return err
	})
	if err != nil {
		// A bad value that came earlier is the more telling fault.
		if s.badCause != nil {
			err = s.badCause
		}
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

func (s *Spool) tally(value uint64) (label uint16, kind byte) {
	here := position{s.entries, s.blanks}
	s.entries++
	switch value {
	case numfile.Blank:
		s.blanks++
		s.trailingBlanks++
		return 0, isBlank
	case numfile.Null:
		s.nulls++
		if s.nulls == 1 {
			s.firstNull = here
		}
		kind = isNull
	case numfile.Bad:
		if here.entries < s.firstBad.entries {
			s.firstBad = here
		}
	default:
		label = uint16(value)
		s.highest = max(s.highest, label)
	}
	s.trailingBlanks = 0
	return label, kind
}

func (s *Spool) stored() io.Reader {
	return io.NewSectionReader(s.file, 0, entryBytes*int64(s.entries))
}

// Close removes the temporary file.
func (s *Spool) Close() error { return s.file.Close() }

// replay hands visit the entries in batches. The first blanksAsNulls empty lines
// become nulls, and the others are dropped.
func (s *Spool) replay(
	ctx context.Context, blanksAsNulls uint64, visit func(labels []uint16, null []bool) error,
) error {
	stored := bufio.NewReaderSize(s.stored(), entryBytes*batch)
	labels := make([]uint16, batch)
	kinds := make([]byte, batch)
	null := make([]bool, batch)
	for left := s.entries; left > 0; left -= min(left, batch) {
		if err := ctx.Err(); err != nil {
			return err
		}
		n := min(left, batch)
		if _, err := io.ReadFull(stored, mem.Bytes(labels[:n])); err != nil {
			return err
		}
		if _, err := io.ReadFull(stored, kinds[:n]); err != nil {
			return err
		}
		kept := 0
		for i, kind := range kinds[:n] {
			if kind == isBlank {
				if blanksAsNulls == 0 {
					continue
				}
				blanksAsNulls--
			}
			labels[kept] = labels[i]
			null[kept] = kind != isLabel
			kept++
		}
		if err := visit(labels[:kept], null[:kept]); err != nil {
			return err
		}
	}
	return nil
}
