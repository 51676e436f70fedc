// Package numfile reads and writes one column of whole numbers, labels or row
// addresses, in the formats that people keep them in.
package numfile

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// Values that stand for no number.
const (
	Null = math.MaxUint64 - iota
	// Blank is an empty line under MarkBlanks.
	Blank
	// Bad is what Input.OnBad was told of.
	Bad
)

// Kind is what a column holds.
type Kind struct {
	noun, column string
	highest      uint64
}

// The kinds of column.
var (
	Labels    = Kind{"label", "label", math.MaxUint16}
	Addresses = Kind{"address", "_rowaddr", math.MaxUint64}
)

// Blanks says what an empty line in text means.
type Blanks string

// The meanings of an empty line.
const (
	RefuseBlanks Blanks = ""
	SkipBlanks   Blanks = "skip"
	NullBlanks   Blanks = "null"
	// MarkBlanks leaves it to the caller, and is for labels only.
	MarkBlanks Blanks = "mark"
)

// InputFormats lists the values of Input.Format.
var InputFormats = []string{"text", "csv", "parquet", "arrow", "u16", "u64"}

// Input says what to read.
type Input struct {
	Kind Kind
	// Path is a file, or "-" for Stdin.
	Path  string
	Stdin io.Reader
	// Store, if set, serves a Path in object storage.
	Store store.Store
	// Format is needed only for raw numbers in a file whose name does not say so.
	Format string
	// Column is a name, or a number from 1. Empty picks the kind's usual name.
	Column string
	Blanks Blanks

	// OnBad, if set, is told of each value that is not of the kind. Reading then
	// goes on with Bad in its place.
	OnBad func(error)
	// OnBlank is told the number of each line that gives Blank.
	OnBlank func(line int)
	// Notice is told of guesses that the user may want to check.
	Notice func(string)
	// Progress is told how much of the file has been read, if its size is known.
	Progress func(done, total int64)
}

// Check refuses options that users can get wrong.
func (in Input) Check() error {
	switch {
	case in.Path == "" || in.Path == "-" && in.Stdin == nil:
		return errs.Usage("no input is given")
	case in.Format != "" && !slices.Contains(InputFormats, in.Format):
		return errs.Usage("%q is no input format; choose from %s", in.Format, strings.Join(InputFormats, ", "))
	case in.Blanks != RefuseBlanks && in.Blanks != SkipBlanks && in.Blanks != NullBlanks:
		return errs.Usage("%q is no meaning for blank lines; choose null or skip", in.Blanks)
	}
	return nil
}

// Name is the input's name in messages.
func (in Input) Name() string {
	if in.Path == "-" {
		return "standard input"
	}
	return in.Path
}

func (in Input) notice(format string, args ...any) {
	if in.Notice != nil {
		in.Notice(in.Name() + ": " + fmt.Sprintf(format, args...))
	}
}

// sink collects values in the caller's buffer.
type sink struct {
	Input
	ctx     context.Context
	buffer  []uint64
	filled  int
	flushed int64
	flush   func([]uint64) ([]uint64, error)
	failure error // of flush, which is no fault of the input
}

// room returns free space for at least one value.
func (s *sink) room() []uint64 { return s.buffer[s.filled:] }

// advance accepts n values that were written to room.
func (s *sink) advance(n int) error {
	if s.filled += n; s.filled < len(s.buffer) {
		return nil
	}
	return s.drain()
}

func (s *sink) drain() error {
	if s.failure = s.ctx.Err(); s.failure == nil && s.filled > 0 {
		var next []uint64
		if next, s.failure = s.flush(s.buffer[:s.filled]); s.failure == nil {
			s.buffer = next
		}
	}
	s.flushed, s.filled = s.flushed+int64(s.filled), 0
	return s.failure
}

func (s *sink) add(value uint64) error {
	s.buffer[s.filled] = value
	return s.advance(1)
}

// reject reports a value that is not of the kind, and returns what replaces it.
func (s *sink) reject(place string, cause error) (uint64, error) {
	err := errs.Invalid("%s: %w", place, cause)
	if s.OnBad == nil {
		return Bad, err
	}
	s.OnBad(errs.At(err, "%s", s.Name()))
	return Bad, nil
}

// rejectAt is reject for the value at index i of room.
func (s *sink) rejectAt(i int, cause error) (uint64, error) {
	return s.reject(fmt.Sprintf("value %d", s.flushed+int64(s.filled+i)+1), cause)
}

// Read hands the column to flush, one full buffer at a time but for the last.
// Flush may change the values.
func Read(ctx context.Context, in Input, buffer []uint64, flush func([]uint64) error) error {
	return ReadSwapping(ctx, in, buffer, func(values []uint64) ([]uint64, error) { return buffer, flush(values) })
}

// ReadSwapping is Read for a flush that keeps the values, and returns the next buffer to fill.
func ReadSwapping(ctx context.Context, in Input, buffer []uint64, flush func([]uint64) ([]uint64, error)) error {
	stream, closer, err := in.open(ctx)
	if err != nil {
		return err
	}
	defer closer.Close()
	s := &sink{Input: in, ctx: ctx, buffer: buffer, flush: flush}
	err = s.readStream(stream)
	if err == nil {
		err = s.drain()
	}
	if s.failure != nil {
		return s.failure
	}
	return errs.At(err, "%s", in.Name())
}

