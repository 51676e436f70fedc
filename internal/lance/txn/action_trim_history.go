package txn

import (
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyTrimFragReuse, footprintTrimFragReuse) }

func applyTrimFragReuse(s *state, _ *pb.TrimFragReuse) error {
	if s.History.Opaque {
		return errs.Unsupported("the history has records that are not understood, so it cannot be trimmed")
	}
	s.trim = true
	return nil
}

// A trim drops whatever is safe to drop when it lands.
func footprintTrimFragReuse(*Footprint, *pb.TrimFragReuse) {}

func (s *state) finishTrim() error {
	if !s.trim || s.History.Entry == nil {
		return nil
	}
	needed, err := s.neededSources()
	if err != nil {
		return err
	}
	// Records that stay keep their bytes.
	var kept []byte
	for rest := s.History.Content; len(rest) > 0; {
		_, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return errs.Corrupt("the history cannot be split into records")
		}
		one, err := table.ParseHistory(s.History.Entry, rest[:size])
		if err != nil {
			return err
		}
		isNeeded := func(r table.Record) bool { return needed.Contains(uint32(r.Sources[0].Id)) }
		if slices.ContainsFunc(one.Records, isNeeded) {
			kept = append(kept, rest[:size]...)
		}
		rest = rest[size:]
	}
	if len(kept) > 0 && len(kept) == len(s.History.Content) {
		return nil
	}
	return s.replaceHistory(kept, s.History.Entry.GetIndexVersion())
}

// neededSources returns the sources of the records that some segment's addresses
// may pass through, and of all records after those.
func (s *state) neededSources() (*roaring.Bitmap, error) {
	after, err := s.coverageTable()
	if err != nil {
		return nil, err
	}
	direct := map[string]*roaring.Bitmap{}
	for _, segment := range after.Segments {
		if direct[segment.Index] == nil {
			direct[segment.Index] = roaring.New()
		}
		if segment.Stored != nil {
			direct[segment.Index].Or(segment.Stored)
		}
	}
	origins := make([]*roaring.Bitmap, len(after.Segments))
	for i, segment := range after.Segments {
		origins[i] = after.Origins(cmp.Or(segment.Stored, roaring.New()))
	}
	needed, reached := roaring.New(), roaring.New()
	for _, record := range s.History.Records {
		sources := roaring.BitmapOf(table.IDs(record.Sources)...)
		destinations := roaring.BitmapOf(table.IDs(record.Destinations)...)
		keep := sources.Intersects(reached) || s.Held != nil && s.Held(record)
		for i, entry := range s.userIndices() {
			switch stored := after.Segments[i].Stored; {
			case stored == nil:
				keep = keep || record.Legacy != nil
			case record.Legacy != nil:
				// Version 0 swaps bitmaps early, so only a later build is known to hold new addresses.
				builtBefore := entry.DatasetVersion <= record.Legacy.DatasetVersion
				keep = keep || stored.Intersects(sources) || builtBefore && origins[i].Intersects(destinations)
			default:
				keep = keep || stored.Intersects(sources) && !roaring.AndNot(destinations, direct[entry.Name]).IsEmpty()
			}
		}
		if keep {
			needed.Or(sources)
			reached.Or(destinations)
		}
	}
	return needed, nil
}
