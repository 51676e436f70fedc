package index

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/fst"
	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// Dead documents are dropped, and not left as tombstones. On a table without deletions stock Lance
// ranks every stored document. Hidden through deleted_fragments, they would still count in the
// scores, and their tokens would use up the expansions of a fuzzy query.

var invertedType = &Type{
	Name:                "INVERTED",
	details:             "InvertedIndexDetails",
	newestVersion:       3,
	droppedByOldWriters: fromVersion(3),
	Translated:          true,
	Ranked:              true,
	UsuallyOnce:         true,
	DeferredWarning: "Lance hides an index whose rows have all been updated or deleted, " +
		"and a full-text search that names no column then fails",

	inspect:     inspectInverted,
	check:       checkInverted,
	rewrite:     rewriteInverted,
	scan:        scanInverted,
	addresses:   listInverted,
	occurrences: invertedOccurrences,
}

func inspectInverted(ctx context.Context, s *Segment) (Layout, error) {
	current, err := store.Exists(ctx, s.Store, store.Join(s.Dir, "metadata.lance"))
	if err != nil || current {
		return Layout{}, err
	}
	return Layout{Untranslatable: oldLayout}, nil
}

func checkInverted(ctx context.Context, segments []*Segment) error {
	var settings map[string][]byte
	rank := -1
	for _, s := range segments {
		t, err := openText(ctx, s)
		if err == nil {
			err = t.checkFiles()
		}
		if err != nil {
			return err
		}
		if settings == nil {
			settings = t.header.Schema.Metadata
		}
		for _, keys := range []map[string][]byte{settings, t.header.Schema.Metadata} {
			for _, key := range slices.Sorted(maps.Keys(keys)) {
				if key != "partitions" && string(settings[key]) != t.header.metadata(key) {
					return notMergeable("they differ in their " + key)
				}
			}
		}
		for i, id := range t.partitions {
			err := t.withPartition(ctx, id, func(p *textPartition) error {
				if rank >= 0 && rank != p.rank() && i > 0 {
					return errs.Corrupt("the partitions of %s differ in their document granularity", s.Dir)
				} else if rank >= 0 && rank != p.rank() {
					return notMergeable("they differ in their document granularity")
				}
				rank = p.rank()
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// textRewrite makes the partitions of all inputs those of one segment.
type textRewrite struct {
	*Job
	written []uint64
	// left counts the partitions after the current one.
	left int
}

func rewriteInverted(ctx context.Context, job *Job) error {
	r := &textRewrite{Job: job, written: []uint64{}}
	var segments []*textSegment
	for _, in := range job.Inputs {
		t, err := openText(ctx, in.Segment)
		if err != nil {
			return err
		}
		segments, r.left = append(segments, t), r.left+len(t.partitions)
	}
	for i, t := range segments {
		addresses := &textAddresses{textSegment: t, translate: job.Inputs[i].Translate, batch: max(job.Batch, 1), unread: t.partitions}
		if err := r.segment(ctx, addresses); err != nil {
			return err
		}
	}
	header := segments[0].header
	return job.Output.write(ctx, textMetadata, header.Version, header, func(f *newFile) (err error) {
		if f.metadata["partitions"], err = json.Marshal(r.written); err != nil || len(header.columns) == 0 {
			return err
		}
		// The documents of hidden fragments are gone.
		hidden := array.New(header.columns[0])
		hidden.AppendValue(rowset.AppendSorted(nil, nil))
		return f.page(0, hidden)
	})
}

func (r *textRewrite) segment(ctx context.Context, from *textAddresses) error {
	defer from.close()
	for _, id := range from.partitions {
		r.left--
		if err := from.withPartition(ctx, id, func(p *textPartition) error { return r.partition(ctx, from, p) }); err != nil {
			return err
		}
	}
	return nil
}

var errNoDocuments = errors.New("no document is left")

func (r *textRewrite) partition(ctx context.Context, from *textAddresses, p *textPartition) error {
	// Besides pages, a partition needs its documents, and both dictionaries with two numbers for each token.
	const granted = 4 << 20
	fixed := posting.BytesPerDocument*int(p.docs.Rows) + 3*int(p.tokens.Size()) + 9*int(p.lists.Rows)
	if fixed > max(int(r.Memory), granted) {
		return errs.Unsupported("%s: partition %d needs %d MiB, but its share of the memory is %d MiB: allow more memory or fewer threads", from.Dir, p.id, fixed>>20+1, r.Memory>>20)
	}
	// Small pages stay in the processor's cache, and a search reads single rows of them anyway.
	pageBytes := min((&Job{Memory: r.Memory - mem.Budget(fixed)}).pageBytes(len(p.lists.columns)), scanBytes)
	id, documents := uint64(len(r.written)), posting.NewDocuments(int(p.docs.Rows))
	err := r.Output.write(ctx, partitionFile(id, textDocs), p.docs.Version, p.docs, func(f *newFile) error {
		if err := from.write(ctx, f, p, documents, pageBytes); err != nil {
			return err
		}
		// One partition stays even if it is empty, as only that records the document granularity.
		if documents.Kept == 0 && (id > 0 || r.left > 0) {
			return errNoDocuments
		}
		return writeDocumentColumns(ctx, f, p, documents, pageBytes)
	})
	if errors.Is(err, errNoDocuments) {
		return nil
	} else if err != nil {
		return err
	}
	r.written = append(r.written, id)
	var numbers []uint32
	if documents.Kept == documents.Len() {
		err = r.Output.copy(ctx, partitionFile(id, textLists), from.Segment, partitionFile(p.id, textLists))
	} else {
		err = r.Output.write(ctx, partitionFile(id, textLists), p.lists.Version, p.lists, func(f *newFile) (err error) {
			numbers, err = writePostingLists(ctx, f, p, documents, pageBytes)
			return err
		})
	}
	if err != nil {
		return err
	}
	if !slices.Contains(numbers, fst.Drop) {
		return r.Output.copy(ctx, partitionFile(id, textTokens), from.Segment, partitionFile(p.id, textTokens))
	}
	return r.Output.write(ctx, partitionFile(id, textTokens), p.tokens.Version, p.tokens, func(f *newFile) error {
		return writeTokens(ctx, f, p, numbers)
	})
}

// writeDocumentColumns writes the columns after the addresses, and sets the lengths of the documents if any is dropped.
func writeDocumentColumns(ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int) error {
	for column := 1; column < len(p.docs.columns); column++ {
		if documents.Kept == documents.Len() {
			if err := f.CopyColumn(ctx, column, p.docs.File); err != nil {
				return err
			}
			continue
		}
		scanner, err := p.docs.scanner(ctx, p.docs.Rows, 4*documentsAtOnce, column)
		if err != nil {
			return err
		}
		page := array.New(p.docs.columns[column])
		page.Data = make([]byte, 0, min(pageBytes+8*documentsAtOnce, 4*documents.Kept))
		err = scanner.Each(ctx, func() error {
			first, values := int(scanner.First), array.Values[uint32](scanner.Batch[0])
			if column == 1 {
				documents.SetLengths(first, values)
			}
			if array.Append(page, documents.Staying(first, values)...); page.Size() < pageBytes && first+len(values) < documents.Len() {
				return nil
			}
			return f.page(column, page)
		})
		if err != nil {
			return err
		}
		f.metadata["total_tokens"] = strconv.AppendUint(nil, documents.Tokens, 10)
	}
	return nil
}
