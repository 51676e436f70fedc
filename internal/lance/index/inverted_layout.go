package index

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/fst"
	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/lance/rowset"
)

// An INVERTED segment has metadata.lance, and three files for each partition that it lists:
//
//	part_N_docs.lance    a row per document: its address, its length, and its place in each list around it
//	part_N_invert.lance  a posting list per token, which refers to documents by their row
//	part_N_tokens.lance  one row with a dictionary, which refers to posting lists by their row
const (
	textMetadata = "metadata.lance"
	textDocs     = "docs.lance"
	textLists    = "invert.lance"
	textTokens   = "tokens.lance"

	// textPartitionsKey is a JSON list of their ids, in the metadata of metadata.lance.
	textPartitionsKey = "partitions"
	// textTotalKey is the sum of the lengths, in the metadata of a file of documents.
	textTotalKey = "total_tokens"

	documentLengthsColumn = 1
	listLengthsColumn     = 2

	newestTextVersion = 3
	// textTombstone is the address that stock Lance gives a document whose row a history says is deleted.
	textTombstone = math.MaxUint64
)

// textPartitionFiles are the ends of the names of a partition's files.
var textPartitionFiles = [3]string{textDocs, textLists, textTokens}

func partitionFile(id uint64, suffix string) string { return fmt.Sprintf("part_%d_%s", id, suffix) }

// textSegment is what metadata.lance says.
type textSegment struct {
	*Segment
	// header is closed.
	header     *file
	partitions []uint64
	// hidden are the fragments whose documents searches leave out.
	hidden *roaring.Bitmap
}

