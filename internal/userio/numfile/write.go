package numfile

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// OutputFormats lists the formats of addresses. Text is one decimal per line,
// pairs is FRAGMENT:OFFSET, arrow is an IPC file and arrows an IPC stream.
var OutputFormats = []string{"text", "pairs", "csv", "parquet", "arrow", "arrows", "u64"}

// Writer writes addresses, with Null for a null.
type Writer interface {
	Write(addresses []uint64) error
	// Close ends the format, and leaves the underlying stream open.
	Close() error
}

// OutputFormat returns format if it is given, and else the one that path's extension names.
func OutputFormat(path, format string) (string, error) {
	if format != "" && !slices.Contains(OutputFormats, format) {
		return "", errs.Usage("%q is no output format; choose from %s", format, strings.Join(OutputFormats, ", "))
	}
	if format != "" {
		return format, nil
	}
	switch extension, _ := splitName(path); extension {
	case "csv", "parquet", "arrow", "arrows", "u64":
		return extension, nil
	case "pq":
		return "parquet", nil
	case "feather", "ipc":
		return "arrow", nil
	case "u16":
		return "", errs.Usage("%s: addresses do not fit 16 bits; use .u64", path)
	}
	return "text", nil
}

// NewWriter writes one of OutputFormats, compressed if path ends in .gz or .zst.
func NewWriter(out io.Writer, path, format string) (Writer, error) {
	_, compression := splitName(path)
	if compression == "" {
		return newFormatWriter(out, format)
	}
	compressor, err := newCompressor(out, compression)
	if err != nil {
		return nil, err
	}
	w, err := newFormatWriter(compressor, format)
	if err != nil {
		return nil, err
	}
	return compressedWriter{w, compressor}, nil
}

func newCompressor(out io.Writer, extension string) (io.WriteCloser, error) {
	if extension == "gz" || extension == "gzip" {
		return gzip.NewWriter(out), nil
	}
	return zstd.NewWriter(out)
}

type compressedWriter struct {
	Writer
	compressor io.Closer
}

func (w compressedWriter) Close() error {
	err := w.Writer.Close()
	return errors.Join(err, w.compressor.Close())
}

func newFormatWriter(out io.Writer, format string) (Writer, error) {
	out = struct{ io.Writer }{out} // the libraries would close a stream that can be closed
	switch format {
	case "u64":
		return rawWriter{out}, nil
	case "parquet":
		return newParquetWriter(out)
	case "arrow":
		batches, err := ipc.NewFileWriter(out, ipc.WithSchema(addressSchema))
		return arrowWriter{batches}, err
	case "arrows":
		return arrowWriter{ipc.NewWriter(out, ipc.WithSchema(addressSchema))}, nil
	case "csv":
		// One column of digits needs no quoting, so this is text under a header.
		return &textWriter{out: out, pending: []byte(Addresses.column + "\n")}, nil
	}
	return &textWriter{out: out, pairs: format == "pairs"}, nil
}

type rawWriter struct{ out io.Writer }

func (w rawWriter) Write(addresses []uint64) error {
	_, err := w.out.Write(mem.Bytes(addresses))
	return err
}

func (rawWriter) Close() error { return nil }

type textWriter struct {
	out     io.Writer
	pairs   bool
	pending []byte
}

func (w *textWriter) Write(addresses []uint64) error {
	for part := range slices.Chunk(addresses, 4096) {
		text := w.pending
		for _, address := range part {
			switch {
			case address == Null:
				text = append(text, "null"...)
			case w.pairs:
				text = strconv.AppendUint(text, address>>32, 10)
				text = append(text, ':')
				text = strconv.AppendUint(text, uint64(uint32(address)), 10)
			default:
				text = strconv.AppendUint(text, address, 10)
			}
			text = append(text, '\n')
		}
		w.pending = text
		if err := w.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (w *textWriter) Close() error { return w.flush() }

func (w *textWriter) flush() error {
	_, err := w.out.Write(w.pending)
	w.pending = w.pending[:0]
	return err
}

var addressSchema = arrow.NewSchema([]arrow.Field{
	{Name: Addresses.column, Type: arrow.PrimitiveTypes.Uint64, Nullable: true},
}, nil)

// rowsPerGroup is the size of a record batch and of a row group.
const rowsPerGroup = 1 << 20

type arrowWriter struct {
	batches interface {
		Write(arrow.RecordBatch) error
		io.Closer
	}
}

func (w arrowWriter) Write(addresses []uint64) error {
	for part := range slices.Chunk(addresses, rowsPerGroup) {
		validity := make([]byte, (len(part)+7)/8)
		nulls := 0
		for i, address := range part {
			if address == Null {
				nulls++
			} else {
				validity[i>>3] |= 1 << (i & 7)
			}
		}
		buffers := []*memory.Buffer{memory.NewBufferBytes(validity), memory.NewBufferBytes(mem.Bytes(part))}
		values := array.NewUint64Data(array.NewData(arrow.PrimitiveTypes.Uint64, len(part), buffers, nil, nulls, 0))
		batch := array.NewRecordBatch(addressSchema, []arrow.Array{values}, int64(len(part)))
		if err := w.batches.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

func (w arrowWriter) Close() error { return w.batches.Close() }
