package index

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/fst"
	"github.com/rowremap/remap/internal/lance/index/posting"
)

func scanInverted(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	t, err := openText(ctx, s)
	if err != nil {
		return err
	}
	tokenizer, err := t.tokenizer()
	if err != nil {
		return err
	}
	return t.eachPartition(ctx, func(p *textPartition) error {
		documents, err := t.scanDocuments(ctx, p, visit)
		if err != nil {
			return err
		}
		return p.verifyLists(ctx, documents, tokenizer)
	})
}

// scanDocuments hands visit the addresses that are not hidden. In its result all documents stay, hidden ones too.
func (t *textSegment) scanDocuments(
	ctx context.Context, p *textPartition, visit func([]uint64) error,
) (*posting.Documents, error) {
	documents := posting.NewDocuments(0)
	err := p.docs.each(ctx, func(batch []*array.Array) error {
		first := documents.Len()
		documents.Add(make([]uint64, batch[0].Len), Dead)
		documents.SetLengths(first, array.Values[uint32](batch[1]))
		return visit(slices.DeleteFunc(array.Values[uint64](batch[0]), t.isHidden))
	}, 0, documentLengthsColumn)
	if err != nil {
		return nil, err
	}
	total := p.docs.metadata(textTotalKey)
	if total != "" && total != strconv.FormatUint(documents.Tokens, 10) {
		return nil, errs.Corrupt("%s: %s is %.40q, but the documents have %d",
			p.docs.Name(), textTotalKey, total, documents.Tokens)
	}
	return documents, nil
}

func listInverted(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	t, err := openText(ctx, s)
	if err != nil {
		return err
	}
	visitDocuments := func(batch []*array.Array) error {
		return visit(slices.DeleteFunc(array.Values[uint64](batch[0]), t.isHidden))
	}
	return t.eachPartition(ctx, func(p *textPartition) error { return p.docs.each(ctx, visitDocuments, 0) })
}

// verifyLists copies every list, which checks its form and works out its impacts again.
func (p *textPartition) verifyLists(ctx context.Context, documents *posting.Documents, tokenizer *textTokenizer) error {
	scanner, err := p.listScanner(ctx, scanBytes)
	if err != nil {
		return err
	}
	copies := blankColumns(p.lists)
	filter := posting.NewFilter(p.format, documents)
	dst, src := p.namedLists(copies), p.namedLists(scanner.Batch)
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			for _, column := range copies {
				column.Reset()
			}
			if err := verifyList(filter, dst, src, row); err != nil {
				return errs.At(err, "%s: posting list %d", p.lists.Name(), scanner.First+int64(row))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if filter.Tokens < documents.Tokens || filter.Tokens > documents.Tokens && !tokenizer.mayOverlap() {
		return errs.Corrupt("%s has postings for %d tokens, but the documents have %d",
			p.lists.Name(), filter.Tokens, documents.Tokens)
	}
	// Dropping every token checks that there is one for each list.
	_, err = p.renumberTokens(ctx, slices.Repeat([]uint32{fst.Drop}, int(p.lists.Rows)))
	return err
}

// verifyList copies a list to dst, which must be empty, and compares their impacts.
func verifyList(filter *posting.Filter, dst, src *posting.Lists, row int) error {
	kept, err := filter.Append(dst, src, row)
	if err != nil {
		return err
	}
	if !kept || src.Impacts == nil {
		return nil
	}
	stored, want := src.Impacts.Items[0], dst.Impacts.Items[0]
	first, end := src.Impacts.Offsets[row], src.Impacts.Offsets[row+1]
	if end-first != want.Len || !bytes.Equal(stored.Data[stored.Offsets[first]:stored.Offsets[end]], want.Data) {
		return errs.Corrupt("its impacts are not those of its postings")
	}
	return nil
}
