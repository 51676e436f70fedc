package recluster

import (
	"context"
	"fmt"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Base is one of a table's own data bases: a place besides its root where it keeps data files.
type Base struct {
	ID  uint32 `json:"id"`
	Dir string `json:"dir"`
}

// writableBases returns, by id, the bases whose rows stay there. Those of any other base, such
// as the original of a shallow clone, go to the root: that table's cleanup would delete our files.
func writableBases(ctx context.Context, s *table.Snapshot) (map[uint32]*Base, error) {
	bases := map[uint32]*Base{}
	for _, base := range s.OwnDataBases() {
		foreign, err := s.HoldsTable(ctx, base)
		if err != nil {
			return nil, err
		}
		if foreign {
			continue
		}
		dir, err := s.DataDirOf(&base.Id)
		if err != nil {
			return nil, err
		}
		bases[base.Id] = &Base{ID: base.Id, Dir: dir}
	}
	return bases, nil
}

// baseOf returns where a fragment's rows go, or nil for the root. Stock Lance adds later
// columns in the root, wherever the fragment was written, so its first file in a base decides.
func (p *planner) baseOf(fragment *pb.DataFragment) *Base {
	for _, file := range fragment.Files {
		if file.BaseId != nil && p.bases[*file.BaseId] != nil {
			return p.bases[*file.BaseId]
		}
	}
	return nil
}

// dataFolder stands for a group's data folder in the paths of results.
func (g Group) dataFolder() string {
	if g.Base == nil {
		return table.DataDir
	}
	return fmt.Sprint("base-", g.Base.ID)
}

// warnOfForeignBases says which rows leave their base. For a branch that is a matter of course.
func (p *planner) warnOfForeignBases() {
	left := map[uint32]bool{}
	for _, g := range p.plan.Groups {
		for _, fragment := range fragmentsOf(p.Snapshot, g.Sources) {
			for _, file := range fragment.Files {
				if file.BaseId != nil && g.Base == nil {
					left[*file.BaseId] = true
				}
			}
		}
	}
	exception := ""
	if p.HasManagedBlobs() {
		exception = ". The payloads of managed blobs stay there, so the table still needs that base"
	}
	for _, base := range p.Manifest.BasePaths {
		if left[base.Id] && p.Manifest.GetBranch() == "" {
			p.Warn(fmt.Sprintf("rows that lie in %s are written to the table's own folder, "+
				"since that base may be another table's, as in a shallow clone%s", base.Path, exception))
		}
	}
}
