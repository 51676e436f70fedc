package job

import (
	"context"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// sourceCountingStore adds up the bytes that are read of some data files.
type sourceCountingStore struct {
	store.Local
	names []string
	bytes *atomic.Int64
}

func (s sourceCountingStore) Open(ctx context.Context, name string) (store.OpenFile, error) {
	file, err := s.Local.Open(ctx, name)
	if err != nil || !slices.Contains(s.names, filepath.Base(name)) {
		return file, err
	}
	return countedFile{file, s.bytes}, nil
}

type countedFile struct {
	store.OpenFile
	bytes *atomic.Int64
}

func (f countedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	f.bytes.Add(int64(len(dst)))
	return f.OpenFile.ReadRange(ctx, dst, offset)
}

// uncoverVectors leaves the vector index only the first fragment.
func (s *scene) uncoverVectors() {
	s.forge(func(next *table.Snapshot) {
		entryNamed(next, "vec_idx").FragmentBitmap = rowset.AppendSorted(nil, []uint32{next.Live.Minimum()})
	})
}

// sourceBytesRead reclusters all fragments but the first.
func (s *scene) sourceBytesRead(o ReclusterOptions) (int64, *ReclusterReport) {
	counting := sourceCountingStore{bytes: new(atomic.Int64)}
	for _, fragment := range s.head().Manifest.Fragments[1:] {
		o.Fragments = append(o.Fragments, uint32(fragment.Id))
		counting.names = append(counting.names, fragment.Files[0].Path)
	}
	o.Table = s.root
	o.storage = counting
	o.blockRows = 256
	// With less, the share of the builds could make a task open its sources for one more lane.
	o.Memory = 8 << 30
	report := testkit.Must(Recluster(s.Context(), o))
	return counting.bytes.Load(), report
}

func TestExtendingInAReclusterReadsNoColumnAgain(t *testing.T) {
	const small = 100 << 10
	for name, o := range map[string]ReclusterOptions{
		"a sort":                  {By: []string{"key"}},
		"a sort with spills":      {By: []string{"key"}, TargetRows: 500, TaskBytes: small},
		"a partition":             {By: []string{"key"}, KeepOrder: true, TargetRows: 2000},
		"a partition with spills": {By: []string{"key"}, KeepOrder: true, TargetRows: 500, TaskBytes: small},
		"a compaction":            {TargetRows: 100_000},
	} {
		t.Run(name, func(t *testing.T) {
			indexed := &scene{T: t, root: testkit.CopyTable(t, "stable13")}
			want, _ := indexed.sourceBytesRead(o)

			s := &scene{T: t, root: testkit.CopyTable(t, "stable13")}
			s.uncoverVectors()
			got, report := s.sourceBytesRead(o)
			if got != want || len(report.Unindexed) > 0 {
				t.Errorf("it reads %d bytes, and %d if all rows are indexed; it leaves %v", got, want, report.Unindexed)
			}
			testkit.Check(s.verifyDeep().Err())
		})
	}
}
