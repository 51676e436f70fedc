package job

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/testkit"
)

func FuzzStoredPlan(f *testing.F) {
	for _, pattern := range []string{"*/_remap/jobs/*/plan.json", "*/*/_remap/jobs/*/plan.json"} {
		for _, path := range testkit.Must(filepath.Glob(testkit.Data("formats", pattern))) {
			f.Add(testkit.Must(os.ReadFile(path)))
		}
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		kinds := CommitOptions{}.kinds()
		kind, err := kinds.Decode(stored)
		if err != nil {
			if !engine.HasNoUsablePlan(err) {
				t.Fatalf("%v is of no class", err)
			}
			return
		}
		// What an older plan becomes is a plan of today's format.
		kind.Base().Format = engine.Format
		again, err := kinds.Decode(testkit.Must(json.Marshal(kind)))
		if err != nil || len(again.Base().Tasks) != len(kind.Base().Tasks) {
			t.Fatalf("the plan does not come back: %v", err)
		}
	})
}
