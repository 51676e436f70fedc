package index

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

func invertedOccurrences(ctx context.Context, s *Segment) (Occurrences, error) {
	t, err := openText(ctx, s)
	if err != nil {
		return nil, err
	}
	tokenizer, err := t.tokenizer()
	if err != nil {
		return nil, err
	}
	rule := documentRule{tokenizer: tokenizer, derived: s.Derived}
	if len(t.partitions) == 0 {
		return rule.occurrences, nil
	}
	err = t.withPartition(ctx, t.partitions[0], func(p *textPartition) error {
		rule.rank = p.rank()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rule.occurrences, nil
}

// documentRule says how many documents Lance makes of a row.
type documentRule struct {
	tokenizer *textTokenizer
	// rank is that of the segment's partitions, and derived is the segment's Derived.
	rank    int
	derived bool
}

func (r documentRule) occurrences(values *array.Array, row int) (least, most int) {
	if values.IsNull(row) {
		return 0, 0
	}
	from, to := row, row+1
	depth := 0
	for values.Kind == array.List {
		from, to = values.Offsets[from], values.Offsets[to]
		values = values.Items[0]
		depth++
	}
	switch {
	case r.rank > 0 && depth == r.rank:
		return to - from, to - from
	case r.rank > 0:
		return 0, math.MaxInt
	}
	// A row without tokens has no document. Older versions of Lance made one of each element of a list.
	most = max(to-from, 1)
	if values.Kind != array.Variable || r.derived {
		return 0, most
	}
	for item := from; item < to; item++ {
		if r.tokenizer.surelyFindsToken(values.Value(item)) {
			return 1, most
		}
	}
	return 0, most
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
	splitsAtSpaces := t.Kind == "text" && (t.Base == "simple" || t.Base == "whitespace")
	unknownStopWords := t.StopWords && (t.Language != "English" || t.Custom != nil)
	if !splitsAtSpaces || unknownStopWords {
		return false
	}
	for word := range bytes.SplitSeq(text, []byte(" ")) {
		if t.surelyKeeps(word) {
			return true
		}
	}
	return false
}

func (t *textTokenizer) surelyKeeps(word []byte) bool {
	if len(word) == 0 || t.TooLong != nil && len(word) >= *t.TooLong {
		return false
	}
	hasDigit := false
	for _, c := range word {
		switch {
		case '0' <= c && c <= '9':
			hasDigit = true
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z':
		default:
			return false
		}
	}
	// No English stop word has a digit.
	return hasDigit || !t.StopWords || !mayStemToStopWord(word)
}

// stopWordStarts are the first two letters of the English stop words that begin with a consonant.
const stopWordStarts = "be bo bu ca co di do du fe fo fr fu ha he hi ho ju ll ma me mi mo mu ne no " +
	"re sa sh so su th to ve wa we wh wi wo"

// mayStemToStopWord goes by the first two letters, which stemming keeps if the first is a consonant and neither is y.
func mayStemToStopWord(word []byte) bool {
	if len(word) < 3 {
		return true
	}
	start := strings.ToLower(string(word[:2]))
	return strings.ContainsAny(start[:1], "aeiouy") || start[1] == 'y' || strings.Contains(stopWordStarts, start)
}
