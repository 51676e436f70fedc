package numfile

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/rowremap/remap/internal/mem"
)

const rowsPerPage = 1 << 15

// parquetWriter writes plain values in Snappy pages. It fills the pages itself, and leaves their headers and the
// footer to the library, whose column writer takes no other compressor. BenchmarkParquet on an AMD EPYC: 8 ns an
// address, against 53 ns for the library, or 13 ns if that does not compress and writes 36% more. All the rest of
// `remap translate` takes about 30 ns.
type parquetWriter struct {
	out    *positionWriter
	footer *metadata.FileMetaDataBuilder

	// The open row group, if pages is not nil.
	pages   file.PageWriter
	group   *metadata.RowGroupMetaDataBuilder
	chunk   *metadata.ColumnChunkMetaDataBuilder
	summary summary
	groups  int

	values       []uint64
	levels, page []byte
	snappy       addressCompressor
}

type positionWriter struct {
	*bufio.Writer
	position int64
}

func (w *positionWriter) Write(data []byte) (int, error) {
	w.position += int64(len(data))
	return w.Writer.Write(data)
}

func (w *positionWriter) Tell() int64 { return w.position }

// summary is what Parquet's statistics say of some rows.
type summary struct {
	rows, nulls     int
	lowest, highest uint64
}

var noRows = summary{lowest: Null}

func (s *summary) add(more summary) {
	s.rows += more.rows
	s.nulls += more.nulls
	s.lowest = min(s.lowest, more.lowest)
	s.highest = max(s.highest, more.highest)
}

func (s summary) statistics() (encoded metadata.EncodedStatistics) {
	encoded.SetNullCount(int64(s.nulls))
	if s.nulls < s.rows {
		encoded.SetMin(binary.LittleEndian.AppendUint64(nil, s.lowest))
		encoded.SetMax(binary.LittleEndian.AppendUint64(nil, s.highest))
	}
	return encoded
}

func parquetSchema() (*schema.GroupNode, error) {
	unsigned := schema.NewIntLogicalType(64, false)
	column, err := schema.NewPrimitiveNodeLogical(
		Addresses.column, parquet.Repetitions.Optional, unsigned, parquet.Types.Int64, -1, -1)
	if err != nil {
		return nil, err
	}
	return schema.NewGroupNode("schema", parquet.Repetitions.Required, schema.FieldList{column}, -1)
}

func newParquetWriter(out io.Writer) (Writer, error) {
	root, err := parquetSchema()
	if err != nil {
		return nil, err
	}
	properties := parquet.NewWriterProperties(
		parquet.WithDictionaryDefault(false), parquet.WithCompression(compress.Codecs.Snappy))
	w := &parquetWriter{
		out:    &positionWriter{Writer: bufio.NewWriterSize(out, 1<<20)},
		footer: metadata.NewFileMetadataBuilder(schema.NewSchema(root), properties, nil),
	}
	_, err = w.out.Write(parquetMagic)
	return w, err
}

func (w *parquetWriter) Write(addresses []uint64) error {
	for part := range slices.Chunk(addresses, rowsPerPage) {
		if w.pages == nil {
			if err := w.startGroup(); err != nil {
				return err
			}
		}
		if err := w.writePage(part); err != nil {
			return err
		}
		if w.summary.rows >= rowsPerGroup {
			if err := w.endGroup(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *parquetWriter) startGroup() error {
	w.summary = noRows
	w.group = w.footer.AppendRowGroup()
	w.chunk = w.group.NextColumnChunk()
	pages, err := file.NewPageWriter(w.out, compress.Codecs.Snappy, compress.DefaultCompressionLevel, w.chunk,
		0, 0, memory.DefaultAllocator, false, nil, nil)
	if err != nil {
		return err
	}
	w.pages = pages
	return nil
}

// writePage writes a version 1 data page: the u32 size of the levels, the levels as
// one bit-packed run, and the values that are not null.
func (w *parquetWriter) writePage(addresses []uint64) error {
	bitmapSize := (len(addresses) + 7) / 8
	w.levels = binary.AppendUvarint(append(w.levels[:0], 0, 0, 0, 0), uint64(bitmapSize)<<1|1)
	start := len(w.levels)
	w.levels = append(w.levels, make([]byte, bitmapSize)...)
	binary.LittleEndian.PutUint32(w.levels, uint32(len(w.levels)-4))
	w.values = mem.Sized(w.values, len(addresses))
	kept := dropNulls(w.values, w.levels[start:], addresses)
	values := w.values[:kept]

	page := summary{rows: len(addresses), nulls: len(addresses) - len(values)}
	page.lowest, page.highest = bounds(values)
	w.summary.add(page)

	w.page = w.snappy.compress(w.page, w.levels, values)
	plainSize := int32(len(w.levels) + 8*len(values))
	stored := file.NewDataPageV1WithStats(memory.NewBufferBytes(w.page), int32(page.rows),
		parquet.Encodings.Plain, parquet.Encodings.RLE, parquet.Encodings.RLE, plainSize, page.statistics())
	_, err := w.pages.WriteDataPage(stored)
	return err
}

// bounds takes two values a step, which halves the chain of comparisons that wait for each other.
func bounds(values []uint64) (lowest, highest uint64) {
	lowest = Null
	for ; len(values) >= 2; values = values[2:] {
		lowest = min(lowest, min(values[0], values[1]))
		highest = max(highest, max(values[0], values[1]))
	}
	for _, value := range values {
		lowest = min(lowest, value)
		highest = max(highest, value)
	}
	return lowest, highest
}

// dropNulls copies the other addresses to values, sets their bits in present, and counts them.
func dropNulls(values []uint64, present []byte, addresses []uint64) (n int) {
	var eight uint64 // the bits of the current byte of present
	// It has no branch, since nulls come at random.
	take := func(address uint64, bit uint) {
		_, kept := bits.Sub64(address, Null, 0)
		values[n] = address
		n += int(kept)
		eight |= kept << bit
	}
	whole := len(addresses) / 8
	for i := range whole {
		in := (*[8]uint64)(addresses[8*i : 8*i+8])
		take(in[0], 0)
		take(in[1], 1)
		take(in[2], 2)
		take(in[3], 3)
		take(in[4], 4)
		take(in[5], 5)
		take(in[6], 6)
		take(in[7], 7)
		present[i] = byte(eight)
		eight = 0
	}
	for bit, address := range addresses[8*whole:] {
		take(address, uint(bit))
		present[whole] = byte(eight)
	}
	return n
}

func (w *parquetWriter) endGroup() error {
	w.chunk.SetStats(w.summary.statistics())
	w.group.SetNumRows(w.summary.rows)
	pages := w.pages
	w.pages = nil
	if err := pages.Close(false, false); err != nil {
		return err
	}
	// The ordinal is for encryption, and has 16 bits.
	ordinal := int16(min(w.groups, math.MaxInt16))
	w.groups++
	return w.group.Finish(0, ordinal)
}

func (w *parquetWriter) Close() error {
	if w.pages != nil {
		if err := w.endGroup(); err != nil {
			return err
		}
	}
	footer, err := w.footer.Finish()
	if err != nil {
		return err
	}
	size, err := footer.WriteTo(w.out, nil)
	if err != nil {
		return err
	}
	tail := binary.LittleEndian.AppendUint32(nil, uint32(size))
	if _, err := w.out.Write(append(tail, parquetMagic...)); err != nil {
		return err
	}
	return w.out.Flush()
}
