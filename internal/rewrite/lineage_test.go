package rewrite

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
)

func TestLineageTakesSeveralPassesInLittleMemory(t *testing.T) {
	const rows, destinations, firstID = 600_000, 5, 1000
	ctx := t.Context()
	path := filepath.Join(t.TempDir(), "map.lance")
	source := &pb.DataFragment{PhysicalRows: rows}
	ids := rowids.Sequence{{First: firstID, Rows: rows, Step: 1}}
	rowids.RowID.SetInline(source, testkit.Must(rowids.EncodeIDs(ids)))
	manifest := &pb.Manifest{Fragments: []*pb.DataFragment{source}}
	read := testkit.Must(table.New(store.Local{}, t.TempDir()).NewSnapshot(manifest, nil))

	move := &Move{Sources: []table.RowCount{{Rows: rows}}}
	labels, out := make([]uint16, rows), testkit.Must(os.Create(path))
	for row := range labels {
		labels[row] = uint16(row % destinations)
	}
	options := rowmap.Options{Sources: table.MapSources(move.Sources), Destinations: destinations}
	writer := testkit.Must(rowmap.NewWriter(out, options))
	testkit.Check(writer.Write(labels))
	testkit.Check(writer.Close())
	testkit.Check(out.Close())
	file := testkit.Must(table.OpenMapFile(ctx, store.Local{}, path, 0, 0))
	move.Map = testkit.Must(table.ReadMap(ctx, file, 0, 0))
	defer move.Map.Close()
	for range destinations {
		move.Destinations = append(move.Destinations, &pb.DataFragment{PhysicalRows: rows / destinations})
	}

	if taken := testkit.Must(move.collectLineage(ctx, read, 0, 1000)); len(taken) >= destinations {
		t.Errorf("one pass took all %d destinations", len(taken))
	}
	testkit.Check(move.GiveLineage(ctx, read, nil, reindex.Resources{Memory: 4000}))
	for label, destination := range move.Destinations {
		for offset, id := range testkit.Must(read.RowIDs(ctx, destination)).All() {
			if want := uint64(firstID + label + destinations*int(offset)); id != want {
				t.Fatalf("row %d of label %d has the id %d, want %d", offset, label, id, want)
			}
		}
	}
}
