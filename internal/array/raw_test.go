package array_test

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/testkit"
)

// unlikeRows are columns in which no two rows are the same, though some come close.
var unlikeRows = []struct {
	values arrow.DataType
	rows   []string
}{
	{arrow.FixedWidthTypes.Boolean, []string{"true", "null", "false"}},
	{arrow.PrimitiveTypes.Int64, []string{"0", "null", "-1"}},
	{
		arrow.BinaryTypes.String,
		[]string{`""`, "null", `"a"`, `"a\u0000"`, `"12345678"`, `"123456789"`, `"12345678901234567"`},
	},
	{
		arrow.FixedSizeListOf(2, arrow.PrimitiveTypes.Int16),
		[]string{"[0,null]", "[null,0]", "[0,0]", "null", "[1,2]", "[2,1]"},
	},
	{
		arrow.ListOf(arrow.ListOf(arrow.BinaryTypes.String)),
		[]string{"[]", "[[]]", "[null]", "null", `[["a","b"]]`, `[["a"],["b"]]`, `[["b","a"]]`, `[["ab"]]`},
	},
	{
		arrow.StructOf(
			arrow.Field{Name: "a", Type: arrow.PrimitiveTypes.Int32, Nullable: true},
			arrow.Field{Name: "b", Type: arrow.PrimitiveTypes.Int32, Nullable: true},
		),
		[]string{`{"a":1,"b":2}`, `{"a":2,"b":1}`, `{"a":null,"b":null}`, "null"},
	},
}

func TestHashesFollowValuesAlone(t *testing.T) {
	for _, c := range unlikeRows {
		hashes := arrayOf(c.values, c.rows...).Hashes(nil)
		for i, row := range c.rows {
			if alone := arrayOf(c.values, row).Hashes(nil)[0]; slices.Index(hashes, alone) != i {
				t.Errorf("%s alone has the hash %x, and the column %x", row, alone, hashes)
			}
		}
	}
}

func rawOf(a *array.Array) (raw []byte) {
	a.EachRaw(func(part []byte) { raw = append(raw, part...) })
	return raw
}

func TestRawFormRoundTrips(t *testing.T) {
	for _, c := range unlikeRows {
		got := arrayOf(c.values)
		raw := append(rawOf(arrayOf(c.values, c.rows...)), 7)
		if rest := testkit.Must(got.SetRaw(raw, len(c.rows))); len(rest) != 1 {
			t.Errorf("%d bytes are left", len(rest))
		}
		wantArrow(t, got, c.rows...)
	}
}

func FuzzRawForm(f *testing.F) {
	for i, c := range unlikeRows {
		f.Add(uint8(i), rawOf(arrayOf(c.values, c.rows...)))
	}
	f.Fuzz(func(t *testing.T, which uint8, raw []byte) {
		c := unlikeRows[int(which)%len(unlikeRows)]
		a, copied := arrayOf(c.values), arrayOf(c.values)
		if _, err := a.SetRaw(slices.Clone(raw), len(c.rows)); err == nil {
			copied.AppendRows(a, []uint32{2, 0})
			if len(copied.Hashes(nil)) != 2 {
				t.Errorf("two rows became %d", copied.Len)
			}
		}
	})
}
