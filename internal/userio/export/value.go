package export

import (
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
)

func isText(t *array.Type) bool {
	return t.Kind == array.Variable && t.Is(arrow.STRING, arrow.LARGE_STRING)
}

// isNumeric is true of a type whose values are JSON numbers, apart from NaN and the infinities.
func isNumeric(t *array.Type) bool {
	return arrow.IsInteger(t.Arrow.ID()) || t.Order == array.Float ||
		t.Is(arrow.DECIMAL128, arrow.DECIMAL256, arrow.DURATION)
}

// integer reads a value of up to 8 bytes.
func integer(t *array.Type, value []byte) int64 {
	if t.Order == array.Unsigned {
		return int64(array.Word(value))
	}
	unused := 64 - 8*len(value)
	return int64(array.Word(value)<<unused) >> unused
}

// appendValue appends a value that is not null, without quotes. Instants are shown in UTC, and binaries in hex.
func appendValue(dst []byte, t *array.Type, value []byte) []byte {
	switch {
	case isText(t):
		return append(dst, value...)
	case t.Order == array.Bytewise:
		return hex.AppendEncode(append(dst, "0x"...), value)
	case t.Order == array.Float:
		return appendFloat(dst, value)
	}
	switch typed := t.Arrow.(type) {
	case *arrow.BooleanType:
		return strconv.AppendBool(dst, value[0] != 0)
	case *arrow.Uint64Type:
		return strconv.AppendUint(dst, array.Word(value), 10)
	case arrow.DecimalType:
		return appendDecimal(dst, value, int(typed.GetScale()))
	case *arrow.Date32Type:
		return time.Unix(integer(t, value)*24*60*60, 0).UTC().AppendFormat(dst, time.DateOnly)
	case *arrow.Date64Type:
		return time.UnixMilli(integer(t, value)).UTC().AppendFormat(dst, time.DateOnly)
	case *arrow.TimestampType:
		dst = appendTime(dst, integer(t, value), typed.Unit, "2006-01-02T")
		if typed.TimeZone != "" {
			dst = append(dst, 'Z')
		}
		return dst
	case *arrow.Time32Type:
		return appendTime(dst, integer(t, value), typed.Unit, "")
	case *arrow.Time64Type:
		return appendTime(dst, integer(t, value), typed.Unit, "")
	}
	return strconv.AppendInt(dst, integer(t, value), 10)
}

var clockLayouts = [...]string{
	arrow.Second:      "15:04:05",
	arrow.Millisecond: "15:04:05.000",
	arrow.Microsecond: "15:04:05.000000",
	arrow.Nanosecond:  "15:04:05.000000000",
}

// appendTime has all of the unit's digits, so that the text of one column sorts and parses alike.
func appendTime(dst []byte, ticks int64, unit arrow.TimeUnit, date string) []byte {
	tick := int64(unit.Multiplier())
	perSecond := int64(time.Second) / tick
	instant := time.Unix(ticks/perSecond, ticks%perSecond*tick).UTC()
	dst = instant.AppendFormat(dst, date)
	return instant.AppendFormat(dst, clockLayouts[unit])
}

// float reads a value of 2, 4 or 8 bytes, and returns the size in bits that strconv is to round to.
func float(value []byte) (x float64, size int) {
	switch len(value) {
	case 2:
		return array.Half(uint16(array.Word(value))), 32
	case 4:
		return float64(math.Float32frombits(uint32(array.Word(value)))), 32
	}
	return math.Float64frombits(array.Word(value)), 64
}

func appendFloat(dst, value []byte) []byte {
	x, size := float(value)
	switch magnitude := math.Abs(x); {
	case math.IsInf(x, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(x, -1):
		return append(dst, "-Infinity"...)
	case magnitude >= 1e15 || 0 < magnitude && magnitude < 1e-6:
		return strconv.AppendFloat(dst, x, 'e', -1, size)
	case x == math.Trunc(x):
		return strconv.AppendFloat(dst, x, 'f', 1, size) // so that no reader takes the column for integers
	}
	return strconv.AppendFloat(dst, x, 'f', -1, size)
}

func appendDecimal(dst, value []byte, scale int) []byte {
	low := int64(array.Word(value[:8]))
	fitsInt64 := len(value) == 16 && int64(array.Word(value[8:])) == low>>63
	if scale == 0 && fitsInt64 {
		return strconv.AppendInt(dst, low, 10)
	}
	digits, negative := strings.CutPrefix(array.BigInt(value).String(), "-")
	if negative {
		dst = append(dst, '-')
	}
	if scale > 0 {
		digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
		digits = digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
	} else if scale < 0 && digits != "0" {
		digits += strings.Repeat("0", -scale)
	}
	return append(dst, digits...)
}
