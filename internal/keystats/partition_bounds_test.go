package keystats

import (
	"reflect"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/table"
)

func TestDeletedRowsDoNotCountInTheBoundsOfPartitions(t *testing.T) {
	partitions := []uint32{900, 2, 0, 2, 258, 1}
	for _, c := range []struct {
		deleted []uint32
		want    Bounds
	}{
		{nil, Bounds{false, []byte{0, 0, 0, 0}, []byte{0, 0, 3, 132}}},
		{[]uint32{0, 2}, Bounds{false, []byte{0, 0, 0, 1}, []byte{0, 0, 1, 2}}},
		{[]uint32{0, 2, 5}, Bounds{true, []byte{0, 0, 0, 2}, []byte{0, 0, 1, 2}}},
		{[]uint32{0, 1, 2, 3, 4, 5}, Bounds{Sorted: true}},
	} {
		if got := boundsOfPartitions(partitions, roaring.BitmapOf(c.deleted...)); !reflect.DeepEqual(got, c.want) {
			t.Errorf("without %v: got %v, expected %v", c.deleted, got, c.want)
		}
	}
}

func TestWindowsDivideOnlyASegmentThatIsTooLarge(t *testing.T) {
	sizes := []table.RowCount{{Rows: 10}, {Rows: 10}, {Rows: 10}, {Rows: 10}, {Rows: 10}}
	groups := [][]int{{0, 4}, nil, {1, 2, 3}}
	for mostRows, want := range map[int64][][]int{
		50: {{0, 4, 1, 2, 3}},
		40: {{0, 4}, {1, 2, 3}},
		20: {{0, 4}, {1, 2}, {3}},
		1:  {{0}, {4}, {1}, {2}, {3}},
	} {
		if got := packWindows(groups, sizes, mostRows); !reflect.DeepEqual(got, want) {
			t.Errorf("%d rows: got %v, expected %v", mostRows, got, want)
		}
	}
}
