package index

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/fst"
	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/mem"
)

// Dead documents are dropped, and not left as tombstones. On a table without deletions stock Lance
// ranks every stored document. Hidden through deleted_fragments, they would still count in the
// scores, and their tokens would use up the expansions of a fuzzy query.

// textRewrite makes the partitions of all inputs, one input after the other, those of one segment.
type textRewrite struct {
	job    *Job
	inputs textSegments
}

func newTextRewrite(ctx context.Context, job *Job) (*textRewrite, error) {
	inputs, err := openEachText(ctx, segmentsOf(job.Inputs))
	if err != nil {
		return nil, err
	}
	return &textRewrite{job, inputs}, nil
}

func rewriteInverted(ctx context.Context, job *Job) error {
	r, err := newTextRewrite(ctx, job)
	if err != nil {
		return err
	}
	written, err := r.writePartitions(ctx, partitionRange{0, r.inputs.partitions()})
	if err != nil {
		return err
	}
	return r.finish(ctx, written)
}

// writePartitions returns the ids of those that still have documents. They are
// numbered from the start of the range, so no other range can give the same ones.
func (r *textRewrite) writePartitions(ctx context.Context, partitions partitionRange) ([]uint64, error) {
	var written []uint64
	before := 0 // the partitions of the inputs before this one
	for i, t := range r.inputs {
		first := min(max(partitions.first-before, 0), len(t.partitions))
		end := min(max(partitions.end-before, 0), len(t.partitions))
		before += len(t.partitions)
		ids, err := r.writeInput(ctx, i, t.partitions[first:end], uint64(partitions.first+len(written)))
		if err != nil {
			return nil, err
		}
		written = append(written, ids...)
	}
	return written, nil
}

// writeInput rewrites some partitions of an input, and numbers those that are left from firstID on.
func (r *textRewrite) writeInput(ctx context.Context, input int, oldIDs []uint64, firstID uint64) ([]uint64, error) {
	from := &textAddresses{
		textSegment: r.inputs[input], translate: r.job.Inputs[input].Translate,
		batch: max(r.job.Batch, 1), unread: oldIDs,
	}
	defer from.close()
	var written []uint64
	for _, oldID := range oldIDs {
		id := firstID + uint64(len(written))
		err := from.withPartition(ctx, oldID, func(p *textPartition) error {
			return r.writePartition(ctx, from, p, id)
		})
		if errors.Is(err, errNoDocuments) {
			continue
		}
		if err != nil {
			return nil, err
		}
		written = append(written, id)
	}
	return written, nil
}

var errNoDocuments = errors.New("no document is left")

// writePartition writes nothing, and returns errNoDocuments, if all of them are dead.
func (r *textRewrite) writePartition(ctx context.Context, from *textAddresses, p *textPartition, id uint64) error {
	pageBytes, err := r.pageBytes(from.Segment, p)
	if err != nil {
		return err
	}
	out := r.job.Output
	documents := posting.NewDocuments(int(p.docs.Rows))
	err = out.write(ctx, partitionFile(id, textDocs), p.docs.Version, p.docs, func(f *newFile) error {
		if err := from.write(ctx, f, p, documents, pageBytes); err != nil {
			return err
		}
		if documents.Kept == 0 {
			return errNoDocuments
		}
		return writeDocumentColumns(ctx, f, p, documents, pageBytes)
	})
	if err != nil {
		return err
	}
	keep := func(suffix string) error {
		return out.copy(ctx, partitionFile(id, suffix), from.Segment, partitionFile(p.id, suffix))
	}
	if documents.Kept == documents.Len() {
		if err := keep(textLists); err != nil {
			return err
		}
		return keep(textTokens)
	}
	var numbers []uint32
	err = out.write(ctx, partitionFile(id, textLists), p.lists.Version, p.lists, func(f *newFile) error {
		var err error
		numbers, err = writePostingLists(ctx, f, p, documents, pageBytes)
		return err
	})
	if err != nil {
		return err
	}
	if !slices.Contains(numbers, fst.Drop) {
		return keep(textTokens)
	}
	tokens, err := p.renumberTokens(ctx, numbers)
	if err != nil {
		return err
	}
	return writeTokens(ctx, out, p, id, tokens)
}

