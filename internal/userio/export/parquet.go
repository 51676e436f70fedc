package export

import (
	"bytes"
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

// The library's writer encodes the pages; this file only maps the types. Its own mapping, package pqarrow, is no
// quicker (BenchmarkParquet on an AMD EPYC: 11 ms for both) and refuses durations. It also imports gRPC, which adds
// 0.7 MB to remap, and 2 MB and 11 s of compiling to a program that uses package job without package cloud.

// parquetColumn is how Parquet stores a type. Its times have no seconds, and its dates are days.
type parquetColumn struct {
	logical  schema.LogicalType
	physical parquet.Type
	// An integer is stored as itself times multiplier, divided by divisor.
	multiplier, divisor int64
}

var parquetUnits = [...]schema.TimeUnitType{
	arrow.Second:      schema.TimeUnitMillis,
	arrow.Millisecond: schema.TimeUnitMillis,
	arrow.Microsecond: schema.TimeUnitMicros,
	arrow.Nanosecond:  schema.TimeUnitNanos,
}

func parquetColumnOf(t *array.Type) parquetColumn {
	c := parquetColumn{logical: schema.NoLogicalType{}, physical: parquet.Types.Int32, multiplier: 1, divisor: 1}
	if t.Width == 8 {
		c.physical = parquet.Types.Int64
	} else if t.Kind == array.Variable {
		c.physical = parquet.Types.ByteArray
	}
	switch typed := t.Arrow.(type) {
	case *arrow.BooleanType:
		c.physical = parquet.Types.Boolean
	case *arrow.Float16Type:
		c.logical = schema.Float16LogicalType{}
		c.physical = parquet.Types.FixedLenByteArray
	case *arrow.Float32Type:
		c.physical = parquet.Types.Float
	case *arrow.Float64Type:
		c.physical = parquet.Types.Double
	case *arrow.StringType, *arrow.LargeStringType:
		c.logical = schema.StringLogicalType{}
	case *arrow.FixedSizeBinaryType:
		c.physical = parquet.Types.FixedLenByteArray
	case arrow.DecimalType:
		c.logical = schema.NewDecimalLogicalType(typed.GetPrecision(), typed.GetScale())
		c.physical = parquet.Types.FixedLenByteArray
	case *arrow.Date32Type:
		c.logical = schema.DateLogicalType{}
	case *arrow.Date64Type:
		c.logical = schema.DateLogicalType{}
		c.physical = parquet.Types.Int32
		c.divisor = 24 * 60 * 60 * 1000
	case *arrow.TimestampType:
		c.logical = schema.NewTimestampLogicalType(typed.TimeZone != "", parquetUnits[typed.Unit])
		if typed.Unit == arrow.Second {
			c.multiplier = 1000
		}
	case *arrow.Time32Type:
		c.logical = schema.NewTimeLogicalType(false, parquetUnits[typed.Unit])
		if typed.Unit == arrow.Second {
			c.multiplier = 1000
		}
	case *arrow.Time64Type:
		c.logical = schema.NewTimeLogicalType(false, parquetUnits[typed.Unit])
	default:
		if arrow.IsInteger(typed.ID()) {
			c.logical = schema.NewIntLogicalType(int8(8*t.Width), t.Order == array.Signed)
		}
	}
	return c
}

func parquetNode(name string, t *array.Type) (schema.Node, error) {
	if decimal, ok := t.Arrow.(arrow.DecimalType); ok {
		precision, scale := decimal.GetPrecision(), decimal.GetScale()
		if precision < 1 || scale < 0 || scale > precision {
			return nil, errs.Unsupported("Parquet cannot hold column %q, which is of type %s", name, t.Arrow)
		}
	}
	c := parquetColumnOf(t)
	length := -1
	if c.physical == parquet.Types.FixedLenByteArray {
		length = t.Width
	}
	return schema.NewPrimitiveNodeLogical(name, parquet.Repetitions.Optional, c.logical, c.physical, length, -1)
}

func newParquetWriter(out io.Writer, rows Rows) (*file.Writer, error) {
	var nodes schema.FieldList
	for i, t := range rows.Types {
		node, err := parquetNode(rows.Names[i], t)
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
	w := file.NewParquetWriter(out, root, file.WithWriterProps(parquetProperties()))
	return w, w.AppendKeyValueMetadata("ARROW:schema", base64.StdEncoding.EncodeToString(described.Bytes()))
}

func parquetProperties() *parquet.WriterProperties {
	return parquet.NewWriterProperties(
		parquet.WithCompression(compress.Codecs.Snappy), parquet.WithDictionaryDefault(false))
}

func writeParquet(out io.Writer, rows Rows) error {
	w, err := newParquetWriter(out, rows)
	if err != nil {
		return err
	}
	const groupBytes = 16 << 20
	var group file.BufferedRowGroupWriter
	buffered := 0
	err = rows.Each(func(columns []*array.Array) error {
		if group == nil || buffered >= groupBytes {
			next, err := w.AppendBufferedRowGroupChecked()
			if err != nil {
				return err
			}
			group = next
			buffered = 0
		}
		for i, column := range columns {
			chunk, err := group.Column(i)
			if err != nil {
				return err
			}
			if err := writeParquetValues(chunk, column); err != nil {
				return errs.At(err, "column %q", rows.Names[i])
			}
			buffered += column.Size()
		}
		return nil
	})
	if err != nil {
		return err // without a footer, a partial answer does not pass for a whole one
	}
	return w.Close()
}

func writeParquetValues(chunk file.ColumnChunkWriter, a *array.Array) error {
	c := parquetColumnOf(a.Type)
	if err := c.checkRange(a); err != nil {
		return err
	}
	scaled := func(value []byte) int64 { return c.scale(integer(a.Type, value)) }
	switch w := chunk.(type) {
	case *file.BooleanColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) bool { return value[0] != 0 })
	case *file.Int32ColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) int32 { return int32(scaled(value)) })
	case *file.Int64ColumnChunkWriter:
		return writePresent(w.WriteBatch, a, scaled)
	case *file.Float32ColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) float32 {
			return math.Float32frombits(uint32(array.Word(value)))
		})
	case *file.Float64ColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) float64 {
			return math.Float64frombits(array.Word(value))
		})
	case *file.ByteArrayColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) parquet.ByteArray { return value })
	case *file.FixedLenByteArrayColumnChunkWriter:
		return writePresent(w.WriteBatch, a, func(value []byte) parquet.FixedLenByteArray {
			if a.Order == array.Signed {
				value = slices.Clone(value)
				slices.Reverse(value) // decimals are big-endian
			}
			return value
		})
	}
	return errs.Unsupported("Parquet cannot hold the type %s", a.Arrow)
}

// checkRange refuses seconds that are too many to count in milliseconds.
func (c parquetColumn) checkRange(a *array.Array) error {
	if c.multiplier == 1 {
		return nil
	}
	for row := range a.Len {
		n := integer(a.Type, a.Value(row))
		if !a.IsNull(row) && (n > math.MaxInt64/c.multiplier || n < math.MinInt64/c.multiplier) {
			return errs.Unsupported("Parquet cannot hold %d seconds", n)
		}
	}
	return nil
}

// scale rounds down, so that a time before 1970 stays on its day.
func (c parquetColumn) scale(n int64) int64 {
	if c.divisor == 1 {
		return n * c.multiplier
	}
	if n < 0 {
		n -= c.divisor - 1
	}
	return n / c.divisor
}

func writePresent[T any](
	write func(values []T, definition, repetition []int16) (int64, error), a *array.Array, convert func([]byte) T,
) error {
	values := make([]T, 0, a.Len)
	levels := make([]int16, a.Len)
	for row := range a.Len {
		if !a.IsNull(row) {
			values = append(values, convert(a.Value(row)))
			levels[row] = 1
		}
	}
	_, err := write(values, levels, nil)
	return err
}
