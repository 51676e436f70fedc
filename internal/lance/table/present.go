package table

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/sweep"
)

// Present says what has become of rows by a snapshot's version, apart from the
// moves in its history. It may be shared between goroutines.
type Present struct {
	snapshot *Snapshot
	from     uint64
	// before holds the fragments of version from, or is nil if that is unknown.
	before *roaring.Bitmap

	mu      sync.Mutex
	fates   map[uint32]*fate
	removed map[uint32]error // why a fragment's rows cannot be followed; nil if they were deleted
	gapless bool             // all versions from the start were there to be read
}

// fate is what happened to the rows of one fragment.
type fate struct {
	id      uint32
	deleted []uint64 // a bit per row, up to the last deleted one
	allGone bool
}

// Since returns the records that addresses of a version pass through. Version 0 is any.
func (s *Snapshot) Since(ctx context.Context, from uint64) (*Present, []Record, error) {
	if from > s.Version() {
		return nil, nil, errs.Invalid("%s has no version %d: its latest is %d", s.Root, from, s.Version())
	}
	history, err := s.History(ctx)
	if err != nil {
		return nil, nil, err
	}
	records, err := s.AllRecords(ctx, history)
	p := &Present{snapshot: s, from: from, fates: map[uint32]*fate{}}
	if from == 0 || err != nil {
		return p, records, err
	}
	earlier, err := s.At(ctx, from)
	if errors.Is(err, fs.ErrNotExist) {
		return p, records, nil
	} else if err != nil {
		return nil, nil, err
	}
	p.before = earlier.Live
	return p, Downstream(records, earlier.Live), nil
}

// Follow returns the records that the rows of some fragments of a version have passed through.
// It refuses if any of them left for a place that no record gives.
func (s *Snapshot) Follow(ctx context.Context, from uint64, fragments *roaring.Bitmap) ([]Record, error) {
	p, records, err := s.Since(ctx, from)
	if err != nil {
		return nil, err
	}
	records = Downstream(records, fragments)
	ends := fragments.Clone()
	for _, record := range records {
		ends.AndNot(roaring.BitmapOf(IDs(record.Sources)...))
		for _, destination := range record.Destinations {
			if destination.PhysicalRows > 0 {
				ends.Add(uint32(destination.Id))
			}
		}
	}
	for id := range roaring.Values(roaring.AndNot(ends, s.Live)) {
		if err := p.explainAbsence(ctx, &fate{id: id}); err != nil {
			return nil, errs.At(err, "the history since version %d is gone", from)
		}
	}
	return records, nil
}

// Filter replaces the addresses of deleted rows with sweep.Deleted. It refuses an
// address in a fragment that is gone, unless its rows were deleted.
func (p *Present) Filter(ctx context.Context, addresses []uint64) error {
	var recent [1024]*fate
	for i, address := range addresses {
		if address == sweep.Deleted {
			continue
		}
		id, offset := sweep.Split(address)
		f := &recent[id%uint32(len(recent))]
		if *f == nil || (*f).id != id {
			var err error
			if *f, err = p.fateOf(ctx, id, addresses[i:]); err != nil {
				return err
			}
		}
		word, deleted := int(offset>>6), (*f).deleted
		if (*f).allGone || word < len(deleted) && deleted[word]>>(offset&63)&1 == 1 {
			addresses[i] = sweep.Deleted
		}
	}
	return nil
}

// fateOf also takes the addresses that come next, whose deletion files are read along with the fragment's.
func (p *Present) fateOf(ctx context.Context, id uint32, next []uint64) (*fate, error) {
	f := &fate{id: id}
	if uint64(id) >= p.snapshot.NextFragmentID() {
		return f, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := p.fates[id]; known != nil {
		return known, nil
	}
	if p.snapshot.Fragment(id) != nil {
		err := p.readDeletions(ctx, next)
		return p.fates[id], err
	} else if err := p.explainAbsence(ctx, f); err != nil {
		return nil, err
	}
	p.fates[id] = f
	return f, nil
}

func (p *Present) readDeletions(ctx context.Context, addresses []uint64) error {
	unknown, previous := roaring.New(), sweep.Deleted
	for _, address := range addresses {
		if id := uint32(address >> 32); address != sweep.Deleted && address>>32 != previous && p.fates[id] == nil {
			unknown.Add(id)
		}
		previous = address >> 32
	}
	fragments := p.snapshot.FragmentsIn(unknown)
	return p.snapshot.EachDeletions(ctx, fragments, func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		p.fates[uint32(fragment.Id)] = &fate{id: uint32(fragment.Id), deleted: deleted.ToDense()}
		return nil
	})
}

func (p *Present) explainAbsence(ctx context.Context, f *fate) error {
	if p.removed == nil {
		if err := p.findRemovals(ctx); err != nil {
			return err
		}
	}
	cause, seen := p.removed[f.id]
	switch {
	case seen:
		f.allGone = cause == nil
		return cause
	case p.before != nil && p.gapless:
		return errs.Invalid("fragment %d is not in version %d of %s, nor in any later one",
			f.id, p.from, p.snapshot.Root)
	case !p.gapless:
		return errs.Unsupported(
			"fragment %d of %s is gone, and neither a record nor a remaining version says where its rows went",
			f.id, p.snapshot.Root)
	}
	return nil // an id that was reserved and never used
}

// findRemovals reads every version since the start, which only addresses in
// fragments that left no record make necessary.
func (p *Present) findRemovals(ctx context.Context) error {
	versions, err := p.snapshot.Versions(ctx)
	if err != nil {
		return err
	}
	removed := map[uint32]error{}
	previous := &Snapshot{Live: roaring.New(), Manifest: &pb.Manifest{Version: max(p.from, 1) - 1}}
	p.gapless = true
	for _, version := range versions {
		if version < p.from || version > p.snapshot.Version() {
			continue
		}
		next, err := p.snapshot.At(ctx, version)
		if errors.Is(err, fs.ErrNotExist) {
			continue // cleaned up just now
		} else if err != nil {
			return err
		}
		adjacent := version == previous.Version()+1
		p.gapless = p.gapless && adjacent
		if gone := roaring.AndNot(previous.Live, next.Live); !gone.IsEmpty() {
			transaction, err := next.Transaction(ctx)
			if err != nil {
				return err
			}
			for id := range roaring.Values(gone) {
				removed[id] = nil
				if !adjacent || !deletesRowsOf(transaction, id) {
					removed[id] = errs.Unsupported(
						"fragment %d of %s was replaced in or before version %d, "+
							"and no record says where its rows went",
						id, next.Root, version)
				}
			}
		}
		previous = next
	}
	p.removed = removed
	return nil
}

// deletesRowsOf reports whether a commit that removed a fragment ended its rows.
// An update does: it writes new rows in their place.
func deletesRowsOf(transaction *pb.Transaction, id uint32) bool {
	switch transaction.GetOperation().(type) {
	case *pb.Transaction_Delete, *pb.Transaction_Update, *pb.Transaction_Overwrite:
		return true
	}
	for _, step := range transaction.GetCompositeOperation().GetSteps() {
		for _, action := range step.Actions {
			if remove := action.GetRemoveFragment(); remove != nil && remove.Fragment.GetCommitted() == uint64(id) {
				return !remove.DataUnchanged
			}
		}
	}
	return false
}
