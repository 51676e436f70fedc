package numfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/rowremap/remap/internal/mem"
)

func read(t testing.TB, in Input, data []byte) ([]uint64, error) {
	in.Path = "-"
	in.Stdin = bytes.NewReader(data)
	values := []uint64{}
	err := Read(t.Context(), in, make([]uint64, 3), func(batch []uint64) error {
		values = append(values, batch...)
		return nil
	})
	return values, err
}

func show(values []uint64, err error) string {
	if err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(fmt.Sprint(values), fmt.Sprint(uint64(Null)), "null")
}

func TestTextAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		"3\nnull\n0\n12\n", "3\r\nNULL\r\n0\r\n12", "3\rNA\r0\r12\r",
		"3\r\r\nNaN\r\r\n0\r\r\n12\r\r\n", "3\n\\N\n0\n12\n\x1a",
		"\uFEFF3\nNone\n0\n12\n", "\uFEFFLabel\n3\n\"\"\n0\n12\n",
		" 3 \n <NA>\n\t0\n12\u00A0\n", "cluster\n3\n#N/A\n0\n12\n",
		"3.0\nnan\n0.0\n12.00\n", "3.000000000000000000e+00\nnan\n-0.0\n1.2e1\n",
		"+3\nn/a\n000\n0xC\n", "'3\nnull\n=\"0\"\n12\n",
		"# label\n3\nnull\n0\n12\n", "label,\n3,\nnull,\n0,\n12,\n",
		"label\n3\nnull\nlabel\n0\n12\n", "label\n3,0\nnull\n0,0\n12,0\n",
		"id,label\n1,3\n2,\n\n3,0\n4,12\n\n", "sep=;\nID;LABEL\n1;3,0\n2;\n3;0\n4;12\n",
		"id\tlabel\n1\t3\n2\t\n3\t0\n4\t12\n",
		"id | label\n1 | 3\n2 | \n3 | 0\n4 | 12\n", "id  label\n1   3\n2   NA\n3   0\n4   12\n",
		",0\n0,3\n1,\n2,0\n3,12\n",
		"Report\n2026\nlabel\n3\nnull\n  \n0\n１２\n", "```csv\nid,label\n1,3\n2,\n3,0\n4,12\nTotal,15\n```\n",
		"Label export 2026\nMade by,label job\n\nlabel,note\n3,a\n,b\n0\n12,c\n",
		"\"note\", \"label\"\n\"a,\"\"b\"\"\n\n7\", \"3\" \n5\" disk,\"\"\nx,0\ny,12\n",
		"name\tlabel\n\"Big\" Joe\t3\n5\" disk\t\n\"x\"\t \"0\" \n\"a\tb\"\t12\n",
		"name,label\n\"Big\" Joe,3\n\"x\",\n\"12\" disk\",0\n\"a,b\" , \"12\"\t\n",
		"\uFEFF\"label\",b\n3,a\n,b\n\uFEFF\"label\",b\n0,c\n12,d\n",
		"label note\n3 \"a b\"\nNA 5\"\n0\t\"c\nd\"\n12   e\n",
		string(mem.Bytes(utf16.Encode([]rune("\uFEFFlabel\r\n3\r\nnull\r\n0\r\n12\r\n")))),
	} {
		if got := show(read(t, Input{Kind: Labels}, []byte(text))); got != "[3 null 0 12]" {
			t.Errorf("%q gives %s", text, got)
		}
	}
}

