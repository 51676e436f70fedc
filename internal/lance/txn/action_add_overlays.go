package txn

import (
	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
)

func init() { register(applyAddOverlays, footprintAddOverlays) }

func applyAddOverlays(s *state, a *pb.AddOverlays) error {
	fragment, err := s.fragment(a.Fragment)
	if err != nil {
		return err
	}
	for _, overlay := range a.Overlays {
		if overlay.DataFile == nil || overlay.Coverage == nil {
			return errs.Invalid("an overlay needs a data file and its coverage")
		}
		if _, err := s.fieldIDs(CommittedFields(overlay.DataFile.Fields...)); err != nil {
			return err
		}
		if _, err := overlaidRows(overlay); err != nil {
			return err
		}
		// Indexes keep their coverage: readers compare this version with a segment's.
		added := proto.CloneOf(overlay)
		added.CommittedVersion = s.Manifest.Version
		fragment.Overlays = append(fragment.Overlays, added)
	}
	return nil
}

func overlaidRows(overlays ...*pb.DataOverlayFile) (*roaring.Bitmap, error) {
	rows := roaring.New()
	for _, overlay := range overlays {
		bitmaps := overlay.GetFieldCoverage().GetOffsetBitmaps()
		if overlay.GetFieldCoverage() == nil {
			bitmaps = [][]byte{overlay.GetSharedOffsetBitmap()}
		}
		for _, stored := range bitmaps {
			offsets, err := rowset.Parse(stored)
			if err != nil {
				return nil, errs.At(err, "overlay")
			}
			rows.Or(offsets)
		}
	}
	return rows, nil
}

func footprintAddOverlays(f *Footprint, a *pb.AddOverlays) {
	for _, overlay := range a.Overlays {
		f.writeCells(a.Fragment, overlay.DataFile.GetFields())
	}
}
