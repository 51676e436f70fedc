package index

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/fst"
	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/internal/posting"
)

// byPostings ends batches by the lengths of the lists, as repetitive ones are stored far smaller than they are read.
type byPostings struct {
	lancefile.Source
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

// listScanner reads all columns of the posting lists.
func (p *textPartition) listScanner(ctx context.Context, bytes int) (*lancefile.Scanner, error) {
	lengths, err := p.lists.readAll(ctx, 2)
	sources := make([]lancefile.Source, len(p.lists.columns))
	for i := 0; err == nil && i < len(sources); i++ {
		sources[i], err = p.lists.OpenColumn(ctx, p.lists.columns, i)
	}
	if err != nil {
		return nil, err
	}
	perPosting := 3
	if p.lists.find("_position") >= 0 {
		perPosting = 40
	}
	sources[2] = byPostings{sources[2], array.Values[uint32](lengths), perPosting}
	return lancefile.NewScanner(sources, p.lists.columns, 0, p.lists.Rows, bytes), nil
}

// writePostingLists returns the new row of each list.
func writePostingLists(ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int) ([]uint32, error) {
	pages := blankColumns(p.lists)
	scanner, err := p.listScanner(ctx, pageBytes/2)
	if err != nil {
		return nil, err
	}
	filter, dst, src := posting.NewFilter(p.format, documents), p.namedLists(pages), p.namedLists(scanner.Batch)
	for _, stream := range []*array.Array{dst.Blocks.Items[0], dst.Positions, src.Blocks.Items[0], src.Positions} {
		if stream != nil {
			stream.Data = make([]byte, 0, min(2*pageBytes, int(p.lists.Size())))
		}
	}
	positions, err := newPositionPages(ctx, p)
	if err != nil {
		return nil, err
	}
	numbers, next := make([]uint32, 0, p.lists.Rows), uint32(0)
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			kept, err := filter.Append(dst, src, row)
			if err != nil {
				return fault.At(err, "%s: posting list %d", p.lists.Name(), len(numbers))
			}
			if numbers = append(numbers, fst.Drop); kept {
				numbers[len(numbers)-1], next = next, next+1
			}
		}
		for column, page := range pages {
			if page.Size() < pageBytes && int64(len(numbers)) < p.lists.Rows {
				continue
			}
			if page == dst.Positions {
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

// positionPages keeps the column of positions within its old size. Those of
// repetitive texts compress very well, but for others that would only cost time.
type positionPages struct {
	plain, compressed *array.Type
	bytes, limit      int64
}

func newPositionPages(ctx context.Context, p *textPartition) (*positionPages, error) {
	at := p.lists.find("_compressed_position")
	if at < 0 {
		return nil, nil
	}
	old, err := p.lists.OpenColumn(ctx, p.lists.columns, at)
	if err != nil {
		return nil, err
	}
	compressed := *old.Type
	// In format 2.0, a search would have to decompress a whole page.
	if p.lists.Version != lancefile.V20 {
		compressed.Field = proto.CloneOf(old.Type.Field)
		compressed.Field.Metadata = map[string][]byte{"lance-encoding:compression": []byte("zstd")}
	}
	return &positionPages{plain: old.Type, compressed: &compressed, limit: old.StoredSize() + p.lists.Size()/50}, nil
}

// chooseType takes a page with which a share of all positions is written.
func (p *positionPages) chooseType(page *array.Array, share float64) {
	page.Type, p.bytes = p.plain, p.bytes+int64(len(page.Data))
	if float64(p.bytes) > share*float64(p.limit) {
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
		return fault.At(err, "%s", p.tokens.Name())
	}
	row := blankColumns(p.tokens)
	row[0].Data = tokens.Data
	row[0].EndValue()
	array.Append(row[1], uint32(tokens.Keys))
	array.Append(row[2], uint64(tokens.KeyBytes))
	return f.pages(row...)
}
