package lancefile

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// leafReader reads one stored column of format 2.1 or 2.2. Every leaf repeats the
// shape of the nodes above it, and the first leaf under a node fills that in.
type leafReader struct {
	*Column
	pager *pager
	path  []*array.Type
	// owned is the first node of the path that this leaf fills in.
	owned int
	// every has, for each node, the rows that a page counts for each of its own:
	// a fixed-size list of structs repeats its levels for each item.
	every []int

	arrays []*array.Array // of the path, during a read
	seen   []int          // the page rows so far, for each node
}

func (c *Column) openLeaves(ctx context.Context, stored map[int32]int) error {
	var leaves []*leafReader
	eachLeaf(c.Type, nil, 0, func(path []*array.Type, owned int) {
		leaves = append(leaves, &leafReader{Column: c, path: slices.Clone(path), owned: owned, every: repeats(path)})
	})
	for _, l := range leaves {
		var err error
		if l.pager, err = c.newPager(ctx, l.path[len(l.path)-1], stored); err != nil {
			return err
		}
		l.pager.open, l.seen = l.openPage, make([]int, len(l.path))
	}
	c.read = func(ctx context.Context, dst *array.Array, first int64, n int) error {
		for _, l := range leaves {
			l.arrays = arraysOn(l.arrays[:0], dst, l.path)
			clear(l.seen)
			if err := l.pager.read(ctx, l.arrays[len(l.path)-1], first*int64(l.every[0]), n*l.every[0]); err != nil {
				return err
			}
		}
		return nil
	}
	return nil
}

// eachLeaf visits the paths to the leaves, each with the first of its nodes that no earlier one had.
func eachLeaf(t *array.Type, above []*array.Type, fresh int, visit func(path []*array.Type, fresh int)) {
	path := append(above, t)
	if IsLeaf(t) {
		visit(path, fresh)
		return
	}
	for _, child := range t.Children {
		eachLeaf(child, path, fresh, visit)
		fresh = len(path)
	}
}

func repeats(path []*array.Type) []int {
	every := slices.Repeat([]int{1}, len(path))
	for at := len(path) - 2; at >= 0; at-- {
		every[at] = every[at+1]
		if path[at].Kind == array.FixedList {
			every[at] *= path[at].Width
		}
	}
	return every
}

// arraysOn appends the arrays under root that stand for the nodes of a path.
func arraysOn(arrays []*array.Array, root *array.Array, path []*array.Type) []*array.Array {
	arrays = append(arrays, root)
	for at := 1; at < len(path); at++ {
		arrays = append(arrays, arrays[at-1].Items[slices.Index(path[at-1].Children, path[at])])
	}
	return arrays
}

func (l *leafReader) leafType() *array.Type { return l.path[len(l.path)-1] }

// filled is the size of the arrays that this leaf adds to.
func (l *leafReader) filled() int { return l.arrays[l.owned].Size() }

func (l *leafReader) openPage(ctx context.Context, p *page) (pageReader, error) {
	var layout pb.PageLayout
	if err := p.describe(pageLayoutURL, &layout); err != nil {
		return nil, err
	}
	if l.leafType().Blobs != array.NoBlobs {
		return l.openBlobPage(ctx, p, &layout)
	}
	return l.openLayout(ctx, p, &layout)
}

func (l *leafReader) openLayout(ctx context.Context, p *page, layout *pb.PageLayout) (pageReader, error) {
	switch kind := layout.Kind.(type) {
	case *pb.PageLayout_MiniBlock:
		return l.openMiniBlock(ctx, p, kind.MiniBlock)
	case *pb.PageLayout_Constant:
		return l.openConstant(ctx, p, kind.Constant)
	case *pb.PageLayout_FullZip:
		return l.openFullZip(p, kind.FullZip)
	case *pb.PageLayout_Blob:
		return nil, errs.Unsupported("the field is stored as a blob, but is not marked as one")
	}
	return nil, unknownCase("page layout", layout)
}

// place adds checked entries to the nodes above the leaf, and marks the nulls
// among the leaf's rows from one on.
func (l *leafReader) place(s *shape, entries levels, leafRow int) {
	last := len(l.path) - 1
	for at := l.owned; at < last; at++ {
		l.placeNode(l.arrays[at], s.layers[at], entries, at)
	}
	if visible := s.leaf().visible; entries.def != nil && visible > 0 {
		nulls := l.arrays[last].NullsAt(leafRow, s.slots(entries))
		for i, row := 0, 0; row < len(nulls); i++ {
			nulls[row] = byte(atLeast(entries.def[i], 1))
			row += atLeast(visible, entries.def[i])
		}
	}
}

