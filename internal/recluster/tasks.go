package recluster

import (
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/reindex"
)

// What a task does. Its Group is a position in the plan's groups.
const (
	// opLabel writes a group's row map or one part of it, or the permutation of a small sort.
	opLabel = "label"
	// opSample takes keys from the rows of one part. No part can be labelled until all have been
	// sampled, and tasks of one stage cannot wait for each other, so scatter tasks then do that.
	opSample = "sample"
	// opScatter spills some rows by destination, or in a sort by ranges of the key.
	opScatter = "scatter"
	// opWrite writes and checks some destinations.
	opWrite = "write"
	// opJoinMap makes one row map of its parts, or one permutation of the write tasks' pieces. With a Count,
	// it makes one of that many parts of the permutation, or sections of the row map.
	opJoinMap = "join-map"
	// opCopyMapPart copies one of those to its place in the whole.
	opCopyMapPart = "copy-map-part"
	// opRemoveSpills frees some of a large group's spills, so that the commit, which runs alone, need not.
	opRemoveSpills = "remove-spills"
	// opRowIDs writes the files with the stable row ids and versions of a group's destinations.
	opRowIDs = "row-ids"
)

// samplesInParts reports whether a group is labelled in parts by ranges of a key.
func (p *Plan) samplesInParts(g Group) bool {
	return g.MapParts > 0 && (p.sorts(g) || p.labelsByRanges(g))
}

func (p *Plan) labelsByRanges(g Group) bool {
	return p.Spec.Labels == "" && !p.Spec.isCompaction() && g.Destinations > 1
}

func (g Group) writeTasks() int { return (g.Destinations + g.PerTask - 1) / g.PerTask }

// spillsPerRemoval keeps a task that removes spills shorter than one that wrote a spill.
const spillsPerRemoval = 32

func (g Group) spillRemovals() int { return (g.Scatters + spillsPerRemoval - 1) / spillsPerRemoval }

// family is the name of a group's tasks in a stage, such as "write-0".
func family(stage engine.Stage, group int) string { return fmt.Sprint(stage, "-", group) }

// partName is such as "write-0-12".
func partName(stage engine.Stage, group, part int) string {
	return fmt.Sprint(family(stage, group), "-", part)
}

func joinMapName(group int) string { return fmt.Sprint("map-", group) }

// mapStage is that of the tasks that write a group's row map.
func (p *Plan) mapStage(g Group) engine.Stage {
	if p.samplesInParts(g) {
		return engine.Scatter
	}
	return engine.Label
}

// listTasks fills in the engine's part of a plan that has its groups and its effects on indexes.
func (p *Plan) listTasks(spillsLineage bool) {
	p.Tasks = reindex.Tasks(p.Indexes, string(engine.Write))
	reindex.NeedCovers(p.Tasks, p.Indexes)
	// Index tasks read the parts of a map as they are, so that they can run beside its join. Row ids need it whole.
	joinStage := engine.Write
	if len(p.Tasks) > 0 && !spillsLineage {
		joinStage = engine.Index
	}
	destinations := 0
	for _, g := range p.Groups {
		destinations += g.Destinations
	}
	p.Tasks = append(p.Tasks, reindex.CoverTasks(p.Indexes)...)
	p.Tasks = append(p.Tasks, reindex.ReserveTasks(p.Indexes, destinations)...)
	for position, g := range p.Groups {
		p.Tasks = append(p.Tasks, p.tasksOf(position, joinStage, spillsLineage)...)
		if spillsLineage {
			p.Tasks = append(p.Tasks, engine.Task{
				Name: fmt.Sprint("rowids-", position), Stage: engine.Index, Op: opRowIDs, Group: position,
				Needs: []string{family(engine.Write, position)},
			})
		}
		if g.Base != nil {
			if p.Folders == nil {
				p.Folders = map[string]string{}
			}
			p.Folders[g.dataFolder()] = g.Base.Dir
		}
	}
	// Index tasks read the parts of a permutation, so a scheduler that goes by this list should start on those.
	isPart := func(task engine.Task) bool { return task.Op == opJoinMap && task.Count > 0 }
	parts := slices.DeleteFunc(slices.Clone(p.Tasks), func(task engine.Task) bool { return !isPart(task) })
	p.Tasks = append(parts, slices.DeleteFunc(p.Tasks, isPart)...)
	engine.SortByStage(p.Tasks)
}

