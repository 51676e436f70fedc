package array_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	arrowarray "github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/testkit"
)

func arrowOf(values arrow.DataType, rows ...string) arrow.Array {
	text := "[" + strings.Join(rows, ",") + "]"
	made, _, err := arrowarray.FromJSON(memory.DefaultAllocator, values, strings.NewReader(text))
	return testkit.Must(made, err)
}

func arrayOf(values arrow.DataType, rows ...string) *array.Array {
	a := array.New(testkit.Must(array.FromArrow(arrow.Field{Name: "c", Type: values, Nullable: true}))[0])
	a.AppendArrow(arrowOf(values, rows...), 0, len(rows))
	return a
}

func wantArrow(t *testing.T, got *array.Array, rows ...string) {
	t.Helper()
	converted := testkit.Must(got.ToArrow())
	want := arrowOf(got.Arrow, rows...)
	if !arrowarray.Equal(converted, want) {
		t.Errorf("got %.300s, want %.300s", converted, want)
	}
}

func TestAppendsAgreeWithArrow(t *testing.T) {
	number, text := arrow.PrimitiveTypes.Int16, arrow.BinaryTypes.String
	members := arrow.StructOf(
		arrow.Field{Name: "a", Type: number, Nullable: true},
		arrow.Field{Name: "b", Type: text, Nullable: true},
	)
	text32, text33 := `"`+strings.Repeat("x", 32)+`"`, `"`+strings.Repeat("y", 33)+`"`
	list16, list17 := "["+strings.Repeat("5,", 15)+"6]", "["+strings.Repeat("7,", 16)+"8]"
	random := rand.New(rand.NewPCG(1, 2))
	for values, rows := range map[arrow.DataType][]string{
		arrow.FixedWidthTypes.Boolean:         {"true", "null", "false"},
		number:                                {"null", "-1", "7"},
		array.Of("decimal:128:9:1").Arrow:     {`"1.5"`, "null", `"-2"`},
		text:                                  {`"a"`, `""`, "null", text32, text33, `"z"`},
		arrow.FixedSizeListOf(2, number):      {"[1,null]", "null", "[3,4]"},
		arrow.ListOf(number):                  {"[1,null]", "[]", "null", list16, list17},
		arrow.LargeListOf(arrow.ListOf(text)): {`[["a"],[],null]`, "null", `[["b",null]]`},
		members:                               {`{"a":1,"b":null}`, "null", `{"a":null,"b":"x"}`},
	} {
		source := arrayOf(values, rows...)
		got := source.Slice(1, 3)
		want := slices.Clone(rows[1:3])
		numbers := make([]uint32, 900)
		for i := range numbers {
			numbers[i] = random.Uint32N(uint32(len(rows)))
			want = append(want, rows[numbers[i]])
		}
		got.AppendRows(source, numbers)
		got.AppendNulls(2)
		got.AppendRange(source, 0, len(rows))
		wantArrow(t, got, slices.Concat(want, []string{"null", "null"}, rows)...)
		got.Reset().AppendRows(source, []uint32{2})
		wantArrow(t, got, rows[2])
	}
}

func TestStringsWithDifferentSymbolsAreExpanded(t *testing.T) {
	compressed := func(rows ...string) *array.Array {
		a, e := arrayOf(arrow.BinaryTypes.String, rows...), new(fsst.Encoder)
		offsets := slices.Clone(a.Offsets)
		a.Symbols = e.Train(a.Data, offsets)
		a.Data = e.EncodeAll(nil, a.Offsets[1:], a.Data, offsets)
		return a
	}
	first, second := compressed(`"aaaa"`, "null", `"aab"`), compressed(`"cc"`, `"ccd"`)
	got := first.Slice(1, 3)
	got.AppendRows(first, []uint32{0})
	if got.Symbols != first.Symbols {
		t.Error("strings of one table did not stay compressed")
	}
	got.AppendRows(second, []uint32{1, 0})
	got.AppendRange(first, 2, 3)
	wantArrow(t, got, "null", `"aab"`, `"aaaa"`, `"ccd"`, `"cc"`, `"aab"`)
}

