package column

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/fault"
)

// AmbiguousBlank is the advice for an empty line that row counts do not settle.
const AmbiguousBlank = "an empty line may be a null or a stray, so this is ambiguous; " +
	`write "null" for a null, or pass --blank-lines null or --blank-lines skip`

type textReader struct {
	*sink
	layout
	lines *lines
	cells []string
}

func (s *sink) readText(stream *bufio.Reader) error {
	lines, err := newLines(stream)
	if err != nil {
		return err
	}
	head := lines.peek(maxLeadLines + 1)
	if err := lines.err(); err != nil {
		return err
	}
	r := &textReader{sink: s, lines: lines}
	if r.layout, err = s.findLayout(head); err != nil {
		return err
	}
	for range r.lead {
		lines.next()
	}
	for line, ok := lines.next(); ok; line, ok = lines.next() {
		if value, plain := parseDigits(line); plain && r.width == 1 && value <= s.Kind.highest {
			err = s.add(value)
		} else {
			err = r.readRecord(string(line))
		}
		if err != nil {
			return err
		}
	}
	return lines.err()
}

func (r *textReader) readRecord(line string) error {
	number := r.lines.number
	if isEmptyRow(line) {
		// With several columns a null keeps its separators, so a bare line is a stray.
		if r.width > 1 && len(trim(line)) == 0 && (r.separator != '\t' || line == "") {
			return nil
		}
		return r.blank(number)
	}
	var closed bool
	r.cells, closed = split(r.cells[:0], line, r.separator, func() (string, bool) {
		next, ok := r.lines.next()
		return string(next), ok
	})
	if !closed {
		return cmp.Or(r.lines.err(), fault.Invalid("line %d opens a quote that is never closed", number))
	}
	filled := withoutEmptyTail(r.cells)
	cutShort := r.lines.unterminated && len(r.lines.ahead) == 0 && len(r.cells) < r.width
	if len(filled) > r.width || r.column >= len(r.cells) || cutShort || r.separator == ' ' && len(filled) != r.width {
		return fault.Invalid("line %d has %d columns, expected %d: %.60q", number, len(r.cells), r.width, line)
	}
	value, err := fromText(r.Kind, r.cells[r.column], r.separator == ',')
	if err != nil && slices.Equal(filled, r.header) {
		return nil // files joined end to end repeat their header
	} else if err != nil {
		if value, err = r.reject(fmt.Sprintf("line %d", number), err); err != nil {
			return err
		}
	}
	return r.add(value)
}

func (r *textReader) blank(number int) error {
	switch r.Blanks {
	case SkipBlanks:
		return nil
	case NullBlanks:
		return r.add(Null)
	case MarkBlanks:
		if r.OnBlank != nil {
			r.OnBlank(number)
		}
		return r.add(Blank)
	}
	return fault.Invalid("line %d is empty: %s", number, AmbiguousBlank)
}
