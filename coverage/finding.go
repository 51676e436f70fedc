package coverage

import (
	"fmt"
	"strings"
)

// Kind says what a [Finding] is about.
type Kind string

// The kinds of finding.
const (
	// UnknownCoverage is a segment without a stored bitmap.
	UnknownCoverage Kind = "unknown_coverage"
	// Untranslatable is a segment that readers cannot take across the rewrite.
	Untranslatable Kind = "untranslatable"
	// UncoveredSource is an index that covers some sources of a rewrite, but not all.
	UncoveredSource Kind = "uncovered_source"
	// SharedDestination is an index whose segments each cover part of the sources.
	SharedDestination Kind = "shared_destination"
)

// Finding is something about an index that the adjustments do not show.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Index    string   `json:"index"`
	Segments []string `json:"segments"`
	// Loses says that rows which the index serves now will be scanned.
	Loses bool `json:"loses_coverage"`
	// Fragments are the uncovered, the shared or the lost ones, by kind.
	Fragments []uint32 `json:"fragments,omitempty"`
	// Groups is the split of the sources that avoids the finding, if one does.
	Groups  [][]uint32 `json:"groups,omitempty"`
	Message string     `json:"message"`
}

// FormatIDs writes ids in their order as a list such as "3,7,10-19", or "none".
func FormatIDs(ids []uint32) string {
	var items []string
	for start := 0; start < len(ids); {
		end := start + 1
		for end < len(ids) && uint64(ids[end]) == uint64(ids[end-1])+1 {
			end++
		}
		if item := fmt.Sprint(ids[start]); end-start == 1 {
			items = append(items, item)
		} else {
			items = append(items, fmt.Sprint(item, "-", ids[end-1]))
		}
		start = end
	}
	if items == nil {
		return "none"
	}
	return strings.Join(items, ",")
}

// FormatRefs is [FormatIDs] for references; local ones read "local 0-3".
func FormatRefs(refs []Ref) string {
	ids := map[bool][]uint32{}
	for _, ref := range refs {
		ids[ref.Local] = append(ids[ref.Local], ref.ID)
	}
	switch {
	case ids[true] == nil:
		return FormatIDs(ids[false])
	case ids[false] == nil:
		return "local " + FormatIDs(ids[true])
	}
	return FormatIDs(ids[false]) + " and local " + FormatIDs(ids[true])
}

// FormatGroups writes groups of ids as "0-2 | 3-4 | 5".
func FormatGroups(groups [][]uint32) string {
	items := make([]string, len(groups))
	for i, group := range groups {
		items[i] = FormatIDs(group)
	}
	return strings.Join(items, " | ")
}
