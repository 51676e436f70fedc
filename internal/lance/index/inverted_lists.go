package index

import (
	"context"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/fst"
	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// byPostings is the column of lengths. It ends batches by them, as
// repetitive lists are stored far smaller than they are read.
type byPostings struct {
	lengths    []uint32
	perPosting int
}

func (s byPostings) RowsWithin(first int64, bytes int) (rows int) {
	for _, length := range s.lengths[first:] {
		bytes -= s.perPosting * max(int(length), 1)
		if bytes < 0 {
			break
		}
		rows++
	}
	return max(rows, 1)
}

func (s byPostings) Read(_ context.Context, dst *array.Array, first int64, n int) error {
	array.Append(dst, s.lengths[first:][:n]...)
	return nil
}

// unread stands in for a column that is not needed, and leaves its batches empty.
type unread struct{}

func (unread) Read(context.Context, *array.Array, int64, int) error { return nil }
func (unread) RowsWithin(int64, int) int                            { return math.MaxInt }

// listScanner reads the posting lists, without the columns of some names.
func (p *textPartition) listScanner(ctx context.Context, bytes int, without ...string) (*lancefile.Scanner, error) {
	lengths, err := p.lists.readAll(ctx, listLengthsColumn)
	if err != nil {
		return nil, err
	}
	perPosting := 3
	if p.lists.find("_position") >= 0 {
		perPosting = 40
	}
	sources := make([]lancefile.Source, len(p.lists.columns))
	for i, t := range p.lists.columns {
		switch {
		case i == listLengthsColumn:
			sources[i] = byPostings{array.Values[uint32](lengths), perPosting}
		case slices.Contains(without, t.Name()):
			sources[i] = unread{}
		default:
			sources[i], err = p.lists.OpenColumn(ctx, p.lists.columns, i)
			if err != nil {
				return nil, err
			}
		}
	}
	return lancefile.NewScanner(sources, p.lists.columns, 0, p.lists.Rows, bytes), nil
}

// writePostingLists returns the new row of each list, or fst.Drop.
func writePostingLists(
	ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int,
) ([]uint32, error) {
	scanner, err := p.listScanner(ctx, pageBytes/2, "_max_score", "_impacts")
	if err != nil {
		return nil, err
	}
	w, err := newListWriter(ctx, f, p, documents)
	if err != nil {
		return nil, err
	}
	dst, src := w.lists, p.namedLists(scanner.Batch)
	for _, stream := range []*array.Array{dst.Blocks.Items[0], dst.Positions, src.Blocks.Items[0], src.Positions} {
		if stream != nil {
			stream.Data = make([]byte, 0, min(2*pageBytes, int(p.lists.Size())))
		}
	}
	for _, numbers := range []*array.Array{dst.MaxScores, dst.Lengths} {
		numbers.Data = make([]byte, 0, min(2*pageBytes, 4*int(p.lists.Rows)))
	}
	numbers := make([]uint32, 0, p.lists.Rows)
	next := uint32(0)
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			kept, err := w.filter.Append(dst, src, row)
			if err != nil {
				return errs.At(err, "%s: posting list %d", p.lists.Name(), len(numbers))
			}
			if kept {
				numbers = append(numbers, next)
				next++
			} else {
				numbers = append(numbers, fst.Drop)
			}
		}
		if int64(len(numbers)) == p.lists.Rows {
			return w.flush(0)
		}
		return w.flush(pageBytes)
	})
	return numbers, err
}

// listWriter writes the pages of the posting lists, and picks their encodings so that the file keeps its size.
type listWriter struct {
	out       *newFile
	documents *posting.Documents
	filter    *posting.Filter
	// pages has the unwritten rows of each column, and lists names them.
	pages []*array.Array
	lists *posting.Lists

	// unsearched counts the pages of blocks that are still to be written without a search for repeats.
	unsearched int
	positions  *positionPages
	impacts    allowance
	// impactEntries counts those that are written, of at most about mostImpactEntries.
	impactEntries     int
	mostImpactEntries float64
}

