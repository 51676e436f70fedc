package job

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// tableBytes is the size of the data files and segments.
func (s *scene) tableBytes() (bytes int64) {
	for _, file := range s.files() {
		if strings.HasPrefix(file, "data/") || strings.HasPrefix(file, "_indices/") {
			bytes += testkit.Must(os.Stat(filepath.Join(s.root, file))).Size()
		}
	}
	return bytes
}

func TestAQuotaCountsAllThatAMoveLeavesAndStopsItCleanly(t *testing.T) {
	onIndexed := func(edit func(*ReclusterOptions)) func(*testing.T) (*scene, ReclusterOptions) {
		return func(t *testing.T) (*scene, ReclusterOptions) {
			s := &scene{T: t, root: testkit.CopyTable(t, "indexed13")}
			o := s.byKey()
			edit(&o)
			return s, o
		}
	}
	for name, prepare := range map[string]func(*testing.T) (*scene, ReclusterOptions){
		"whole segments": onIndexed(func(*ReclusterOptions) {}),
		"parts":          onIndexed(func(o *ReclusterOptions) { o.TaskBytes = 20_000 }),
		"cut files": onIndexed(func(o *ReclusterOptions) {
			o.Fragments = []uint32{0, 1, 2}
			o.TargetBytes = 12 << 10 // so small a file is mostly metadata, which the plan does not expect
		}),
		"row ids": newSpillingScene,
	} {
		t.Run(name, func(t *testing.T) {
			s, o := prepare(t)
			before := s.tableBytes()
			o.quota = store.NewQuota(0)
			testkit.Must(Recluster(t.Context(), o))
			needed := s.tableBytes() - before
			if o.quota.Used() != needed {
				t.Fatalf("it counted %d bytes of %d", o.quota.Used(), needed)
			}

			s, o = prepare(t)
			want := s.content()
			for _, limit := range []int64{1, needed / 2, needed - needed/100} {
				o.quota = store.NewQuota(limit)
				if _, err := Recluster(t.Context(), o); !errors.Is(err, store.ErrQuota) || o.quota.Used() > limit {
					t.Fatalf("with %d of %d bytes: %v", limit, needed, err)
				}
				testkit.Must(AbortJob(t.Context(), JobOptions{CommitOptions: s.options()}))
				if s.tableBytes() != before || len(s.litter()) > 0 || !slices.Equal(s.content(), want) {
					t.Fatalf("with %d of %d bytes the table differs, or has %v", limit, needed, s.litter())
				}
			}
		})
	}
}
