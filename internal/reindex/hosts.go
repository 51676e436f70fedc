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

// Hosting is the tasks of a job that share out the rows of its sources.
type Hosting struct {
	Tasks []TaskRows
	// Memory is that of a process, and BuildMemory what a task is expected to have for the build of one index.
	Memory, BuildMemory mem.Budget
}

// Each segment has files to make durable and a result to record. Reading a column again costs less than many of those.
const (
	// fewHosts may each have any number of rows. That many tasks spill a group that is below the size of a task.
	fewHosts = 8
	// leastHostBytes is the entries that each of more hosts must have on average.
	leastHostBytes = 24 << 20
	// leastCutMemory is the least BuildMemory for a host whose entries do not all fit.
	leastCutMemory = 8 << 20
)

// HostedChoice is [Gap.Choice] for a job whose tasks build the segments of their own rows, where that pays.
func (g Gap) HostedChoice(s *table.Snapshot, fragments *roaring.Bitmap, taskBytes int64, h Hosting) Choice {
	hosted := g.hostedBy(h)
	// No task has a fragment without rows.
	hasAll := coveredBy(hosted).Equals(roaring.And(g.Fragments, fragments))
	if g.Obstacle != nil || g.summarizes || !hasAll {
		return g.Choice(s, fragments, taskBytes)
	}
	return hosted
}

// hostedBy returns a choice without segments if hosting does not pay, or they could not be merged within memory.
//
// A host whose entries do not fit gets several segments that do. One segment would be merged from runs, and so
// written once more than the same entries are by a task that has all of its memory for them.
func (g Gap) hostedBy(h Hosting) Choice {
	hosts := g.lackingIn(h.Tasks)
	count := int64(len(hosts))
	var allRows, mostRows int64
	for _, host := range hosts {
		allRows += rowsIn(host.Rows)
		mostRows = max(mostRows, rowsIn(host.Rows))
	}
	// What a build needs is enough to merge its runs.
	mostMerged := min(h.Memory.For(mem.IndexFiles).Count(g.least.Bytes())*index.MostMergedRuns, mostBuiltSegments)
	// A task gives a build at least what it needs, and runs beside fewer others for that.
	fitting := max(max(h.BuildMemory-g.least, g.least).Count(g.entryBytes), 1)
	manySmall := count > fewHosts && allRows*g.entryBytes < count*leastHostBytes
	cramped := mostRows > fitting && h.BuildMemory < leastCutMemory
	if count > mostMerged || manySmall || cramped {
		return Choice{}
	}

	var hosted Choice
	for _, host := range hosts {
		segments := min((rowsIn(host.Rows)-1)/fitting+1, mostMerged/count)
		for _, rows := range cutEvenly(host.Rows, segments) {
			var ids []uint32
			for _, stretch := range rows {
				ids = append(ids, uint32(stretch.Fragment.Id))
			}
			hosted.Covers = append(hosted.Covers, ids)
			hosted.Hosts = append(hosted.Hosts, Host{host.Task, rows[0].First, rows[len(rows)-1].End})
		}
	}
	return hosted
}

// lackingIn returns the tasks that have rows of the gap, with only those.
func (g Gap) lackingIn(tasks []TaskRows) []TaskRows {
	var hosts []TaskRows
	isCovered := func(rows Stretch) bool { return !g.Fragments.Contains(uint32(rows.Fragment.Id)) }
	for _, task := range tasks {
		if lacking := slices.DeleteFunc(slices.Clone(task.Rows), isCovered); len(lacking) > 0 {
			hosts = append(hosts, TaskRows{task.Task, lacking})
		}
	}
	return hosts
}

func rowsIn(stretches []Stretch) (rows int64) {
	for _, s := range stretches {
		rows += s.End - s.First
	}
	return rows
}

// cutEvenly returns at most that many parts of some rows, none of which is empty.
func cutEvenly(stretches []Stretch, parts int64) [][]Stretch {
	perPart := (rowsIn(stretches)-1)/parts + 1
	var cut [][]Stretch
	var room int64
	for _, left := range stretches {
		for left.First < left.End {
			if room == 0 {
				cut = append(cut, nil)
				room = perPart
			}
			end := min(left.End, left.First+room)
			cut[len(cut)-1] = append(cut[len(cut)-1], Stretch{left.Fragment, left.First, end})
			room -= end - left.First
			left.First = end
		}
	}
	return cut
}

// giveToHost narrows a build to the rows of its host. It takes the fragments in the order of the plan.
func (c *Carry) giveToHost(task *SegmentTask, fragments []uint32, host Host) error {
	// The builds of all indexes hold their models at once, in each task that runs.
	task.reopenInputs()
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
