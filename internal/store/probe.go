package store

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/rowremap/remap/internal/errs"
)

// probe creates one name again and again until that is refused, once for each connection. A store
// that never refuses would let two writers commit the same version. The caller discards the result.
func (o object) probe(ctx context.Context) (scratch object, err error) {
	o.connection.probing.Lock()
	defer o.connection.probing.Unlock()
	if o.connection.conditional.Load() || ctx.Err() != nil {
		return scratch, ctx.Err()
	}
	// A request that was cut off could still land after the scratch object has been deleted.
	ctx, cancel := lingering(ctx)
	defer cancel()
	// It lies beside the file, since credentials may be good for one prefix only.
	scratch = o
	scratch.key = path.Join(path.Dir(o.key), temporaryName(path.Base(o.key)))
	// A cleanup may delete it between two attempts.
	const attempts = 4
	for attempt := range attempts {
		err := o.try(ctx, "create", func(ctx context.Context) error {
			return o.connection.Put(ctx, Target{scratch.key, Exclusive, "probe"}, spools{}.reader())
		})
		if errors.Is(err, fs.ErrExist) {
			o.connection.conditional.Store(true)
			return scratch, nil
		}
		if err != nil && attempt == 0 {
			return object{}, err // deleting would fail as slowly
		}
		if err != nil {
			return scratch, err
		}
	}
	return scratch, errs.Unsupported("%s://%s ignores the condition that a file must not exist yet, "+
		"so racing commits could overwrite each other", o.scheme, o.bucket)
}

// discard deletes an object, even once the job has been interrupted. What stays is only litter.
func (o object) discard(ctx context.Context) {
	ctx, cancel := lingering(ctx)
	defer cancel()
	_ = o.delete(ctx)
}