func newListWriter(
	ctx context.Context, out *newFile, p *textPartition, documents *posting.Documents,
) (*listWriter, error) {
	positions, err := newPositionPages(ctx, p)
	if err != nil {
		return nil, err
	}
	impacts, err := allowanceOf(ctx, p, "_impacts", 0.04)
	if err != nil {
		return nil, err
	}
	pages := blankColumns(p.lists)
	return &listWriter{
		out: out, documents: documents, filter: posting.NewFilter(p.format, documents),
		pages: pages, lists: p.namedLists(pages), positions: positions, impacts: impacts,
		// There is an entry for each block and each group.
		mostImpactEntries: 2*float64(p.lists.Rows) + float64(documents.Tokens)/float64(p.format.BlockSize),
	}, nil
}

// flush writes the pages that have at least that many bytes.
func (w *listWriter) flush(least int) error {
	for column, page := range w.pages {
		if page.Size() < least {
			continue
		}
		if err := w.writePage(column, page); err != nil {
			return err
		}
	}
	return nil
}

func (w *listWriter) writePage(column int, page *array.Array) error {
	w.out.NoDictionary = false
	switch page {
	case w.lists.Blocks:
		return w.writeBlocks(column, page)
	case w.lists.Impacts:
		// A dictionary saves little here unless most lists are short, and takes long to find.
		w.impactEntries += page.Items[0].Len
		w.out.NoDictionary = w.impacts.fits(page.Items[0].Size(), float64(w.impactEntries)/w.mostImpactEntries)
	case w.lists.Positions:
		w.positions.chooseType(page, float64(w.filter.Tokens)/float64(w.documents.Tokens))
	}
	return w.out.page(column, page)
}

// writeBlocks looks for repeated blocks only now and then while it finds none, as that takes long.
func (w *listWriter) writeBlocks(column int, page *array.Array) error {
	start := w.out.Size()
	plain := int64(len(page.Items[0].Data))
	w.out.NoDictionary = w.unsearched > 0
	if err := w.out.page(column, page); err != nil {
		return err
	}
	if w.unsearched > 0 {
		w.unsearched--
	} else if w.out.Size()-start >= plain {
		w.unsearched = 7
	}
	return nil
}

// allowance compares the plain size of a column so far with the size of the old one.
type allowance struct{ bytes, limit int64 }

// allowanceOf lets a column grow by a share of the whole file.
func allowanceOf(ctx context.Context, p *textPartition, column string, growth float64) (allowance, error) {
	at := p.lists.find(column)
	if at < 0 {
		return allowance{}, nil
	}
	old, err := p.lists.OpenColumn(ctx, p.lists.columns, at)
	if err != nil {
		return allowance{}, err
	}
	return allowance{limit: old.StoredSize() + int64(growth*float64(p.lists.Size()))}, nil
}

// fits takes the size of a page, with which a share of the column is written.
func (a *allowance) fits(bytes int, share float64) bool {
	a.bytes += int64(bytes)
	return float64(a.bytes) <= share*float64(a.limit)
}

// positionPages keeps the column of positions within its old size. Those of
// repetitive texts compress very well, but for others that would only cost time.
type positionPages struct {
	plain, compressed *array.Type
	allowance
}

func newPositionPages(ctx context.Context, p *textPartition) (*positionPages, error) {
	at := p.lists.find("_compressed_position")
	if at < 0 {
		return nil, nil
	}
	allowed, err := allowanceOf(ctx, p, "_compressed_position", 0.02)
	if err != nil {
		return nil, err
	}
	plain := p.lists.columns[at]
	compressed := *plain
	// In format 2.0, a search would have to decompress a whole page.
	if !p.lists.Version.CompressesWholePages() {
		compressed.Field = proto.CloneOf(plain.Field)
		compressed.Field.Metadata = map[string][]byte{"lance-encoding:compression": []byte("zstd")}
	}
	return &positionPages{plain: plain, compressed: &compressed, allowance: allowed}, nil
}

// chooseType takes a page with which a share of all positions is written.
func (p *positionPages) chooseType(page *array.Array, share float64) {
	page.Type = p.plain
	if !p.fits(len(page.Data), share) {
		page.Type = p.compressed
	}
}
