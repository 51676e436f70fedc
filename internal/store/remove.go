package store

import (
	"context"
	"errors"
	"io/fs"
)

// Remove deletes a file, and does nothing if there is none.
func Remove(ctx context.Context, s Store, name string) error {
	return ignoreMissing(s.Delete(ctx, name))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
