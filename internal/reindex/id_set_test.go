package reindex

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/sweep"
)

// shuffledIDs is those from first on, as a sort leaves them.
func shuffledIDs(first uint64, n int) (ids rowids.Sequence) {
	for _, i := range rand.New(rand.NewPCG(first, 1)).Perm(n) {
		ids = append(ids, rowids.Run{First: first + uint64(i), Rows: 1, Step: 1})
	}
	return ids
}

func TestAnIDSetHasTheLiveIDsOfRunsAndOfSortedRows(t *testing.T) {
	const edge = 1 << 32
	deleted := roaring.BitmapOf(0, 1, 2000, 4999, 5000, 5003, 9000)
	builder := &idSetBuilder{set: rowset.Union{}}
	live := map[uint64]bool{}
	for _, ids := range []rowids.Sequence{
		{{First: 10, Rows: 5000, Step: 1}, {First: 3, Rows: 4, Step: 1}, {First: edge - 2000, Rows: 6000, Step: 1}},
		shuffledIDs(6000, 300_000),
		// An update has moved one of the deleted rows here.
		{{First: 7, Rows: 2, Step: 1}, {First: 2010, Rows: 1, Step: 1}},
	} {
		builder.addLive(ids, deleted)
		for offset, id := range ids.All() {
			live[id] = live[id] || !deleted.Contains(offset)
		}
	}
	asked := []uint64{0, 5500, 306_000, edge - 2001, edge + 4000, 5 * edge, sweep.Deleted}
	for id := range live {
		asked = append(asked, id)
	}
	kept := slices.Clone(asked)
	builder.finish().keepOnly(kept)
	for i, id := range asked {
		if live[id] && kept[i] != id || !live[id] && kept[i] != sweep.Deleted {
			t.Fatalf("id %d became %d, and live is %t", id, kept[i], live[id])
		}
	}
}

func TestTheIDsOfALargeTableWithFewDeletionsTakeLittleMemory(t *testing.T) {
	const fragments, rows = 1000, 1_000_000
	builder := &idSetBuilder{set: rowset.Union{}}
	for fragment := range uint64(fragments) {
		builder.addLive(rowids.Sequence{{First: fragment * rows, Rows: rows, Step: 1}}, roaring.BitmapOf(5, 70_000))
	}
	ids := builder.finish()[0]
	if ids.GetCardinality() != fragments*(rows-2) || ids.GetSizeInBytes() > 1<<20 {
		t.Errorf("%d ids take %d bytes", ids.GetCardinality(), ids.GetSizeInBytes())
	}
}

func TestScatteredIDsAreLookedUpInATable(t *testing.T) {
	runs := []idRun{{id: 15, address: 0, rows: 1}, {id: 11, address: 1, rows: 2}, {id: 14, address: 1 << 32, rows: 1}}
	ids := []uint64{10, 11, 12, 13, 14, 15, 16}
	testkit.Check(lookUpScatteredIDs(runs)(t.Context(), ids))
	if want := []uint64{sweep.Deleted, 1, 2, sweep.Deleted, 1 << 32, 0, sweep.Deleted}; !slices.Equal(ids, want) {
		t.Errorf("got %d, want %d", ids, want)
	}
	if lookUpScatteredIDs(append(runs, idRun{id: 1 << 40, address: 7, rows: 1})) != nil {
		t.Error("a table was made for ids that lie far apart")
	}
}

// idsAfterMove rewrites the segments of a table with stable row ids, and returns the ids that each index then has.
func idsAfterMove(t *testing.T, memory mem.Budget, wantHeld bool) map[string][]uint64 {
	// A table that has handed out many ids would need more than a bit for each of its rows.
	manyIDs := func(s *table.Snapshot) {
		s.Manifest.NextRowId = 1 << 30
		s.Memory = memory
	}
	request := choiceCase{table: "stable13", move: []uint32{0, 2}, edit: manyIDs}.request(t)
	carry := testkit.Must(PlanCarry(t.Context(), request))
	var pieces []piece
	for _, task := range carry.Tasks {
		pieces = append(pieces, piece{task: task, part: index.Whole})
	}
	w := carry.newWriter(t.Context(), Resources{Threads: 1, Memory: memory}, pieces, 1)
	defer w.close()
	if w.idPasses.areNeeded() == wantHeld {
		t.Fatalf("with %d bytes, holding the ids is not %t", memory, wantHeld)
	}
	found := map[string][]uint64{}
	for _, task := range carry.Tasks {
		job := testkit.Must(w.newJob(task, uuid.New()))
		job.Memory = 1 << 30
		testkit.Check(w.rewriteAndCheck(t.Context(), task, job))
		if !wantHeld && int64(job.Batch) != memory.For(mem.Translation).Count(passBytes) {
			t.Errorf("a pass over the ids is made for each %d entries", job.Batch)
		}
		testkit.Check(index.Addresses(t.Context(), w.newFiles(task, job.Output), func(ids []uint64) error {
			found[task.Index()] = append(found[task.Index()], ids...)
			return nil
		}))
	}
	return found
}

