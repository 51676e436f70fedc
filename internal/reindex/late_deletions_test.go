package reindex

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

const (
	lateDestinations = 40
	// lateMemory holds the tallies of all destinations, but the late deletions of only a few.
	lateMemory = 4 << 10
)

// lateScene deals the rows of indexed13 out to many destinations. Another writer has since deleted
// every other row of fragments 0 to 3, and all of fragment 4.
type lateScene struct {
	*testing.T
	writer *writer
	task   *SegmentTask
	// late has the old addresses of those rows, in order.
	late []uint64
	// translated counts the addresses that checks have translated.
	translated int
}

func newLateScene(t *testing.T) *lateScene {
	read := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.CopyTable(t, "indexed13"), 0))
	only("num_idx")(read)
	sources := testkit.Must(read.Sources(t.Context(), read.Live.ToArray()))
	s := &lateScene{T: t}
	request := dealOut(read, sources)
	request.Head = s.deleteLate(read, sources)
	carry := testkit.Must(PlanCarry(t.Context(), request))
	s.task = carry.Tasks[0]
	pieces := []piece{{task: s.task, part: index.Whole}}
	s.writer = carry.newWriter(t.Context(), Resources{Threads: 1, Memory: 16 << 20}, pieces, 1)
	t.Cleanup(s.writer.close)
	return s
}

// dealOut returns a request that lacks its Head.
func dealOut(read *table.Snapshot, sources []rowmap.Source) CarryRequest {
	move := &pb.Transition{Mapping: &pb.Transition_StablePartition{StablePartition: &pb.StablePartition{}}}
	var labels []uint16
	for _, source := range table.RowCountsOf(sources) {
		move.Sources = append(move.Sources, &pb.FragmentDigest{
			Id: uint64(source.ID), PhysicalRows: uint64(source.Rows), NumDeletedRows: uint64(source.Deleted),
		})
		for range source.LiveRows() {
			labels = append(labels, uint16(len(labels)/7%lateDestinations))
		}
	}
	var file bytes.Buffer
	out := testkit.Must(rowmap.NewWriter(&file, rowmap.Options{Sources: sources, Destinations: lateDestinations}))
	testkit.Check(out.Write(labels))
	testkit.Check(out.Close())
	standIn := &table.StandIn{Open: func(ctx context.Context) (table.Move, error) {
		return table.ReadMapping(ctx, rowmap.InMemory("map", file.Bytes()))
	}}

	request := CarryRequest{Read: read, Moves: []table.Record{{Transition: move, Own: true, StandIn: standIn}}}
	for label, rows := range out.Counts().Totals() {
		id := read.NextFragmentID() + uint64(label)
		move.Destinations = append(move.Destinations, &pb.FragmentDigest{Id: id, PhysicalRows: uint64(rows)})
		request.Fragments = append(request.Fragments, &pb.DataFragment{Id: id, PhysicalRows: uint64(rows)})
	}
	return request
}

// deleteLate returns the other writer's version.
func (s *lateScene) deleteLate(read *table.Snapshot, sources []rowmap.Source) *table.Snapshot {
	const emptied = 4
	manifest := proto.CloneOf(read.Manifest)
	for i, source := range sources[:emptied+1] {
		deleted := source.Deleted.Clone()
		for offset := range source.Rows {
			if (i == emptied || offset%2 == 0) && deleted.CheckedAdd(offset) {
				s.late = append(s.late, sweep.Address(source.ID, offset))
			}
		}
		manifest.Fragments[i].DeletionFile = &pb.DeletionFile{
			FileType: pb.DeletionFile_BITMAP, NumDeletedRows: deleted.GetCardinality(),
			Inline: testkit.Must(deleted.ToBytes()),
		}
	}
	manifest.Fragments = slices.Delete(manifest.Fragments, emptied, emptied+1)
	return testkit.Must(read.NewSnapshot(manifest, read.Indices))
}

// newCheck has less memory than any real one.
func (s *lateScene) newCheck() *entryCheck {
	counting := *testkit.Must(s.writer.translation())
	whole := counting.whole
	counting.whole = func(admitted *roaring.Bitmap) translateFunc {
		return func(ctx context.Context, addresses []uint64) error {
			s.translated += len(addresses)
			return whole(admitted)(ctx, addresses)
		}
	}
	check := &entryCheck{Carry: s.writer.Carry, task: s.task, memory: lateMemory}
	check.translation = func() (*translation, error) { return &counting, nil }
	check.planPasses()
	return check
}

// rewriteWithout writes a segment that lacks the rows with some old addresses, which are in order.
func (s *lateScene) rewriteWithout(lacking []uint64) *index.Segment {
	job := testkit.Must(s.writer.newJob(s.task, uuid.New()))
	testkit.Check(s.writer.addTranslation(s.Context(), job, s.task, s.writer.Head))
	translate := job.Inputs[0].Translate
	job.Inputs[0].Translate = func(ctx context.Context, addresses []uint64) error {
		for i, address := range addresses {
			if _, found := slices.BinarySearch(lacking, address); found {
				addresses[i] = index.Dead
			}
		}
		return translate(ctx, addresses)
	}
	testkit.Check(index.Rewrite(s.Context(), job))
	return s.writer.newFiles(s.task, job.Output)
}

func TestAPassHoldsOnlyTheLateDeletionsThatFitItsMemory(t *testing.T) {
	s := newLateScene(t)
	check := s.newCheck()
	var rows int
	for _, pass := range check.passes {
		late := testkit.Must(check.lateDeletions(t.Context(), pass))
		var held int64
		for _, fragment := range pass {
			held += index.TallyBytes(fragment.PhysicalRows, false)
		}
		for _, offsets := range late {
			held += int64(offsets.GetSizeInBytes())
			rows += int(offsets.GetCardinality())
		}
		if held > lateMemory {
			t.Errorf("the pass over %v holds %d bytes", table.FragmentIDs(pass), held)
		}
	}
	if rows != len(s.late) {
		t.Errorf("the passes have %d late deletions, want %d", rows, len(s.late))
	}
	if want := len(check.passes) * len(s.late); s.translated != want {
		t.Errorf("%d addresses were translated, but only %d are late", s.translated, want)
	}
}

func TestAFewLateDeletionsCostNoFurtherPass(t *testing.T) {
	s := newLateScene(t)
	head := proto.CloneOf(s.writer.Read.Manifest)
	head.Fragments[0].DeletionFile.NumDeletedRows += 10
	s.writer.Head = testkit.Must(s.writer.Read.NewSnapshot(head, nil))
	if passes := len(s.newCheck().passes); passes != 1 {
		t.Errorf("there are %d passes", passes)
	}
}

func TestASegmentWithAllRowsNeedsNoLateDeletions(t *testing.T) {
	s := newLateScene(t)
	testkit.Check(s.newCheck().run(t.Context(), s.rewriteWithout(nil)))
	if s.translated > 0 {
		t.Errorf("%d addresses were translated", s.translated)
	}
}

func TestASegmentMayLackTheLateDeletionsAndNoOtherRow(t *testing.T) {
	s := newLateScene(t)
	testkit.Check(s.newCheck().run(t.Context(), s.rewriteWithout(s.late)))
	// Fragment 2 had no deletions. These rows go to every other destination, and so to all passes.
	for offset := uint32(1); offset < 7*lateDestinations; offset += 14 {
		lacking := append(slices.Clone(s.late), sweep.Address(2, offset))
		slices.Sort(lacking)
		err := s.newCheck().run(t.Context(), s.rewriteWithout(lacking))
		testkit.WantError(t, err, errs.ErrCorrupt, "is there 0 times, expected 1")
	}
}