func (p *Plan) tasksOf(position int, joinStage engine.Stage, spillsLineage bool) []engine.Task {
	g := p.Groups[position]
	var tasks []engine.Task
	add := func(stage engine.Stage, op string, parts int, needs ...string) {
		for part := range parts {
			tasks = append(tasks, engine.Task{
				Name: partName(stage, position, part), Stage: stage, Op: op, Group: position, Part: part, Needs: needs,
			})
		}
	}

	labels := family(engine.Label, position)
	switch {
	case g.MapParts == 0:
		tasks = append(tasks, engine.Task{Name: labels, Stage: engine.Label, Op: opLabel, Group: position})
	case p.samplesInParts(g):
		add(engine.Label, opSample, g.MapParts)
	default:
		add(engine.Label, opLabel, g.MapParts)
	}
	add(engine.Scatter, opScatter, g.Scatters, labels)

	maps := family(p.mapStage(g), position)
	writeNeeds := []string{maps}
	if spills := family(engine.Scatter, position); g.Scatters > 0 && spills != maps {
		writeNeeds = append(writeNeeds, spills)
	}
	add(engine.Write, opWrite, g.writeTasks(), writeNeeds...)

	if g.MapParts > 0 {
		join := engine.Task{Name: joinMapName(position), Stage: joinStage, Op: opJoinMap, Group: position}
		join.Needs = []string{maps}
		if p.sorts(g) {
			join.Stage = engine.Index
			join.Needs = []string{family(engine.Write, position)}
		}
		// The task that writes row ids needs the map whole, so parts would be in vain.
		if g.joinTasks() > 1 && !spillsLineage {
			join.Stage = engine.Index // the commit can do without a part that the join stage finds damaged
			tasks = append(tasks, inParts(join, g.joinTasks())...)
			tasks = append(tasks, copiesOfParts(position, g.joinTasks())...)
		} else {
			tasks = append(tasks, join)
		}
	}
	if g.MapParts > 0 && g.Scatters > 0 && (joinStage == engine.Index || p.sorts(g)) {
		for part := range g.spillRemovals() {
			tasks = append(tasks, engine.Task{
				Name: fmt.Sprint("spills-", position, "-", part), Stage: engine.Index, Op: opRemoveSpills,
				Group: position, Part: part, Needs: []string{family(engine.Write, position)}, Optional: true,
			})
		}
	}
	return tasks
}

func inParts(join engine.Task, count int) []engine.Task {
	tasks := make([]engine.Task, count)
	for part := range tasks {
		tasks[part] = join
		tasks[part].Name = joinPartName(join.Group, part)
		tasks[part].Part = part
		tasks[part].Count = count
	}
	return tasks
}

// copiesOfParts do not need the tasks of the parts, since they remove one that is damaged and the others must go on.
func copiesOfParts(group, count int) []engine.Task {
	tasks := make([]engine.Task, count)
	for part := range tasks {
		tasks[part] = engine.Task{
			Name: "join-" + joinPartName(group, part), Stage: engine.Join, Op: opCopyMapPart, Group: group, Part: part,
			Needs: []string{family(engine.Write, group)}, Optional: true,
		}
	}
	return tasks
}

func (p *Plan) isIndexTask(task engine.Task) bool {
	return reindex.IsTask(task, p.Indexes) || reindex.IsCoverTask(task, p.Indexes)
}

// hasTask reports whether a stored task is for work that the plan has.
func (p *Plan) hasTask(task engine.Task) bool {
	if p.isIndexTask(task) {
		return true
	}
	if task.Group < 0 || task.Group >= len(p.Groups) || task.Part < 0 {
		return false
	}
	g := p.Groups[task.Group]
	switch task.Op {
	case opLabel:
		return !p.samplesInParts(g) && task.Part < max(g.MapParts, 1)
	case opSample:
		return p.samplesInParts(g) && task.Part < g.MapParts
	case opScatter:
		return task.Part < g.Scatters
	case opWrite:
		return task.Part < g.writeTasks()
	case opJoinMap:
		isPart := task.Part < task.Count && task.Count <= g.MapParts
		return g.MapParts > 0 && (task.Count == 0 || isPart)
	case opCopyMapPart:
		return task.Part < g.MapParts
	case opRemoveSpills:
		return task.Part < g.spillRemovals()
	case opRowIDs:
		return true
	}
	return false
}
