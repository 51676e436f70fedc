package keystats

import (
	"math"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestRoomShortensValuesAndThenTakesFewer(t *testing.T) {
	for memory, want := range map[mem.Budget][2]int64{
		68 << 20: {64, 1<<20 - 64},
		68 * 128: {64, 64},
		10 * 128: {6, 64},
		0:        {1, 64},
	} {
		if got := roomOf(memory, 64); [2]int64{got.samples, got.valueBytes} != want {
			t.Errorf("%d bytes have room for %+v, expected %+v", memory, got, want)
		}
	}
}

func TestLittleMemoryGivesAboutTheSameSpread(t *testing.T) {
	s := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.Data("tables", "indexed13.lance"), 0))
	id := table.FindField(testkit.Must(s.Columns()), 0)
	keys := []*table.FieldColumn{id}
	ample := testkit.Must(Reader{Snapshot: s, Keys: keys, Threads: 2, Memory: 1 << 30}.Spread(t.Context(), ""))
	tight := testkit.Must(Reader{Snapshot: s, Keys: keys, Threads: 2, Memory: 64 << 10}.Spread(t.Context(), ""))
	if ample.LiveRows != 20849 || tight.LiveRows != 20849 || math.Abs(ample.Fragments-tight.Fragments) > 0.2 {
		t.Errorf("the spread is %+v with much memory, and %+v with little", ample, tight)
	}
}
