package cloud

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"

	"gocloud.dev/blob"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// bucket is what all services do alike, through gocloud. Each adds its own writes: gocloud's
// writers keep whole parts in memory, and cannot repeat or abort a single request.
type bucket struct {
	blobs    *blob.Bucket
	client   *http.Client
	settings *settings
	// explain returns the service's code and message from an SDK's error.
	explain func(error) (code, message string)
	// listed returns a key as it is stored. gocloud would decode what looks like its own escapes.
	listed func(*blob.ListObject) string
}

const (
	// writerKey is the metadata that holds store.Target.Writer.
	writerKey   = "remapwriter"
	contentType = "application/octet-stream"
)

// pageKeys is the most that S3 lists at once.
var pageKeys = 1000

// failure is an SDK's error in our words, which hold no URL and no secret.
type failure struct {
	text  string
	class error
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.class }

// call makes a request, and sorts its error into the classes of store.Bucket.
func (b *bucket) call(ctx context.Context, request func(context.Context) error) (*exchange, error) {
	ctx, e := watch(ctx)
	err := request(ctx)
	switch {
	case err == nil:
		return e, nil
	case e.err != nil:
		return e, &failure{b.settings.redact(e.err.Error()), networkClass(e.err)}
	case e.status == 0: // nothing was sent, as when there are no credentials
		return e, &failure{text: b.settings.redact(err.Error())}
	}
	return e, b.refusal(e, err)
}

// refusal describes a request that the store has answered with an error.
func (b *bucket) refusal(e *exchange, err error) error {
	code, message := b.explain(err)
	class := classOf(e.status, code)
	if errors.Is(class, fs.ErrNotExist) {
		return class
	}
	if class == nil && (e.brokeOff || e.status == http.StatusConflict && code == "") {
		class = store.ErrTransient // the code that would say more was lost with the body
	}
	status := http.StatusText(e.status)
	text := strings.TrimSpace(fmt.Sprintf("the store answered %d %s", e.status, cmp.Or(code, status)))
	message, _, _ = strings.Cut(message, "\n")
	if message != "" && message != status {
		text = fmt.Sprintf("%s: %.300s", text, b.settings.redact(message))
	}
	if region := e.header.Get("X-Amz-Bucket-Region"); region != "" && e.status == http.StatusMovedPermanently {
		text += "; set region=" + region
	}
	return &failure{text, class}
}

// networkClass takes all to be transient but a wrong name and a wrong certificate.
func networkClass(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if lookup, ok := errors.AsType[*net.DNSError](err); untrusted || ok && lookup.IsNotFound {
		return nil
	}
	return store.ErrTransient
}

func classOf(status int, code string) error {
	among := func(codes ...string) bool { return slices.Contains(codes, code) }
	switch {
	case among("NoSuchBucket", "ContainerNotFound"):
		return errs.ErrInvalid
	case among("NoSuchUpload", "InvalidBlockList"):
		return store.ErrUploadGone
	case status == http.StatusNotFound:
		return fs.ErrNotExist
	case status == http.StatusPreconditionFailed && !strings.HasPrefix(code, "Lease"),
		among("BlobAlreadyExists", "PreconditionFailed"):
		return fs.ErrExist
	case status == http.StatusNotImplemented:
		return errs.ErrUnsupported
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fs.ErrPermission
	// S3's 409 says that a rival is in flight, not that it won: only a repeat tells.
	case among("ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "IncompleteBody"),
		status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout,
		status == http.StatusPermanentRedirect, // Google has kept only some of a part
		status < 300:                           // the body broke off, or held an error, as a completion's may
		return store.ErrTransient
	}
	return nil
}

func (b *bucket) do(ctx context.Context, request func(context.Context) error) error {
	_, err := b.call(ctx, request)
	return err
}

func (e *exchange) revision() string {
	return cmp.Or(e.header.Get("X-Goog-Generation"), e.header.Get("ETag"))
}

// sizedReader is a range, and knows the size of its whole object.
type sizedReader interface {
	io.ReadCloser
	Size() int64
}

// open starts a read. With atEdge, its range misses the object only if that is empty.
func (b *bucket) open(
	ctx context.Context, key string, atEdge bool, start func(context.Context) (sizedReader, error),
) (io.ReadCloser, store.Object, error) {
	var reader sizedReader
	e, err := b.call(ctx, func(ctx context.Context) (err error) {
		reader, err = start(ctx)
		return err
	})
	if e.status == http.StatusRequestedRangeNotSatisfiable && atEdge {
		return http.NoBody, store.Object{Key: key}, nil
	}
	if err != nil {
		return nil, store.Object{}, err
	}
	return reader, store.Object{Key: key, Size: reader.Size(), Revision: e.revision()}, nil
}

func (b *bucket) read(
	ctx context.Context, key string, offset, length int64, options *blob.ReaderOptions,
) (io.ReadCloser, store.Object, error) {
	return b.open(ctx, key, offset == 0, func(ctx context.Context) (sizedReader, error) {
		return b.blobs.NewRangeReader(ctx, key, offset, length, options)
	})
}

func (b *bucket) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, store.Object, error) {
	return b.read(ctx, key, offset, length, nil)
}

func (b *bucket) Head(ctx context.Context, key string) (store.Object, error) {
	var found *blob.Attributes
	err := b.do(ctx, func(ctx context.Context) (err error) {
		found, err = b.blobs.Attributes(ctx, key)
		return err
	})
	if err != nil {
		return store.Object{}, err
	}
	return store.Object{Key: key, Size: found.Size, Modified: found.ModTime, Writer: found.Metadata[writerKey]}, nil
}

func (b *bucket) List(
	ctx context.Context, prefix string, deep bool, token []byte,
) (page []store.Object, next []byte, err error) {
	options := &blob.ListOptions{Prefix: prefix, Delimiter: "/"}
	if deep {
		options.Delimiter = ""
	}
	if token == nil {
		token = blob.FirstPageToken
	}
	var listed []*blob.ListObject
	err = b.do(ctx, func(ctx context.Context) (err error) {
		listed, next, err = b.blobs.ListPage(ctx, token, pageKeys, options)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, errs.Invalid("there is no such bucket")
	}
	if err != nil {
		return nil, nil, err
	}
	for _, found := range listed {
		page = append(page, store.Object{Key: b.listed(found), Size: found.Size, Modified: found.ModTime})
	}
	return page, next, nil
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	return b.do(ctx, func(ctx context.Context) error { return b.blobs.Delete(ctx, key) })
}
