package verify

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// checkBlobs looks for the payloads of the live rows. Lance stores no checksum to compare their bytes with.
func (c *checker) checkBlobs(ctx context.Context) error {
	if !slices.ContainsFunc(c.Manifest.Fields, lancefile.IsBlobField) {
		return nil
	}
	fragments := c.Manifest.Fragments
	unreadable := make([]error, len(fragments))
	err := c.each(ctx, "blob", len(fragments), func(i int) error {
		_, err := c.CheckBlobs(ctx, fragments[i])
		switch {
		case errors.Is(err, errs.ErrUnsupported):
			unreadable[i] = err
			return nil
		case errors.Is(err, fs.ErrNotExist):
			return nil // a data or deletion file, which has been reported
		}
		return errs.At(err, "fragment %d", fragments[i].Id)
	})
	if at := slices.IndexFunc(unreadable, func(err error) bool { return err != nil }); at >= 0 {
		c.note("some blobs were not checked: %v", unreadable[at])
	}
	return err
}
