package numfile

import (
	"cmp"
	"io"
	"math/big"

	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

const parquetBatch = 4096

func (s *sink) readParquet(source *io.SectionReader) (err error) {
	defer guard("Parquet", &err)
	properties := parquet.NewReaderProperties(nil)
	properties.BufferedStreamEnabled = true
	properties.BufferSize = bufferBytes
	reader, err := file.NewParquetReader(source, file.WithReadProps(properties))
	if err != nil {
		return errs.Corrupt("damaged Parquet data: %w", err)
	}
	columns := reader.MetaData().Schema
	names := make([]string, columns.NumColumns())
	for i := range names {
		names[i] = columns.Column(i).Path()
	}
	column, err := s.pick(names)
	if err != nil {
		return err
	}
	for group := range reader.NumRowGroups() {
		if err := s.readParquetGroup(source, reader.RowGroup(group), column); err != nil {
			return errs.At(err, "column %q, row group %d", names[column], group)
		}
		if s.Progress != nil {
			s.Progress(source.Size()*int64(group+1)/int64(reader.NumRowGroups()), source.Size())
		}
	}
	return nil
}

func (s *sink) readParquetGroup(source *io.SectionReader, rows *file.RowGroupReader, column int) error {
	described, err := rows.MetaData().ColumnChunk(column)
	if err != nil {
		return errs.Corrupt("damaged Parquet data: %w", err)
	}
	if err := checkPageChecksums(s.ctx, source, described); err != nil {
		return err
	}
	chunk, err := rows.Column(column)
	if err != nil {
		return err
	}
	return s.readParquetChunk(chunk, rows.NumRows())
}

// parquetConverter turns the physical values of a column into numbers of a kind, by the column's logical type.
type parquetConverter struct {
	kind                        Kind
	unsigned, isDecimal, isHalf bool
	scale                       int32
}

func newParquetConverter(kind Kind, column *schema.Column) (*parquetConverter, error) {
	c := &parquetConverter{kind: kind}
	switch logical := column.LogicalType().(type) {
	case schema.IntLogicalType:
		c.unsigned = !logical.IsSigned()
	case schema.DecimalLogicalType:
		c.isDecimal = true
		c.scale = logical.Scale()
	case schema.Float16LogicalType:
		c.isHalf = true
	case schema.NoLogicalType, schema.NullLogicalType, schema.StringLogicalType:
	default:
		return nil, errs.Invalid("its type is %s, expected whole numbers", logical)
	}
	if column.MaxRepetitionLevel() > 0 {
		return nil, errs.Invalid("it holds lists, expected one number per row")
	}
	return c, nil
}

func (c *parquetConverter) fromInt32(value int32) (uint64, error) {
	if c.unsigned {
		return fromInteger(c.kind, uint32(value))
	}
	if c.scale != 0 {
		return fromScaled(c.kind, big.NewInt(int64(value)), c.scale)
	}
	return fromInteger(c.kind, value)
}

func (c *parquetConverter) fromInt64(value int64) (uint64, error) {
	if c.unsigned {
		return fromInteger(c.kind, uint64(value))
	}
	if c.scale != 0 {
		return fromScaled(c.kind, big.NewInt(value), c.scale)
	}
	return fromInteger(c.kind, value)
}

func (c *parquetConverter) fromFloat32(value float32) (uint64, error) {
	return fromFloat(c.kind, float64(value), 24)
}

func (c *parquetConverter) fromFloat64(value float64) (uint64, error) {
	return fromFloat(c.kind, value, 53)
}

func (c *parquetConverter) fromBytes(value parquet.ByteArray) (uint64, error) {
	if c.isDecimal {
		unscaled := new(big.Int).SetBytes(value) // big-endian two's complement
		if len(value) > 0 && value[0] >= 0x80 {
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
		}
		return fromScaled(c.kind, unscaled, c.scale)
	}
	if c.isHalf {
		return fromFloat(c.kind, float64(float16.FromLEBytes(value).Float32()), 11)
	}
	return fromText(c.kind, trim(string(value)), false)
}

func (c *parquetConverter) fromFixedBytes(value parquet.FixedLenByteArray) (uint64, error) {
	return c.fromBytes(parquet.ByteArray(value))
}

func (s *sink) readParquetChunk(chunk file.ColumnChunkReader, rows int64) error {
	defer chunk.Close()
	c, err := newParquetConverter(s.Kind, chunk.Descriptor())
	if err != nil {
		return err
	}
	switch typed := chunk.(type) {
	case *file.Int32ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromInt32)
	case *file.Int64ColumnChunkReader:
		if s.Kind == Addresses && c.scale == 0 {
			return s.readParquetAddresses(typed, rows, c.unsigned)
		}
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromInt64)
	case *file.Float32ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromFloat32)
	case *file.Float64ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromFloat64)
	case *file.ByteArrayColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromBytes)
	case *file.FixedLenByteArrayColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, c.fromFixedBytes)
	}
	return errs.Invalid("its type is %s, expected whole numbers", chunk.Type())
}

