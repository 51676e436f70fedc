package numfile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/rowremap/remap/internal/errs"
)

// maxBatchBytes bounds an Arrow record batch, which is read whole.
const maxBatchBytes = 16 << 30

// boundedAllocator stops a damaged size from taking all memory. The readers turn
// its panic into an error.
type boundedAllocator struct {
	memory.Allocator
	limit int64
}

func (a boundedAllocator) Allocate(size int) []byte { return a.Reallocate(size, nil) }

func (a boundedAllocator) Reallocate(size int, old []byte) []byte {
	if int64(size) > a.limit {
		panic(fmt.Errorf("a buffer of %d bytes is above the limit of %d", size, a.limit))
	}
	return a.Allocator.Reallocate(size, old)
}

func arrowOptions(stored, plain int64) []ipc.Option {
	return []ipc.Option{
		ipc.WithAllocator(boundedAllocator{memory.NewGoAllocator(), plain}),
		ipc.WithBodySizeLimit(stored), ipc.WithMetadataSizeLimit(min(stored, maxArrowMetadataBytes)),
	}
}

func openArrowFile(source *io.SectionReader, plain int64) (*ipc.FileReader, error) {
	if err := checkArrowFile(source); err != nil {
		return nil, err
	}
	return ipc.NewFileReader(source, arrowOptions(source.Size(), plain)...)
}

type batchReader interface {
	Schema() *arrow.Schema
	Read() (arrow.RecordBatch, error)
}

func (s *sink) readArrowFile(source *io.SectionReader) (err error) {
	defer guard("Arrow", &err)
	// zstd shrinks nothing by more than this.
	const bestRatio = 1 << 15
	reader, err := openArrowFile(source, min(source.Size()*bestRatio, maxBatchBytes))
	if err != nil {
		return errs.Corrupt("damaged Arrow data: %w", err)
	}
	defer reader.Close()
	return s.readBatches(reader)
}

func (s *sink) readArrowStream(stream io.Reader) (err error) {
	defer guard("Arrow", &err)
	checked := &checkedStream{body: io.LimitedReader{R: stream}}
	reader, err := ipc.NewReader(checked, arrowOptions(maxBatchBytes, maxBatchBytes)...)
	if err != nil {
		return errs.Corrupt("damaged Arrow data: %w", err)
	}
	defer reader.Release()
	if err := s.readBatches(reader); err != nil {
		return err
	}
	// Reading to the end also has a decompressor check its checksum.
	extra, err := fill(stream, make([]byte, 1))
	if extra > 0 {
		return errs.Invalid("more data follows the end of the Arrow stream")
	}
	return err
}

func (s *sink) readBatches(reader batchReader) error {
	var names []string
	for _, field := range reader.Schema().Fields() {
		names = append(names, field.Name)
	}
	column, err := s.pick(names)
	if err != nil {
		return err
	}
	for {
		batch, err := reader.Read()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a cut file.
			return nil
		}
		if err != nil {
			return errs.Corrupt("damaged Arrow data: %w", err)
		}
		if err := s.readArray(batch.Column(column)); err != nil {
			return errs.At(err, "column %q", names[column])
		}
	}
}

func (s *sink) readArray(values arrow.Array) error {
	at, err := s.Kind.accessor(values)
	if err != nil {
		return err
	}
	for done := 0; done < values.Len(); {
		room := s.room()
		room = room[:min(len(room), values.Len()-done)]
		for i := range room {
			room[i], err = at(done + i)
			if err != nil {
				if err := s.rejectAt(i, err); err != nil {
					return err
				}
			}
		}
		if err := s.advance(len(room)); err != nil {
			return err
		}
		done += len(room)
	}
	return nil
}

type accessor func(i int) (uint64, error)

func integers[T integer](k Kind, values []T) accessor {
	return func(i int) (uint64, error) { return fromInteger(k, values[i]) }
}

func (k Kind) accessor(values arrow.Array) (accessor, error) {
	var at accessor
	switch typed := values.(type) {
	case *array.Null:
		return func(int) (uint64, error) { return Null, nil }, nil
	case *array.Int8:
		at = integers(k, typed.Values())
	case *array.Int16:
		at = integers(k, typed.Values())
	case *array.Int32:
		at = integers(k, typed.Values())
	case *array.Int64:
		at = integers(k, typed.Values())
	case *array.Uint8:
		at = integers(k, typed.Values())
	case *array.Uint16:
		at = integers(k, typed.Values())
	case *array.Uint32:
		at = integers(k, typed.Values())
	case *array.Uint64:
		at = integers(k, typed.Values())
	case *array.Float16:
		at = func(i int) (uint64, error) { return fromFloat(k, float64(typed.Value(i).Float32()), 11) }
	case *array.Float32:
		at = func(i int) (uint64, error) { return fromFloat(k, float64(typed.Value(i)), 24) }
	case *array.Float64:
		at = func(i int) (uint64, error) { return fromFloat(k, typed.Value(i), 53) }
	case *array.Decimal128:
		scale := typed.DataType().(arrow.DecimalType).GetScale()
		at = func(i int) (uint64, error) { return fromScaled(k, typed.Value(i).BigInt(), scale) }
	case *array.String, *array.LargeString, *array.StringView:
		at = func(i int) (uint64, error) { return fromText(k, trim(typed.ValueStr(i)), false) }
	case *array.Dictionary:
		entry, err := k.accessor(typed.Dictionary())
		if err != nil {
			return nil, err
		}
		at = func(i int) (uint64, error) { return entry(typed.GetValueIndex(i)) }
	default:
		return nil, errs.Invalid("its type is %s, expected whole numbers", values.DataType())
	}
	if values.NullN() == 0 {
		return at, nil
	}
	return func(i int) (uint64, error) {
		if values.IsNull(i) {
			return Null, nil
		}
		return at(i)
	}, nil
}

// EachOffset reads the Arrow form of a deletion file for a fragment of the given size.
func EachOffset(data []byte, rows uint64, visit func([]uint32)) (err error) {
	defer guard("Arrow", &err)
	size := int64(len(data))
	reader, err := openArrowFile(io.NewSectionReader(bytes.NewReader(data), 0, size), size+4*int64(rows)+1024)
	if err != nil {
		return errs.Corrupt("damaged Arrow data: %w", err)
	}
	defer reader.Close()
	if fields := reader.Schema().Fields(); len(fields) != 1 {
		return errs.Corrupt("%d columns, expected one", len(fields))
	}
	offsets := make([]uint32, 0, 4096)
	s := &sink{
		Input:  Input{Kind: Kind{"row offset", "row_id", math.MaxUint32}},
		ctx:    context.Background(),
		buffer: make([]uint64, cap(offsets)),
		flush: func(values []uint64) ([]uint64, error) {
			offsets = offsets[:0]
			for _, value := range values {
				if value == Null {
					return nil, errs.Corrupt("a deleted row's offset is null")
				}
				offsets = append(offsets, uint32(value))
			}
			visit(offsets)
			return values[:cap(values)], nil
		},
	}
	if err := s.readBatches(reader); err != nil {
		return err
	}
	return s.drain()
}
