package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/errs"
)

const (
	// leastPartBytes is S3's limit for each part but the last.
	leastPartBytes = 5 << 20
	// leastCopiedBytes is the size from which copying pays. A smaller file is sent in a request or two.
	leastCopiedBytes = 2 * leastPartBytes
	// copiedPartBytes keeps a copy well within the time that a request may stay silent.
	copiedPartBytes = 256 << 20
)

// concatenate has the service copy the files. Services that speak S3 differ in the copies that they
// take, and credentials may not allow any, so after a refusal the bytes go through this process.
func (r *Router) concatenate(ctx context.Context, name string, pieces []piece) error {
	if !IsRemote(name) {
		return writePieces(ctx, r, name, pieces)
	}
	o, err := r.locate(ctx, name)
	if err != nil {
		return err
	}
	sources, inBucket := o.sourcesOf(pieces)
	if !inBucket || sizeOf(pieces) < leastCopiedBytes {
		return writePieces(ctx, r, name, pieces)
	}
	r.tails.forget(name)
	if composer, ok := o.connection.Bucket.(Composer); ok {
		err = o.compose(ctx, composer, pieces, sources)
	} else {
		err = o.copyInParts(ctx, pieces, sources)
	}
	if err == nil || errors.Is(err, fs.ErrExist) || ctx.Err() != nil {
		return err
	}
	return writePieces(ctx, r, name, pieces)
}

func sizeOf(pieces []piece) (size int64) {
	for _, p := range pieces {
		size += p.size
	}
	return size
}

// sourcesOf returns the object of each piece that is a file, and reports whether all are in the same bucket as o.
func (o object) sourcesOf(pieces []piece) ([]Object, bool) {
	sources := make([]Object, len(pieces))
	for i, p := range pieces {
		if !p.isFile() {
			continue
		}
		if !IsRemote(p.name) {
			return nil, false
		}
		a, err := parseObject(p.name)
		if err != nil || a.scheme != o.scheme || a.bucket != o.bucket {
			return nil, false
		}
		sources[i] = Object{Key: a.key, Size: p.size, Revision: p.revision}
	}
	return sources, slices.ContainsFunc(pieces, piece.isFile)
}

func (o object) copyInParts(ctx context.Context, pieces []piece, sources []Object) error {
	d, err := o.create(ctx, Exclusive)
	if err != nil {
		return err
	}
	defer d.Abort()
	for i, p := range pieces {
		if err := d.appendPiece(p, sources[i]); err != nil {
			return err
		}
	}
	return d.Commit()
}

// appendPiece reads only a file that is too small for a part, or as much of one as the part before it lacks.
func (d *objectDraft) appendPiece(p piece, source Object) error {
	var lacking int64
	if n := len(d.held); n > 0 {
		lacking = max(leastPartBytes-d.held[n-1].size, 0)
	}
	rest := p.size - lacking
	if !p.isFile() || rest <= leastPartBytes {
		return p.writeTo(d.ctx, d.router, d, p.size)
	}
	if lacking > 0 {
		if err := p.writeTo(d.ctx, d.router, d, lacking); err != nil {
			return err
		}
	}
	for len(d.held) > 0 && d.ctx.Err() == nil {
		d.send()
	}
	d.startCopies(source, Range{Offset: lacking, Size: rest})
	return context.Cause(d.ctx)
}

// startCopies cuts a range into equal parts.
func (d *objectDraft) startCopies(source Object, within Range) {
	parts := (within.Size-1)/copiedPartBytes + 1
	for i := range parts {
		start := within.Offset + within.Size*i/parts
		end := within.Offset + within.Size*(i+1)/parts
		d.startCopy(source, Range{Offset: start, Size: end - start})
	}
}

// startCopy is send for a part that the service copies.
func (d *objectDraft) startCopy(source Object, within Range) {
	if d.parts == maxParts {
		d.fail(errs.Unsupported("%s is above the limit of %d parts", d.name, maxParts))
		return
	}
	select {
	case d.router.uploads <- struct{}{}:
	case <-d.ctx.Done():
		return
	}
	number := d.parts
	d.parts++
	d.sent += within.Size
	d.sending.Go(func() {
		if err := d.copyPart(number, source, within); err != nil {
			d.fail(err)
		}
		<-d.router.uploads
	})
}

func (d *objectDraft) copyPart(number int, source Object, within Range) error {
	upload, err := d.begin()
	if err != nil {
		return err
	}
	copier, ok := upload.(PartCopier)
	if !ok {
		return errs.Unsupported("%s: its store cannot copy parts", d.name)
	}
	err = d.try(d.ctx, "copy", func(ctx context.Context) error { return copier.CopyPart(ctx, number, source, within) })
	if errors.Is(err, fs.ErrExist) {
		// The condition that failed is the source's, and says nothing of the new object's name.
		return fmt.Errorf("%s changed while it was being copied", source.Key)
	}
	return err
}
