package index

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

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
	for i := 0; err == nil && i < len(t.partitions); i++ {
		err = t.withPartition(ctx, t.partitions[i], func(p *textPartition) error {
			documents := posting.NewDocuments(0)
			err := p.docs.each(ctx, func(batch []*array.Array) error {
				first := documents.Len()
				documents.Add(make([]uint64, batch[0].Len), Dead) // all stay, hidden ones too
				documents.SetLengths(first, array.Values[uint32](batch[1]))
				return visit(slices.DeleteFunc(array.Values[uint64](batch[0]), t.isHidden))
			}, 0, 1)
			if err != nil {
				return err
			}
			if total := p.docs.metadata("total_tokens"); total != "" && total != strconv.FormatUint(documents.Tokens, 10) {
				return errs.Corrupt("%s: total_tokens is %.40q, but the documents have %d", p.docs.Name(), total, documents.Tokens)
			}
			return p.verifyLists(ctx, documents, tokenizer)
		})
	}
	return err
}

func listInverted(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	t, err := openText(ctx, s)
	if err != nil {
		return err
	}
	visitDocuments := func(batch []*array.Array) error {
		return visit(slices.DeleteFunc(array.Values[uint64](batch[0]), t.isHidden))
	}
	for _, id := range t.partitions {
		err := t.withPartition(ctx, id, func(p *textPartition) error { return p.docs.each(ctx, visitDocuments, 0) })
		if err != nil {
			return err
		}
	}
	return nil
}

// verifyLists copies every list, which checks its form and works out its impacts again.
func (p *textPartition) verifyLists(ctx context.Context, documents *posting.Documents, tokenizer *textTokenizer) error {
	scanner, err := p.listScanner(ctx, scanBytes)
	if err != nil {
		return err
	}
	copies := blankColumns(p.lists)
	filter, dst, src := posting.NewFilter(p.format, documents), p.namedLists(copies), p.namedLists(scanner.Batch)
	var numbers []uint32
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			for _, column := range copies {
				column.Reset()
			}
			kept, err := filter.Append(dst, src, row)
			if kept && src.Impacts != nil {
				ends := src.Impacts.Items[0].Offsets[src.Impacts.Offsets[row] : src.Impacts.Offsets[row+1]+1]
				if want := dst.Impacts.Items[0]; len(ends) != want.Len+1 || !bytes.Equal(src.Impacts.Items[0].Data[ends[0]:ends[want.Len]], want.Data) {
					err = errs.Corrupt("its impacts are not those of its postings")
				}
			}
			if err != nil {
				return errs.At(err, "%s: posting list %d", p.lists.Name(), len(numbers))
			}
			numbers = append(numbers, fst.Drop)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if filter.Tokens < documents.Tokens || filter.Tokens > documents.Tokens && !tokenizer.mayOverlap() {
		return errs.Corrupt("%s has postings for %d tokens, but the documents have %d", p.lists.Name(), filter.Tokens, documents.Tokens)
	}
	dictionary, err := p.dictionary(ctx)
	if err != nil {
		return err
	}
	_, err = fst.Renumber(dictionary, numbers)
	return errs.At(err, "%s", p.tokens.Name())
}

func invertedOccurrences(ctx context.Context, s *Segment) (Occurrences, error) {
	t, err := openText(ctx, s)
	if err != nil {
		return nil, err
	}
	tokenizer, err := t.tokenizer()
	if err != nil {
		return nil, err
	}
	rank := 0
	if len(t.partitions) > 0 {
		err = t.withPartition(ctx, t.partitions[0], func(p *textPartition) error {
			rank = p.rank()
			return nil
		})
	}
	return func(values *array.Array, row int) (least, most int) {
		if values.IsNull(row) {
			return 0, 0
		}
		from, to, depth := row, row+1, 0
		for ; values.Kind == array.List; values, depth = values.Items[0], depth+1 {
			from, to = values.Offsets[from], values.Offsets[to]
		}
		switch {
		case rank > 0 && depth == rank:
			return to - from, to - from
		case rank > 0:
			return 0, math.MaxInt
		}
		// A row without tokens has no document. Older versions of Lance made one of each element of a list.
		for item := from; item < to && least == 0 && values.Kind == array.Variable && !s.Derived; item++ {
			if tokenizer.surelyFindsToken(values.Value(item)) {
				least = 1
			}
		}
		return least, max(to-from, 1)
	}, err
}

// textTokenizer is the part of an index's parameters that decides whether a text has tokens.
type textTokenizer struct {
	Kind      string   `json:"lance_tokenizer"`
	Base      string   `json:"base_tokenizer"`
	Language  string   `json:"language"`
	TooLong   *int     `json:"max_token_length"`
	StopWords bool     `json:"remove_stop_words"`
	Custom    []string `json:"custom_stop_words"`
}

func (t *textSegment) tokenizer() (*textTokenizer, error) {
	tokenizer := &textTokenizer{}
	if err := json.Unmarshal(t.header.Schema.Metadata["params"], tokenizer); err != nil {
		return nil, errs.Corrupt("%s: its params: %w", t.header.Name(), err)
	}
	return tokenizer, nil
}

// mayOverlap is false only of the tokenizers that are known to give a piece of text one token at most.
// Others may give more, such as an identifier and its parts, and a document's length leaves those out.
func (t *textTokenizer) mayOverlap() bool {
	return !slices.Contains([]string{"simple", "whitespace", "raw"}, t.Base)
}

// surelyFindsToken looks for a word of ASCII letters and digits that no filter removes.
func (t *textTokenizer) surelyFindsToken(text []byte) bool {
	if t.Kind != "text" || t.Base != "simple" && t.Base != "whitespace" || t.StopWords && (t.Language != "English" || t.Custom != nil) {
		return false
	}
	for word := range bytes.SplitSeq(text, []byte(" ")) {
		plain, digits := len(word) > 0 && (t.TooLong == nil || len(word) < *t.TooLong), false
		for _, c := range word {
			digit := c-'0' < 10
			plain, digits = plain && (digit || (c|0x20)-'a' < 26), digits || digit
		}
		// No English stop word has a digit.
		if plain && (digits || !t.StopWords || !mayStemToStopWord(word)) {
			return true
		}
	}
	return false
}

// mayStemToStopWord goes by the first two letters, which stemming keeps if the first is a consonant and neither is y.
func mayStemToStopWord(word []byte) bool {
	const starts = "be bo bu ca co di do du fe fo fr fu ha he hi ho ju ll ma me mi mo mu ne no re sa sh so su th to ve wa we wh wi wo"
	start := strings.ToLower(string(word[:min(len(word), 2)]))
	return len(word) < 3 || strings.ContainsAny(start[:1], "aeiouy") || start[1] == 'y' || strings.Contains(starts, start)
}
