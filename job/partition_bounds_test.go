package job

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// partitionBounds also checks that they do not depend on the memory.
func partitionBounds(t *testing.T, root string) []keystats.Bounds {
	t.Helper()
	s := testkit.Must(table.Open(t.Context(), store.Local{}, root, 0))
	read := func(memory mem.Budget) []keystats.Bounds {
		reader := keystats.Reader{Snapshot: s, Threads: 2, Memory: memory}
		return testkit.Must(reader.PartitionBounds(t.Context(), "vec_idx", s.Manifest.Fragments))
	}
	ample := read(1 << 30)
	if tight := read(32 << 10); !reflect.DeepEqual(ample, tight) {
		t.Errorf("the bounds are %v with much memory, and %v with little", ample, tight)
	}
	return ample
}

func TestPartitionBoundsAgreeWithASortByIndex(t *testing.T) {
	for _, name := range []string{"indexed13", "stable13"} {
		t.Run(name, func(t *testing.T) {
			root := testkit.CopyTable(t, name)
			if first := partitionBounds(t, root)[0]; first.Sorted || len(first.Low) != 4 {
				t.Errorf("before the sort the first fragment has %v", first)
			}
			options := ReclusterOptions{CommitOptions: CommitOptions{Table: root}, ByIndex: "vec_idx", TargetRows: 300}
			testkit.Must(Recluster(t.Context(), options))
			bounds := partitionBounds(t, root)
			falls := 0
			for i, b := range bounds {
				if !b.Sorted {
					t.Errorf("fragment %d of %d is not sorted: %v", i, len(bounds), b)
				}
				if i > 0 && bytes.Compare(bounds[i-1].High, b.Low) > 0 {
					falls++
				}
			}
			if falls > 0 || len(bounds) < 2 {
				t.Errorf("%d of %d fragments overlap the one before: %v", falls, len(bounds), bounds)
			}
		})
	}
}

func TestPartitionBoundsFollowADeferredHistory(t *testing.T) {
	var results [][]keystats.Bounds
	for _, deferred := range []bool{false, true} {
		root := testkit.CopyTable(t, "indexed13")
		options := ReclusterOptions{CommitOptions: CommitOptions{Table: root}, ByIndex: "vec_idx", TargetRows: 300}
		options.KeepOrder = true
		options.Defer = deferred
		options.Fragments = []uint32{0, 1, 2} // those of one segment, since only an eager move merges or extends
		testkit.Must(Recluster(t.Context(), options))
		const unmoved = 3
		results = append(results, partitionBounds(t, root)[unmoved:])
	}
	isNarrow := func(b keystats.Bounds) bool { return bytes.Compare(b.Low, []byte{0, 0, 0, 1}) > 0 }
	if !reflect.DeepEqual(results[0], results[1]) || !slices.ContainsFunc(results[1], isNarrow) {
		t.Errorf("the bounds are %v after an eager move, and %v after a deferred one", results[0], results[1])
	}
}

func TestAFragmentOutsideTheIndexHasNoPartitionBounds(t *testing.T) {
	last := partitionBounds(t, testkit.Data("tables", "indexed13.lance"))[5]
	if last.Sorted || len(last.Low) > 0 || !bytes.Equal(last.High, []byte{0xFF}) {
		t.Errorf("got %v", last)
	}
}
