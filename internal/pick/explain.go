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

// String is such as "fragments 3-5 stay: already clustered this way". It shortens a long list.
func (r Reason) String() string {
	verb := "stay"
	if r.Moves {
		verb = "move"
	}
	if len(r.Fragments) == 1 {
		return fmt.Sprintf("fragment %d %ss: %s", r.Fragments[0], verb, r.Why)
	}
	const mostRanges = 8
	ranges := strings.Split(coverage.FormatIDs(slices.Sorted(slices.Values(r.Fragments))), ",")
	if len(ranges) > mostRanges {
		ranges = append(ranges[:mostRanges], fmt.Sprintf("... (%d in all)", len(r.Fragments)))
	}
	return fmt.Sprintf("fragments %s %s: %s", strings.Join(ranges, ","), verb, r.Why)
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
