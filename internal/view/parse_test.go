package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

var callLists = map[string]string{
	"count(*)":                          "[{count  }]",
	" SUM( a.b ) As total ,min(my col)": "[{sum a.b total} {min my col }]",
	`max("a,""b)") as "x y",count("*")`: `[{max a,"b) x y} {count * }]`,
	"":                                  "expected count, sum",
	"count(*),":                         "expected count, sum",
	"median(x)":                         "expected count, sum",
	"sum(*)":                            "expected the name of one column",
	"sum(a,b)":                          "expected the name of one column",
	"sum(abs(a))":                       "expected the name of one column",
	`sum("a)`:                           "expected the name of one column",
	"sum(a) sum(b)":                     "expected a comma",
	"sum(a) as ,min(a)":                 "expected a comma",
	"count(DISTINCT a)":                 "cannot be counted from partial state",
}

func TestParseCalls(t *testing.T) {
	for list, want := range callLists {
		if calls, err := parseCalls(list); !strings.Contains(fmt.Sprint(calls, err), want) {
			t.Errorf("%q gives %v and %v, want %s", list, calls, err, want)
		}
	}
}

func FuzzCalls(f *testing.F) {
	for list := range callLists {
		f.Add(list)
	}
	quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
	f.Fuzz(func(t *testing.T, list string) {
		calls, _ := parseCalls(list)
		for _, c := range calls {
			text := string(c.function) + "(*)"
			if c.column != "" {
				text = string(c.function) + "(" + quote(c.column) + ")"
			}
			if c.as != "" {
				text += " as " + quote(c.as)
			}
			if again, err := parseCalls(text); err != nil || !slices.Equal(again, []call{c}) {
				t.Errorf("%q gives %v and %v, want %v", text, again, err, c)
			}
		}
	})
}

func FuzzDefinition(f *testing.F) {
	s := testkit.Must(table.Open(f.Context(), store.Local{}, testkit.Data("tables", "indexed13.lance"), 0))
	aggregates := []string{"count(*),avg(num) as mean,count(tags),min(name)"}
	d := testkit.Must(Define(s, "v", []string{"cat", "key"}, aggregates))
	testkit.Check(d.SetTargets(s.Table, nil))
	f.Add(*encode(d))
	f.Add(strings.ReplaceAll(*encode(d), `"num"`, `"renamed"`))
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDefinition("v", text)
		if err != nil {
			return
		}
		if v, err := d.Bind(t.Context(), s); err == nil && len(v.AnswerNames()) != len(v.layout.SQL()) {
			t.Errorf("%q has other names than columns", text)
		}
	})
}

func FuzzEntries(f *testing.F) {
	f.Add("00ff:3:18446744073709551615:2:1700000000 ab:1:0:7:0")
	f.Fuzz(func(t *testing.T, text string) {
		if entries, err := parseEntries(text); err == nil {
			again, err := parseEntries(*formatEntries(entries))
			same := func(a, b *entry) bool { return a.summary == b.summary && a.version == b.version }
			if err != nil || !slices.EqualFunc(entries, again, same) {
				t.Errorf("%q does not come back: %v", text, err)
			}
		}
	})
}
