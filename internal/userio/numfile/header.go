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

const separators = ",;\t| "

// layout is how a text file is arranged.
type layout struct {
	lead      int // lines ahead of the values
	separator byte
	header    []string
	width     int // cells in a row
	column    int
}

func cellsOf(line string, separator byte) []string {
	cells, _ := split(nil, line, separator, nil)
	return withoutEmptyTail(cells)
}

func isEmptyRow(line string) bool { return strings.Trim(trim(line), separators) == "" }

// looksLikeValue is true also for a botched number, which must not pass for a title.
func looksLikeValue(cell string) bool {
	if cell == "" || isNullWord(cell) {
		return cell != ""
	}
	number := strings.TrimLeft(cell, `+-−.'="($`)
	isWords := strings.ContainsRune(cell, ' ') && strings.ContainsFunc(cell, unicode.IsLetter)
	return number != "" && '0' <= number[0] && number[0] <= '9' && !isWords || strings.EqualFold(number, "inf")
}

func (in Input) findLayout(head []string) (layout, error) {
	found, ok, err := in.findNamedHeader(head)
	if ok || err != nil {
		return found, err
	}
	if in.Column != "" && in.columnNumber() == 0 {
		return layout{}, errs.Invalid("no header in the first %d lines has a column %q", maxLeadLines, in.Column)
	}
	return in.findFirstValue(head)
}

// findNamedHeader looks for a line that names the column. A title can hold that
// word too, so a line with a value under the name comes first.
func (in Input) findNamedHeader(head []string) (found layout, ok bool, err error) {
	wanted := cmp.Or(in.Column, in.Kind.column)
	if in.columnNumber() > 0 {
		return found, false, nil
	}
	for i, line := range head {
		next := ""
		if at := slices.IndexFunc(head[i+1:], func(line string) bool { return !isEmptyRow(line) }); at >= 0 {
			next = head[i+1+at]
		}
		for _, separator := range []byte(separators) {
			names := cellsOf(strings.TrimPrefix(trimMark(line), "#"), separator)
			if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) }) {
				continue
			}
			candidate := layout{lead: i + 1, separator: separator, header: names, width: len(names)}
			if candidate.column, err = in.pick(names); err != nil {
				return found, false, errs.At(err, "line %d", i+1)
			}
			if len(names) == 1 && !strings.ContainsAny(line, separators[:4]) {
				candidate.separator = loneSeparator(next)
			}
			cells := cellsOf(next, candidate.separator)
			fits := candidate.column < len(cells) && looksLikeValue(cells[candidate.column])
			if fits && (separator != ' ' || len(cells) == len(names)) {
				return candidate, true, checkTitles(head[:i])
			}
			if !ok && separator != ' ' {
				found, ok = candidate, true
			}
		}
	}
	if ok {
		err = checkTitles(head[:found.lead-1])
	}
	return found, ok, err
}

func trimMark(line string) string { return strings.TrimPrefix(line, "\uFEFF") }

// loneSeparator picks one for a single column. Unless lines end in a comma it is
// not the comma, so that "3,0" and "1,234" stay one cell.
func loneSeparator(line string) byte {
	if line = strings.TrimRight(line, " "); line != "" && strings.IndexByte(separators, line[len(line)-1]) >= 0 {
		return line[len(line)-1]
	}
	return ';'
}

// checkTitles refuses to pass over lines that start like a file without a header.
func checkTitles(titles []string) error {
	first := slices.IndexFunc(titles, func(line string) bool { return !isEmptyRow(line) })
	if first >= 0 && strings.Trim(trim(titles[first]), separators+`0123456789"`) == "" {
		return errs.Invalid("line %d holds numbers, but the header comes only after it, on line %d", first+1, len(titles)+1)
	}
	return nil
}

// findFirstValue handles a file whose header has another name, or that has none.
func (in Input) findFirstValue(head []string) (layout, error) {
	number, lastWords := in.columnNumber(), -1
	for i, line := range head {
		found := layout{lead: lastWords + 1, separator: separatorOf(line), column: max(number-1, 0)}
		cells := cellsOf(line, found.separator)
		if lastWords >= 0 {
			found.header = cellsOf(head[lastWords], found.separator)
		}
		// pandas writes its row numbers first, under an empty name.
		if len(cells) == 2 && cells[0] == "" && number == 0 && strings.HasPrefix(strings.Join(head[i+1:min(i+2, len(head))], ""), "0") {
			return layout{lead: i + 1, separator: found.separator, header: cells, width: 2, column: 1}, nil
		}
		if found.width = len(cells); isEmptyRow(line) || trim(line) == `""` {
			continue
		}
		if found.column >= len(cells) || !looksLikeValue(cells[found.column]) {
			lastWords = i
			continue
		}
		if number == 0 && found.width > 1 {
			return found, errs.Invalid("line %d has %d columns and none is named %q; choose one with --column NAME or NUMBER", i+1, found.width, in.Kind.column)
		}
		if lastWords >= 0 {
			in.notice("taking all up to line %d (%.40q) for a header", lastWords+1, trim(head[lastWords]))
		}
		return found, nil
	}
	if lastWords >= 0 {
		return layout{}, errs.Invalid("no line among the first %d holds a number or names a column %q; line %d is %.60q",
			len(head), in.Kind.column, lastWords+1, head[lastWords])
	}
	return layout{separator: ';', width: 1}, nil
}

// separatorOf returns the first separator that splits a line into several cells.
func separatorOf(line string) byte {
	for _, separator := range []byte("\t;|, ") {
		cells := cellsOf(line, separator)
		if len(cells) > 1 && (separator != ' ' || !grouped.MatchString(trim(line)) && !strings.Contains(line, ":") &&
			!strings.ContainsFunc(line, unicode.IsLetter)) {
			return separator
		}
	}
	return loneSeparator(line)
}
