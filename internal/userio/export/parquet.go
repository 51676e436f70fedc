package export

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// The library's own bridge from Arrow would link in gRPC.

// parquetColumn is how Parquet stores a type. Its times have no seconds, and its dates are days.
type parquetColumn struct {
	logical        schema.LogicalType
	physical       parquet.Type
	times, divided int64
}

func parquetColumnOf(t *array.Type) parquetColumn {
	c := parquetColumn{logical: schema.NoLogicalType{}, physical: parquet.Types.Int32, times: 1, divided: 1}
	if t.Width == 8 {
		c.physical = parquet.Types.Int64
	} else if t.Kind == array.Variable {
		c.physical = parquet.Types.ByteArray
	}
	unit := func(unit arrow.TimeUnit) schema.TimeUnitType {
		if unit == arrow.Second {
			c.times = 1000
		}
		return [...]schema.TimeUnitType{schema.TimeUnitMillis, schema.TimeUnitMillis, schema.TimeUnitMicros, schema.TimeUnitNanos}[unit]
	}
	switch typed := t.Arrow.(type) {
	case *arrow.BooleanType:
		c.physical = parquet.Types.Boolean
	case *arrow.Float16Type:
		c.logical, c.physical = schema.Float16LogicalType{}, parquet.Types.FixedLenByteArray
	case *arrow.Float32Type:
		c.physical = parquet.Types.Float
	case *arrow.Float64Type:
		c.physical = parquet.Types.Double
	case *arrow.StringType, *arrow.LargeStringType:
		c.logical = schema.StringLogicalType{}
	case *arrow.FixedSizeBinaryType:
		c.physical = parquet.Types.FixedLenByteArray
	case arrow.DecimalType:
		c.logical, c.physical = schema.NewDecimalLogicalType(typed.GetPrecision(), typed.GetScale()), parquet.Types.FixedLenByteArray
	case *arrow.Date32Type:
		c.logical = schema.DateLogicalType{}
	case *arrow.Date64Type:
		c.logical, c.physical, c.divided = schema.DateLogicalType{}, parquet.Types.Int32, 24*60*60*1000
	case *arrow.TimestampType:
		c.logical = schema.NewTimestampLogicalType(typed.TimeZone != "", unit(typed.Unit))
	case *arrow.Time32Type:
		c.logical = schema.NewTimeLogicalType(false, unit(typed.Unit))
	case *arrow.Time64Type:
		c.logical = schema.NewTimeLogicalType(false, unit(typed.Unit))
	default:
		if arrow.IsInteger(typed.ID()) {
			c.logical = schema.NewIntLogicalType(int8(8*t.Width), t.Order == array.Signed)
		}
	}
	return c
}

func newParquetWriter(out io.Writer, rows Rows) (*file.Writer, error) {
	var nodes schema.FieldList
	for i, t := range rows.Types {
		if decimal, ok := t.Arrow.(arrow.DecimalType); ok && (decimal.GetScale() < 0 || decimal.GetScale() > decimal.GetPrecision() || decimal.GetPrecision() < 1) {
			return nil, errs.Unsupported("Parquet cannot hold column %q, which is of type %s", rows.Names[i], t.Arrow)
		}
		c, length := parquetColumnOf(t), -1
		if c.physical == parquet.Types.FixedLenByteArray {
			length = t.Width
		}
		node, err := schema.NewPrimitiveNodeLogical(rows.Names[i], parquet.Repetitions.Optional, c.logical, c.physical, length, -1)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	root, err := schema.NewGroupNode("schema", parquet.Repetitions.Required, nodes, -1)
	if err != nil {
		return nil, err
	}
	// From this, Arrow's readers restore time zones and the like.
	var described bytes.Buffer
	if err := ipc.NewWriter(&described, ipc.WithSchema(rows.Schema())).Close(); err != nil {
		return nil, err
	}
	properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Snappy), parquet.WithDictionaryDefault(false))
	w := file.NewParquetWriter(out, root, file.WithWriterProps(properties))
	return w, w.AppendKeyValueMetadata("ARROW:schema", base64.StdEncoding.EncodeToString(described.Bytes()))
}

func writeParquet(out io.Writer, rows Rows) error {
	w, err := newParquetWriter(out, rows)
	if err != nil {
		return err
	}
	const groupBytes = 16 << 20
	var group file.BufferedRowGroupWriter
	bytes := 0
	err = rows.Each(func(columns []*array.Array) (err error) {
		if group == nil || bytes >= groupBytes {
			if group, err = w.AppendBufferedRowGroupChecked(); err != nil {
				return err
			}
			bytes = 0
		}
		for i, column := range columns {
			chunk, err := group.Column(i)
			if bytes += column.Size(); err == nil {
				err = writeParquetValues(chunk, column)
			}
			if err != nil {
				return errs.At(err, "column %q", rows.Names[i])
			}
		}
		return nil
	})
	if err != nil {
		return err // without a footer, a partial answer does not pass for a whole one
	}
	return w.Close()
}

func writeParquetValues(chunk file.ColumnChunkWriter, a *array.Array) (err error) {
	c := parquetColumnOf(a.Type)
	scaled := func(value []byte) int64 {
		n := integer(a.Type, value)
		if n > math.MaxInt64/c.times || n < math.MinInt64/c.times {
			err = errs.Unsupported("Parquet cannot hold %d seconds", n)
		} else if c.divided > 1 && n < 0 {
			n -= c.divided - 1
		}
		return n * c.times / c.divided
	}
	var writeErr error
	switch w := chunk.(type) {
	case *file.BooleanColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) bool { return value[0] != 0 })
	case *file.Int32ColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) int32 { return int32(scaled(value)) })
	case *file.Int64ColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, scaled)
	case *file.Float32ColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) float32 { return math.Float32frombits(uint32(array.Word(value))) })
	case *file.Float64ColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) float64 { return math.Float64frombits(array.Word(value)) })
	case *file.ByteArrayColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) parquet.ByteArray { return value })
	case *file.FixedLenByteArrayColumnChunkWriter:
		writeErr = writePresent(w.WriteBatch, a, func(value []byte) parquet.FixedLenByteArray {
			if a.Order == array.Signed {
				value = slices.Clone(value)
				slices.Reverse(value) // decimals are big-endian
			}
			return value
		})
	}
	return cmp.Or(err, writeErr)
}

func writePresent[T any](write func(values []T, definition, repetition []int16) (int64, error), a *array.Array, convert func([]byte) T) error {
	values, levels := make([]T, 0, a.Len), make([]int16, a.Len)
	for row := range a.Len {
		if !a.IsNull(row) {
			values, levels[row] = append(values, convert(a.Value(row))), 1
		}
	}
	_, err := write(values, levels, nil)
	return err
}