func TestText(t *testing.T) {
	labels, addresses := Input{Kind: Labels}, Input{Kind: Addresses}
	megabyte := strings.Repeat("b", 1<<20)
	for _, c := range []struct {
		in         Input
		text, want string
	}{
		{labels, "", "[]"},
		{labels, "label\n", "[]"},
		{addresses, "1:2\n 0 : 0\n18446744073709551614\n\"4,294,967,296\"\n1e+05\n",
			"[4294967298 0 18446744073709551614 4294967296 100000]"},
		{Input{Kind: Labels, Column: "b"}, "label,b\n1,2\n", "[2]"},
		{Input{Kind: Labels, Column: "2"}, "1,2\n3,4\n", "[2 4]"},
		{Input{Kind: Labels, Column: "2"}, "label,label\n3,4\n", "[4]"},
		{Input{Kind: Labels, Blanks: NullBlanks}, "\n1\n\n", "[null 1 null]"},
		{Input{Kind: Labels, Blanks: SkipBlanks}, "\n1\n\n", "[1]"},
		{labels, "1\n\n2\n", "line 2 is empty: an empty line may be a null or a stray, so this is ambiguous"},
		{labels, "1O\n2\n", `line 1: label "1O" is not a number`},
		{labels, "1\nx\n", `line 2: label "x" is not a number`},
		{labels, "1\n65536\n", "line 2: label 65536 is out of range"},
		{labels, "-1\n", "line 1: label -1 is out of range"},
		{labels, "1.5\n", "not a whole number"},
		{labels, "label\n1.000\n", "ambiguous"},
		{labels, "label\n1,000\n", "ambiguous"},
		{labels, "1,2\n", "choose one with --column"},
		{labels, "a,b\n1,2\n", "choose one with --column"},
		{labels, "label,Label,label\n1,2,3\n", "3 columns are named"},
		{labels, "1\n2\nlabel\n3\n", "line 1 holds numbers"},
		{labels, "label,x\n1,2,3\n", "line 2 has 3 columns, expected 2"},
		{labels, "label,x\n1,2\n1", "line 3 has 1 columns"},
		{labels, "x,label\n\"a,1\nb,2\n", "line 2 opens a quote"},
		{labels, "t\n\nx,label\n\"a\nb\",1\n\nc,z\n", `line 7: label "z" is not a number`},
		{labels, "x,y,label\n\"b,c\"d,5\" disk,=\"2\"\n\"e\nf\" g, \"h,i\" ,3\n", "[2 3]"},
		{labels, "x,label\na,1\n" + strings.Repeat(megabyte+`",`, 15), "line 3 has too many stray quotes"},
		{labels, "x,label\n\"a,1\n" + strings.Repeat(megabyte+"\n", 18), "line 2 opens a quote"},
		{Input{Kind: Labels, Column: "2"}, "\"a;b\",3\n\"c;d\",4\n", "[3 4]"},
		{labels, "red\ngreen\n", "no line among the first 2 holds a number"},
		{labels, "\x01\x00\x02\x00", "--input-format"},
		{Input{Kind: Labels, Column: "z"}, "label\n1\n", `column "z"`},
		{addresses, "4.29497E+09\n", "may have been rounded"},
		{addresses, "9007199254740993.0\n", "may have been rounded"},
		{addresses, "18446744073709551616\n", "out of range"},
		{addresses, "1:4294967296\n", "not FRAGMENT:OFFSET"},
		{Input{Kind: Labels, Format: "u16"}, "\x1f\x8b\x08\x00\xff\xff", "[35615 8 65535]"},
		{Input{Kind: Addresses, Format: "u64"}, "123456789", "1 bytes are left over"},
		{Input{Kind: Labels, Format: "u64"}, "\x00\x00\x01\x00\x00\x00\x00\x00",
			"value 1: label 65536 is out of range"},
	} {
		if got := show(read(t, c.in, []byte(c.text))); !strings.Contains(got, c.want) {
			t.Errorf("%.200q gives %s, want %s", c.text, got, c.want)
		}
	}
}

