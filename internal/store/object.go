package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// object is a key, or the folder of that name, in a bucket that has been reached.
type object struct {
	address
	name       string
	connection *Connection
	router     *Router
}

const firstPause, longestPause = 50 * time.Millisecond, 15 * time.Second

// try repeats a request while it fails in a way that may pass.
func (o object) try(ctx context.Context, op string, request func(context.Context) error) error {
	ctx = context.WithValue(ctx, meterKey{}, o.router.meter)
	var failingSince time.Time
	for attempt, pause := 0, firstPause; ; attempt, pause = attempt+1, min(2*pause, longestPause) {
		err := ctx.Err()
		if err == nil {
			err = request(ctx)
		}
		if attempt == 0 {
			failingSince = time.Now()
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, ErrTransient):
			return &fs.PathError{Op: op, Path: o.name, Err: err}
		case attempt >= o.connection.Retries || time.Since(failingSince) > o.connection.RetryFor:
			return &fs.PathError{Op: op, Path: o.name, Err: fmt.Errorf("gave up after attempt %d: %w", attempt+1, err)}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func (o object) missing(op string) error {
	return &fs.PathError{Op: op, Path: o.name, Err: fs.ErrNotExist}
}

func (o object) head(ctx context.Context) (found Object, err error) {
	if o.key == "" {
		return found, o.missing("stat")
	}
	err = o.try(ctx, "stat", func(ctx context.Context) (err error) {
		found, err = o.connection.Head(ctx, o.key)
		return err
	})
	return found, err
}

func (o object) delete(ctx context.Context) error {
	if o.key == "" {
		return nil
	}
	return o.try(ctx, "remove", func(ctx context.Context) error {
		// S3 does not say if the key was there, and after a lost answer no service can.
		if err := o.connection.Delete(ctx, o.key); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// each visits the keys below the folder, without the folder's own part.
func (o object) each(ctx context.Context, deep bool, visit func(Object) error) error {
	for token, first := []byte(nil), true; first || len(token) > 0; first = false {
		var page []Object
		err := o.try(ctx, "list", func(ctx context.Context) error {
			found, next, err := o.connection.List(ctx, o.folder(), deep, token)
			if err == nil {
				page, token = found, next
			}
			return err
		})
		for i := 0; err == nil && i < len(page); i++ {
			// Consoles mark a folder with an empty object of its name.
			if below, ok := strings.CutPrefix(page[i].Key, o.folder()); ok && below != "" {
				page[i].Key = below
				err = visit(page[i])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// list takes a folder with nothing in it to be missing, since a bucket has no others.
func (o object) list(ctx context.Context) (names []string, err error) {
	err = o.each(ctx, false, func(found Object) error {
		names = append(names, strings.TrimSuffix(found.Key, "/"))
		return nil
	})
	if err == nil && len(names) == 0 {
		err = o.missing("list")
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (o object) walk(ctx context.Context, visit func(Entry) error) error {
	return o.each(ctx, true, func(found Object) error {
		if strings.HasSuffix(found.Key, "/") {
			return nil
		}
		return visit(Entry{Path: found.Key, Size: found.Size, Modified: found.Modified})
	})
}

// cutFolderMark takes off the "/." with which a caller asks for a folder.
func cutFolderMark(name string) (string, bool) { return strings.CutSuffix(name, "/.") }

func (o object) findFolder(ctx context.Context) error {
	switch err := o.each(ctx, true, func(Object) error { return fs.SkipAll }); {
	case err == nil:
		return o.missing("stat")
	case errors.Is(err, fs.SkipAll):
		return nil
	default:
		return err
	}
}
