package rewrite

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/commit"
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

func TestLineageFollowsAPermutationInLittleMemory(t *testing.T) {
	const rows, firstID, stride = 200_000, 1000, 7919
	ctx := t.Context()
	source := &pb.DataFragment{PhysicalRows: rows}
	ids := rowids.Sequence{{First: firstID, Rows: rows, Step: 1}}
	rowids.RowID.SetInline(source, testkit.Must(rowids.EncodeIDs(ids)))
	versions := rowids.Sequence{{First: 3, Rows: 10}, {First: 4, Rows: rows - 10}}
	rowids.UpdatedAt.SetInline(source, testkit.Must(rowids.EncodeVersions(versions)))
	manifest := &pb.Manifest{Fragments: []*pb.DataFragment{source}}
	read := testkit.Must(table.New(store.Local{}, t.TempDir()).NewSnapshot(manifest, nil))

	move := &Move{Sources: []table.RowCount{{Rows: rows}}}
	totals := []uint32{0, 1, 0, rows - 1, 0}
	positions := make([]uint64, rows)
	for row := range positions {
		positions[row] = uint64(row) * stride % rows
	}
	var file bytes.Buffer
	options := rowmap.PermutationOptions{Sources: table.MapSources(move.Sources), DestinationRows: totals}
	writer := testkit.Must(rowmap.NewPermutationWriter(&file, options))
	testkit.Check(writer.Write(positions))
	testkit.Check(writer.Close())
	move.Permutation = testkit.Must(rowmap.NewPermutation(ctx, rowmap.InMemory("map", file.Bytes())))
	for _, total := range totals {
		move.Destinations = append(move.Destinations, &pb.DataFragment{PhysicalRows: uint64(total)})
	}

	testkit.Check(move.GiveLineage(ctx, read, nil, reindex.Resources{Memory: 4000}))
	var position uint64
	for _, label := range []int{1, 3} {
		moved := testkit.Must(readLineage(ctx, read, move.Destinations[label]))
		updated := moved[2].Cursor()
		for _, id := range moved[0].All() {
			row := id - firstID
			if version := updated.Next(); positions[row] != position || (version == 3) != (row < 10) {
				t.Fatalf("position %d has the id %d and the version %d", position, id, version)
			}
			position++
		}
	}
}

// The move has no map, so its row ids cannot be worked out.
func TestAFailureIsExplainedWithoutRowIDs(t *testing.T) {
	ctx := t.Context()
	read := testkit.Must(table.Open(ctx, store.Local{}, testkit.CopyTable(t, "stable13"), 0))
	source := read.Manifest.Fragments[0]
	sources := testkit.Must(read.RowCounts(ctx, []uint32{uint32(source.Id)}))
	destination := &pb.DataFragment{PhysicalRows: uint64(sources[0].Rows - sources[0].Deleted), Files: source.Files}
	move := &Move{Sources: sources, Destinations: []*pb.DataFragment{destination}}
	publication := &Publication{Rewrite: &Rewrite{Read: read, Moves: []*Move{move}, Spills: true}}

	failure := errors.New("the disk is full")
	if _, err := publication.Explain(ctx, read, commit.Options{}, failure); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	if move.Destinations[0] != destination || hasRowIDs(destination) {
		t.Error("the placeholders have stayed, and could be committed")
	}
}
