package job

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
)

// rivalCommits does as a stock writer would that appends no rows.
func (s *scene) rivalCommits() {
	s.forge(func(next *table.Snapshot) { next.Manifest.TransactionFile = "" })
}

// stockCleanup is a model of Lance's cleanup_old_versions(older_than=0, error_if_tagged_old_versions=False) on a
// table without branches whose files are less than 7 days old. It keeps the latest version and the tagged ones,
// deletes the files that only the others name, and then their manifests. A file that no version names stays.
func (s *scene) stockCleanup() {
	head := s.head()
	retained := map[uint64]bool{head.Version(): true}
	for _, file := range testkit.Must(filepath.Glob(filepath.Join(s.root, "_refs/tags/*.json"))) {
		var tag struct{ Version uint64 }
		testkit.Check(json.Unmarshal(testkit.Must(os.ReadFile(file)), &tag))
		retained[tag.Version] = true
	}
	var expired, manifests []string
	referenced := map[string]bool{}
	for _, version := range testkit.Must(head.Versions(s.Context())) {
		named := s.knownToStock(testkit.Must(head.At(s.Context(), version)))
		if !retained[version] {
			expired = append(expired, named...)
			manifests = append(manifests, head.ManifestPath(version))
			continue
		}
		for _, file := range named {
			referenced[file] = true
		}
	}
	for _, file := range expired {
		if !referenced[file] {
			testkit.Check(os.RemoveAll(filepath.Join(s.root, file)))
		}
	}
	for _, manifest := range manifests {
		testkit.Check(os.Remove(manifest))
	}
}

// knownToStock lists the files and folders of a version that stock cleanup looks after.
func (s *scene) knownToStock(v *table.Snapshot) (named []string) {
	if v.Manifest.TransactionFile != "" {
		named = append(named, path.Join(table.TransactionsDir, v.Manifest.TransactionFile))
	}
	for _, fragment := range v.Manifest.Fragments {
		for _, file := range fragment.Files {
			named = append(named, path.Join(table.DataDir, file.Path))
		}
		if fragment.DeletionFile != nil {
			named = append(named, v.Relative(testkit.Must(v.DeletionPath(fragment.Id, fragment.DeletionFile))))
		}
	}
	for _, entry := range v.Indices {
		named = append(named, path.Join(table.IndicesDir, table.UUIDText(entry.Uuid)))
	}
	for _, record := range testkit.Must(v.History(s.Context())).Records {
		if partition := record.GetStablePartition(); partition != nil {
			named = append(named, path.Join(table.RowMapsDir, partition.MapId))
		}
	}
	return named
}

// interop/test_cleanup.py holds pylance to the same list.
func TestModelOfStockCleanupDeletesWhatLanceDoes(t *testing.T) {
	s := &scene{T: t, root: filepath.Join(t.TempDir(), "table.lance")}
	testkit.Check(os.CopyFS(s.root, os.DirFS(testkit.Data("stock_cleanup", "table.lance"))))
	before := s.files()
	s.rivalCommits()
	s.stockCleanup()
	left := s.files()
	deleted := slices.DeleteFunc(before, func(file string) bool { return slices.Contains(left, file) })
	slices.Sort(deleted)
	want := strings.Fields(string(testkit.Must(os.ReadFile(testkit.Data("stock_cleanup", "deleted.txt")))))
	if !slices.Equal(deleted, want) {
		t.Errorf("it deletes %q, want %q", deleted, want)
	}
}
