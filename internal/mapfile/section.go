package mapfile

import (
	"bufio"
	"context"
	"io"

	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

// Several processes can share the join of a map's parts. Each turns a section of them into two files: a Lance file
// of its labels, and its rows of the whole map's counts. Those need only new metadata to be the map:
//
//	labels 0 | labels 1 | ... | header of the counts | counts 0 | counts 1 | ... | schema, pages and footer

// Section is some consecutive parts of a map.
type Section struct {
	store     store.Store
	parts     []Part
	blockRows int
	// before has, by label, the rows of all earlier parts.
	before []uint32
}

// Section takes all parts, and returns one of that many even shares of them. There must be a part for each.
func (m Whole) Section(s store.Store, parts []Part, number, of int) (*Section, error) {
	if err := m.checkParts(parts); err != nil {
		return nil, err
	}
	first, end := number*len(parts)/of, (number+1)*len(parts)/of
	_, before, err := addUp(parts[:first], m.Destinations, m.BlockRows)
	if err != nil {
		return nil, err
	}
	return &Section{store: s, parts: parts[first:end], blockRows: m.BlockRows, before: before}, nil
}

// Parts returns the section's own.
func (s *Section) Parts() []Part { return s.parts }

// WriteLabels writes the first file, and returns its size.
func (s *Section) WriteLabels(ctx context.Context, out io.Writer) (size int64, err error) {
	buffered := bufio.NewWriterSize(out, writeBufferBytes)
	file := lancefile.NewWriter(buffered, lancefile.V21, 1)
	file.PadForJoin()
	if err := s.copyLabels(ctx, file); err != nil {
		return 0, err
	}
	var rows int64
	for _, part := range s.parts {
		rows += part.Rows
	}
	if err := file.Finish(&pb.Schema{Fields: labelFields()}, rows); err != nil {
		return 0, err
	}
	return file.Size(), buffered.Flush()
}

// WriteCounts writes the second file, and returns its size.
func (s *Section) WriteCounts(ctx context.Context, out io.Writer) (size int64, err error) {
	buffered := bufio.NewWriterSize(out, writeBufferBytes)
	err = s.copyCounts(ctx, func(row []byte) error {
		size += int64(len(row))
		_, err := buffered.Write(row)
		return err
	})
	if err != nil {
		return 0, err
	}
	return size, buffered.Flush()
}

// CheckLabels decodes the first file, and compares each block with the counts in the parts.
func (s *Section) CheckLabels(ctx context.Context, labels store.File) error {
	parts, err := OpenParts(ctx, s.store, s.parts)
	if err != nil {
		return err
	}
	defer parts.Close()
	lance, err := lancefile.Open(ctx, labels, lancefile.DefaultTail)
	if err != nil {
		return err
	}
	info := Info{Name: labels.Name(), Shape: parts.info.Shape}
	if uint64(lance.Rows) != info.Shape.Rows {
		return errs.Corrupt("%s has %d rows, expected %d", info.Name, lance.Rows, info.Shape.Rows)
	}
	column, err := lance.Labels(ctx, 0)
	if err != nil {
		return err
	}
	column.HoldAtMost(heldOfPart)
	copied := newReader(info, copiedLabels{&file{Info: info, column: column}, parts.stored})
	var b Block
	for block := range info.Shape.Blocks() {
		if err := copied.ReadBlock(ctx, block, &b); err != nil {
			return err
		}
	}
	return nil
}

// copiedLabels is the storage of a map whose labels are in a section's file, and whose counts are in its parts.
type copiedLabels struct {
	*file
	parts storage
}

func (c copiedLabels) readCounts(ctx context.Context, block int, b *Block) error {
	return c.parts.readCounts(ctx, block, b)
}

func (c copiedLabels) decode(ctx context.Context, block int, b *Block) (*lancefile.Runs, error) {
	if err := c.readCounts(ctx, block, b); err != nil {
		return nil, err
	}
	return c.decodeLabels(ctx, block, b)
}

// LayOut returns the map that the files of all its sections make. It reads only the metadata of the labels.
func (m Whole) LayOut(
	ctx context.Context, labels []*lancefile.File, counts []store.File,
) (*store.Concatenation, error) {
	whole := &store.Concatenation{}
	file := lancefile.NewWriter(whole, lancefile.V21, 1)
	var rows, countsBytes int64
	for i, section := range labels {
		if err := file.AppendFile(ctx, section, whole); err != nil {
			return nil, err
		}
		rows += section.Rows
		countsBytes += counts[i].Size()
	}
	shape := m.shape()
	if want := shape.Bytes() - countsfmt.HeaderSize; uint64(rows) != shape.Rows || countsBytes != want {
		return nil, errs.Corrupt("the sections of a row map have %d rows and %d bytes of counts, expected %d and %d",
			rows, countsBytes, shape.Rows, want)
	}
	return whole, m.finish(file, func() error {
		for _, section := range counts {
			file.AppendToGlobalBuffer(section, whole)
		}
		return nil
	})
}
