// Package numfile reads and writes one column of whole numbers, labels or row
// addresses, in the formats that people keep them in.
package numfile

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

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

// Read hands the column to flush, one full buffer at a time but for the last.
// Flush may change the values.
func Read(ctx context.Context, in Input, buffer []uint64, flush func([]uint64) error) error {
	return ReadSwapping(ctx, in, buffer, func(values []uint64) ([]uint64, error) {
		return buffer, flush(values)
	})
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
	if s.failure != nil {
		return s.failure
	}
	if err != nil {
		return errs.At(err, "%s", in.Name())
	}
	return s.drain()
}

// pick returns the position of the column to read.
func (in Input) pick(names []string) (int, error) {
	wanted := cmp.Or(in.Column, in.Kind.column)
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
	number := in.columnNumber()
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return 0, errs.Invalid("%d columns are named %q; choose one by its number with --column",
			len(matches), wanted)
	case 0 < number && number <= len(names):
		return number - 1, nil
	case in.Column == "" && len(others) == 1:
		return others[0], nil
	}
	return 0, errs.Invalid("no column is named %q among %.200s; choose one with --column",
		wanted, fmt.Sprintf("%q", names))
}