func readParquetValues[T any](s *sink, chunk file.ColumnChunkReader, rows int64,
	read func(n int64, values []T, definitions, repetitions []int16) (int64, int, error),
	convert func(T) (uint64, error),
) error {
	values := make([]T, parquetBatch)
	levels := make([]int16, parquetBatch)
	present := chunk.Descriptor().MaxDefinitionLevel()
	for rows > 0 {
		room := s.room()
		n, _, err := read(min(rows, parquetBatch, int64(len(room))), values, levels, nil)
		if err := checkParquetBatch(chunk, n, err); err != nil {
			return err
		}
		used := 0
		for i, level := range levels[:n] {
			if level != present {
				room[i] = Null
				continue
			}
			room[i], err = convert(values[used])
			if err != nil {
				if err := s.rejectAt(i, err); err != nil {
					return err
				}
			}
			used++
		}
		if err := s.advance(int(n)); err != nil {
			return err
		}
		rows -= n
	}
	return nil
}

func checkParquetBatch(chunk file.ColumnChunkReader, rows int64, err error) error {
	if err != nil {
		return errs.Corrupt("damaged Parquet data: %w", err)
	}
	if rows == 0 {
		return errs.Corrupt("damaged Parquet data: %w", cmp.Or(chunk.Err(), io.ErrUnexpectedEOF))
	}
	return nil
}

// readParquetAddresses decodes 64-bit integers straight into the caller's buffer.
func (s *sink) readParquetAddresses(chunk *file.Int64ColumnChunkReader, rows int64, unsigned bool) error {
	levels := make([]int16, parquetBatch)
	present := chunk.Descriptor().MaxDefinitionLevel()
	for rows > 0 {
		room := s.room()
		room = room[:min(rows, parquetBatch, int64(len(room)))]
		n, used, err := chunk.ReadBatch(int64(len(room)), mem.Cast[int64](room), levels, nil)
		if err := checkParquetBatch(chunk, n, err); err != nil {
			return err
		}
		// The values come without gaps. Going backward, move each to its row.
		for i := int(n) - 1; i >= used; i-- {
			room[i] = Null
			if levels[i] == present {
				used--
				room[i] = room[used]
			}
		}
		if !unsigned {
			if err := s.rejectNegative(room[:n], levels, present); err != nil {
				return err
			}
		}
		if err := s.advance(int(n)); err != nil {
			return err
		}
		rows -= n
	}
	return nil
}

// rejectNegative checks the values at the start of room. Only the levels tell a null from -1.
func (s *sink) rejectNegative(values []uint64, levels []int16, present int16) error {
	for i, value := range values {
		if int64(value) >= 0 || levels[i] != present {
			continue
		}
		if err := s.rejectAt(i, s.Kind.outOfRange(int64(value))); err != nil {
			return err
		}
	}
	return nil
}