func encode(t testing.TB, name, format string, addresses []uint64) []byte {
	var out bytes.Buffer
	w := must(NewWriter(&out, name, format))
	for part := range slices.Chunk(addresses, 4) {
		if err := w.Write(part); err != nil {
			t.Fatalf("writing %s failed: %v", format, err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatalf("writing %s failed: %v", format, err)
	}
	return out.Bytes()
}

var sample = []uint64{0, Null, 1<<63 + 5, 1 << 32, 7, Null, 9}

func TestEveryOutputReadsBack(t *testing.T) {
	for _, format := range OutputFormats {
		for _, name := range []string{"x", "x.gz", "x.zst"} {
			for _, want := range [][]uint64{sample, {}} {
				in := Input{Kind: Addresses}
				data := encode(t, name, format, want)
				if format == "u64" && name != "x" {
					continue // only a file's name says so; the command tests cover it
				}
				if format == "u64" {
					in.Format = format
				}
				if got, err := read(t, in, data); err != nil || !slices.Equal(got, want) {
					t.Errorf("%s in %s gives %s", format, name, show(got, err))
				}
				if len(want) > 0 && (name != "x" || format == "parquet" || format == "arrow") {
					if got, err := read(t, in, data[:len(data)-5]); err == nil {
						t.Errorf("%s in %s, cut short, gives %v", format, name, got)
					}
				}
			}
		}
	}
}

// The shapes reach every kind of Snappy element, and pages that do not compress.
func TestParquetPagesOfEveryShape(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var want []uint64
	for _, fragments := range []uint64{1, 100, 5000, 1 << 32} {
		for _, offsets := range []uint64{1, 1 << 8, 1 << 16, 1 << 24, 1 << 32} {
			for nullsOf8 := range 2 {
				for range 27_001 {
					want = append(want, rng.Uint64N(fragments)<<32|rng.Uint64N(offsets))
					if rng.IntN(8) < nullsOf8 {
						want[len(want)-1] = Null
					}
				}
			}
		}
	}
	want = append(want, slices.Repeat([]uint64{Null}, 2*rowsPerPage)...)
	var out bytes.Buffer
	w, _ := NewWriter(&out, "x", "parquet")
	if err := errors.Join(w.Write(want), w.Close()); err != nil || out.Len() > 6*len(want) {
		t.Fatalf("%d bytes for %d addresses: %v", out.Len(), len(want), err)
	}
	var got []uint64
	in := Input{Kind: Addresses, Path: "-", Stdin: bytes.NewReader(out.Bytes())}
	err := Read(t.Context(), in, make([]uint64, 5000), func(batch []uint64) error {
		got = append(got, batch...)
		return nil
	})
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("the addresses differ: %v", err)
	}

	// Engines skip row groups by these.
	reader, _ := file.NewParquetReader(bytes.NewReader(out.Bytes()))
	for group := range reader.NumRowGroups() {
		chunk, _ := reader.MetaData().RowGroup(group).ColumnChunk(0)
		stored, _ := chunk.Statistics()
		rows := chunk.NumValues()
		present := slices.DeleteFunc(want[:rows], func(address uint64) bool { return address == Null })
		if s := stored.(*metadata.Int64Statistics); s.NullCount() != rows-int64(len(present)) ||
			uint64(s.Min()) != slices.Min(present) || uint64(s.Max()) != slices.Max(present) {
			t.Errorf("the statistics of row group %d are wrong", group)
		}
		want = want[rows:]
	}
	if reader.NumRowGroups() != 2 || len(want) > 0 {
		t.Errorf("%d row groups leave %d rows", reader.NumRowGroups(), len(want))
	}
}

func TestSignedParquetAddresses(t *testing.T) {
	column := schema.NewInt64Node("_rowaddr", parquet.Repetitions.Optional, -1)
	root := must(schema.NewGroupNode("schema", parquet.Repetitions.Required, schema.FieldList{column}, -1))
	for values, want := range map[[2]int64]string{
		{5, 7}:  "[null 5 null 7]",
		{5, -1}: "value 4: address -1 is out of range",
		{5, -2}: "value 4: address -2 is out of range",
	} {
		var out bytes.Buffer
		w := file.NewParquetWriter(&out, root)
		group, _ := w.AppendRowGroupChecked()
		chunk, _ := group.NextColumn()
		_, err := chunk.(*file.Int64ColumnChunkWriter).WriteBatch(values[:], []int16{0, 1, 0, 1}, nil)
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		if got := show(read(t, Input{Kind: Addresses}, out.Bytes())); !strings.Contains(got, want) {
			t.Errorf("%v gives %s, want %s", values, got, want)
		}
	}
}

func isNoLabel(value uint64) bool { return value > 65535 && value != Null }

func FuzzText(f *testing.F) {
	f.Add("title\n\"id\";label\n1;3,0\n2;\"\"\n", "")
	f.Add("1 2\n3 4e1\n", "2")
	f.Fuzz(func(t *testing.T, text, name string) {
		values, err := read(t, Input{Kind: Labels, Column: name, Blanks: NullBlanks}, []byte(" "+text))
		if err != nil {
			return
		}
		if len(values) > len(text)+1 || slices.ContainsFunc(values, isNoLabel) {
			t.Fatalf("impossible labels %v", values)
		}
	})
}

// Wherever a huge count lands, it must not be taken for the size of an allocation.
func TestHugeCountsInArrowData(t *testing.T) {
	for _, format := range []string{"arrow", "arrows"} {
		clean := encode(t, "x", format, []uint64{1, Null, 3})
		refused := 0
		for at := 8; at+4 <= len(clean); at += 4 {
			damaged := slices.Clone(clean)
			copy(damaged[at:], "\xF0\xFF\xFF\x7F")
			if strings.Contains(show(read(t, Input{Kind: Labels}, damaged)), "claim 2147483632 items") {
				refused++
			}
		}
		if refused == 0 {
			t.Errorf("%s: no count was refused", format)
		}
	}
}

func FuzzBinary(f *testing.F) {
	for _, format := range []string{"parquet", "arrow", "arrows"} {
		f.Add(encode(f, "x", format, []uint64{1, Null, 3}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		values, err := read(t, Input{Kind: Labels}, data)
		if err != nil {
			return
		}
		if slices.ContainsFunc(values, isNoLabel) {
			t.Fatalf("impossible labels %v", values)
		}
	})
}
