package commit

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
)

// Finish sees each attempt's draft once its fragments are final, and before anything of it is written.
// It may change our own keys as an Edit does. An error stops the commit.
type Finish func(ctx context.Context, o Options, d *Draft, keys map[string]*string) error

// Shipment is a target's word that it has the state which a draft needs of a view.
type Shipment struct {
	View, Target string
	Version      uint64
	// Rows were read back, and Added of them were not there before.
	Rows, Added int64
}

// finish returns the keys that it has changed in the draft.
func (o Options) finish(ctx context.Context, d *Draft) (map[string]*string, error) {
	if o.Finish == nil {
		return nil, nil
	}
	keys := map[string]*string{}
	if err := o.Finish(ctx, o, d, keys); err != nil {
		return nil, err
	}
	d.After.Manifest.TableMetadata = edited(d.After, keys).Manifest.TableMetadata
	return keys, nil
}

// UnwrittenDeletions returns those of a fragment if the commit itself is to write their file, and else nil.
func (d *Draft) UnwrittenDeletions(fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	path, err := d.After.DeletionPath(fragment.Id, fragment.DeletionFile)
	if err != nil {
		return nil, err
	}
	if content, pending := d.pending[path]; pending {
		return rowset.Parse(content)
	}
	return nil, nil
}
