package lancefile

import (
	"context"
	"errors"
)

// A file does not say what its rows decode to, and a few stored bytes can stand for gigabytes. So a
// [Scanner] guesses a number of rows, and gives the read a budget. A read that would pass the budget
// stops before it allocates, and the scanner tries again with fewer rows.

var errOverBudget = errors.New("the rows decode to more than a batch may hold")

// budget is the decoded bytes that the columns of one batch share. A nil budget has no bound.
type budget struct{ total, spent int }

type budgetKey struct{}

// withBudget passes the budget in the context, so that it reaches a [Column] through any [Source] around it.
func withBudget(ctx context.Context, b *budget) context.Context {
	return context.WithValue(ctx, budgetKey{}, b)
}

func budgetOf(ctx context.Context) *budget {
	b, _ := ctx.Value(budgetKey{}).(*budget)
	return b
}

// check is called before decoding that many bytes, wherever they can far exceed the stored ones.
func (b *budget) check(bytes int) error {
	if b != nil && bytes > b.total-b.spent {
		return errOverBudget
	}
	return nil
}

// checkStored is called before reading that many bytes into a buffer that is no part of the batch.
func (b *budget) checkStored(bytes int64) error {
	if b != nil && bytes > int64(b.total) {
		return errOverBudget
	}
	return nil
}

// spend is called after decoding that many bytes.
func (b *budget) spend(bytes int) error {
	if b == nil {
		return nil
	}
	b.spent += bytes
	return b.check(0)
}
