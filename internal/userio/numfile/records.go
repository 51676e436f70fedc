package numfile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"strings"
	"unicode"
)

// recordReader cuts lines into cells with encoding/csv. It is given one line at a time, because the library would
// drop the empty lines, which may be nulls here, and would fail on titles.
type recordReader struct {
	separator byte // a space stands for any run of white space
	records   *csv.Reader
	// more supplies the next line when one ends inside a quoted cell.
	more func() ([]byte, bool)

	lines    []string     // of the current record
	supplied int          // how many of those the library has been given
	size     int          // their bytes
	unread   bytes.Buffer // what the library has yet to read of the last
	unclosed bool         // more had no line to supply, or the record grew too large
}

// maxReparsedBytes bounds the work on a record, which is parsed again for each of its stray quotes.
const maxReparsedBytes = 4 * maxRecordBytes

var (
	errUnclosedQuote = errors.New("opens a quote that is never closed")
	errStrayQuotes   = errors.New(`has too many stray quotes; put such cells in quotes, and write each " in them twice`)
)

func newRecordReader(separator byte, more func() ([]byte, bool)) *recordReader {
	r := &recordReader{separator: separator, more: more}
	r.records = csv.NewReader(r)
	r.records.Comma = rune(separator)
	r.records.FieldsPerRecord = -1
	r.records.ReuseRecord = true
	r.records.TrimLeadingSpace = separator != '\t' // between tabs it would swallow the empty cells
	return r
}

// cellsOf returns the cells of one line, up to any that goes on in the next.
func cellsOf(line string, separator byte) []string {
	if trim(line) == "" {
		return nil
	}
	cells, _ := newRecordReader(separator, func() ([]byte, bool) { return nil, false }).cells(line)
	return withoutEmptyTail(cells)
}

// cells returns the trimmed cells of the record that starts with line, which is not blank. They are valid until the
// next call. With an error come the cells ahead of the fault.
func (r *recordReader) cells(line string) ([]string, error) {
	r.lines = r.lines[:0]
	r.addLine(line)
	cells, err := r.parse()
	for i, cell := range cells {
		cells[i] = trim(cell)
	}
	return cells, err
}

func (r *recordReader) addLine(line string) {
	if r.separator == ' ' {
		line = strings.ReplaceAll(trim(line), "\t", " ")
	}
	r.lines = append(r.lines, line)
}

// parse tries again after each stray quote. The library's LazyQuotes would not do: after `"Big" Joe` it joins the
// following rows to the cell, and reports nothing.
func (r *recordReader) parse() ([]string, error) {
	parsed := 0
	for {
		r.supplied = 0
		r.size = 0
		cells, err := r.records.Read()
		if r.unclosed {
			return cells, errUnclosedQuote
		}
		fault, ok := errors.AsType[*csv.ParseError](err)
		if !ok {
			return cells, err
		}
		parsed += r.size
		if parsed > maxReparsedBytes {
			return cells, errStrayQuotes
		}
		last := len(r.lines) - 1
		r.lines[last] = escapeStrayQuote(r.lines[last], r.separator, fault)
	}
}

// Read is for the library, which asks for a further line only inside a quoted cell.
func (r *recordReader) Read(dst []byte) (int, error) {
	if r.unread.Len() > 0 {
		return r.unread.Read(dst)
	}
	if r.supplied == len(r.lines) {
		line, ok := r.more()
		if !ok || r.size > maxRecordBytes {
			r.unclosed = true
			return 0, io.EOF
		}
		r.addLine(string(line))
	}
	r.unread.WriteString(r.lines[r.supplied])
	r.unread.WriteByte('\n')
	r.supplied++
	r.size += r.unread.Len()
	return r.unread.Read(dst)
}

// escapeStrayQuote rewrites the cell at which the library stopped, so that it means what it does to a spreadsheet.
// People type such cells, and many programs write tab-separated files without escaping anything.
func escapeStrayQuote(line string, separator byte, fault *csv.ParseError) string {
	escape := func(text string) string { return strings.ReplaceAll(text, `"`, `""`) }
	quote := fault.Column - 1
	end := len(line)
	if length := strings.IndexByte(line[quote:], separator); length >= 0 {
		end = quote + length
	}
	// Text or space follows a closing quote, as in "Big" Joe.
	if errors.Is(fault, csv.ErrQuote) {
		return line[:quote] + escape(line[quote+1:end]) + `"` + line[end:]
	}
	// Space comes before an opening quote.
	start := strings.LastIndexByte(line[:quote], separator) + 1
	if trim(line[start:quote]) == "" {
		return line[:start] + line[quote:]
	}
	// The quote is within text, as in 5" disk.
	return line[:start] + `"` + escape(line[start:end]) + `"` + line[end:]
}

// trim also drops byte order marks, which joined files have in the middle.
func trim(text string) string {
	if text != "" && isVisibleASCII(text[0]) && isVisibleASCII(text[len(text)-1]) {
		return text
	}
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' })
}

func isVisibleASCII(b byte) bool { return '!' <= b && b <= '~' }

// withoutEmptyTail drops the empty cells at the end.
func withoutEmptyTail(cells []string) []string {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