// pageBytes is the size of a partition's new pages. It refuses one that does not fit the job's memory.
func (r *textRewrite) pageBytes(s *Segment, p *textPartition) (int, error) {
	memory := r.job.Memory
	if least := p.leastMemory(); least > memory {
		return 0, errs.Unsupported("%s: partition %d needs %d MiB, but its share of the memory is %d MiB: "+
			"allow more memory or fewer threads", s.Dir, p.id, least>>20+1, memory>>20)
	}
	left := &Job{Memory: memory - mem.Budget(p.heldBytes())}
	// Small pages stay in the processor's cache, and a search reads single rows of them anyway.
	return min(left.pageBytes(len(p.lists.columns)), scanBytes), nil
}

// writeDocumentColumns writes the columns after the addresses. If any document is dropped, it sets their lengths.
func writeDocumentColumns(
	ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int,
) error {
	for column := 1; column < len(p.docs.columns); column++ {
		var err error
		if documents.Kept == documents.Len() {
			err = f.CopyColumn(ctx, column, p.docs.File)
		} else {
			err = filterDocumentColumn(ctx, f, p, column, documents, pageBytes)
		}
		if err != nil {
			return err
		}
	}
	if documents.Kept < documents.Len() {
		f.metadata[textTotalKey] = strconv.AppendUint(nil, documents.Tokens, 10)
	}
	return nil
}

func filterDocumentColumn(
	ctx context.Context, f *newFile, p *textPartition, column int, documents *posting.Documents, pageBytes int,
) error {
	scanner, err := p.docs.scanner(ctx, p.docs.Rows, 4*documentsAtOnce, column)
	if err != nil {
		return err
	}
	page := array.New(p.docs.columns[column])
	page.Data = make([]byte, 0, min(pageBytes+8*documentsAtOnce, 4*documents.Kept))
	err = scanner.Each(ctx, func() error {
		first, values := int(scanner.First), array.Values[uint32](scanner.Batch[0])
		if column == documentLengthsColumn {
			documents.SetLengths(first, values)
		}
		array.Append(page, documents.Staying(first, values)...)
		if page.Size() < pageBytes {
			return nil
		}
		return f.page(column, page)
	})
	if err != nil {
		return err
	}
	return f.page(column, page)
}

// writeTokens writes the dictionary of the partition id, in the likeness of an old one.
func writeTokens(ctx context.Context, out *Output, like *textPartition, id uint64, tokens fst.Map) error {
	return out.write(ctx, partitionFile(id, textTokens), like.tokens.Version, like.tokens, func(f *newFile) error {
		row := blankColumns(like.tokens)
		row[0].Data = tokens.Data
		row[0].EndValue()
		array.Append(row[1], uint32(tokens.Keys))
		array.Append(row[2], uint64(tokens.KeyBytes))
		return f.pages(row...)
	})
}

// finish writes the metadata of a segment with these partitions.
func (r *textRewrite) finish(ctx context.Context, written []uint64) error {
	if len(written) == 0 {
		var err error
		written, err = r.keepEmptyPartition(ctx)
		if err != nil {
			return err
		}
	}
	list, err := json.Marshal(written)
	if err != nil {
		return err
	}
	header := r.inputs[0].header
	return r.job.Output.write(ctx, textMetadata, header.Version, header, func(f *newFile) error {
		f.metadata[textPartitionsKey] = list
		if len(header.columns) == 0 {
			return nil
		}
		// The documents of hidden fragments are gone.
		hidden := array.New(header.columns[0])
		hidden.AppendValue(rowset.AppendSorted(nil, nil))
		return f.page(0, hidden)
	})
}

// keepEmptyPartition gives a segment without documents a partition if the inputs had
// any, as only a partition records the document granularity. It returns the segment's list.
func (r *textRewrite) keepEmptyPartition(ctx context.Context) ([]uint64, error) {
	for _, t := range slices.Backward(r.inputs) {
		if len(t.partitions) == 0 {
			continue
		}
		const id = 0
		err := t.withPartition(ctx, t.partitions[len(t.partitions)-1], func(like *textPartition) error {
			return writeEmptyPartition(ctx, r.job.Output, like, id)
		})
		return []uint64{id}, err
	}
	return []uint64{}, nil
}

func writeEmptyPartition(ctx context.Context, out *Output, like *textPartition, id uint64) error {
	err := out.write(ctx, partitionFile(id, textDocs), like.docs.Version, like.docs, func(f *newFile) error {
		f.metadata[textTotalKey] = []byte("0")
		return nil
	})
	if err != nil {
		return err
	}
	noRows := func(*newFile) error { return nil }
	if err := out.write(ctx, partitionFile(id, textLists), like.lists.Version, like.lists, noRows); err != nil {
		return err
	}
	return writeTokens(ctx, out, like, id, fst.Empty())
}
