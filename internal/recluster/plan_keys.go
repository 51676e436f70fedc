package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/pick"
)

// readKeys finds out as much about the fragments' keys as the picker's choice depends on.
func (p *planner) readKeys(ctx context.Context, fragments []pick.Fragment, options pick.Options) error {
	var ours, others []*pick.Fragment
	byID := make(map[uint32]*pick.Fragment, len(fragments))
	for i := range fragments {
		f := &fragments[i]
		byID[f.ID] = f
		switch {
		case !options.NeedsOrder(*f):
		case p.isSortedByName(*f):
			ours = append(ours, f)
		default:
			others = append(others, f)
		}
	}
	if err := p.askKeys(ctx, ours, keystats.Ends); err != nil {
		return err
	}
	if err := p.askKeys(ctx, others, keystats.IfSorted); err != nil {
		return err
	}
	var unsorted []*pick.Fragment
	for _, id := range options.NeedsBounds(fragments) {
		unsorted = append(unsorted, byID[id])
	}
	return p.askKeys(ctx, unsorted, keystats.Extremes)
}

func (p *planner) askKeys(ctx context.Context, fragments []*pick.Fragment, question keystats.Question) error {
	return p.fillKeys(fragments, func(r keystats.Reader, stored []*pb.DataFragment) ([]keystats.Bounds, error) {
		return r.Read(ctx, stored, question)
	})
}

func (p *planner) fillKeys(
	fragments []*pick.Fragment, read func(keystats.Reader, []*pb.DataFragment) ([]keystats.Bounds, error),
) error {
	if len(fragments) == 0 {
		return nil
	}
	ids := make([]uint32, len(fragments))
	for i, f := range fragments {
		ids[i] = f.ID
	}
	reader := keystats.Reader{
		Snapshot: p.Snapshot, Keys: p.keys, Curve: p.storedCurve, Threads: p.Threads, Memory: p.Memory,
	}
	bounds, err := read(reader, fragmentsOf(p.Snapshot, ids))
	if err != nil {
		return err
	}
	for i, f := range fragments {
		f.Keys = pick.Keys(bounds[i])
	}
	return nil
}

// isSortedByName reports whether a sort with this key and these targets wrote a fragment.
func (p *planner) isSortedByName(f pick.Fragment) bool {
	return clusterOf(p.Fragment(f.ID), p.sortedOrder, p.keys) != ""
}

// needsKeys reports whether the choice goes by the keys, and not by the names of files alone. A job that
// keeps the order has to look at them only where a sort has been, since that may have left fragments alone.
func (p *planner) needsKeys(fragments []pick.Fragment) bool {
	if len(p.keys) == 0 || p.Curve != "" {
		return false
	}
	return p.Sort || slices.ContainsFunc(fragments, p.isSortedByName)
}