func TestBlankNullsDropsWhatLayUnderThem(t *testing.T) {
	text, number := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int32
	for _, c := range [][2]*array.Array{
		{arrayOf(text, `"a"`, `"bb"`, `"c"`), arrayOf(text, `"a"`, "null", `"c"`)},
		{arrayOf(number, "1", "2", "3"), arrayOf(number, "1", "null", "3")},
	} {
		c[0].NullsAt(1, 1)[0] = 1
		c[0].BlankNulls(0)
		if !bytes.Equal(c[0].Data, c[1].Data) || !slices.Equal(c[0].Offsets, c[1].Offsets) {
			t.Errorf("got %q %v, want %q %v", c[0].Data, c[0].Offsets, c[1].Data, c[1].Offsets)
		}
	}
}

func TestDistinctAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var d array.Distinct
	for _, name := range []string{"binary", "int16", "int64", "decimal:128:9:0", "fixed_size_binary:17"} {
		for _, nullApart := range []bool{false, true} {
			a, numbers := array.New(array.Of(name)), map[string]uint32{}
			var want []uint32
			for row := range 5000 {
				// Mostly zeros, so that values differ in one byte or only in their length.
				value := make([]byte, max(a.Width, random.IntN(20)*len(a.Offsets[:min(len(a.Offsets), 1)])))
				if len(value) > 0 {
					value[random.IntN(len(value))] = byte(random.IntN(200) / 2 * random.IntN(2))
				}
				if row%9 == 4 {
					a.AppendNulls(1)
				} else {
					a.AppendValue(value)
				}
				key := fmt.Sprint(string(a.Value(row)), nullApart && a.IsNull(row))
				if _, seen := numbers[key]; !seen {
					numbers[key] = uint32(len(numbers))
				}
				want = append(want, numbers[key])
			}
			a.Data = slices.Clip(a.Data)
			found := d.Find(a, a.Len, len(numbers), nullApart)
			if !found || !slices.Equal(d.Keys, want) || slices.Index(want, want[4999]) != int(d.Firsts[want[4999]]) {
				t.Errorf("%s: found %d values, want %d", name, len(d.Firsts), len(numbers))
			}
			if d.Find(a, a.Len, len(numbers)-1, nullApart) {
				t.Errorf("%s: went past the limit", name)
			}
		}
	}
}

func TestValuesCompareAsInLance(t *testing.T) {
	floats := array.New(array.Of("double"))
	floats.AppendNulls(1)
	rising := []float64{math.Copysign(math.NaN(), -1), math.Inf(-1), -1, math.Copysign(0, -1), 0, 1e-300, math.Inf(1)}
	for _, value := range rising {
		floats.AppendValue(binary.LittleEndian.AppendUint64(nil, math.Float64bits(value)))
	}
	floats.AppendValue(floats.NaN())
	if !floats.IsNaN(floats.Value(1)) || floats.IsNaN(floats.Value(7)) || !floats.IsNaN(floats.Value(8)) {
		t.Error("NaN is not told from infinity")
	}
	for _, rising := range []*array.Array{
		floats,
		arrayOf(arrow.PrimitiveTypes.Int8, "null", "-128", "-1", "0", "127"),
		arrayOf(arrow.PrimitiveTypes.Uint32, "0", "255", "256", "4294967295"),
		arrayOf(arrow.FixedWidthTypes.Float16, "-2", "-0.5", "0", "3"),
		arrayOf(array.Of("decimal:256:60:0").Arrow, `"-1e30"`, `"-2"`, `"-1"`, `"0"`, `"1"`, `"1e19"`, `"1e30"`),
		arrayOf(arrow.BinaryTypes.String, "null", `""`, `"\u0000"`, `"abcdefgh"`, `"abcdefgha"`, `"é"`),
	} {
		for i := range rising.Len {
			for k := range rising.Len {
				if got := array.Compare(rising, i, rising, k); got != max(min(i-k, 1), -1) {
					t.Errorf("%s: rows %d and %d compare as %d", rising.Arrow, i, k, got)
				}
				if i < k && !rising.IsNull(i) && rising.Rank(rising.Value(i)) > rising.Rank(rising.Value(k)) {
					t.Errorf("%s: the rank falls from row %d to %d", rising.Arrow, i, k)
				}
			}
		}
	}
}

