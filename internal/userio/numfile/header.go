package numfile

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/rowremap/remap/internal/errs"
)

// maxLeadLines bounds the titles, comments and header ahead of the values.
const maxLeadLines = 100

const (
	separatorsButSpace = ",;\t|"
	separators         = separatorsButSpace + " "
)

// layout is how a text file is arranged.
type layout struct {
	lead      int // lines ahead of the values
	separator byte
	header    []string
	width     int // cells in a row
	column    int
}

func isEmptyRow(line string) bool { return strings.Trim(trim(line), separators) == "" }

// firstRow returns the first line that is not empty, and its position, or else -1.
func firstRow(lines []string) (string, int) {
	for i, line := range lines {
		if !isEmptyRow(line) {
			return line, i
		}
	}
	return "", -1
}

// looksLikeValue is true also for a botched number, which must not pass for a title.
func looksLikeValue(cell string) bool {
	if cell == "" {
		return false
	}
	number := strings.TrimLeft(cell, `+-−.'="($`)
	if number != "" && '0' <= number[0] && number[0] <= '9' {
		isWords := strings.ContainsRune(cell, ' ') && strings.ContainsFunc(cell, unicode.IsLetter)
		return !isWords
	}
	return isNullWord(cell) || strings.EqualFold(number, "inf")
}

func (in Input) findLayout(head []string) (layout, error) {
	if in.columnNumber() > 0 {
		return in.findFirstValue(head)
	}
	found, err := in.findNamedHeader(head)
	if err != nil {
		return layout{}, err
	}
	if found != nil {
		return *found, checkTitles(head[:found.lead-1])
	}
	if in.Column != "" {
		return layout{}, errs.Invalid("no header in the first %d lines has a column %q", maxLeadLines, in.Column)
	}
	return in.findFirstValue(head)
}

// findNamedHeader looks for a line that names the column, and returns nil if there is none. A title can hold that
// word too, so a line with a value under the name comes first.
func (in Input) findNamedHeader(head []string) (*layout, error) {
	wanted := cmp.Or(in.Column, in.Kind.column)
	isWanted := func(name string) bool { return strings.EqualFold(name, wanted) }
	var withoutValue *layout
	for i, line := range head {
		if _, isDigits := parseDigits(line); isDigits && line != wanted {
			continue
		}
		next, _ := firstRow(head[i+1:])
		uncommented := strings.TrimPrefix(strings.TrimPrefix(line, "\uFEFF"), "#")
		for _, separator := range []byte(separators) {
			names := cellsOf(uncommented, separator)
			if !slices.ContainsFunc(names, isWanted) {
				continue
			}
			column, err := in.pick(names)
			if err != nil {
				return nil, errs.At(err, "line %d", i+1)
			}
			candidate := &layout{lead: i + 1, separator: separator, header: names, width: len(names), column: column}
			if len(names) == 1 && !strings.ContainsAny(line, separatorsButSpace) {
				candidate.separator = loneSeparator(next)
			}
			cells := cellsOf(next, candidate.separator)
			hasValue := column < len(cells) && looksLikeValue(cells[column])
			if hasValue && (separator != ' ' || len(cells) == len(names)) {
				return candidate, nil
			}
			if withoutValue == nil && separator != ' ' {
				withoutValue = candidate
			}
		}
	}
	return withoutValue, nil
}

// loneSeparator picks one for a single column. Unless lines end in a comma it is
// not the comma, so that "3,0" and "1,234" stay one cell.
func loneSeparator(line string) byte {
	line = strings.TrimRight(line, " ")
	if line != "" && strings.IndexByte(separators, line[len(line)-1]) >= 0 {
		return line[len(line)-1]
	}
	return ';'
}

// checkTitles refuses to pass over lines that start like a file without a header.
func checkTitles(titles []string) error {
	line, at := firstRow(titles)
	if at >= 0 && strings.Trim(trim(line), separators+`0123456789"`) == "" {
		return errs.Invalid("line %d holds numbers, but the header comes only after it, on line %d",
			at+1, len(titles)+1)
	}
	return nil
}

// findFirstValue handles a file whose header has another name, or that has none.
func (in Input) findFirstValue(head []string) (layout, error) {
	number := in.columnNumber()
	column := max(number-1, 0)
	lastWords := -1 // the position of the last line that has no value
	for i, line := range head {
		separator := separatorOf(line)
		cells := cellsOf(line, separator)
		if number == 0 && isPandasHeader(cells, head[i+1:]) {
			return layout{lead: i + 1, separator: separator, header: cells, width: 2, column: 1}, nil
		}
		if isEmptyRow(line) || trim(line) == `""` {
			continue
		}
		if column >= len(cells) || !looksLikeValue(cells[column]) {
			lastWords = i
			continue
		}
		if number == 0 && len(cells) > 1 {
			return layout{}, errs.Invalid("line %d has %d columns and none is named %q; "+
				"choose one with --column NAME or NUMBER", i+1, len(cells), in.Kind.column)
		}
		found := layout{lead: lastWords + 1, separator: separator, width: len(cells), column: column}
		if lastWords >= 0 {
			found.header = cellsOf(head[lastWords], separator)
			in.notice("taking all up to line %d (%.40q) for a header", lastWords+1, trim(head[lastWords]))
		}
		return found, nil
	}
	if lastWords >= 0 {
		return layout{}, errs.Invalid("no line among the first %d holds a number or names a column %q; "+
			"line %d is %.60q", len(head), in.Kind.column, lastWords+1, head[lastWords])
	}
	return layout{separator: ';', width: 1}, nil
}

// isPandasHeader reports whether one column follows the row numbers that pandas writes under an empty name.
func isPandasHeader(cells, linesAfter []string) bool {
	return len(cells) == 2 && cells[0] == "" && len(linesAfter) > 0 && strings.HasPrefix(linesAfter[0], "0")
}

// separatorOf returns the first separator that splits a line into several cells.
func separatorOf(line string) byte {
	for _, separator := range []byte("\t;|,") {
		if len(cellsOf(line, separator)) > 1 {
			return separator
		}
	}
	// Spaces also stand within one cell: in "1 234", "3 : 7" and words.
	isOneCell := grouped.MatchString(trim(line)) || strings.Contains(line, ":") ||
		strings.ContainsFunc(line, unicode.IsLetter)
	if !isOneCell && len(cellsOf(line, ' ')) > 1 {
		return ' '
	}
	return loneSeparator(line)
}
