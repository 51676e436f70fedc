package numfile

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
)

// AmbiguousBlank is the advice for an empty line that row counts do not settle.
const AmbiguousBlank = "an empty line may be a null or a stray, so this is ambiguous; " +
	`write "null" for a null, or pass --blank-lines null or --blank-lines skip`

var totalWord = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum):?$`)

// textReader reads the rows that follow the titles and the header.
type textReader struct {
	*sink
	layout
	lines   *lineReader
	records *recordReader
	// lastRowStart is the first cell of the row before.
	lastRowStart string
}

func (s *sink) readText(stream io.Reader) error {
	lines, err := newLineReader(stream)
	if err != nil {
		return err
	}
	head, err := lines.peek(maxLeadLines + 1)
	if err != nil {
		return err
	}
	found, err := s.findLayout(head)
	if err != nil {
		return err
	}
	for range found.lead {
		lines.next()
	}
	r := &textReader{sink: s, layout: found, lines: lines, records: newRecordReader(found.separator, lines.next)}
	return r.readRows()
}

func (r *textReader) readRows() error {
	for {
		line, ok := r.lines.next()
		if !ok {
			return r.lines.err()
		}
		var err error
		// A line of digits alone, which is what programs write, needs no CSV parser. BenchmarkText on an AMD EPYC:
		// 30 ns a line, and 300 ns through encoding/csv.
		if value, isDigits := parseDigits(line); isDigits && r.width == 1 && value <= r.Kind.highest {
			r.room()[0] = value
			err = r.advance(1)
		} else {
			err = r.readRow(string(line))
		}
		if err != nil {
			return err
		}
	}
}

func (r *textReader) readRow(line string) error {
	number := r.lines.number()
	if r.isNoRow(line) {
		return nil
	}
	if isEmptyRow(line) {
		return r.blank(number)
	}
	cells, err := r.records.cells(line)
	if err != nil {
		return r.malformed(number, err)
	}
	lastRowStart := r.lastRowStart
	r.lastRowStart = cells[0]
	if r.column > 0 && looksLikeValue(lastRowStart) && totalWord.MatchString(cells[0]) {
		r.notice("line %d starts with %q, so it is left out as a row of totals", number, cells[0])
		return nil
	}
	if !r.fitsWidth(cells) {
		return errs.Invalid("line %d has %d columns, expected %d: %.60q", number, len(cells), r.width, line)
	}
	value, err := fromText(r.Kind, cells[r.column], r.separator == ',')
	if err == nil {
		return r.add(value)
	}
	if slices.Equal(withoutEmptyTail(cells), r.header) {
		return nil // files joined end to end repeat their header
	}
	if err := r.reject(fmt.Sprintf("line %d", number), err); err != nil {
		return err
	}
	return r.add(Bad)
}

// isNoRow is true of a Markdown fence, and of a blank line that cannot be a null: no program writes a null as
// spaces, and among several columns it keeps its separators.
func (r *textReader) isNoRow(line string) bool {
	if line == "" {
		return r.width > 1
	}
	return strings.Trim(line, " ") == "" || trim(line) == "```"
}

// fitsWidth lets a row leave out cells after the column, unless the file may have been cut there.
func (r *textReader) fitsWidth(cells []string) bool {
	filled := len(withoutEmptyTail(cells))
	switch {
	case filled > r.width || r.column >= len(cells):
		return false
	case len(cells) < r.width && r.lines.endedInMidLine():
		return false
	case r.separator == ' ':
		return filled == r.width // between spaces, nothing shows which cell is missing
	}
	return true
}

// malformed explains why the record that starts on a line is not CSV.
func (r *textReader) malformed(number int, cause error) error {
	if err := r.lines.err(); err != nil {
		return err
	}
	return errs.Invalid("line %d %w", number, cause)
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
