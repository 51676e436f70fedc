package reindex

import (
	"context"
	"path"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

// segmentResult is a segment that was written whole.
type segmentResult struct {
	engine.Output
	Segment *NewSegment `json:"segment"`
}

// segmentWork is what is left to do for one segment, and the segment once there is none.
type segmentWork struct {
	task *SegmentTask
	// resultName is for a segment that is written whole, and parted is set for one that is not.
	resultName string
	parted     *partedSegment
	// missing has the pieces that no earlier attempt has written.
	missing []piece
	written *NewSegment
}

// writeSegments returns the segments of some tasks. It writes and joins what no earlier attempt has.
func writeSegments(
	ctx context.Context, run *engine.Run, carry *Carry, tasks []*SegmentTask,
) (map[*SegmentTask]NewSegment, error) {
	WarnOfRanges(run.Kind, run.Options.Warn)
	made := map[*SegmentTask]NewSegment{}
	for len(tasks) > 0 {
		works, err := finishSegments(ctx, run, carry, tasks)
		if err != nil {
			return nil, err
		}
		tasks = nil
		for _, work := range works {
			if carry.Outdated(work.task, work.written) {
				// A worker that had planned on an earlier version finished first.
				tasks = append(tasks, work.task)
				continue
			}
			segment, fits := work.task.Fit(work.written)
			if !fits {
				return nil, errs.Corrupt("%s does not fit the plan; remap job abort removes the job",
					run.ResultPath(work.resultName))
			}
			made[work.task] = segment
		}
	}
	return made, nil
}

func finishSegments(ctx context.Context, run *engine.Run, carry *Carry, tasks []*SegmentTask) ([]*segmentWork, error) {
	works := make([]*segmentWork, len(tasks))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) (err error) {
		works[i], err = findWhole(ctx, run, carry, tasks[i])
		if err != nil || len(works[i].missing) == 0 {
			return err
		}
		return works[i].findParts(ctx, run, carry)
	})
	if err != nil {
		return nil, err
	}
	if err := writeMissing(ctx, run, carry, works); err != nil {
		return nil, err
	}
	if err := replaceDamagedParts(ctx, run, carry, works); err != nil {
		return nil, err
	}
	return works, joinParts(ctx, run, carry, works)
}

// findWhole passes over outdated segments. A result is never replaced, so the
// successor of such a segment is named after it, and all workers find the same one.
func findWhole(ctx context.Context, run *engine.Run, carry *Carry, task *SegmentTask) (*segmentWork, error) {
	first := "segment-" + carry.Key(task)
	for name := first; ; {
		found := &segmentResult{}
		recorded, err := run.Load(ctx, name, found)
		if err != nil {
			return nil, err
		}
		if !recorded {
			whole := piece{task: task, part: index.Whole}
			return &segmentWork{task: task, resultName: name, missing: []piece{whole}}, nil
		}
		if !carry.Outdated(task, found.Segment) {
			return &segmentWork{task: task, resultName: name, written: found.Segment}, nil
		}
		next := first + "-after-" + found.Segment.UUID.String()
		if next == name {
			return nil, errs.Corrupt("%s follows itself; remap job abort removes the job", run.ResultPath(name))
		}
		name = next
	}
}

// findParts goes on in parts if any has been written, or if only parts fit the memory.
// Otherwise the segment is left to be written whole, which spares the join.
func (w *segmentWork) findParts(ctx context.Context, run *engine.Run, carry *Carry) error {
	pieces, err := w.task.cut(ctx, splitOf(run, w.task.Index()))
	if err != nil || len(pieces) == 1 {
		return err
	}
	parted := newPartedSegment(run, carry, pieces[0])
	joined, err := parted.load(ctx, parted.joinName())
	if err != nil {
		return err
	}
	if joined != nil {
		segment, err := parted.complete(ctx, joined.files)
		w.written = &segment
		w.missing = nil
		return err
	}

	parts, err := parted.loadParts(ctx)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(pieces, func(p piece) bool { return parts[p.part.Number] != nil })
	if len(missing) == len(parts) {
		least, err := carry.leastMemory(ctx, w.task, 1)
		if err != nil || least <= carry.filesMemory(ResourcesOf(run)) {
			return err
		}
	}
	w.parted = parted
	w.missing = missing
	return nil
}

