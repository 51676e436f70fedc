package table

import (
	"strings"

	"github.com/rowremap/remap/internal/store"
)

// Main returns the root of the main branch, which has the tags and the list of branches for all of them, and the
// name of the snapshot's branch. The name is empty on main, and for a branch's folder that was moved out of its table.
func (s *Snapshot) Main() (root, branch string) {
	branch = s.Manifest.GetBranch()
	if branch == "" {
		return s.Root, ""
	}
	// The location as given may be relative, or lead through a link.
	absolute, _ := store.Absolute(s.Root)
	resolved, _ := store.Canonical(s.Root)
	for _, location := range []string{s.Root, absolute, resolved} {
		root, found := strings.CutSuffix(strings.TrimRight(location, "/"), "/"+BranchesDir+"/"+branch)
		if found {
			return root, branch
		}
	}
	return s.Root, ""
}
