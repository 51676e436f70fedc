package cli

import (
	"testing"

	"github.com/rowremap/remap/job"
)

func TestWhatBecameOfFiles(t *testing.T) {
	for want, index := range map[string]job.IndexReport{
		"kept":                            {SegmentsKept: 2},
		"1 segment added":                 {SegmentsAdded: 1, SegmentsKept: 1},
		"1 segment dropped, and 1 kept":   {SegmentsRemoved: 1, SegmentsKept: 1},
		"2 segments dropped":              {SegmentsRemoved: 2},
		"1 new segment for 2, and 1 kept": {SegmentsRemoved: 2, SegmentsAdded: 1, SegmentsKept: 1},
		"1 new segment for 2":             {SegmentsRemoved: 2, SegmentsAdded: 1},
		"rewritten":                       {SegmentsRemoved: 2, SegmentsAdded: 2},
	} {
		if got := whatBecameOfFiles(index); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
