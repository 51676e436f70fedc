package view

import (
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// call is an aggregate as it was typed. Its column is empty for count(*).
type call struct {
	function   aggregate.Function
	column, as string
}

// parseCalls reads a list such as: count(*), sum(a.b) as total, min("odd, name").
func parseCalls(list string) (calls []call, err error) {
	for rest, more := list, true; more; rest, more = strings.CutPrefix(rest, ",") {
		at := strings.TrimSpace(rest)
		function, inner, opened := strings.Cut(rest, "(")
		c := call{function: aggregate.Function(strings.ToLower(strings.TrimSpace(function)))}
		if !opened || !slices.Contains(aggregate.Functions, c.function) {
			return nil, errs.Usage("expected count, sum, min, max or avg of a column, such as sum(clicks), at %.50q",
				at)
		}
		var quoted, closed bool
		c.column, quoted, rest = cutName(inner, "(),")
		rest, closed = strings.CutPrefix(rest, ")")
		if !quoted && strings.HasPrefix(strings.ToLower(c.column), "distinct ") {
			return nil, errs.Unsupported("%.50q: distinct values cannot be counted from partial state", at)
		}
		star := c.column == "*" && !quoted
		if !closed || c.column == "" || star && c.function != aggregate.Count {
			return nil, errs.Usage("expected the name of one column in brackets, or count(*), at %.50q", at)
		}
		if star {
			c.column = ""
		}
		rest = strings.TrimSpace(rest)
		named := len(rest) > 2 && strings.EqualFold(rest[:3], "as ")
		if named {
			c.as, _, rest = cutName(rest[3:], "(), ")
		}
		if named && c.as == "" || rest != "" && rest[0] != ',' {
			return nil, errs.Usage("expected a comma, or AS and a name, after the brackets of %.50q", at)
		}
		calls = append(calls, c)
	}
	return calls, nil
}

// cutName reads up to one of some characters, or a name in double quotes, in which "" is one.
// The name is empty if the quotes do not end.
func cutName(text, stops string) (name string, quoted bool, rest string) {
	if text, quoted = strings.CutPrefix(strings.TrimSpace(text), `"`); !quoted {
		end := strings.IndexAny(text+stops, stops)
		return strings.TrimSpace(text[:end]), false, strings.TrimSpace(text[end:])
	}
	for end := 0; end < len(text); end++ {
		if strings.HasPrefix(text[end:], `""`) {
			end++
		} else if text[end] == '"' {
			return strings.ReplaceAll(text[:end], `""`, `"`), true, strings.TrimSpace(text[end+1:])
		}
	}
	return "", true, ""
}
