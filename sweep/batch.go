package sweep

import (
	"cmp"
	"context"
	"slices"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/simd"
)

// Costs, in the time it takes to sweep one row.
const (
	routeCost = 8 // per address that goes through its block
	// A table is built once the work without it has cost this many full sweeps.
	tableCost = 2
)

// rankLimit is the most addresses in a block for which ranking beats sweeping.
var rankLimit = func() int {
	if simd.Kernels() == "go" {
		return 16
	}
	return 48
}()

func (s *stage) batch(ctx context.Context, dst, src []uint64) error {
	table := s.dense.Load()
	if table == nil && len(src) > 0 && s.spent.Load()+routeCost*uint64(len(src)) >= tableCost*s.rows {
		var err error
		if table, err = s.denseTable(ctx); err != nil {
			return err
		}
	}
	if table != nil {
		return s.batchDense(ctx, table, dst, src)
	}
	// Sorting by block takes eight bytes per address.
	for most := int(min(max(s.memory/8, 1<<16), 1<<31)); len(src) > 0; {
		n := min(len(src), most)
		if err := s.batchByBlock(ctx, dst[:n], src[:n]); err != nil {
			return err
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}

// batchByBlock decodes each touched block once.
func (s *stage) batchByBlock(ctx context.Context, dst, src []uint64) error {
	caller := s.worker()
	defer s.workers.Put(caller)
	// Until its turn, dst holds an address's block of the stage and its place there.
	routed := cast.Sized(caller.routed, len(src))[:0]
	for i, address := range src {
		fragment, offset := Split(address)
		from := s.sources.find(fragment)
		if from == nil {
			dst[i] = address
			continue
		}
		if offset >= from.rows {
			return pastEnd(address, from.rows)
		}
		block, at := from.locate(offset)
		dst[i] = uint64(from.part.firstBlock+block)<<placeBits | uint64(at)
		routed = append(routed, uint32(i))
	}
	caller.routed = routed
	groups := s.groupByBlock(caller, dst)
	s.spent.Add(routeCost * uint64(len(routed)))
	return s.each(ctx, len(groups), func(w *worker, i int) error { return s.translateGroup(ctx, w, dst, groups[i]) })
}

// placeBits holds any place in a block; see counts.MaxBlockRows.
const placeBits = 22

// groupByBlock returns, for each touched block, the indices into places that lie in it.
func (s *stage) groupByBlock(w *worker, places []uint64) (groups [][]uint32) {
	blockOf := func(i uint32) uint64 { return places[i] >> placeBits }
	if len(w.routed) < s.blocks/16 {
		slices.SortFunc(w.routed, func(a, b uint32) int { return cmp.Compare(blockOf(a), blockOf(b)) })
		start := 0
		for end, i := range w.routed {
			if end+1 == len(w.routed) || blockOf(w.routed[end+1]) != blockOf(i) {
				groups, start = append(groups, w.routed[start:end+1]), end+1
			}
		}
		return groups
	}
	next := make([]uint32, s.blocks)
	for _, i := range w.routed {
		next[blockOf(i)]++
	}
	w.order = cast.Sized(w.order, len(w.routed))
	var start uint32
	for block, size := range next {
		if size > 0 {
			groups = append(groups, w.order[start:start+size])
		}
		next[block], start = start, start+size
	}
	for _, i := range w.routed {
		at := &next[blockOf(i)]
		w.order[*at] = i
		*at++
	}
	return groups
}

// translateGroup replaces the places of one block with their addresses.
func (s *stage) translateGroup(ctx context.Context, w *worker, places []uint64, group []uint32) error {
	const placeMask = 1<<placeBits - 1
	stageBlock := int(places[group[0]] >> placeBits)
	p, block := s.partOf(stageBlock)
	first, rows := p.shape.Block(block)
	if len(group) > rankLimit {
		s.spent.Add(uint64(rows))
		addresses, err := w.sweepBlock(ctx, p, block)
		if err != nil {
			return err
		}
		for _, i := range group {
			places[i] = addresses[places[i]&placeMask]
		}
		return nil
	}
	s.spent.Add(uint64(rows * len(group) / rankLimit))
	if p.labels == nil {
		for _, i := range group {
			places[i] = p.lookupCompacted(first + places[i]&placeMask)
		}
		return nil
	}
	labels := s.cache.get(stageBlock)
	if labels == nil {
		s.spent.Add(uint64(rows / 4))
		labels = &w.labels
		if err := p.labels.ReadBlock(ctx, block, labels); err != nil {
			return err
		}
	}
	for _, i := range group {
		places[i] = p.rank(block, labels, int(places[i]&placeMask))
	}
	return nil
}
