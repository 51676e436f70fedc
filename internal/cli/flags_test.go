package cli

import (
	"slices"
	"testing"

	"github.com/rowremap/remap/coverage"
)

func FuzzParseIDs(f *testing.F) {
	f.Add("7, 3,10-19")
	f.Fuzz(func(t *testing.T, text string) {
		if ids, err := parseIDs(text); err == nil {
			if again, err := parseIDs(coverage.FormatIDs(ids)); err != nil || !slices.Equal(ids, again) {
				t.Fatalf("%q does not survive formatting: %v", text, err)
			}
		}
	})
}