func openText(ctx context.Context, s *Segment) (*textSegment, error) {
	if version := s.Entry.GetIndexVersion(); version > newestTextVersion {
		return nil, errs.Unsupported("INVERTED index version %d is not supported", version)
	}
	if !s.has(textMetadata) && s.has(textTokens) {
		return nil, errs.Unsupported("%s has the legacy INVERTED layout, without partitions: create the index again",
			s.Dir)
	}
	f, err := s.open(ctx, textMetadata)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if format := cmp.Or(f.metadata("token_set_format"), "arrow"); format != "fst" {
		return nil, errs.Unsupported("%s: the token set format %.40q is not supported: create the index again",
			f.Name(), format)
	}
	if version := f.metadata("format_version"); !slices.Contains([]string{"", "1", "2", "3"}, version) {
		return nil, errs.Unsupported("%s: format_version %.40q is not supported", f.Name(), version)
	}
	t := &textSegment{Segment: s, header: f}
	if err := json.Unmarshal(f.Schema.Metadata[textPartitionsKey], &t.partitions); err != nil {
		return nil, errs.Corrupt("%s: its list of partitions: %w", f.Name(), err)
	}
	t.hidden, err = readHiddenFragments(ctx, f)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func readHiddenFragments(ctx context.Context, header *file) (*roaring.Bitmap, error) {
	hidden := roaring.New()
	if len(header.columns) == 0 {
		return hidden, nil
	}
	if err := wantTextColumns(header, "deleted_fragments binary"); err != nil {
		return nil, err
	}
	err := header.each(ctx, func(batch []*array.Array) error {
		var err error
		hidden, err = rowset.Parse(batch[0].Value(0))
		return errs.At(err, "%s: deleted_fragments", header.Name())
	}, 0)
	return hidden, err
}

// textSegments are those that are to become one. They hold no open files.
type textSegments []*textSegment

func openEachText(ctx context.Context, segments []*Segment) (textSegments, error) {
	var opened textSegments
	for _, s := range segments {
		t, err := openText(ctx, s)
		if err != nil {
			return nil, err
		}
		opened = append(opened, t)
	}
	return opened, nil
}

// partitions counts those of all.
func (opened textSegments) partitions() int {
	n := 0
	for _, t := range opened {
		n += len(t.partitions)
	}
	return n
}

// checkFiles refuses files that no partition accounts for. What a distributed build staged is no longer read.
func (t *textSegment) checkFiles() error {
	known := map[string]bool{textMetadata: true}
	for _, id := range t.partitions {
		if known[partitionFile(id, textDocs)] {
			return errs.Corrupt("%s lists partition %d twice", t.header.Name(), id)
		}
		for _, suffix := range textPartitionFiles {
			known[partitionFile(id, suffix)] = true
		}
	}
	for _, name := range t.Files {
		if !known[name] && !strings.HasPrefix(name, "staging/") {
			return errs.Unsupported("%s has the file %s, which is not known in an INVERTED index", t.Dir, name)
		}
	}
	return nil
}

func (t *textSegment) isHidden(address uint64) bool {
	return address == textTombstone || !t.hidden.IsEmpty() && t.hidden.Contains(uint32(address>>32))
}

// textPartition is the open files of a partition.
type textPartition struct {
	id                  uint64
	docs, lists, tokens *file
	format              posting.Format
}

// withPartition opens a partition for the time of a call, and refuses what is not understood in it.
func (t *textSegment) withPartition(ctx context.Context, id uint64, use func(*textPartition) error) error {
	var files [3]*file
	for i, suffix := range textPartitionFiles {
		f, err := t.open(ctx, partitionFile(id, suffix))
		if err != nil {
			return err
		}
		defer f.Close()
		files[i] = f
	}
	p := &textPartition{id: id, docs: files[0], lists: files[1], tokens: files[2]}
	if err := p.checkColumns(); err != nil {
		return err
	}
	if err := p.readFormat(); err != nil {
		return err
	}
	if p.tokens.Rows != 1 || max(p.docs.Rows, p.lists.Rows) > math.MaxUint32 {
		return errs.Corrupt("%s: partition %d has %d dictionaries, %d documents and %d posting lists",
			t.Dir, id, p.tokens.Rows, p.docs.Rows, p.lists.Rows)
	}
	return use(p)
}

func (t *textSegment) eachPartition(ctx context.Context, use func(*textPartition) error) error {
	for _, id := range t.partitions {
		if err := t.withPartition(ctx, id, use); err != nil {
			return err
		}
	}
	return nil
}

// rank is the number of lists around each document, or 0 if documents are rows.
func (p *textPartition) rank() int { return len(p.docs.columns) - 2 }

func (p *textPartition) checkColumns() error {
	docs := []string{"_rowid uint64", "_num_tokens uint32"}
	for level := range p.rank() {
		docs = append(docs, fmt.Sprintf("_doc_index_%d uint32", level))
	}
	lists := []string{"_posting [large_binary]", "_max_score float", "_length uint32"}
	if p.lists.find("_impacts") >= 0 {
		lists = append(lists, "_impacts [large_binary]")
	}
	if p.lists.find("_position") >= 0 {
		lists = append(lists, "_position [[large_binary]]")
	} else if p.lists.find("_compressed_position") >= 0 {
		lists = append(lists, "_compressed_position large_binary", "_position_block_offset [uint32]")
	}
	if err := wantTextColumns(p.docs, docs...); err != nil {
		return err
	}
	if err := wantTextColumns(p.lists, lists...); err != nil {
		return err
	}
	tokens := []string{"_token_fst_bytes large_binary", "_token_next_id uint32", "_token_total_length uint64"}
	return wantTextColumns(p.tokens, tokens...)
}

func wantTextColumns(f *file, want ...string) error {
	var found []string
	for _, t := range f.columns {
		name, depth := t.Name(), 0
		for ; t.Kind == array.List; t = t.Children[0] {
			depth++
		}
		found = append(found, name+" "+strings.Repeat("[", depth)+t.Field.LogicalType+strings.Repeat("]", depth))
	}
	if !slices.Equal(found, want) {
		return errs.Unsupported("%s has the columns %.400q, expected %q",
			f.Name(), strings.Join(found, ", "), strings.Join(want, ", "))
	}
	if f.GlobalBuffers() > 1 {
		return errs.Unsupported("%s has global buffers, which are not known in an INVERTED index", f.Name())
	}
	return nil
}

// listSetting is a key in the metadata of the posting lists, with what its absence means and the values that are known.
type listSetting struct {
	key, absent string
	known       []string
}

func (s listSetting) of(lists *file) string { return cmp.Or(lists.metadata(s.key), s.absent) }

var (
	listVersion    = listSetting{"format_version", "1", []string{"1", "2", "3"}}
	listBlockSize  = listSetting{"posting_block_size", "128", []string{"128", "256"}}
	listTails      = listSetting{"posting_tail_codec", "fixed32_v1", []string{"fixed32_v1", "varint_delta_v1"}}
	positionLayout = listSetting{"positions_layout", "shared_stream_v2", []string{"shared_stream_v2"}}
	positionCodec  = listSetting{"positions_codec", "varint_doc_delta_v2", []string{"packed_delta_v1"}}
)

func (p *textPartition) readFormat() error {
	settings := []listSetting{listVersion, listBlockSize, listTails}
	if p.lists.find("_compressed_position") >= 0 {
		settings = append(settings, positionLayout, positionCodec)
	}
	for _, setting := range settings {
		if value := setting.of(p.lists); !slices.Contains(setting.known, value) {
			return errs.Unsupported("%s: %s %.40q is not supported", p.lists.Name(), setting.key, value)
		}
	}
	p.format = posting.Format{BlockSize: posting.SmallBlock, FixedTails: listTails.of(p.lists) == "fixed32_v1"}
	if listBlockSize.of(p.lists) == "256" {
		p.format.BlockSize = posting.LargeBlock
	}
	return nil
}

// namedLists names an array for each column of the posting lists.
func (p *textPartition) namedLists(columns []*array.Array) *posting.Lists {
	named := func(name string) *array.Array {
		if at := p.lists.find(name); at >= 0 {
			return columns[at]
		}
		return nil
	}
	return &posting.Lists{
		Blocks: columns[0], MaxScores: columns[1], Lengths: columns[2], Impacts: named("_impacts"),
		Positions: named("_compressed_position"), PositionStarts: named("_position_block_offset"),
		DocumentPositions: named("_position"),
	}
}

// blankColumns returns an empty array for each column of a file.
func blankColumns(f *file) (columns []*array.Array) {
	for _, t := range f.columns {
		columns = append(columns, array.New(t))
	}
	return columns
}

// renumberTokens reads the token dictionary, and gives each token the new row of its posting list.
func (p *textPartition) renumberTokens(ctx context.Context, numbers []uint32) (fst.Map, error) {
	var old []byte
	err := p.tokens.each(ctx, func(batch []*array.Array) error {
		old = batch[0].Value(0)
		return nil
	}, 0)
	if err != nil {
		return fst.Map{}, err
	}
	tokens, err := fst.Renumber(old, numbers)
	return tokens, errs.At(err, "%s", p.tokens.Name())
}
