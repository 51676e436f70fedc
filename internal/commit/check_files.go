package commit

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pin"
)

// newFiles lists what the draft names and its head does not, apart from pending files.
func (d *Draft) newFiles(written bool) ([]table.StoredFile, error) {
	// Row maps count as new: they are few, and a commit is worthless without them.
	old, err := d.Before.Files(&table.History{})
	if err != nil {
		return nil, err
	}
	after := *d.After
	if !written {
		after.Indices = nil
	}
	files, err := after.Files(d.History)
	if err != nil {
		return nil, err
	}
	files = append(files, d.ownMaps...)
	if written {
		files = append(files, d.alsoNeeded()...)
	}
	known := map[string]bool{}
	for _, file := range old {
		known[file.Path] = true
	}
	for path := range d.pending {
		known[path] = true
	}
	return slices.DeleteFunc(files, func(file table.StoredFile) bool { return known[file.Path] }), nil
}

// checkFiles runs on every attempt, since a cleanup may take files that no version names yet.
func (l *loop) checkFiles(ctx context.Context, d *Draft) error {
	files, err := d.newFiles(!l.Unwritten)
	if err != nil {
		return err
	}
	if err := l.checkNotDoomed(ctx, files); err != nil {
		return err
	}
	err = parallel.Do(ctx, parallel.IOConcurrency, len(files), func(_, i int) error {
		if err := files[i].CheckSize(ctx, d.After.Store); err != nil {
			return err
		}
		if l.checked[files[i].Path] {
			return nil
		}
		return files[i].CheckFooter(ctx, d.After.Store)
	})
	if err != nil {
		return errs.At(err, "cannot commit to %s", d.After.Root)
	}
	if err := l.checkBlobs(ctx, d, files); err != nil {
		return errs.At(err, "cannot commit to %s", d.After.Root)
	}
	for _, file := range files {
		l.checked[file.Path] = true
	}
	return nil
}

// checkBlobs looks for the payloads of the fragments that have new data files, since no manifest lists a sidecar.
// It does so once: there can be so many that an attempt which looked again would always lose to other writers.
func (l *loop) checkBlobs(ctx context.Context, d *Draft, files []table.StoredFile) error {
	if !d.After.HasBlobFields() {
		return nil
	}
	unchecked := map[*pb.DataFile]bool{}
	for _, file := range files {
		unchecked[file.Data] = !l.checked[file.Path]
	}
	fragments := d.After.Manifest.Fragments
	return parallel.Do(ctx, parallel.Threads(0), len(fragments), func(_, i int) error {
		if !slices.ContainsFunc(fragments[i].Files, func(file *pb.DataFile) bool { return unchecked[file] }) {
			return nil
		}
		deleted, err := d.deletionsOf(ctx, fragments[i])
		if err != nil {
			return err
		}
		// A field that cannot be read is no obstacle: remap has not written it, and publish warns of it.
		_, err = d.After.CheckBlobs(ctx, fragments[i], deleted)
		return err
	})
}

// deletionsOf takes a fragment of the version that the draft makes.
func (d *Draft) deletionsOf(ctx context.Context, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	if fragment.DeletionFile == nil {
		return nil, nil
	}
	deleted, err := d.UnwrittenDeletions(fragment)
	if deleted != nil || err != nil {
		return deleted, err
	}
	return d.After.Deletions(ctx, fragment)
}

// checkNotDoomed must come before the look at the files: a cleanup takes its notice down after it has deleted them.
func (l *loop) checkNotDoomed(ctx context.Context, files []table.StoredFile) error {
	notices, err := pin.Leases(ctx, l.head.Table, pin.ForCleanup)
	if err != nil {
		return err
	}
	doomed := map[string]bool{}
	for _, notice := range notices {
		if notice.Expired() {
			continue
		}
		for _, path := range notice.Doomed {
			doomed[l.head.Path(path)] = true
			// A data file is lost with any of its sidecars.
			if owner, isSidecar := table.DataFileOfSidecar(path); isSidecar {
				doomed[l.head.Path(owner)] = true
			}
		}
	}
	if len(doomed) == 0 {
		return nil
	}
	for _, file := range files {
		// A notice lists a data file as data/NAME, in whichever base it lies.
		if doomed[file.Path] || file.Data != nil && doomed[l.head.Path(table.DataDir, file.Data.Path)] {
			return errs.Conflict("remap cleanup is deleting %s, which no running job had claimed", file.Path)
		}
	}
	for path := range l.written {
		if doomed[path] {
			return errs.Conflict("remap cleanup is deleting %s, since the commit's lease had expired", path)
		}
	}
	return nil
}