var (
	gzipMagic      = []byte{0x1F, 0x8B, 0x08}
	zstdMagic      = []byte{0x28, 0xB5, 0x2F, 0xFD}
	arrowFileMagic = []byte("ARROW1")
	arrowMessage   = []byte{0xFF, 0xFF, 0xFF, 0xFF}
	parquetMagic   = []byte("PAR1")
)

// splitName returns a file name's extension and that of its compression, without dots.
func splitName(path string) (extension, compression string) {
	path = strings.ToLower(path)
	if last := filepath.Ext(path); slices.Contains([]string{".gz", ".gzip", ".zst", ".zstd"}, last) {
		path, compression = strings.TrimSuffix(path, last), last[1:]
	}
	return strings.TrimPrefix(filepath.Ext(path), "."), compression
}

func (s *sink) readStream(stream io.Reader) error {
	file := wholeFile(stream)
	if s.Progress != nil && file != nil {
		stream = &progressReader{Reader: stream, total: file.Size(), report: s.Progress}
	}
	extension, compression := splitName(s.Path)
	format := s.Format
	if format == "" {
		format = extension
	}
	raw := format == "u16" || format == "u64"
	packed := &progressReader{Reader: stream, report: func(int64, int64) {}}
	buffered := bufio.NewReaderSize(packed, 1<<16)
	// Raw numbers can start with any bytes, so there only the name says "compressed".
	if !raw || compression != "" {
		plain, release, err := decompressed(buffered)
		if err != nil {
			return err
		}
		defer release()
		if plain != nil {
			file, buffered = nil, bufio.NewReaderSize(plain, 1<<16)
		} else if raw {
			return errs.Invalid("its name says that it is compressed, but it is neither gzip nor zstd")
		}
	}
	head, err := buffered.Peek(len(arrowFileMagic))
	if err != nil && err != io.EOF {
		return err
	}
	switch unpacked := (&boundedReader{plain: buffered, packed: packed}); {
	case raw:
		return s.readRaw(buffered, format)
	case bytes.HasPrefix(head, parquetMagic):
		return withRandomAccess(file, unpacked, s.readParquet)
	case bytes.HasPrefix(head, arrowFileMagic):
		return withRandomAccess(file, unpacked, s.readArrowFile)
	case bytes.HasPrefix(head, arrowMessage):
		return s.readArrowStream(buffered)
	case slices.Contains([]string{"parquet", "pq", "arrow", "arrows", "feather", "ipc"}, format):
		return errs.Invalid("it should be %s, but it starts with %q", format, head)
	}
	return s.readText(buffered)
}

// decompressed returns nil for a stream that is not compressed.
func decompressed(stream *bufio.Reader) (plain io.Reader, release func(), err error) {
	head, _ := stream.Peek(4)
	// Parallel zstd writers start with a frame that decoders skip.
	skippable := len(head) == 4 && head[0]&0xF0 == 0x50 && bytes.Equal(head[1:], []byte{0x2A, 0x4D, 0x18})
	switch {
	case bytes.HasPrefix(head, gzipMagic):
		plain, err = gzip.NewReader(stream)
		return plain, func() {}, errs.At(err, "gzip")
	case bytes.Equal(head, zstdMagic) || skippable:
		decoder, err := zstd.NewReader(stream, zstd.WithDecoderMaxWindow(1<<28))
		if err != nil {
			return nil, nil, err
		}
		return decoder, decoder.Close, nil
	}
	return nil, func() {}, nil
}

type progressReader struct {
	io.Reader
	done, total int64
	report      func(done, total int64)
}

func (p *progressReader) Read(dst []byte) (int, error) {
	n, err := p.Reader.Read(dst)
	p.done += int64(n)
	p.report(p.done, p.total)
	return n, err
}

// pick returns the position of the column to read.
func (in Input) pick(names []string) (int, error) {
	wanted := in.Column
	if wanted == "" {
		wanted = in.Kind.column
	}
	if exact := slices.Index(names, wanted); exact >= 0 && !slices.Contains(names[exact+1:], wanted) {
		return exact, nil
	}
	var matches, others []int
	for i, name := range names {
		if strings.EqualFold(strings.TrimSpace(name), wanted) {
			matches = append(matches, i)
		} else if !strings.HasPrefix(name, "__index_level_") { // the row numbers of pandas
			others = append(others, i)
		}
	}
	switch number := in.columnNumber(); {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return 0, errs.Invalid("%d columns are named %q; choose one by its number with --column", len(matches), wanted)
	case 0 < number && number <= len(names):
		return number - 1, nil
	case in.Column == "" && len(others) == 1:
		return others[0], nil
	}
	return 0, errs.Invalid("no column is named %q among %.200s; choose one with --column", wanted, fmt.Sprintf("%q", names))
}

// guard turns a panic of a format library on damaged input into an error.
func guard(format string, err *error) {
	if cause := recover(); cause != nil {
		*err = errs.Corrupt("damaged %s data: %v", format, cause)
	}
}