func (l *leafReader) placeNode(a *array.Array, meaning layer, entries levels, at int) {
	if entries.rep == nil && entries.def == nil && l.every[at] == 1 {
		a.Len += entries.n
		return
	}
	if len(l.zeros) < entries.n && (entries.rep == nil || entries.def == nil) {
		l.zeros = make([]uint16, entries.n)
	}
	if entries.rep == nil {
		entries.rep = l.zeros[:entries.n]
	}
	if entries.def == nil {
		entries.def = l.zeros[:entries.n]
	}
	if l.every[at] > 1 {
		l.placeRepeated(a, meaning, entries, at)
		return
	}
	first := a.Len
	if a.Kind == array.List {
		mem.Extend(&a.Offsets, entries.n)
		a.Len += meaning.fillOffsets(a.Offsets[first:], entries)
		a.Offsets = a.Offsets[:a.Len+1]
	} else {
		a.Len += meaning.countRows(entries)
	}
	if meaning.visible > meaning.below+min(meaning.empty, 1) {
		meaning.fillNulls(a.NullsAt(first, a.Len-first), entries)
	}
}

func (m layer) starts(rep, def uint16) int { return atLeast(rep, m.rep) & atLeast(m.visible, def) }

func (m layer) countRows(entries levels) (rows int) {
	for i, rep := range entries.rep {
		rows += m.starts(rep, entries.def[i])
	}
	return rows
}

// fillOffsets goes on from the first offset, and returns the number of rows.
func (m layer) fillOffsets(offsets []int, entries levels) (rows int) {
	end, defs := offsets[0], entries.def[:len(entries.rep)]
	for i, rep := range entries.rep {
		rows += m.starts(rep, defs[i])
		end += atLeast(rep+1, m.rep) & atLeast(m.below, defs[i])
		offsets[rows] = end
	}
	return rows
}

func (m layer) fillNulls(nulls []byte, entries levels) {
	for i, row := 0, 0; row < len(nulls); i++ {
		def := entries.def[i]
		nulls[row] = byte(atLeast(def, m.below+1) & atLeast(def^m.empty, 1))
		row += m.starts(entries.rep[i], def)
	}
}

// placeRepeated is for a node at or above a fixed-size list of structs, which no list holds.
func (l *leafReader) placeRepeated(a *array.Array, meaning layer, entries levels, at int) {
	for i, def := range entries.def {
		if meaning.starts(entries.rep[i], def) == 0 {
			continue
		}
		l.seen[at]++
		if l.seen[at]%l.every[at] == 1 {
			a.Len++
			if def > meaning.below {
				a.NullsAt(a.Len-1, 1)[0] = 1
			}
		}
	}
}

// finishLeaf checks that the leaf got a value for each slot since a row, and blanks its nulls.
func finishLeaf(leaf *array.Array, from, slots int) error {
	if leaf.Len != from+slots {
		return errs.Corrupt("%d values for the %d that its levels have", leaf.Len-from, slots)
	}
	leaf.BlankNulls(from)
	return nil
}

// levelDecoder returns nil for levels that a page does not have.
type levelDecoder func(buffer *[]uint16, stored []byte, n int) ([]uint16, error)

func (c *Column) newLevelDecoder(described *pb.Compression) (levelDecoder, error) {
	if described == nil {
		return func(*[]uint16, []byte, int) ([]uint16, error) { return nil, nil }, nil
	}
	codec, err := parseFixed(described)
	if err != nil {
		return nil, err
	}
	if codec.size != 2 {
		return nil, errs.Corrupt("levels of %d bits, expected 16", 8*codec.size)
	}
	return func(buffer *[]uint16, stored []byte, n int) ([]uint16, error) {
		if err := c.admit(n, 2); err != nil {
			return nil, err
		}
		*buffer = mem.Sized(*buffer, max(n, 1))[:n]
		return *buffer, errs.At(c.decodeFixed(codec, mem.Bytes(*buffer), stored), "levels")
	}, nil
}
