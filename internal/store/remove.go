package store

import (
	"context"
	"errors"
	"io/fs"
)

// Remove deletes a file, and does nothing if there is none.
func Remove(ctx context.Context, s Store, name string) error {
	if err := s.Delete(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
