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

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 15 * time.Second
)

// try repeats a request while it fails in a way that may pass.
func (o object) try(ctx context.Context, op string, request func(context.Context) error) error {
	ctx = context.WithValue(ctx, meterKey{}, o.router.meter)
	var failingSince time.Time
	pause := firstPause
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := request(ctx)
		if attempt == 1 {
			failingSince = time.Now()
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, ErrTransient):
			return &fs.PathError{Op: op, Path: o.name, Err: err}
		case attempt > o.connection.Retries || time.Since(failingSince) > o.connection.RetryFor:
			return &fs.PathError{Op: op, Path: o.name, Err: fmt.Errorf("gave up after attempt %d: %w", attempt, err)}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
		pause = min(2*pause, longestPause)
	}
	return ctx.Err()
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
		return ignoreMissing(o.connection.Delete(ctx, o.key))
	})
}

// each visits the keys below the folder, without the folder's own part.
func (o object) each(ctx context.Context, deep bool, visit func(Object) error) error {
	var token []byte
	for {
		var page []Object
		var next []byte
		err := o.try(ctx, "list", func(ctx context.Context) (err error) {
			page, next, err = o.connection.List(ctx, o.folder(), deep, token)
			return err
		})
		if err != nil {
			return err
		}
		for _, found := range page {
			below, inside := strings.CutPrefix(found.Key, o.folder())
			// Consoles mark a folder with an empty object of its name.
			if !inside || below == "" {
				continue
			}
			found.Key = below
			if err := visit(found); err != nil {
				return err
			}
		}
		if len(next) == 0 {
			return nil
		}
		token = next
	}
}

// list takes a folder with nothing in it to be missing, since a bucket has no others.
func (o object) list(ctx context.Context) ([]string, error) {
	var names []string
	err := o.each(ctx, false, func(found Object) error {
		names = append(names, strings.TrimSuffix(found.Key, "/"))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, o.missing("list")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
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
	err := o.each(ctx, true, func(Object) error { return fs.SkipAll })
	if errors.Is(err, fs.SkipAll) {
		return nil
	}
	if err != nil {
		return err
	}
	return o.missing("stat")
}
