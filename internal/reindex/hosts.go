package reindex

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Host is the task that builds a segment of an extension from rows that it scans anyway. Tasks divide the rows without
// regard to fragments, so such a segment may have only a part of its first and its last, and other segments the rest.
type Host struct {
	Task string `json:"task"`
	// First is the offset at which its rows start in the first fragment, and End that at which they end in the last.
	First int64 `json:"first"`
	End   int64 `json:"end"`
}

// TaskRows is the rows that a task is expected to scan, in that order.
type TaskRows struct {
	Task string
	Rows []Stretch
}

// HostedChoice is [Gap.Choice] for a job whose tasks share out the rows of those fragments. Each builds a segment
// of its own share, unless those could not be merged within memory.
func (g Gap) HostedChoice(
	s *table.Snapshot, fragments *roaring.Bitmap, taskBytes int64, tasks []TaskRows, memory mem.Budget,
) Choice {
	var hosted Choice
	isCovered := func(rows Stretch) bool { return !g.Fragments.Contains(uint32(rows.Fragment.Id)) }
	for _, task := range tasks {
		lacking := slices.DeleteFunc(slices.Clone(task.Rows), isCovered)
		if len(lacking) == 0 {
			continue
		}
		var ids []uint32
		for _, rows := range lacking {
			ids = append(ids, uint32(rows.Fragment.Id))
		}
		hosted.Covers = append(hosted.Covers, ids)
		hosted.Hosts = append(hosted.Hosts, Host{task.Task, lacking[0].First, lacking[len(lacking)-1].End})
	}
	// What a build needs is enough to merge its runs.
	mostMerged := min(memory.For(mem.IndexFiles).Count(g.least.Bytes())*index.MostMergedRuns, mostBuiltSegments)
	// No task has a fragment without rows.
	hasAll := coveredBy(hosted).Equals(roaring.And(g.Fragments, fragments))
	if g.Obstacle != nil || g.summarizes || !hasAll || int64(len(hosted.Hosts)) > mostMerged {
		return g.Choice(s, fragments, taskBytes)
	}
	return hosted
}

// giveToHost narrows a build to the rows of its host. It takes the fragments in the order of the plan.
func (c *Carry) giveToHost(task *SegmentTask, fragments []uint32, host Host) error {
	b := task.build
	b.host = &host
	b.checkedOnceMerged = true
	b.stretches = nil
	b.rows = 0
	for i, id := range fragments {
		fragment := c.Head.Fragment(id)
		rows := Stretch{Fragment: fragment, End: int64(fragment.PhysicalRows)}
		if i == 0 {
			rows.First = host.First
		}
		if i == len(fragments)-1 {
			rows.End = host.End
		}
		if rows.First < 0 || rows.First >= rows.End || rows.End > int64(fragment.PhysicalRows) {
			return errs.Corrupt("the plan extends it over rows that fragment %d does not have", id)
		}
		b.stretches = append(b.stretches, rows)
		b.rows += rows.End - rows.First
	}
	b.bytes = c.estimateBuild(task)
	return nil
}
