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
	} else if format != "" {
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
func NewWriter(out io.Writer, path, format string) (w Writer, err error) {
	var compressor io.WriteCloser
	if _, compression := splitName(path); strings.HasPrefix(compression, "g") {
		compressor = gzip.NewWriter(out)
	} else if compression != "" {
		if compressor, err = zstd.NewWriter(out); err != nil {
			return nil, err
		}
	}
	if compressor == nil {
		// The libraries would close a stream that can be closed.
		return newFormatWriter(struct{ io.Writer }{out}, format)
	}
	w, err = newFormatWriter(struct{ io.Writer }{compressor}, format)
	return compressedWriter{w, compressor}, err
}

type compressedWriter struct {
	Writer
	compressor io.Closer
}

func (w compressedWriter) Close() error { return errors.Join(w.Writer.Close(), w.compressor.Close()) }

func newFormatWriter(out io.Writer, format string) (Writer, error) {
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
				text = strconv.AppendUint(append(strconv.AppendUint(text, address>>32, 10), ':'), address&(1<<32-1), 10)
			default:
				text = strconv.AppendUint(text, address, 10)
			}
			text = append(text, '\n')
		}
		w.pending = text
		if err := w.Close(); err != nil {
			return err
		}
	}
	return nil
}

func (w *textWriter) Close() error {
	_, err := w.out.Write(w.pending)
	w.pending = w.pending[:0]
	return err
}

var addressSchema = arrow.NewSchema([]arrow.Field{{Name: Addresses.column, Type: arrow.PrimitiveTypes.Uint64, Nullable: true}}, nil)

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
		validity, nulls := make([]byte, (len(part)+7)/8), 0
		for i, address := range part {
			if address == Null {
				nulls++
			} else {
				validity[i>>3] |= 1 << (i & 7)
			}
		}
		buffers := []*memory.Buffer{memory.NewBufferBytes(validity), memory.NewBufferBytes(mem.Bytes(part))}
		values := array.NewUint64Data(array.NewData(arrow.PrimitiveTypes.Uint64, len(part), buffers, nil, nulls, 0))
		if err := w.batches.Write(array.NewRecordBatch(addressSchema, []arrow.Array{values}, int64(len(part)))); err != nil {
			return err
		}
	}
	return nil
}

func (w arrowWriter) Close() error { return w.batches.Close() }