func TestBitsRoundTripFromAnyPlace(t *testing.T) {
	flags := make([]byte, 43)
	for i := range flags {
		flags[i] = byte(i * i / 3 & 1)
	}
	for _, invert := range []bool{false, true} {
		packed := array.AppendBits(nil, flags, invert)
		for skip := range flags {
			got := make([]byte, len(flags)-skip)
			array.SpreadBits(got, packed, skip, invert)
			inverted := packed[skip/8]>>(skip%8)&1 != flags[skip]
			if !bytes.Equal(got, flags[skip:]) || inverted != invert {
				t.Fatalf("from bit %d: got %v, want %v", skip, got, flags[skip:])
			}
		}
	}
}

// chain makes each field the parent of the next.
func chain(logical ...string) (fields []*pb.Field) {
	for i, name := range logical {
		fields = append(fields, &pb.Field{
			Name:        fmt.Sprint("f", i),
			Id:          int32(i),
			ParentId:    int32(i - 1),
			LogicalType: name,
		})
	}
	return fields
}

func TestParseRefuses(t *testing.T) {
	for _, logical := range [][]string{
		{"union"}, {"list"}, {"int8", "int8"}, {"map", "int8"}, {"dict:string:float:false"}, {"fixed_size_binary:0"},
		{"timestamp:weeks:-"},
		{"fixed_size_list:fixed_size_list:double:65536:65536"}, append(slices.Repeat([]string{"list"}, 64), "int8"),
	} {
		_, err := array.Parse(chain(logical...))
		testkit.WantError(t, err, errs.ErrUnsupported, `field "f`)
	}
	_, err := array.Parse(chain("list", "int8")[1:])
	testkit.WantError(t, err, errs.ErrCorrupt, "before its parent")
}

func FuzzSchema(f *testing.F) {
	for _, logical := range [][]string{
		{"large_list.struct", "struct", "timestamp:us:+05:30"}, {"fixed_size_list:fixed_size_list:float:2:3"},
		{"dict:string:int8:false"},
		{"fixed_size_list:struct:2", "struct", "decimal:128:9:2"}, {"list", "fixed_size_binary:3"}, {"json"},
		{"fixed_size_list:lance.bfloat16:4"},
	} {
		f.Add(testkit.Must(proto.Marshal(&pb.Schema{Fields: chain(logical...)})))
	}
	mapFields := append(chain("map", "struct", "string"), &pb.Field{Id: 3, ParentId: 1, LogicalType: "bool"})
	f.Add(testkit.Must(proto.Marshal(&pb.Schema{Fields: mapFields})))
	f.Fuzz(func(t *testing.T, data []byte) {
		var schema pb.Schema
		if proto.Unmarshal(data, &schema) != nil {
			return
		}
		columns, err := array.Parse(schema.Fields)
		if err == nil && len(array.Fields(columns...)) != len(schema.Fields) {
			t.Fatalf("%d fields of %d came back", len(array.Fields(columns...)), len(schema.Fields))
		}
		for _, column := range columns {
			if a := array.New(column); column.RowBytes() < 1<<16 {
				a.AppendNulls(2)
				if converted := testkit.Must(a.ToArrow()); converted.Len() != 2 || converted.NullN() != 2 {
					t.Fatalf("%s: two nulls became %v", column.Arrow, converted)
				}
			}
		}
	})
}
