package index

import (
	"context"
	"os"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestPartitionsAreCutBySize(t *testing.T) {
	for name, c := range map[string]struct {
		sizes []int64
		want  []partitionRange
	}{
		"none":           {nil, []partitionRange{{0, 0}}},
		"all empty":      {[]int64{0, 0}, []partitionRange{{0, 0}, {0, 2}}},
		"even":           {[]int64{1, 1, 1}, []partitionRange{{0, 1}, {1, 2}, {2, 3}}},
		"uneven":         {[]int64{40, 10, 10, 10, 10}, []partitionRange{{0, 1}, {1, 5}}},
		"empty ends":     {[]int64{0, 5, 0, 5, 0}, []partitionRange{{0, 2}, {2, 5}}},
		"one very large": {[]int64{1, 100, 1}, []partitionRange{{0, 1}, {1, 1}, {1, 2}, {2, 3}}},
	} {
		var got []partitionRange
		for number := range c.want {
			got = append(got, partitionsOf(Part{Number: number, Of: len(c.want)}, c.sizes))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// partitionedRewrite rewrites segments so that address a becomes a^1, unless it dies.
type partitionedRewrite struct {
	segments []*Segment
	dies     func(address uint64) bool
	memory   mem.Budget
	// translated has every address that Translate was given.
	translated []uint64
}

func (r *partitionedRewrite) job(dir string) *Job {
	job := &Job{Output: &Output{Store: store.Local{}, Dir: dir}, Memory: r.memory, Batch: 1000}
	translate := func(_ context.Context, addresses []uint64) error {
		r.translated = append(r.translated, addresses...)
		for i, address := range addresses {
			addresses[i] = address ^ 1
			if r.dies(address) {
				addresses[i] = Dead
			}
		}
		return nil
	}
	for _, s := range r.segments {
		job.Inputs = append(job.Inputs, Input{s, translate})
	}
	return job
}

// segmentAt describes the files in a folder.
func (r *partitionedRewrite) segmentAt(dir string) *Segment {
	s := &Segment{Type: r.segments[0].Type, Store: store.Local{}, Dir: dir}
	for _, entry := range testkit.Must(os.ReadDir(dir)) {
		s.Files = append(s.Files, entry.Name())
	}
	return s
}

// writeParts does the last part first, and each with a job of its own, as other processes would.
func (r *partitionedRewrite) writeParts(t testing.TB, dir string, parts int) ([]WrittenPart, error) {
	written := make([]WrittenPart, parts)
	for number := parts - 1; number >= 0; number-- {
		scratch := &Output{Store: store.Local{}, Dir: t.TempDir()}
		note, err := RewritePart(t.Context(), r.job(dir), Part{Number: number, Of: parts}, scratch)
		if err != nil {
			return nil, err
		}
		written[number] = WrittenPart{Scratch: r.segmentAt(scratch.Dir), Note: note}
	}
	return written, nil
}

// run does the whole rewrite if parts is 0.
func (r *partitionedRewrite) run(t testing.TB, parts int) (*Segment, error) {
	r.translated = nil
	dir := t.TempDir()
	if parts == 0 {
		err := Rewrite(t.Context(), r.job(dir))
		return r.segmentAt(dir), err
	}
	written, err := r.writeParts(t, dir, parts)
	if err != nil {
		return nil, err
	}
	err = Join(t.Context(), r.job(dir), written)
	return r.segmentAt(dir), err
}

// compareWithWhole wants each number of parts to translate the same entries, and to give the same content.
func (r *partitionedRewrite) compareWithWhole(t *testing.T, content func(*testing.T, *Segment) string, parts ...int) {
	t.Helper()
	testkit.Check(Check(t.Context(), r.segments...))
	want := content(t, testkit.Must(r.run(t, 0)))
	entries := slices.Sorted(slices.Values(r.translated))
	for _, n := range parts {
		if content(t, testkit.Must(r.run(t, n))) != want {
			t.Errorf("%d parts give another segment than the whole rewrite", n)
		}
		slices.Sort(r.translated)
		if !slices.Equal(r.translated, entries) {
			t.Errorf("%d parts translate %d entries, the whole rewrite %d", n, len(r.translated), len(entries))
		}
	}
}
