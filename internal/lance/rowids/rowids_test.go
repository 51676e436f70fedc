package rowids

import (
	"runtime"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/testkit"
)

func stored() []byte {
	var sequence pb.RowIdSequence
	testkit.Check(prototext.Unmarshal([]byte(`
		segments{range{start:5 end:7}}
		segments{range_with_holes{start:10 end:14 holes{u16_array{base:10 offsets:"\1\0\2\0"}}}}
		segments{range_with_bitmap{start:20 end:30 bitmap:"\5\2"}}
		segments{array{u32_array{base:100 offsets:"\11\0\0\0\1\0\0\0"}}}
		segments{sorted_array{u64_array{offsets:"\0\0\0\0\1\0\0\0"}}}`), &sequence))
	return testkit.Must(proto.Marshal(&sequence))
}

func values(s Sequence) (all []uint64) {
	for _, value := range s.All() {
		all = append(all, value)
	}
	return all
}

func TestEveryKindOfSegment(t *testing.T) {
	want := []uint64{5, 6, 10, 13, 20, 22, 29, 109, 101, 1 << 32}
	if got := values(testkit.Must(ParseIDs(stored(), 10))); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, err := ParseIDs(stored(), 9)
	testkit.WantError(t, err, errs.ErrCorrupt, "more values")
}

func TestACursorSkipsAnyNumberOfRows(t *testing.T) {
	ids := slices.Insert(testkit.Must(ParseIDs(stored(), 10)), 1, Run{})
	want := values(ids)
	for first := range len(want) + 1 {
		for second := range len(want) - first + 1 {
			cursor := ids.Cursor()
			cursor.Skip(uint64(first))
			cursor.Skip(uint64(second))
			rest := make([]uint64, len(want)-first-second)
			cursor.Fill(rest)
			if !slices.Equal(rest, want[first+second:]) {
				t.Errorf("after %d and %d rows come %v", first, second, rest)
			}
		}
	}
}

func FuzzSequences(f *testing.F) {
	f.Add(stored())
	f.Add(testkit.Must(EncodeVersions(Sequence{{First: 3, Rows: 990}, {First: 4, Rows: 10}})))
	f.Fuzz(func(t *testing.T, data []byte) {
		if ids, err := ParseIDs(data, 1000); err == nil && len(values(ids)) > 1000 {
			t.Fatal("more ids than rows")
		}
		if versions, err := ParseVersions(data, 1000); err == nil {
			again := testkit.Must(ParseVersions(testkit.Must(EncodeVersions(versions)), 1000))
			if !slices.Equal(values(again), values(versions)) {
				t.Fatal("versions do not survive encoding")
			}
		}
	})
}

func TestIDsRoundTripAndAreSmall(t *testing.T) {
	for name, c := range map[string]struct {
		id        func(row uint64) uint64
		mostBytes int
	}{
		"a range":    {func(row uint64) uint64 { return row + 7 }, 12},
		"two ranges": {func(row uint64) uint64 { return (row + 2500) % 5000 }, 24},
		"dense":      {func(row uint64) uint64 { return row * 3 }, 2000},
		"sparse":     {func(row uint64) uint64 { return row * 50 }, 20_200},
		"unsorted":   {func(row uint64) uint64 { return 1<<40 + row*7919%5000<<8 }, 20_200},
		"far apart":  {func(row uint64) uint64 { return row * 7919 % 5000 << 40 }, 40_200},
	} {
		packed, want := Packed{Step: 1}, make([]uint64, 5000)
		for row := range want {
			want[row] = c.id(uint64(row))
			packed.Add(want[row])
		}
		data := testkit.Must(EncodeIDs(packed.Sequence()))
		if len(data) > c.mostBytes || !slices.Equal(values(testkit.Must(ParseIDs(data, 5000))), want) {
			t.Errorf("%s: the ids differ, or %d bytes are too many", name, len(data))
		}
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestScatteredRowsTakeLittleMemory(t *testing.T) {
	const rows = 100_000
	var ids, versions Sequence
	for row := range uint64(rows) {
		ids = append(ids, Run{First: row * 7919 % rows, Rows: 1, Step: 1})
		versions = append(versions, Run{First: 1 + row%2, Rows: 1})
	}
	if bytes := allocatedBy(func() { testkit.Must(EncodeVersions(versions)) }); bytes > 40*rows {
		t.Errorf("encoding versions took %d bytes a row", bytes/rows)
	}
	encoded := testkit.Must(EncodeIDs(ids))
	var count uint64
	bytes := allocatedBy(func() { count = testkit.Must(CountIDs(encoded, rows+1)) })
	if count != rows || bytes > 16*rows {
		t.Errorf("counting gave %d ids, and took %d bytes a row", count, bytes/rows)
	}
}
