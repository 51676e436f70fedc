package cli

import (
	"slices"
	"testing"

	"github.com/rowremap/remap/coverage"
)

func FuzzParseIDs(f *testing.F) {
	f.Add("7, 3,10-19")
	f.Fuzz(func(t *testing.T, text string) {
		ids, err := parseIDs(text)
		if err != nil {
			return
		}
		again, err := parseIDs(coverage.FormatIDs(ids))
		if err != nil || !slices.Equal(ids, again) {
			t.Fatalf("%q does not survive formatting: %v", text, err)
		}
	})
}
