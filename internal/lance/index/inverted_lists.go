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

// byPostings is the column of lengths. It ends batches by them, as repetitive lists are stored far smaller than they are read.
type byPostings struct {
	lengths    []uint32
	perPosting int
}

func (s byPostings) RowsWithin(first int64, bytes int) (rows int) {
	for _, length := range s.lengths[first:] {
		if bytes -= s.perPosting * max(int(length), 1); bytes < 0 {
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
	lengths, err := p.lists.readAll(ctx, 2)
	sources := make([]lancefile.Source, len(p.lists.columns))
	for i := 0; err == nil && i < len(sources); i++ {
		if sources[i] = (unread{}); i != 2 && !slices.Contains(without, p.lists.columns[i].Name()) {
			sources[i], err = p.lists.OpenColumn(ctx, p.lists.columns, i)
		}
	}
	if err != nil {
		return nil, err
	}
	perPosting := 3
	if p.lists.find("_position") >= 0 {
		perPosting = 40
	}
	sources[2] = byPostings{array.Values[uint32](lengths), perPosting}
	return lancefile.NewScanner(sources, p.lists.columns, 0, p.lists.Rows, bytes), nil
}

// writePostingLists returns the new row of each list.
func writePostingLists(ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int) ([]uint32, error) {
	pages := blankColumns(p.lists)
	scanner, err := p.listScanner(ctx, pageBytes/2, "_max_score", "_impacts")
	if err != nil {
		return nil, err
	}
	filter, dst, src := posting.NewFilter(p.format, documents), p.namedLists(pages), p.namedLists(scanner.Batch)
	for _, stream := range []*array.Array{dst.Blocks.Items[0], dst.Positions, src.Blocks.Items[0], src.Positions} {
		if stream != nil {
			stream.Data = make([]byte, 0, min(2*pageBytes, int(p.lists.Size())))
		}
	}
	for _, numbers := range []*array.Array{dst.MaxScores, dst.Lengths} {
		numbers.Data = make([]byte, 0, min(2*pageBytes, 4*int(p.lists.Rows)))
	}
	positions, err := newPositionPages(ctx, p)
	if err != nil {
		return nil, err
	}
	impacts, err := allowanceOf(ctx, p, "_impacts", 0.04)
	if err != nil {
		return nil, err
	}
	var blocks blockPages
	// There is an entry of impacts for each block and each group, and so at most about that many.
	entries, allEntries := 0, 2*float64(p.lists.Rows)+float64(documents.Tokens)/float64(p.format.BlockSize)
	numbers, next := make([]uint32, 0, p.lists.Rows), uint32(0)
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			kept, err := filter.Append(dst, src, row)
			if err != nil {
				return errs.At(err, "%s: posting list %d", p.lists.Name(), len(numbers))
			}
			if numbers = append(numbers, fst.Drop); kept {
				numbers[len(numbers)-1], next = next, next+1
			}
		}
		for column, page := range pages {
			if page.Size() < pageBytes && int64(len(numbers)) < p.lists.Rows {
				continue
			}
			switch f.NoDictionary = false; page {
			case dst.Blocks:
				if err := blocks.write(f, column, page); err != nil {
					return err
				}
				continue
			case dst.Impacts:
				// A dictionary saves little here unless most lists are short, and takes long to find.
				entries += page.Items[0].Len
				f.NoDictionary = impacts.fits(page.Items[0].Size(), float64(entries)/allEntries)
			case dst.Positions:
				positions.chooseType(page, float64(filter.Tokens)/float64(documents.Tokens))
			}
			if err := f.page(column, page); err != nil {
				return err
			}
		}
		return nil
	})
	return numbers, err
}

// blockPages looks for repeated blocks only now and then while it finds none, as that takes long.
type blockPages struct{ unsearched int }

func (b *blockPages) write(f *newFile, column int, page *array.Array) error {
	start, plain := f.Size(), int64(len(page.Items[0].Data))
	f.NoDictionary = b.unsearched > 0
	err := f.page(column, page)
	if b.unsearched--; b.unsearched < 0 && f.Size()-start >= plain {
		b.unsearched = 7
	}
	return err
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
	plain := p.lists.columns[at]
	compressed := *plain
	// In format 2.0, a search would have to decompress a whole page.
	if !p.lists.Version.CompressesWholePages() {
		compressed.Field = proto.CloneOf(plain.Field)
		compressed.Field.Metadata = map[string][]byte{"lance-encoding:compression": []byte("zstd")}
	}
	return &positionPages{plain: plain, compressed: &compressed, allowance: allowed}, err
}

// chooseType takes a page with which a share of all positions is written.
func (p *positionPages) chooseType(page *array.Array, share float64) {
	if page.Type = p.plain; !p.fits(len(page.Data), share) {
		page.Type = p.compressed
	}
}

func writeTokens(ctx context.Context, f *newFile, p *textPartition, numbers []uint32) error {
	old, err := p.dictionary(ctx)
	if err != nil {
		return err
	}
	tokens, err := fst.Renumber(old, numbers)
	if err != nil {
		return errs.At(err, "%s", p.tokens.Name())
	}
	row := blankColumns(p.tokens)
	row[0].Data = tokens.Data
	row[0].EndValue()
	array.Append(row[1], uint32(tokens.Keys))
	array.Append(row[2], uint64(tokens.KeyBytes))
	return f.pages(row...)
}
