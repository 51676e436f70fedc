package sample

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
)

func sample(ctx context.Context, err error) []any {
	return []any{
		cmp.Or(os.Remove("first"), err, ctx.Err(), errors.New("only a value")),
		cmp.Or("", os.Getenv("not an error")),
		cmp.Or(err, os.Remove("second")),
		cmp.Or(err, fmt.Errorf("wrapped: %w", os.Chdir("third"))),
	}
}
