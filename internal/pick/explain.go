package pick

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rowremap/remap/coverage"
)

// Explanation has each fragment that was considered under one reason.
type Explanation []Reason

// Reason says why some fragments move, or stay.
type Reason struct {
	Fragments []uint32 `json:"fragments"`
	Moves     bool     `json:"moves"`
	Why       string   `json:"why"`
}

// Gone is the reason for fragments that the user named, and that the picker never saw since they have moved.
func Gone(fragments []uint32) Reason {
	return Reason{Fragments: fragments, Why: "already replaced by an earlier job"}
}

func (p *picker) explain(moves bool, why string, fragments []Fragment) {
	if len(fragments) == 0 {
		return
	}
	at := slices.IndexFunc(p.choice.Explanation, func(r Reason) bool { return r.Why == why })
	if at < 0 {
		at = len(p.choice.Explanation)
		p.choice.Explanation = append(p.choice.Explanation, Reason{Moves: moves, Why: why})
	}
	reason := &p.choice.Explanation[at]
	for _, f := range fragments {
		reason.Fragments = append(reason.Fragments, f.ID)
	}
}

// String is such as "fragments 3-5 do not move: already clustered this way". It shortens a long list.
func (r Reason) String() string {
	one, many := "does not move", "do not move"
	if r.Moves {
		one, many = "moves", "move"
	}
	if len(r.Fragments) == 1 {
		return fmt.Sprintf("fragment %d %s: %s", r.Fragments[0], one, r.Why)
	}
	const mostRanges = 8
	ranges := strings.Split(coverage.FormatIDs(slices.Sorted(slices.Values(r.Fragments))), ",")
	if len(ranges) > mostRanges {
		ranges = append(ranges[:mostRanges], fmt.Sprintf("... (%d in all)", len(r.Fragments)))
	}
	return fmt.Sprintf("fragments %s %s: %s", strings.Join(ranges, ","), many, r.Why)
}

// Lines returns a sentence for each reason, and always at least one.
func (e Explanation) Lines() []string {
	if len(e) == 0 {
		return []string{"there are no fragments to choose from"}
	}
	lines := make([]string, len(e))
	for i, reason := range e {
		lines[i] = reason.String()
	}
	return lines
}
