package index

import (
	"context"

	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/mem"
)

// heldBytes is what a partition's rewrite needs besides pages: its documents,
// and both dictionaries with two numbers for each token.
func (p *textPartition) heldBytes() int64 {
	return posting.BytesPerDocument*p.docs.Rows + 3*p.tokens.Size() + 9*p.lists.Rows
}

// leastMemory is 0 for a partition that is too small to matter to any budget.
func (p *textPartition) leastMemory() mem.Budget {
	const granted = 4 << 20
	if p.heldBytes() <= granted {
		return 0
	}
	return mem.Budget(p.heldBytes())
}

// leastTextMemory is that of the largest partition, however they are cut into parts and whatever they drop.
func leastTextMemory(ctx context.Context, segments []*Segment, _ Workload) (mem.Budget, error) {
	opened, err := openEachText(ctx, segments)
	if err != nil {
		return 0, err
	}
	var least mem.Budget
	for _, t := range opened {
		err := t.eachPartition(ctx, func(p *textPartition) error {
			least = max(least, p.leastMemory())
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return least, nil
}
