package index

import "context"

func rewriteBTree(ctx context.Context, job *Job) error {
	var trees []*btree
	var sources []*btreeSource
	for _, input := range job.Inputs {
		b, err := openBTree(ctx, input.Segment)
		if err != nil {
			return err
		}
		defer b.close()
		trees = append(trees, b)
		sources = append(sources, newBTreeSource(b, input, job, Whole))
	}
	old := trees[0]
	var pages *btreeWriter
	keptValues := false
	err := job.Output.write(ctx, btreeEntries, job.Output.Version, old.entries[0], func(out *newFile) (err error) {
		pages, err = newBTreeWriter(ctx, out, job, old)
		switch {
		case err != nil:
			return err
		case len(sources) > 1:
			return mergeBTrees(ctx, sources, pages)
		case old.plainName && !old.lookup.retyped && old.entries[0].Version == job.Output.Version:
			keptValues, err = rewriteKeepingValues(ctx, old, sources[0], pages)
			return err
		}
		return sources[0].writeTo(ctx, pages)
	})
	if err != nil {
		return err
	}
	if keptValues {
		return job.Output.copy(ctx, btreeLookup, job.Inputs[0].Segment, btreeLookup)
	}
	return pages.writeLookup(ctx, job.Output, old, nil)
}

// rewriteKeepingValues copies the pages of values if no entry is dropped, and reports whether it did.
func rewriteKeepingValues(ctx context.Context, old *btree, source *btreeSource, pages *btreeWriter) (bool, error) {
	allLive, err := source.writeIDsWhileAllLive(ctx, pages)
	if err != nil {
		return false, err
	}
	if !allLive {
		return false, source.writeTo(ctx, pages)
	}
	if err := pages.writeIDs(); err != nil {
		return false, err
	}
	return true, pages.out.CopyColumn(ctx, btreeValuesColumn, old.entries[0].File)
}
