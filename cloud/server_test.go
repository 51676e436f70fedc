//go:build servers

package cloud

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"io"
	"log"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// The tests with this tag need a server. interop/cloud starts each, and puts its settings in the environment.
var (
	bucketURL   = flag.String("bucket", "", "the bucket's URL")
	endpointVar = flag.String("endpoint-variable", "", "the environment variable that has the server's URL")
)

const mib = 1 << 20

// fixture is a folder of its own, reached through a proxy that a test may make misbehave.
type fixture struct {
	*testing.T
	*store.Router
	ctx     context.Context
	root    string
	options map[string]string
	meter   store.Meter
	seen    atomic.Int64
	// meddler reports whether it has answered the request. Forward sends that to the server.
	meddler atomic.Pointer[func(w http.ResponseWriter, r *http.Request) bool]
	forward http.Handler
}

func newFixture(t *testing.T, memory mem.Budget) *fixture {
	server := testkit.Must(url.Parse(os.Getenv(*endpointVar)))
	if server.Hostname() != "127.0.0.1" {
		t.Fatal("these tests need a server on loopback; make interop-cloud runs them")
	}
	f := &fixture{T: t, ctx: t.Context(), root: store.Join(*bucketURL, rand.Text())}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.seen.Add(1)
		if meddle := f.meddler.Load(); meddle == nil || !(*meddle)(w, r) {
			f.forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	f.forward = &httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", server.Host },
		ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(r *http.Response) error {
			if location := r.Header.Get("Location"); location != "" {
				r.Header.Set("Location", strings.Replace(location, "http://"+server.Host, proxy.URL, 1))
			}
			return nil
		},
	}
	f.options = map[string]string{*endpointVar: proxy.URL + server.Path}
	f.Router = store.NewRouter(f.options, memory, &f.meter)
	return f
}

func (f *fixture) meddle(with func(http.ResponseWriter, *http.Request) bool) { f.meddler.Store(&with) }

func (f *fixture) path(name string) string { return store.Join(f.root, name) }

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = mathrand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// fill writes in pieces, so that a large file is sent in parts.
func (f *fixture) fill(name string, mode store.Mode, data []byte) store.Draft {
	draft := testkit.Must(f.Create(f.ctx, f.path(name), mode))
	for piece := range slices.Chunk(data, 700_001) {
		testkit.Must(draft.Write(piece))
	}
	return draft
}

func (f *fixture) put(name string, data []byte) {
	testkit.Check(f.fill(name, store.Exclusive, data).Commit())
}

func (f *fixture) open(name string) store.OpenFile {
	file := testkit.Must(f.Open(f.ctx, f.path(name)))
	f.Cleanup(func() { _ = file.Close() })
	return file
}

func (f *fixture) wantContent(name string, want []byte) {
	f.Helper()
	if got, err := store.ReadAll(f.ctx, f.Router, f.path(name), 1<<30); err != nil || !bytes.Equal(got, want) {
		f.Errorf("%s: read %d bytes and %v, which is not the %d that were written", name, len(got), err, len(want))
	}
}

func (f *fixture) wantFiles(want ...string) {
	f.Helper()
	var got []string
	testkit.Check(f.Walk(f.ctx, f.root, func(entry store.Entry) error {
		got = append(got, entry.Path)
		if time.Since(entry.Modified).Abs() > time.Hour {
			f.Errorf("%s was modified at %v", entry.Path, entry.Modified)
		}
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		f.Errorf("the folder holds %q, expected %q", got, want)
	}
}

func (f *fixture) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("got the error %v, expected %v", err, want)
	}
}

// requests returns how many a function makes.
func (f *fixture) requests(do func()) int64 {
	before := f.meter.Requests.Load()
	do()
	return f.meter.Requests.Load() - before
}

func errorOf[T any](_ T, err error) error { return err }
