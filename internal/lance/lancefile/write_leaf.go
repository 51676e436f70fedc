package lancefile

import (
	"bytes"
	"errors"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// leafPage is one page of format 2.1 or 2.2 on its way out.
type leafPage struct {
	*Encoder
	values  *array.Array
	rows    int
	layers  []pb.Layer
	shape   *shape
	entries levels
	settings
}

// settings are what a field's metadata asks of its encoding.
type settings struct {
	// named is "none", "fsst", a scheme, or empty.
	named               string
	general, dictionary compression
	structure           string
	chunkBytes          int
}

func (e *Encoder) settingsOf(root, leaf *array.Type) settings {
	get := func(key string) string { return strings.ToLower(leaf.Setting(settingPrefix + key)) }
	number := func(key string) int {
		n, _ := strconv.Atoi(get(key))
		return n
	}
	s := settings{
		named:      get("compression"),
		structure:  strings.ToLower(root.Setting(settingPrefix + "structural-encoding")),
		chunkBytes: 4 << 10,
	}
	if e.Compress && leaf.Kind == array.Variable {
		s.named = "zstd"
	}
	s.general = compression{schemes[s.named], number("compression-level")}
	if s.general.level == 0 && leaf.Kind == array.Variable {
		s.general.level = 1 // on text, higher levels cost half as much time again and gain little
	}
	s.dictionary.scheme = pb.Scheme_SCHEME_LZ4
	if get("dict-values-compression") != "" {
		s.dictionary = compression{schemes[get("dict-values-compression")], number("dict-values-compression-level")}
	}
	if asked := number("minichunk-size"); asked > 0 {
		s.chunkBytes = asked
	}
	return s
}

// A value of this size or more makes its page full-zip, so that a take reads only that value.
const zippedFrom = 256

func (e *Encoder) writeLeaf(arrays []*array.Array, path []*array.Type) error {
	p := &leafPage{
		Encoder: e, values: arrays[len(path)-1], rows: arrays[0].Len * repeats(path)[0],
		settings: e.settingsOf(path[0], path[len(path)-1]),
	}
	if p.values.Kind == array.Struct && len(p.values.Items) == 0 {
		if len(path) > 1 && slices.ContainsFunc(path, isList) || p.values.NullCount(0, p.values.Len) > 0 {
			return errs.Unsupported("a struct without members cannot be null or be in a list")
		}
		layout := &pb.ConstantLayout{Layers: []pb.Layer{pb.Layer_LAYER_NULLABLE_ITEM}}
		return e.w.emit(p.values.Type, p.rows, constantLayout(layout))
	}
	longest, canZip := p.longestValue()
	wantsZip := p.structure == "fullzip" || longest >= zippedFrom && (p.structure != "miniblock" || longest > 4<<10)
	packsVariably := p.values.Kind == array.Struct && !packsFlat(p.values.Type)
	wantsZip = canZip && wantsZip || packsVariably
	if err := p.shred(arrays, path, wantsZip); err != nil {
		return err
	}
	if p.values.NullCount(0, p.values.Len) == p.values.Len {
		return p.writeAllNull()
	}
	if version := p.w.file.version; packsVariably && !version.packsVariableMembers() {
		return errs.Unsupported("file format %s cannot hold the packed struct %q, which has nested members",
			version, p.values.Name())
	}
	if p.isConstant() {
		return p.writeConstant()
	}
	if p.values.Symbols == nil && p.findDictionary() {
		return p.writeDictionary()
	} else if p.values.Key != nil {
		return errSplit
	}
	if wantsZip {
		return p.writeFullZip(longest)
	}
	err := p.writeMiniBlock(p.chooseValues(p.values, longest), nil)
	if errors.Is(err, errSplit) && arrays[0].Len == 1 && canZip {
		return p.writeFullZip(longest)
	}
	return err
}

// packsFlat reports whether a packed struct is stored as rows of one width. Stock Lance reads each member
// of those as a plain number, so a struct with a vector is stored like one with strings.
func packsFlat(t *array.Type) bool {
	isNested := func(member *array.Type) bool { return member.Kind != array.Fixed }
	return plainSize(t) > 0 && !slices.ContainsFunc(t.Children, isNested)
}

func (p *leafPage) longestValue() (longest int, canZip bool) {
	switch a := p.values; a.Kind {
	case array.Variable:
		for i, end := range a.Offsets[1:] {
			longest = max(longest, end-a.Offsets[i])
		}
		return longest, true
	case array.FixedList:
		vector := vectorLayoutOf(a)
		items := vector.depths[len(vector.depths)-1].items
		return items * vector.bits / 8, vector.bits > 1 || items%8 == 0 && len(vector.sizes(nil, 0)) == 1
	case array.Struct:
		return plainSize(a.Type), false // Lance 13 does not read a full-zip page of these
	}
	return p.values.Width, true
}

// shred works out the layers and the levels.
func (p *leafPage) shred(arrays []*array.Array, path []*array.Type, zipped bool) (err error) {
	// Stock Lance miscounts the rows of a layer without levels if that has a list below
	// it, or is in a list on a full-zip page.
	complexAbove := 0
	for at, t := range path[:len(path)-1] {
		if t.Kind == array.FixedList || t.Kind == array.List && at > 0 {
			complexAbove = at + 1
		}
	}
	if zipped && slices.ContainsFunc(path, isList) {
		complexAbove = len(path)
	}
	for at, a := range slices.Backward(arrays) {
		p.layers = append(p.layers, layerOf(a, at < complexAbove))
	}
	if p.shape, err = shapeOf(p.layers, path); err != nil {
		return err
	}
	p.entries, p.rep, p.def = levels{n: p.values.Len}, p.rep[:0], p.def[:0]
	if p.shape.maxRep+p.shape.maxDef == 0 {
		return nil
	}
	p.walk(arrays, p.shape.layers, 0, arrays[0].Len, p.shape.maxRep, 0)
	p.entries.n = len(p.def)
	if p.shape.maxRep > 0 {
		p.entries.rep = p.rep
	}
	if p.shape.maxDef > 0 {
		p.entries.def = p.def
	}
	if p.shape.slots(p.entries) != p.values.Len {
		return errs.Corrupt("a null row has items")
	}
	return nil
}

func layerOf(a *array.Array, everyLevel bool) pb.Layer {
	nulls := everyLevel || a.NullCount(0, a.Len) > 0
	if a.Kind != array.List && nulls {
		return pb.Layer_LAYER_NULLABLE_ITEM
	} else if a.Kind != array.List {
		return pb.Layer_LAYER_VALID_ITEM
	}
	empties := everyLevel
	for row := 0; row < a.Len && !empties; row++ {
		empties = a.Offsets[row] == a.Offsets[row+1] && !a.IsNull(row)
	}
	switch {
	case nulls && empties:
		return pb.Layer_LAYER_NULLABLE_EMPTYABLE_LIST
	case nulls:
		return pb.Layer_LAYER_NULLABLE_LIST
	case empties:
		return pb.Layer_LAYER_EMPTYABLE_LIST
	}
	return pb.Layer_LAYER_VALID_LIST
}

func constantLayout(layout *pb.ConstantLayout) *pb.PageLayout {
	return &pb.PageLayout{Kind: &pb.PageLayout_Constant{Constant: layout}}
}

// isConstant reports whether the page can be stored as its one value.
func (p *leafPage) isConstant() bool {
	const mostInline = 32
	a := p.values
	if !p.w.file.version.hasConstantPages() || p.structure != "" || len(p.layers) > 1 || len(p.def) > 0 {
		return false
	}
	if !a.IsScalar() || a.Key != nil || a.Symbols != nil || a.Width > mostInline {
		return false
	}
	size := len(a.Value(0))
	// A large value that is there only once is better off compressed.
	if a.Len == 1 && size >= zippedFrom || size > math.MaxInt32 {
		return false
	}
	if len(a.Data) != size*a.Len || !bytes.Equal(a.Data[size:], a.Data[:len(a.Data)-size]) {
		return false
	}
	for row, offset := range a.Offsets {
		if offset != row*size {
			return false
		}
	}
	return true
}

func (p *leafPage) writeConstant() error {
	a, layout := p.values, &pb.ConstantLayout{Layers: p.layers}
	if a.Kind == array.Fixed {
		layout.InlineValue = a.Value(0)
		return p.w.emit(a.Type, p.rows, constantLayout(layout))
	}
	stored := array.AppendOffsets(nil, []int{2, 2 * a.OffsetSize(), len(a.Value(0))}, 0, 4)
	stored = append(array.AppendOffsets(stored, a.Offsets[:2], 0, a.OffsetSize()), a.Value(0)...)
	return p.w.emit(a.Type, p.rows, constantLayout(layout), stored)
}

func (p *leafPage) writeAllNull() error {
	layout := &pb.ConstantLayout{Layers: p.layers}
	if len(p.layers) == 1 {
		return p.w.emit(p.values.Type, p.rows, constantLayout(layout))
	}
	rep, def := mem.Bytes(p.entries.rep), mem.Bytes(p.entries.def)
	if p.w.file.version.hasRunLengthLevels() {
		runs := fixedCodec{kind: runLength, size: 2}
		if rep != nil {
			rep = p.appendBlock(nil, runs, rep)
			layout.RepCompression, layout.NumRepValues = runs.describe(), uint64(p.entries.n)
		}
		def = p.appendBlock(nil, runs, def)
		layout.DefCompression, layout.NumDefValues = runs.describe(), uint64(p.entries.n)
	}
	return p.w.emit(p.values.Type, p.rows, constantLayout(layout), rep, def)
}

// levelCodec chooses how to store levels of at most the given value.
func (p *leafPage) levelCodec(values []uint16, highest uint16) fixedCodec {
	packed := fixedCodec{kind: outOfLinePacked, size: 2, width: bits.Len16(highest)}
	if p.w.file.version.hasRunLengthLevels() && 3*countRuns(values) < len(values)*packed.width/8 {
		return fixedCodec{kind: runLength, size: 2}
	}
	return packed
}

func isText(t *array.Type) bool { return t.Is(arrow.STRING, arrow.LARGE_STRING) }
