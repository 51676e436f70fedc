package table

import (
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
)

// claim says that some fragments of a version became others of the same one.
func claim(s *Snapshot, old, moved []int) *compaction {
	group := &pb.Rewrite_Group{}
	for _, at := range old {
		fragment := proto.CloneOf(s.Manifest.Fragments[at])
		fragment.DeletionFile = nil
		group.OldFragments = append(group.OldFragments, fragment)
	}
	for _, at := range moved {
		group.NewFragments = append(group.NewFragments, s.Manifest.Fragments[at])
	}
	return &compaction{group: group, next: s}
}

func TestOnlyRowsInOrderMakeACompaction(t *testing.T) {
	s := fixture(t, "tiny14")
	record := testkit.Must(claim(s, []int{2, 0}, []int{2, 0}).derive(t.Context(), 1))
	if !slices.Equal(IDs(record.Sources), []uint32{2, 0}) || record.GetOrderedCompaction() == nil {
		t.Errorf("got %v", record)
	}
	_, err := claim(s, []int{0, 2}, []int{2, 0}).derive(t.Context(), 1)
	testkit.WantError(t, err, errs.ErrUnsupported, "row 0 of fragment 0 and row 0 of fragment 2 have different values")
	_, err = claim(s, []int{0, 2}, []int{0}).derive(t.Context(), 1)
	testkit.WantError(t, err, errs.ErrUnsupported, "turned 80 rows into 40")
}

func TestRowsGetAHashEachOnlyWithinTheBudget(t *testing.T) {
	s := fixture(t, "tiny14")
	c := claim(s, []int{2, 0}, []int{2, 0})
	testkit.Check(c.findDestinations())
	columns := testkit.Must(s.Columns())
	for memory, want := range map[mem.Budget]bool{1 << 20: true, 1 << 10: false} {
		s.Memory = memory
		if got := testkit.Must(c.areDistinct(t.Context(), columns)); got != want {
			t.Errorf("in %d bytes, 80 rows count as distinct: %v", memory, got)
		}
	}
}

func TestLiveRowsAreFoundAmongDeletedOnes(t *testing.T) {
	c := &compaction{sources: []rowmap.Source{{Rows: 10, Deleted: roaring.BitmapOf(0, 1, 4, 7, 8)}}}
	old, _ := c.sides()
	for live, want := range []uint32{2, 3, 5, 6, 9} {
		if got := old.offsetOf(0, uint32(live)); got != want {
			t.Errorf("live row %d is at %d, want %d", live, got, want)
		}
	}
}

func TestSampleHasEveryEndAndNoLongGap(t *testing.T) {
	const rows = 1_000_000
	old, moved := []uint64{0, 1, 1, 700_001, rows}, []uint64{0, rows / 2, rows}
	for _, spotRows := range []uint64{1, mostSpotRows} {
		positions := samplePositions(old, moved, spotRows)
		for _, want := range []uint64{0, 1, rows/2 - 1, rows / 2, 700_000, 700_001, rows - 1} {
			if !slices.Contains(positions, want) {
				t.Errorf("spots of %d rows leave out %d", spotRows, want)
			}
		}
		for i, position := range positions[1:] {
			if position >= rows || position-positions[i] > rows/spotsPerDestination+2 {
				t.Errorf("with spots of %d rows, %d follows %d", spotRows, position, positions[i])
			}
		}
	}
}

func TestOurOwnRewritesAreNotGuessed(t *testing.T) {
	rewrite := &pb.Rewrite{OldFragments: []*pb.DataFragment{{Id: 1}}}
	transaction := &pb.Transaction{Operation: &pb.Transaction_Rewrite{Rewrite: rewrite}}
	if groups := foreignGroups(transaction); len(groups) != 1 {
		t.Errorf("a rewrite in the form before groups has %v", groups)
	}
	transaction.TransactionProperties = map[string]string{OwnKeyPrefix + "actions": ""}
	if groups := foreignGroups(transaction); groups != nil {
		t.Errorf("ours has %v", groups)
	}
}
