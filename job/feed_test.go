package job

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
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

// keepOnlyIndex drops all others, and leaves it only the first fragment.
func (s *scene) keepOnlyIndex(name string) {
	s.forge(func(next *table.Snapshot) {
		entry := entryNamed(next, name)
		entry.FragmentBitmap = rowset.AppendSorted(nil, []uint32{next.Live.Minimum()})
		next.Indices = append(next.Indices[:0], entry)
	})
}

// sourceBytesRead reclusters all fragments but the first.
func (s *scene) sourceBytesRead(o ReclusterOptions) (int64, *ReclusterReport) {
	counting := sourceCountingStore{bytes: new(atomic.Int64)}
	for _, fragment := range s.head().Manifest.Fragments[1:] {
		o.Fragments = append(o.Fragments, uint32(fragment.Id))
		counting.names = append(counting.names, fragment.Files[0].Path)
	}
	o.CommitOptions.Table = s.root
	o.storage = counting
	report := testkit.Must(Recluster(s.Context(), o))
	return counting.bytes.Load(), report
}

func TestExtendingInAReclusterReadsNoColumnAgain(t *testing.T) {
	for _, name := range []string{"indexed13", "stable13"} {
		for route, o := range map[string]ReclusterOptions{
			"sort":              {By: []string{"key"}},
			"sort in tasks":     {By: []string{"key"}, TargetRows: 500, TaskBytes: 100 << 10, blockRows: 256},
			"keep order":        {By: []string{"key"}, KeepOrder: true, TargetRows: 2000},
			"keep order, tasks": {By: []string{"key"}, KeepOrder: true, TargetRows: 500, TaskBytes: 100 << 10},
			"compaction":        {TargetRows: 100_000},
		} {
			t.Run(fmt.Sprint(name, " ", route), func(t *testing.T) {
				left := &scene{T: t, root: testkit.CopyTable(t, name)}
				left.keepOnlyIndex("vec_idx")
				withdrawing := o
				withdrawing.Withdraw = []string{"vec_idx"}
				plain, _ := left.sourceBytesRead(withdrawing)

				s := &scene{T: t, root: testkit.CopyTable(t, name)}
				s.keepOnlyIndex("vec_idx")
				extending, report := s.sourceBytesRead(o)
				if extending > plain || len(report.Unindexed) > 0 || report.Job.Indexes[0].NewRows == 0 {
					t.Errorf("%d bytes read, and %d without extending: %+v", extending, plain, report)
				}
				t.Log(extending, plain, len(report.Job.Tasks), strings.Count(fmt.Sprint(report.Job.Tasks), "scatter-"))
				testkit.Check(s.verifyDeep().Err())
			})
		}
	}
}