func TestIDsThatDoNotFitAreFilteredInPasses(t *testing.T) {
	held := idsAfterMove(t, 1<<30, true)
	passed := idsAfterMove(t, 16<<10, false)
	const liveRows = 4737
	if len(held) != 5 || len(held["num_idx"]) != liveRows {
		t.Fatalf("%d indexes were rewritten, and one has %d ids", len(held), len(held["num_idx"]))
	}
	for name, ids := range held {
		if !slices.Equal(passed[name], ids) {
			t.Errorf("%s has other ids after passes: %d against %d", name, len(passed[name]), len(ids))
		}
	}
}

func TestDeadIDsAreCountedAlikeInPasses(t *testing.T) {
	head := choiceCase{table: "stable13"}.request(t).Head
	head.Manifest.NextRowId = 1 << 30
	at := slices.IndexFunc(head.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == "num_idx" })
	files := testkit.Must(head.OpenSegment(t.Context(), head.Indices[at], nil))
	files.Rows = noRows
	// Fragments 0 and 2 have 3,283 live rows, and the index has 5,000 entries.
	const want = 1 - 3283.0/5000
	for _, head.Memory = range []mem.Budget{1 << 30, 16 << 10} {
		rows := idRows{head: head, fragments: roaring.BitmapOf(0, 2), deletedIn: head}
		if got := testkit.Must(rows.deadShare(t.Context(), files)); math.Abs(got-want) > 1e-9 {
			t.Errorf("with %d bytes, %f of the entries are dead, want %f", head.Memory, got, want)
		}
	}
}

func TestOnlyTheIDsOfTracedRowsStay(t *testing.T) {
	head := choiceCase{table: "stable13"}.request(t).Head
	traced := testkit.Must(NewTracedRows())
	testkit.Check(traced.Add(0, rowset.Union{2: roaring.BitmapOf(3)}))
	own := roaring.New()
	own.AddRange(100, 900)
	testkit.Check(traced.Add(1, rowset.Union{0: own}))

	var asked, want []uint64
	for _, fragment := range head.Manifest.Fragments {
		deleted := testkit.Must(head.Deletions(t.Context(), fragment))
		for offset, id := range testkit.Must(head.RowIDs(t.Context(), fragment)).All() {
			if deleted.Contains(offset) {
				continue // an update may have given its id to another row
			}
			asked = append(asked, id)
			if fragment.Id != 0 || !own.Contains(offset) {
				id = sweep.Deleted
			}
			want = append(want, id)
		}
	}
	rows := idRows{head: head, fragments: roaring.BitmapOf(0, 2), deletedIn: head, only: traced.of(1)}
	held, passed := slices.Clone(asked), slices.Clone(asked)
	testkit.Must(rows.readIDs(t.Context())).keepOnly(held)
	testkit.Check(rows.keepOnly(t.Context(), passed))
	if !slices.Equal(held, want) || !slices.Equal(passed, want) || slices.Min(want) == sweep.Deleted {
		t.Error("other ids stay")
	}
}

func TestPartsAndWholeSegmentsAreEachAllowedTheirOwnIDs(t *testing.T) {
	head := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.CopyTable(t, "stable13"), 0))
	carry := EmptyCarry(CarryRequest{Head: head})
	pieceOf := func(part index.Part) piece {
		input := &SegmentInput{covered: head.Live}
		input.HoldsRowIDs = true
		return piece{task: &SegmentTask{Inputs: []*SegmentInput{input}}, part: part}
	}
	alike := carry.idSetsBytes([]piece{pieceOf(index.Whole), pieceOf(index.Whole)})
	mixed := carry.idSetsBytes([]piece{pieceOf(index.Whole), pieceOf(index.Part{Of: 2})})
	if alike == 0 || mixed != 2*alike {
		t.Errorf("two whole segments are allowed %d bytes, and one with a part %d", alike, mixed)
	}
}
