package numfile

import (
	"bufio"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
)

// AmbiguousBlank is the advice for an empty line that row counts do not settle.
const AmbiguousBlank = "an empty line may be a null or a stray, so this is ambiguous; " +
	`write "null" for a null, or pass --blank-lines null or --blank-lines skip`

var totalWord = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum):?$`)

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
	// No program writes a null as spaces, and among several columns it keeps its separators.
	if strings.Trim(line, " ") == "" && (line != "" || r.width > 1) || trim(line) == "```" {
		return nil
	} else if isEmptyRow(line) {
		return r.blank(number)
	}
	afterNumberedRow := len(r.cells) > 0 && looksLikeValue(r.cells[0])
	var closed bool
	r.cells, closed = split(r.cells[:0], line, r.separator, func() (string, bool) {
		next, ok := r.lines.next()
		return string(next), ok
	})
	if !closed {
		return cmp.Or(r.lines.err(), errs.Invalid("line %d opens a quote that is never closed", number))
	}
	if r.column > 0 && afterNumberedRow && totalWord.MatchString(r.cells[0]) {
		r.notice("line %d starts with %q, so it is left out as a row of totals", number, r.cells[0])
		return nil
	}
	filled := withoutEmptyTail(r.cells)
	cutShort := r.lines.unterminated && len(r.lines.ahead) == 0 && len(r.cells) < r.width
	if len(filled) > r.width || r.column >= len(r.cells) || cutShort || r.separator == ' ' && len(filled) != r.width {
		return errs.Invalid("line %d has %d columns, expected %d: %.60q", number, len(r.cells), r.width, line)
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
	return errs.Invalid("line %d is empty: %s", number, AmbiguousBlank)
}
