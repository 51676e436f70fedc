package lancefile_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/testkit"
)

var versions = []lancefile.Version{lancefile.V20, lancefile.V21, lancefile.V22}

var scalarNames = strings.Fields(`null bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 halffloat float double
	date32:day date64:ms time32:s time64:ns timestamp:us:UTC timestamp:s:- duration:ms decimal:128:20:3 decimal:256:45:0
	fixed_size_binary:3 fixed_size_binary:16 fixed_size_binary:300 string large_string binary large_binary`)

var fieldSettings = []string{
	"compression zstd", "compression zstd compression-level 9",
	"compression lz4", "compression none", "compression fsst",
	"structural-encoding fullzip", "structural-encoding fullzip compression zstd", "structural-encoding miniblock",
	"dict-values-compression zstd minichunk-size 16384",
}

func fieldWith(name string, values arrow.DataType, settings string) arrow.Field {
	metadata, words := map[string]string{}, strings.Fields(settings)
	for i := 0; i < len(words); i += 2 {
		metadata["lance-encoding:"+words[i]] = words[i+1]
	}
	return arrow.Field{Name: name, Type: values, Nullable: true, Metadata: arrow.MetadataFrom(metadata)}
}

// generator makes columns that a version can hold, in shapes that favour each encoding in turn.
type generator struct {
	*rand.Rand
	version lancefile.Version
	// short leaves out the rare very long values.
	short bool
}

func newGenerator(seed int, version lancefile.Version) generator {
	return generator{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(version))), version: version}
}

func pick[T any](g generator, options ...T) T { return options[g.IntN(len(options))] }

func (g generator) named(names ...string) arrow.DataType { return array.Of(pick(g, names...)).Arrow }

func (g generator) field(name string, depth int) arrow.Field {
	var values arrow.DataType
	settings := pick(g, "", "", pick(g, fieldSettings...))
	switch g.IntN(11 - 6*(depth/3)) {
	case 0, 1:
		values = g.named(scalarNames...)
	case 2:
		values = g.named("string", "large_string", "binary")
	case 3:
		width := pick[int32](g, 1, 3, 16, 80)
		values = arrow.FixedSizeListOf(width, g.named("bool", "uint8", "float", "double", "fixed_size_list:float:3"))
	case 4:
		values = &arrow.DictionaryType{
			IndexType: g.named("int8", "uint16", "int32", "uint64"),
			ValueType: g.named("string", "large_binary", "int32", "double"),
		}
	case 5:
		values = arrow.ListOfField(g.field("item", depth+1))
	case 6:
		values = arrow.LargeListOfField(g.field("item", depth+1))
	case 7:
		members := []arrow.Field{g.field("a", depth+1), g.field("b", depth+1), g.field("c", depth+1)}
		values = arrow.StructOf(members[:1+g.IntN(3)]...)
	case 8:
		second := g.named("uint8", "string")
		if g.version == lancefile.V22 && g.IntN(3) == 0 { // older formats cannot pack a vector's null items
			second = g.named("fixed_size_list:float:3")
		}
		first := g.named("int32", "double")
		values = arrow.StructOf(arrow.Field{Name: "p", Type: first}, arrow.Field{Name: "q", Type: second})
		settings = "packed true"
	case 9:
		key := arrow.Field{Name: "key", Type: g.named("string", "int32")}
		values = arrow.MapOfFields(key, g.field("value", depth+1))
	default:
		values = arrow.FixedSizeListOf(2, arrow.StructOf(g.field("a", depth+1), g.field("b", 3)))
	}
	return fieldWith(name, values, settings)
}

func (g generator) column() *array.Type {
	for {
		if t := testkit.Must(array.FromArrow(g.field("c", 0)))[0]; lancefile.CheckType(t, g.version) == nil {
			return t
		}
	}
}

func (g generator) numbers() func() uint64 {
	mask, last := ^uint64(0)>>g.IntN(64), g.Uint64()
	few := pick[uint64](g, 2, 40, 1500)
	run := pick(g, 3, 700)
	return pick(g,
		func() uint64 { return g.Uint64() & mask },
		func() uint64 { return g.Uint64() & mask },
		func() uint64 { return g.Uint64N(few) * last & mask },
		func() uint64 { return last & mask },
		func() uint64 {
			if g.IntN(run) == 0 {
				last = g.Uint64()
			}
			return last & mask
		})
}

// filler returns what appends a row.
func (g generator) filler(a *array.Array, nullable bool) func() {
	value := g.valueFiller(a)
	nulls := pick(g, 0, 0, 0, 0, 0.002, 0.3, 0.3, 0.99, 1)
	if a.Is(arrow.NULL) {
		nulls = 1
	} else if !nullable || a.Kind == array.Struct && !g.version.HasNullStructs() {
		nulls = 0
	}
	return func() {
		if g.Float64() < nulls {
			a.AppendNulls(1)
		} else {
			value()
		}
	}
}

func (g generator) valueFiller(a *array.Array) func() {
	var children []func()
	for _, child := range a.Items {
		children = append(children, g.filler(child, child.ArrowField().Nullable))
	}
	number := g.numbers()
	words := pick[uint64](g, 1, 4, 4, 60)
	empty := pick(g, 0, 0, 0.5, 0.999, 1)
	least := g.IntN(2)
	longAt := pick(g, -1, -1, -1, g.IntN(50))
	return func() {
		n, long := number(), a.Len == longAt && !g.short
		if a.Key != nil {
			n %= 200 // more than a key of int8 can number in one page
		}
		switch {
		case a.Is(arrow.BOOL):
			a.AppendValue([]byte{byte(n & 1)})
		case a.Kind == array.Fixed:
			a.AppendValue(append(binary.LittleEndian.AppendUint64(nil, n), make([]byte, a.Width)...)[:a.Width])
		case a.Kind == array.Variable && long:
			a.AppendValue([]byte(strings.Repeat("long ", 9000)))
		case a.Kind == array.Variable:
			a.AppendValue([]byte(strings.Repeat(fmt.Sprintf("é%d w%x ", n%1000, n>>40), int(n%words)) + "xxx"[n%4:]))
		case a.Kind == array.List:
			items := least + g.IntN(3)
			if long && a.Items[0].IsScalar() && a.Items[0].Key == nil {
				items = 5000
			} else if g.Float64() < empty {
				items = 0
			}
			for range items {
				children[0]()
			}
			a.Offsets = append(a.Offsets, a.Items[0].Len)
			a.Len++
		default:
			for range max(a.Width, 1) {
				for _, child := range children {
					child()
				}
			}
			a.Len++
		}
	}
}

// pages has another shape of data in each.
func (g generator) pages(t *array.Type, sizes ...int) (pages []*array.Array) {
	for _, size := range sizes {
		page := array.New(t)
		for fill := g.filler(page, true); page.Len < size; {
			fill()
		}
		pages = append(pages, page)
	}
	return pages
}
