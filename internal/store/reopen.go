package store

import (
	"context"
	"errors"
	"syscall"
)

// OpenFileLimit is how many files the process may have open.
func OpenFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 256
	}
	return int(min(limit.Cur, 1<<20))
}

// Reopening returns a store for a location whose files are open only during a read, so that any number of them can
// be held at once. Those in a bucket are so anyway.
func Reopening(s Store, location string) Store {
	if IsRemote(location) {
		return s
	}
	return reopeningStore{s}
}

type reopeningStore struct{ Store }

func (s reopeningStore) Open(ctx context.Context, name string) (OpenFile, error) {
	size, err := s.Size(ctx, name)
	if err != nil {
		return nil, err
	}
	return reopenedFile{store: s.Store, name: name, size: size}, nil
}

type reopenedFile struct {
	store Store
	name  string
	size  int64
}

func (f reopenedFile) Name() string { return f.name }
func (f reopenedFile) Size() int64  { return f.size }
func (f reopenedFile) Close() error { return nil }

func (f reopenedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	file, err := f.store.Open(ctx, f.name)
	if err != nil {
		return err
	}
	err = file.ReadRange(ctx, dst, offset)
	return errors.Join(err, file.Close())
}
