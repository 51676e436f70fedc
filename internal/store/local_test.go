package store_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestOnlyTheFirstExclusiveDraftLands(t *testing.T) {
	for mode, want := range map[store.Mode]string{store.Exclusive: "first", store.Replace: "second"} {
		path := filepath.Join(t.TempDir(), "new folder", "file")
		draft := func(content string) store.Draft {
			d := testkit.Must(store.Local{}.Create(t.Context(), path, mode))
			testkit.Must(d.Write([]byte(content)))
			return d
		}
		first, second, abandoned := draft("first"), draft("second"), draft("abandoned")
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("before a commit: %v", err)
		}
		testkit.Check(first.Commit())
		if err := second.Commit(); errors.Is(err, fs.ErrExist) != (mode == store.Exclusive) {
			t.Errorf("the second commit gave %v", err)
		}
		abandoned.Abort()
		if got := string(testkit.Must(os.ReadFile(path))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if left := testkit.Must(os.ReadDir(filepath.Dir(path))); len(left) != 1 {
			t.Errorf("left behind: %v", left)
		}
	}
}