// splitOf returns how a job's plan cuts the segments of an index.
func splitOf(run *engine.Run, name string) Split {
	for _, effect := range effectsIn(run.Kind) {
		if effect.Name == name {
			return effect.Split
		}
	}
	return Split{}
}

// writePieces writes those that no earlier attempt has, and joins none.
func writePieces(ctx context.Context, run *engine.Run, carry *Carry, pieces []piece) error {
	var works []*segmentWork
	for _, ofSegment := range bySegment(pieces) {
		work, err := findPieces(ctx, run, carry, ofSegment)
		if err != nil {
			return err
		}
		works = append(works, work)
	}
	return writeMissing(ctx, run, carry, works)
}

// findPieces takes pieces of one segment.
func findPieces(ctx context.Context, run *engine.Run, carry *Carry, pieces []piece) (*segmentWork, error) {
	work, err := findWhole(ctx, run, carry, pieces[0].task)
	if err != nil || len(work.missing) == 0 || pieces[0].isWhole() {
		return work, err
	}
	work.parted = newPartedSegment(run, carry, pieces[0])
	work.missing = nil
	var mu sync.Mutex
	return work, parallel.Do(ctx, parallel.IOConcurrency, len(pieces), func(_, i int) error {
		found, err := work.parted.load(ctx, work.parted.partName(pieces[i].part.Number))
		if err != nil || found != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		work.missing = append(work.missing, pieces[i])
		return nil
	})
}

func writeMissing(ctx context.Context, run *engine.Run, carry *Carry, works []*segmentWork) error {
	var pieces []piece
	workOf := map[*SegmentTask]*segmentWork{}
	for _, work := range works {
		pieces = append(pieces, work.missing...)
		workOf[work.task] = work
	}
	if len(pieces) == 0 {
		return nil
	}
	err := carry.eachPiece(ctx, ResourcesOf(run), pieces, func(w *writer, p piece) error {
		work := workOf[p.task]
		if !p.isWhole() {
			return work.parted.writePart(ctx, w, p.part)
		}
		segment, err := w.writeWhole(ctx, p.task, run.Mark().NewID())
		if err != nil {
			return err
		}
		return work.record(ctx, run, segment)
	})
	if err != nil && slices.ContainsFunc(pieces, func(p piece) bool { return !p.isWhole() }) {
		run.CleanIfEnded(ctx)
	}
	return err
}

// record takes a segment that was written whole. That of another attempt counts if it was first.
func (w *segmentWork) record(ctx context.Context, run *engine.Run, segment NewSegment) error {
	result := &segmentResult{Segment: &segment}
	result.Files = resultFiles(path.Join(table.IndicesDir, segment.UUID.String()), segment.Files)
	if err := run.Record(ctx, w.resultName, result); err != nil {
		return err
	}
	w.written = result.Segment
	return nil
}

func joinParts(ctx context.Context, run *engine.Run, carry *Carry, works []*segmentWork) error {
	works = slices.DeleteFunc(slices.Clone(works), func(work *segmentWork) bool { return work.parted == nil })
	if len(works) == 0 {
		return nil
	}
	var pieces []piece
	for _, work := range works {
		pieces = append(pieces, piece{task: work.task, part: index.Whole})
	}
	w := carry.newWriter(ctx, ResourcesOf(run), pieces, min(run.Threads, len(works)))
	defer w.close()
	err := parallel.Do(ctx, w.workers, len(works), func(_, i int) error {
		segment, err := works[i].parted.join(ctx, w)
		works[i].written = &segment
		return errs.At(err, "index %q", works[i].task.Index())
	})
	if err != nil {
		run.CleanIfEnded(ctx)
	}
	return err
}
