package export

import (
	"bufio"
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
)

// writeRows writes what add appends for each row.
func writeRows(out *bufio.Writer, rows Rows, add func(line []byte, columns []*array.Array, row int) []byte) error {
	var line []byte
	return rows.Each(func(columns []*array.Array) (err error) {
		for row := 0; err == nil && row < columns[0].Len; row++ {
			line = add(line[:0], columns, row)
			_, err = out.Write(line)
		}
		return err
	})
}

// AppendCell appends a value for people to read. Text that could be mistaken for
// something else, or could steer a terminal, is quoted.
func AppendCell(dst []byte, column *array.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "NULL"...)
	} else if isText(column.Type) {
		return appendReadable(dst, column.Value(row))
	}
	return appendValue(dst, column.Type, column.Value(row))
}

func appendReadable(dst, text []byte) []byte {
	odd := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	if len(text) == 0 || text[0] == '"' || string(text) == "NULL" || len(bytes.TrimSpace(text)) < len(text) || bytes.ContainsFunc(text, odd) {
		return strconv.AppendQuote(dst, string(text))
	}
	return append(dst, text...)
}

// writeTable goes through the rows twice, first for the widths.
func writeTable(out *bufio.Writer, rows Rows) error {
	// One long value does not widen all other rows.
	const widest = 80
	widths := make([]int, len(rows.Names))
	var cell []byte
	for c, name := range rows.Names {
		widths[c] = utf8.RuneCount(appendReadable(nil, []byte(name)))
	}
	err := rows.Each(func(columns []*array.Array) error {
		for c, column := range columns {
			for row := range column.Len {
				cell = AppendCell(cell[:0], column, row)
				widths[c] = max(widths[c], min(utf8.RuneCount(cell), widest))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	aligned := func(line []byte, c int) []byte {
		last, padding := c == len(widths)-1, max(widths[c]-utf8.RuneCount(cell), 0)
		if isNumeric(rows.Types[c]) {
			line, padding = appendSpaces(line, padding), 0
		}
		if line = append(line, cell...); last {
			return append(line, '\n')
		}
		return appendSpaces(line, padding+2)
	}
	for c, name := range rows.Names {
		cell = appendReadable(cell[:0], []byte(name))
		_, _ = out.Write(aligned(nil, c)) // Flush returns the error
	}
	return writeRows(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		for c, column := range columns {
			cell = AppendCell(cell[:0], column, row)
			line = aligned(line, c)
		}
		return line
	})
}

func appendSpaces(dst []byte, n int) []byte {
	for range n {
		dst = append(dst, ' ')
	}
	return dst
}

var signedNumber = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[+-][0-9.]*$`) })

// isFormula reports whether a spreadsheet would evaluate text, which quotes do not prevent.
func isFormula(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && bytes.IndexByte([]byte("=+-@"), text[0]) >= 0 && !signedNumber().Match(text)
}

// writeCSV quotes all text, and leaves a null empty.
func (o Options) writeCSV(out *bufio.Writer, rows Rows) error {
	formulas := 0
	quoted := func(line, text []byte) []byte {
		if line = append(line, '"'); !o.Verbatim && isFormula(text) {
			line, formulas = append(line, '\''), formulas+1
		}
		for _, b := range text {
			if line = append(line, b); b == '"' {
				line = append(line, b)
			}
		}
		return append(line, '"')
	}
	var header []byte
	for _, name := range rows.Names {
		header = append(quoted(header, []byte(name)), ',')
	}
	_, _ = out.Write(append(header[:len(header)-1], '\n')) // Flush returns the error
	err := writeRows(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		for _, column := range columns {
			switch {
			case column.IsNull(row):
			case isText(column.Type):
				line = quoted(line, column.Value(row))
			default:
				line = appendValue(line, column.Type, column.Value(row))
			}
			line = append(line, ',')
		}
		return append(line[:len(line)-1], '\n')
	})
	if formulas > 0 && err == nil {
		o.Warn(fmt.Sprintf("%d values that a spreadsheet would run as formulas were given a leading '; --verbatim leaves them as they are", formulas))
	}
	return err
}

func appendJSONString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, r := range string(text) {
		if r < ' ' {
			dst = fmt.Appendf(dst, `\u%04x`, r)
		} else if r == '"' || r == '\\' {
			dst = append(dst, '\\', byte(r))
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}

// writeJSON writes an object for each row. Numbers keep all of their digits, and what JSON has no type for is a string.
func writeJSON(out *bufio.Writer, rows Rows, asLines bool) error {
	var keys [][]byte
	for _, name := range rows.Names {
		keys = append(keys, append(appendJSONString(nil, []byte(name)), ':'))
	}
	var cell []byte
	before, between, after := "[\n", ",\n", "\n]\n"
	empty := "[]\n"
	if asLines {
		before, between, after, empty = "", "\n", "\n", ""
	}
	end := empty
	err := writeRows(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		line, before, end = append(append(line, before...), '{'), between, after
		for c, column := range columns {
			cell = appendValue(cell[:0], column.Type, column.Value(row))
			switch line = append(line, keys[c]...); {
			case column.IsNull(row):
				line = append(line, "null"...)
			case column.Is(arrow.BOOL) || isNumeric(column.Type) && cell[len(cell)-1] <= '9':
				line = append(line, cell...)
			default:
				line = appendJSONString(line, cell)
			}
			line = append(line, ',')
		}
		return append(line[:len(line)-1], '}')
	})
	_, _ = out.WriteString(end) // Flush returns the error
	return err
}
