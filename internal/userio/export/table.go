package export

import (
	"bufio"
	"bytes"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/rowremap/remap/internal/array"
)

// AppendCell appends a value for people to read. Text that could be mistaken for
// something else, or could steer a terminal, is quoted.
func AppendCell(dst []byte, column *array.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "NULL"...)
	}
	if isText(column.Type) {
		return appendReadable(dst, column.Value(row))
	}
	return appendValue(dst, column.Type, column.Value(row))
}

func appendReadable(dst, text []byte) []byte {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	misleading := len(text) == 0 || text[0] == '"' || string(text) == "NULL" || len(bytes.TrimSpace(text)) < len(text)
	if misleading || bytes.ContainsFunc(text, unprintable) {
		return strconv.AppendQuote(dst, string(text))
	}
	return append(dst, text...)
}

// writeTable goes through the rows twice, first for the widths. text/tabwriter would hold them all in memory.
func writeTable(out *bufio.Writer, rows Rows) error {
	widths, err := columnWidths(rows)
	if err != nil {
		return err
	}
	appendAligned := func(line, cell []byte, c int) []byte {
		padding := max(widths[c]-utf8.RuneCount(cell), 0)
		if isNumeric(rows.Types[c]) {
			line = appendSpaces(line, padding)
			padding = 0
		}
		line = append(line, cell...)
		if c == len(widths)-1 {
			return append(line, '\n')
		}
		return appendSpaces(line, padding+2)
	}
	var header, cell []byte
	for c, name := range rows.Names {
		header = appendAligned(header, appendReadable(nil, []byte(name)), c)
	}
	if _, err := out.Write(header); err != nil {
		return err
	}
	return writeLines(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		for c, column := range columns {
			cell = AppendCell(cell[:0], column, row)
			line = appendAligned(line, cell, c)
		}
		return line
	})
}

func columnWidths(rows Rows) ([]int, error) {
	// One long value does not widen all other rows.
	const widest = 80
	widths := make([]int, len(rows.Names))
	for c, name := range rows.Names {
		widths[c] = utf8.RuneCount(appendReadable(nil, []byte(name)))
	}
	var cell []byte
	err := rows.Each(func(columns []*array.Array) error {
		for c, column := range columns {
			for row := range column.Len {
				cell = AppendCell(cell[:0], column, row)
				widths[c] = max(widths[c], min(utf8.RuneCount(cell), widest))
			}
		}
		return nil
	})
	return widths, err
}

func appendSpaces(dst []byte, n int) []byte {
	for range n {
		dst = append(dst, ' ')
	}
	return dst
}
