package recluster

import (
	"context"
	"hash/crc32"
	"io"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// A large row map is joined by several tasks, each of which writes the labels and the counts of a section of its
// parts. From there on those files go the way of a permutation's parts, except that index tasks do not need them.

func (w *worker) wholeMapOf(state *groupState) (mapfile.Whole, error) {
	return table.WholeMap(w.mapOptions(state, table.MapSources(state.sources), state.Destinations))
}

func (w *worker) sectionOf(ctx context.Context, state *groupState, number, of int) (*mapfile.Section, error) {
	parts, err := w.loadParts(ctx, state)
	if err != nil {
		return nil, err
	}
	whole, err := w.wholeMapOf(state)
	if err != nil {
		return nil, err
	}
	return whole.Section(w.read.Store, w.locateParts(parts), number, of)
}

// joinSection writes the two files of one section, and reads them back.
func (w *worker) joinSection(ctx context.Context, state *groupState, task engine.Task) (*joinPartResult, error) {
	result := &joinPartResult{}
	section, err := w.sectionOf(ctx, state, task.Part, task.Count)
	if err != nil {
		return result, err
	}
	result.Checksum, err = w.addFile(ctx, result, ".part", section.WriteLabels)
	if err != nil {
		return result, err
	}
	result.CountsChecksum, err = w.addFile(ctx, result, ".counts", section.WriteCounts)
	if err != nil {
		return result, err
	}
	labels, err := w.read.Store.Open(ctx, w.run.Locate(result.Files[0]))
	if err != nil {
		return result, err
	}
	defer labels.Close()
	if err := section.CheckLabels(ctx, labels); err != nil {
		return result, err
	}
	return result, store.CheckPiece(ctx, w.read.Store, w.run.Locate(result.Files[1]), result.CountsChecksum)
}

// addFile writes the next file of a result, and returns its checksum.
func (w *worker) addFile(
	ctx context.Context, result *joinPartResult, suffix string, fill func(context.Context, io.Writer) (int64, error),
) (uint32, error) {
	sum := crc32.New(store.Castagnoli)
	file, err := w.writeFile(ctx, w.run.Path("map", w.newID()+suffix), func(out io.Writer) (int64, error) {
		return fill(ctx, io.MultiWriter(out, sum))
	})
	if err != nil {
		return 0, err
	}
	result.Files = append(result.Files, file)
	return sum.Sum32(), nil
}

// layOutSections returns the row map that the files of all sections make.
func (w *worker) layOutSections(ctx context.Context, state *groupState, parts joinParts) (*engine.Joined, error) {
	whole, err := w.wholeMapOf(state)
	if err != nil {
		return nil, err
	}
	labelFiles, err := w.openJoinParts(ctx, state, parts, 0)
	if err != nil {
		return nil, err
	}
	counts, err := w.openJoinParts(ctx, state, parts, 1)
	if err != nil {
		return nil, err
	}
	labels := make([]*lancefile.File, len(parts))
	err = parallel.Do(ctx, parallel.IOConcurrency, len(parts), func(_, i int) (err error) {
		// The padding of a section's file lies within its metadata.
		labels[i], err = lancefile.Open(ctx, labelFiles[i], 2*store.BlockBytes)
		return err
	})
	if err != nil {
		return nil, err
	}
	joined := &engine.Joined{Checksums: map[string]uint32{}, Unchecked: true}
	for i, part := range parts {
		joined.Checksums[labelFiles[i].Name()] = part.Checksum
		joined.Checksums[counts[i].Name()] = part.CountsChecksum
	}
	joined.Concatenation, err = whole.LayOut(ctx, labels, counts)
	return joined, w.atJoinParts(err, state)
}

// evictSection has the parts of a section forgotten, which the commit deletes.
func (w *worker) evictSection(ctx context.Context, state *groupState, number, of int) error {
	section, err := w.sectionOf(ctx, state, number, of)
	if err != nil {
		return err
	}
	for _, part := range section.Parts() {
		store.Evict(part.Path)
	}
	return nil
}
