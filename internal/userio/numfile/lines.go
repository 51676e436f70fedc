package numfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rowremap/remap/internal/errs"
)

// maxRecordBytes bounds a line, with those that a quoted cell joins to it.
const maxRecordBytes = 16 << 20

// lines reads text in UTF-8, or UTF-16 with a byte order mark, with any line ending.
type lines struct {
	scanner *bufio.Scanner
	ahead   [][]byte // read early, to find the header
	number  int      // of the line returned last, from 1
	// unterminated says that the file's last line has been read and had no ending.
	unterminated bool
}

func newLines(stream *bufio.Reader) (*lines, error) {
	if mark, _ := stream.Peek(2); bytes.Equal(mark, []byte{0xFF, 0xFE}) || bytes.Equal(mark, []byte{0xFE, 0xFF}) {
		stream = bufio.NewReaderSize(transform.NewReader(stream, textunicode.BOMOverride(transform.Nop)), stream.Size())
	}
	head, err := stream.Peek(stream.Size())
	switch {
	case err != nil && err != io.EOF:
		return nil, err
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return nil, errs.Invalid("it is a zip archive or a workbook; save the sheet as CSV")
	case bytes.IndexByte(head, 0) >= 0:
		return nil, errs.Invalid("it holds zero bytes, so it is not UTF-8 text, Parquet or Arrow; " +
			"for raw numbers name it .u16 or .u64, or pass --input-format")
	}
	ending := byte('\n')
	if bytes.IndexByte(head, '\n') < 0 && bytes.IndexByte(head, '\r') >= 0 {
		ending = '\r'
	}
	l := &lines{scanner: bufio.NewScanner(stream)}
	l.scanner.Buffer(make([]byte, 1<<16), maxRecordBytes)
	l.scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, ending); end >= 0 {
			return end + 1, data[:end], nil
		}
		// Space or a DOS end mark after the last ending is no line.
		if atEOF && len(bytes.Trim(data, " \t\x1a")) > 0 {
			l.unterminated = true
			return len(data), bytes.TrimRight(data, "\x1a"), nil
		}
		return 0, nil, nil
	})
	return l, nil
}

func (l *lines) scan() (line []byte, ok bool) {
	// After a read error the scanner would still hand over a line that is cut short.
	if !l.scanner.Scan() || l.unterminated && l.scanner.Err() != nil {
		return nil, false
	}
	for line = l.scanner.Bytes(); len(line) > 0 && line[len(line)-1] == '\r'; {
		line = line[:len(line)-1]
	}
	return line, true
}

// next returns a line that is valid until the next call.
func (l *lines) next() (line []byte, ok bool) {
	if len(l.ahead) > 0 {
		line, l.ahead, ok = l.ahead[0], l.ahead[1:], true
	} else {
		line, ok = l.scan()
	}
	if ok {
		l.number++
	}
	return line, ok
}

// peek returns up to n lines without consuming them.
func (l *lines) peek(n int) (peeked []string) {
	for size := 0; len(l.ahead) < n && size < maxRecordBytes; {
		line, ok := l.scan()
		if !ok {
			break
		}
		l.ahead, size = append(l.ahead, bytes.Clone(line)), size+len(line)
	}
	for _, line := range l.ahead {
		peeked = append(peeked, string(line))
	}
	return peeked
}

func (l *lines) err() error {
	if errors.Is(l.scanner.Err(), bufio.ErrTooLong) {
		return errs.Unsupported("line %d is longer than the limit of %d bytes", l.number+len(l.ahead)+1, maxRecordBytes)
	}
	return l.scanner.Err()
}

// trim also drops byte order marks, which joined files have in the middle.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' })
}

// split appends a line's trimmed cells. A space as separator stands for any run
// of white space. If the line ends inside a quoted cell, more supplies the next;
// closed is false if it has none.
func split(cells []string, line string, separator byte, more func() (string, bool)) (_ []string, closed bool) {
	padding := " \t\uFEFF"
	switch separator {
	case '\t':
		padding = " \uFEFF"
	case ' ':
		line = strings.ReplaceAll(trim(line), "\t", " ")
	}
	for {
		var quoted strings.Builder
		line = strings.TrimLeft(line, padding)
		for strings.HasPrefix(line, `"`) {
			text, rest, found := strings.Cut(line[1:], `"`)
			for quoted.WriteString(text); !found; quoted.WriteString(text) {
				if more == nil || quoted.Len() > maxRecordBytes {
					return cells, false
				}
				if line, closed = more(); !closed {
					return cells, false
				}
				quoted.WriteByte('\n')
				text, rest, found = strings.Cut(line, `"`)
			}
			if line = rest; strings.HasPrefix(line, `"`) {
				quoted.WriteByte('"')
			}
		}
		end := strings.IndexByte(line, separator)
		if end < 0 {
			return append(cells, trim(quoted.String()+line)), true
		}
		cells, line = append(cells, trim(quoted.String()+line[:end])), line[end+1:]
	}
}

// withoutEmptyTail drops the empty cells at the end.
func withoutEmptyTail(cells []string) []string {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
