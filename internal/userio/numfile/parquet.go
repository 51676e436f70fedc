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
	properties.BufferedStreamEnabled, properties.BufferSize = true, 1<<16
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

func (s *sink) readParquetChunk(chunk file.ColumnChunkReader, rows int64) error {
	defer chunk.Close()
	logical, k := chunk.Descriptor().LogicalType(), s.Kind
	unsigned, scale := false, int32(0)
	switch logical := logical.(type) {
	case schema.IntLogicalType:
		unsigned = !logical.IsSigned()
	case schema.DecimalLogicalType:
		scale = logical.Scale()
	case schema.NoLogicalType, schema.NullLogicalType, schema.StringLogicalType, schema.Float16LogicalType:
	default:
		return errs.Invalid("its type is %s, expected whole numbers", logical)
	}
	if chunk.Descriptor().MaxRepetitionLevel() > 0 {
		return errs.Invalid("it holds lists, expected one number per row")
	}
	_, isDecimal := logical.(schema.DecimalLogicalType)
	fromBytes := func(value []byte) (uint64, error) {
		if isDecimal {
			unscaled := new(big.Int).SetBytes(value) // big-endian two's complement
			if len(value) > 0 && value[0] >= 0x80 {
				unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
			}
			return fromScaled(k, unscaled, scale)
		}
		if _, isHalf := logical.(schema.Float16LogicalType); isHalf {
			return fromFloat(k, float64(float16.FromLEBytes(value).Float32()), 11)
		}
		return fromText(k, trim(string(value)), false)
	}
	fromSigned := func(value int64) (uint64, error) {
		if scale != 0 {
			return fromScaled(k, big.NewInt(value), scale)
		}
		return fromInteger(k, value)
	}
	switch typed := chunk.(type) {
	case *file.Int32ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value int32) (uint64, error) {
			if unsigned {
				return fromInteger(k, uint32(value))
			}
			return fromSigned(int64(value))
		})
	case *file.Int64ColumnChunkReader:
		if k == Addresses && scale == 0 {
			return s.readParquetAddresses(typed, rows, unsigned)
		}
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value int64) (uint64, error) {
			if unsigned {
				return fromInteger(k, uint64(value))
			}
			return fromSigned(value)
		})
	case *file.Float32ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value float32) (uint64, error) { return fromFloat(k, float64(value), 24) })
	case *file.Float64ColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value float64) (uint64, error) { return fromFloat(k, value, 53) })
	case *file.ByteArrayColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value parquet.ByteArray) (uint64, error) { return fromBytes(value) })
	case *file.FixedLenByteArrayColumnChunkReader:
		return readParquetValues(s, chunk, rows, typed.ReadBatch, func(value parquet.FixedLenByteArray) (uint64, error) { return fromBytes(value) })
	}
	return errs.Invalid("its type is %s, expected whole numbers", chunk.Type())
}

func readParquetValues[T any](s *sink, chunk file.ColumnChunkReader, rows int64,
	read func(n int64, values []T, definitions, repetitions []int16) (int64, int, error), convert func(T) (uint64, error),
) error {
	values, levels := make([]T, parquetBatch), make([]int16, parquetBatch)
	present := chunk.Descriptor().MaxDefinitionLevel()
	for rows > 0 {
		room := s.room()
		n, _, err := read(min(rows, parquetBatch, int64(len(room))), values, levels, nil)
		if err := checkParquetBatch(chunk, n, err); err != nil {
			return err
		}
		used := 0
		for i, level := range levels[:n] {
			if room[i] = Null; level != present {
				continue
			}
			if room[i], err = convert(values[used]); err != nil {
				if room[i], err = s.rejectAt(i, err); err != nil {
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
	if err == nil && rows == 0 {
		err = cmp.Or(chunk.Err(), io.ErrUnexpectedEOF)
	}
	if err != nil {
		return errs.Corrupt("damaged Parquet data: %w", err)
	}
	return nil
}

// readParquetAddresses decodes 64-bit integers straight into the caller's buffer.
func (s *sink) readParquetAddresses(chunk *file.Int64ColumnChunkReader, rows int64, unsigned bool) error {
	levels, present := make([]int16, parquetBatch), chunk.Descriptor().MaxDefinitionLevel()
	for rows > 0 {
		room := s.room()
		room = room[:min(rows, parquetBatch, int64(len(room)))]
		n, used, err := chunk.ReadBatch(int64(len(room)), mem.Cast[int64](room), levels, nil)
		if err := checkParquetBatch(chunk, n, err); err != nil {
			return err
		}
		for i := int(n) - 1; i >= used; i-- {
			if room[i] = Null; levels[i] == present {
				used--
				room[i] = room[used]
			}
		}
		for i := 0; !unsigned && i < int(n); i++ {
			if value := int64(room[i]); value < 0 && levels[i] == present {
				if room[i], err = fromInteger(s.Kind, value); err != nil {
					if room[i], err = s.rejectAt(i, err); err != nil {
						return err
					}
				}
			}
		}
		if err := s.advance(int(n)); err != nil {
			return err
		}
		rows -= n
	}
	return nil
}
