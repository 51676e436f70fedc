package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// linker is a Store that may give a file a second name.
type linker interface {
	link(from, to string, size int64) (bool, error)
}

// Link gives a local file of that size a second name, which is durable after [SyncLinks].
// It reports false where that cannot be done, as between two file systems.
//
// The file's time becomes the present, under both names. Stock cleanup deletes an old file that no version
// refers to, and spares only a recent one.
func Link(s Store, from, to string, size int64) (bool, error) {
	local, ok := s.(linker)
	if !ok || IsRemote(from) || IsRemote(to) {
		return false, nil
	}
	return local.link(from, to, size)
}

func (*Router) link(from, to string, size int64) (bool, error) { return Local{}.link(from, to, size) }

func (Local) link(from, to string, size int64) (bool, error) {
	source, err := LocalPath(from)
	if err != nil {
		return false, err
	}
	target, err := LocalPath(to)
	if err != nil {
		return false, err
	}
	info, err := os.Lstat(source)
	if err != nil {
		return false, err
	}
	// A second name for a symbolic link could lead elsewhere.
	if !info.Mode().IsRegular() || info.Size() != size {
		return false, nil
	}
	if err := makeDurableFolder(filepath.Dir(target)); err != nil {
		return false, err
	}
	// The time comes first, so that no cleanup sees the new name with the old one.
	touched := os.Chtimes(source, time.Time{}, time.Now()) == nil
	return touched && os.Link(source, target) == nil, nil
}

// SyncLinks makes the names that [Link] has added to a folder durable.
func SyncLinks(dir string) error {
	path, err := LocalPath(dir)
	if err != nil {
		return err
	}
	return syncFolder(path)
}

// CopyInBucket has the service copy an object of that size.
// It reports false if the two are not in one bucket, or if the service refuses.
func CopyInBucket(ctx context.Context, s Store, from, to string, size int64) (bool, error) {
	r, ok := s.(*Router)
	if !ok || !IsRemote(to) || size == 0 {
		return false, nil
	}
	target, err := r.locate(ctx, to)
	if err != nil {
		return false, err
	}
	pieces := []piece{{name: from, size: size}}
	sources, inBucket := target.sourcesOf(pieces)
	if !inBucket {
		return false, nil
	}
	stored, err := r.Size(ctx, from)
	if err != nil || stored != size {
		return false, err
	}

	if composer, ok := target.connection.Bucket.(Composer); ok {
		err = target.compose(ctx, composer, pieces, sources)
	} else {
		err = target.copyWhole(ctx, sources[0])
	}
	if errors.Is(err, fs.ErrExist) {
		return false, err
	}
	if err != nil {
		return false, ctx.Err()
	}
	return true, nil
}

// copyWhole also takes a small source, since the last part may have any size.
func (o object) copyWhole(ctx context.Context, source Object) error {
	d, err := o.create(ctx, Exclusive)
	if err != nil {
		return err
	}
	defer d.Abort()
	d.startCopies(source, Range{Size: source.Size})
	return d.Commit()
}
