//go:build servers

package cloud

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// faults are ways for a request to fail that may pass.
var faults = map[string]func(*fixture, http.ResponseWriter, *http.Request){
	"500":     func(_ *fixture, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
	"503":     func(_ *fixture, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) },
	"dropped": func(*fixture, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	"done, but the answer is lost": func(f *fixture, _ http.ResponseWriter, r *http.Request) {
		f.forward.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	},
	"half an answer": func(f *fixture, w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		f.forward.ServeHTTP(answer, r)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	},
}

func TestEachRequestMayFailOnce(t *testing.T) {
	for name, fail := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1<<30)
			var failed sync.Map
			f.meddle(func(w http.ResponseWriter, r *http.Request) bool {
				// Google's emulator would append a repeated part, which the service passes over.
				repeatable := r.Header.Get("Content-Range") == "" || !strings.Contains(name, "answer")
				isTail := strings.HasPrefix(r.Header.Get("Range"), "bytes=-")
				request := fmt.Sprint(r.Method, r.URL, r.Header.Get("Content-Range"), isTail)
				_, before := failed.LoadOrStore(request, true)
				if !before && repeatable {
					fail(f, w, r)
				}
				return !before && repeatable
			})
			for name, size := range map[string]int{"small": 100, "large": 9 * mib} {
				f.put(name, noise(size))
				f.wantContent(name, noise(size))
			}
			// The same bytes, from a rival.
			f.wantError(f.fill("small", store.Exclusive, noise(100)).Commit(), fs.ErrExist)
			var copied bytes.Buffer
			failed.Clear()
			testkit.Check(store.Copy(f.ctx, &copied, f.open("large")))
			if !bytes.Equal(copied.Bytes(), noise(9*mib)) {
				t.Error("the copy differs")
			}
			testkit.Check(f.Delete(f.ctx, f.path("small")))
			f.wantFiles("large")
		})
	}
}

func TestAStalledRequestIsRepeated(t *testing.T) {
	f := newFixture(t, 1<<30)
	f.put("file", noise(10))
	f.options["timeout"] = "300ms"
	f.Router = store.NewRouter(f.options, 1<<30, nil)
	var stalled atomic.Bool
	f.meddle(func(_ http.ResponseWriter, r *http.Request) bool {
		if stalled.Swap(true) {
			return false
		}
		<-r.Context().Done()
		return true
	})
	f.wantContent("file", noise(10))
}

func TestLastingFailuresAreNeitherMissingNorTaken(t *testing.T) {
	for status, attempts := range map[int]int64{503: 3, 403: 1} {
		f := newFixture(t, 1<<30)
		f.options["client_max_retries"] = "2"
		f.put("first", nil)
		f.meddle(func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(status)
			return true
		})
		var errs []error
		if n := f.requests(func() { errs = append(errs, errorOf(f.Open(f.ctx, f.path("first")))) }); n != attempts {
			t.Errorf("%d attempts after a %d, expected %d", n, status, attempts)
		}
		errs = append(errs, errorOf(f.Size(f.ctx, f.path("first"))))
		errs = append(errs, errorOf(f.List(f.ctx, f.root)))
		errs = append(errs, f.fill("second", store.Exclusive, nil).Commit())
		for _, err := range errs {
			text := fmt.Sprint(err)
			explained := strings.Contains(text, fmt.Sprint("answered ", status)) && strings.Contains(text, f.root)
			if !explained || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
				t.Errorf("after a %d: %v", status, err)
			}
		}
	}
}

func TestACleanupDuringTheProbeDoesNotCondemnTheStore(t *testing.T) {
	f := newFixture(t, 1<<30)
	rival := store.NewRouter(nil, 1<<30, nil)
	var writes atomic.Int64
	f.meddle(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet && writes.Add(1) == 2 {
			names := testkit.Must(rival.List(f.ctx, f.root))
			if len(names) != 1 || !strings.HasSuffix(names[0], "-file.part") {
				t.Errorf("after the first write, the folder holds %q", names)
			}
			store.RemoveFolder(f.ctx, rival, f.root)
		}
		return false
	})
	f.put("file", noise(10))
	f.wantFiles("file")
}
