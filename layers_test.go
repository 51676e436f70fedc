package remap_test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages from the top down. Each may import only those below it.
var layers = []string{
	"bench", "interop/parity", "interop/codec", "cmd/remap", "cmd/rowmapgen",
	"internal/cli", "cloud", "internal/testkit", "job",
	"internal/maintain", "internal/recluster", "internal/pick", "internal/keystats", "internal/keyrange",
	"internal/view", "internal/view/aggregate",
	"internal/userio/export",
	"internal/match",
	"internal/adopt", "internal/verify", "internal/rewrite", "internal/reindex", "internal/engine",
	"internal/cleanup",
	"internal/userio/labels", "internal/userio/synthetic", "internal/commit", "internal/pin",
	"internal/lance/txn", "internal/lance/table",
	"internal/lance/index", "internal/lance/index/posting", "internal/lance/index/fst", "internal/lance/index/jsonb",
	"internal/lance/index/nearest",
	"coverage", "sweep", "rowmap", "internal/permfile", "internal/mapfile",
	"internal/lance/lancefile",
	"internal/sorting", "internal/array",
	"internal/lance/fsst", "counts", "internal/countsfmt", "simd",
	"internal/userio/numfile", "internal/lance/rowids", "internal/lance/rowset", "internal/store", "internal/lance/pb",
	"internal/depth", "internal/naming", "internal/parallel", "internal/mem", "internal/errs",
}

func TestImportsPointDown(t *testing.T) {
	err := filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		skipped := slices.Contains([]string{"build", "testdata", "tools"}, entry.Name())
		if skipped || strings.ContainsAny(entry.Name()[:1], "._") {
			return fs.SkipDir
		}
		pkg, _ := build.ImportDir(dir, 0)
		level := slices.Index(layers, filepath.ToSlash(dir))
		if len(pkg.GoFiles) > 0 && level < 0 {
			t.Errorf("%s is in no layer", dir)
		}
		for _, path := range pkg.Imports {
			ours, ok := strings.CutPrefix(path, "github.com/rowremap/remap/")
			if ok && slices.Index(layers, ours) <= level {
				t.Errorf("%s imports %s, which is not below it", dir, ours)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
