package recluster

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/testkit"
)

func FuzzPlan(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile(testkit.Must(filepath.Glob(testkit.Data("formats", "job_v1", "_remap", "jobs", "*", "plan.json")))[0])))
	f.Fuzz(func(t *testing.T, data []byte) {
		var p Plan
		if json.Unmarshal(data, &p) != nil || p.check(p.ID) != nil {
			return
		}
		names := map[string]bool{}
		for _, task := range p.Tasks() {
			if names[task.Name()] {
				t.Fatalf("two tasks are named %s", task.Name())
			}
			names[task.Name()] = true
		}
	})
}
