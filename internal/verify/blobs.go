package verify

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// checkBlobs looks for the payloads of the live rows. Lance stores no checksum to compare their bytes with.
func (c *checker) checkBlobs(ctx context.Context) error {
	if !c.HasBlobFields() {
		return nil
	}
	fragments := c.Manifest.Fragments
	unreadable := make([][]string, len(fragments))
	err := c.each(ctx, "blob", len(fragments), func(i int) (err error) {
		unreadable[i], err = c.checkBlobsOf(ctx, fragments[i])
		if errors.Is(err, fs.ErrNotExist) {
			return nil // a data or deletion file, which has been reported
		}
		return errs.At(err, "fragment %d", fragments[i].Id)
	})
	if reasons := slices.Concat(unreadable...); len(reasons) > 0 {
		c.note("some blobs were not checked: %s", reasons[0])
	}
	return err
}

func (c *checker) checkBlobsOf(ctx context.Context, fragment *pb.DataFragment) (unreadable []string, err error) {
	deleted, err := c.Deletions(ctx, fragment)
	if err != nil {
		return nil, err
	}
	return c.CheckBlobs(ctx, fragment, deleted)
}
