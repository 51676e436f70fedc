package adopt

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
)

// What is parsed must come back from the table metadata as it was.
func FuzzSegment(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile(testkit.Data("formats", "pins_v1", "second.json"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		waiting := func(value []byte) ([]table.Waiting, error) {
			metadata := map[string]string{table.Waiting{}.Key(): string(value)}
			return (&table.Snapshot{Table: &table.Table{}, Manifest: &pb.Manifest{TableMetadata: metadata}}).Waiting()
		}
		_, _ = waiting(data)
		w, err := Parse(data)
		if err != nil {
			return
		}
		again, err := waiting(testkit.Must(json.Marshal(w)))
		if err != nil || !reflect.DeepEqual(again, []table.Waiting{w}) {
			t.Fatalf("%+v comes back as %+v, %v", w, again, err)
		}
	})
}
