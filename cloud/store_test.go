//go:build servers

package cloud

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestFilesOfEachSize(t *testing.T) {
	f := newFixture(t, 32*mib) // so that most of a part goes through a scratch file
	for _, size := range []int{0, 1, 65 << 10, 200_000, 8 * mib, 8*mib + 1, 17 * mib} {
		name := fmt.Sprint(size)
		data := noise(size)
		f.put(name, data)
		f.wantContent(name, data)
		if got := testkit.Must(f.Size(f.ctx, f.path(name))); got != int64(size) {
			t.Errorf("a size of %d, expected %d", got, size)
		}
		f.wantError(f.open(name).ReadRange(f.ctx, make([]byte, 2), int64(size)-1), io.ErrUnexpectedEOF)
	}
	if counted := f.meter.Requests.Load(); counted != f.seen.Load() {
		t.Errorf("counted %d of %d requests", counted, f.seen.Load())
	}
	if f.meter.Sent.Load() < 33*mib || f.meter.Received.Load() < 33*mib {
		t.Errorf("%d bytes sent and %d received", f.meter.Sent.Load(), f.meter.Received.Load())
	}
}

func TestNamesAreKeptAsTheyAre(t *testing.T) {
	f := newFixture(t, 1<<30)
	names := []string{"a b/c d", "1+1/=&;", "100%/%41", "größe/表", "why?/#1", `"/'`}
	for _, name := range names {
		f.put(name, []byte(name))
		f.wantContent(name, []byte(name))
		listed := testkit.Must(f.List(f.ctx, f.path(path.Dir(name))))
		if !slices.Equal(listed, []string{path.Base(name)}) {
			t.Errorf("the folder of %q lists %q", name, listed)
		}
	}
	f.wantFiles(names...)
	store.RemoveFolder(f.ctx, f.Router, f.root)
	f.wantFiles()
}

func TestFolders(t *testing.T) {
	f := newFixture(t, 1<<30)
	for _, name := range []string{"a/1", "a/b/2", "a/b/3", "ab/4"} {
		f.put(name, []byte("x"))
	}
	if names := testkit.Must(f.List(f.ctx, f.path("a/"))); !slices.Equal(names, []string{"1", "b"}) {
		t.Errorf("a holds %q", names)
	}
	f.wantError(errorOf(f.Size(f.ctx, f.path("a/b/."))), nil)
	f.wantError(errorOf(f.Size(f.ctx, f.path("none/."))), fs.ErrNotExist)
	f.wantError(errorOf(f.Size(f.ctx, f.path("none"))), fs.ErrNotExist)
	f.wantError(errorOf(f.Open(f.ctx, f.path("none"))), fs.ErrNotExist)
	f.wantError(errorOf(f.List(f.ctx, f.path("none"))), fs.ErrNotExist)
	f.wantError(f.Delete(f.ctx, f.path("none")), nil)
	f.wantError(f.Walk(f.ctx, f.path("none"), func(store.Entry) error { return io.EOF }), nil)
	f.wantError(f.Walk(f.ctx, f.path("a"), func(store.Entry) error { return io.EOF }), io.EOF)
	f.wantError(errorOf(f.List(f.ctx, *bucketURL+"-none/a")), errs.ErrInvalid)
	store.RemoveFolder(f.ctx, f.Router, f.path("a"))
	f.wantFiles("ab/4")
}

func TestListingsGoThroughAllPages(t *testing.T) {
	defer func(usual int) { pageKeys = usual }(pageKeys)
	pageKeys = 3
	f := newFixture(t, 1<<30)
	names := strings.Fields("a b c d e f g h i")
	for _, name := range names {
		f.put(name, nil)
	}
	if n := f.requests(func() { f.wantFiles(names...) }); n < 3 {
		t.Errorf("%d pages", n)
	}
	if got := testkit.Must(f.List(f.ctx, f.root)); !slices.Equal(got, names) {
		t.Errorf("listed %q", got)
	}
}

func TestOneOfRacingCreatorsWins(t *testing.T) {
	f := newFixture(t, 1<<30)
	for round, size := range []int{10, 10, 10, 10, 10, 9 * mib} {
		name := fmt.Sprint(round)
		errs := make([]error, 3)
		var drafts []store.Draft
		for i := range errs {
			drafts = append(drafts, f.fill(name, store.Exclusive, noise(size+i)))
		}
		var group sync.WaitGroup
		for i, draft := range drafts {
			group.Go(func() { errs[i] = draft.Commit() })
		}
		group.Wait()
		winner := slices.Index(errs, nil)
		for i, err := range errs {
			if i != winner {
				f.wantError(err, fs.ErrExist)
			}
		}
		f.wantContent(name, noise(size+winner))
	}
}

func TestAnAbortedDraftLeavesNothing(t *testing.T) {
	f := newFixture(t, 1<<30)
	f.fill("small", store.Exclusive, noise(10)).Abort()
	f.fill("large", store.Exclusive, noise(10*mib)).Abort()
	var interrupt func()
	f.ctx, interrupt = context.WithCancel(f.ctx)
	draft := f.fill("interrupted", store.Exclusive, noise(10*mib))
	interrupt()
	f.wantError(draft.Commit(), context.Canceled)
	f.ctx = t.Context()
	f.wantFiles()
	scheme := testkit.Must(url.Parse(f.root)).Scheme
	connection := testkit.Must(store.Cloud.Connect(f.ctx, scheme, path.Base(*bucketURL), f.options))
	if b, ok := connection.Bucket.(*s3Bucket); ok {
		open := testkit.Must(b.api.ListMultipartUploads(f.ctx, &s3.ListMultipartUploadsInput{
			Bucket: b.name, Prefix: new(path.Base(f.root)),
		}))
		if len(open.Uploads) > 0 {
			t.Errorf("%d uploads are still open", len(open.Uploads))
		}
	}
}

func TestAReplacedFileIsNeverReadAsAMix(t *testing.T) {
	f := newFixture(t, 1<<30)
	data := noise(mib)
	f.put("file", data)
	old := f.open("file")
	data[0]++
	testkit.Check(f.fill("file", store.Replace, data).Commit())
	f.wantContent("file", data)
	if err := old.ReadRange(f.ctx, make([]byte, 10), 0); err == nil || !strings.Contains(err.Error(), "replaced") {
		t.Errorf("got %v", err)
	}
}

func TestViewsGiveTheSameBytes(t *testing.T) {
	f := newFixture(t, 1<<30)
	data := noise(7 * mib)
	f.put("file", data)
	for _, memory := range []mem.Budget{mib, 16 * mib, 1 << 30} {
		f.Router = store.NewRouter(f.options, memory, &f.meter)
		random := rand.New(rand.NewPCG(1, uint64(memory)))
		file := f.open("file")
		ranges := []store.Range{
			{Offset: 100, Size: 5000}, {Offset: 6000, Size: 3 * mib}, {Offset: 10, Size: 10},
			{Offset: 4 * mib, Size: 3 * mib}, {Offset: 8 * mib, Size: 1},
		}
		for _, view := range []store.File{store.Cached(file), store.InOrder(f.ctx, file, ranges...)} {
			for range 12 {
				offset := random.IntN(len(data))
				got := make([]byte, min(random.IntN(1<<random.IntN(22)), len(data)-offset))
				err := view.ReadRange(f.ctx, got, int64(offset))
				if err != nil || !bytes.Equal(got, data[offset:][:len(got)]) {
					t.Fatalf("%T: %d bytes at %d are wrong: %v", view, len(got), offset, err)
				}
			}
		}
	}
}

func TestAScanTakesFewRequestsAndEachByteOnce(t *testing.T) {
	f := newFixture(t, 1<<30)
	data := noise(8 * mib)
	f.put("file", data)
	views := map[int64]func(store.File) store.File{
		2: func(file store.File) store.File { return store.InOrder(f.ctx, file, store.Range{Size: file.Size()}) },
		8: store.Cached,
	}
	for most, viewOf := range views {
		file := f.open("file")
		before := f.meter.Received.Load()
		n := f.requests(func() {
			// Each read overlaps the last, as the batches of a column do.
			view := viewOf(file)
			got := make([]byte, 33<<10)
			for offset := 0; offset+len(got) < len(data); offset += 32 << 10 {
				testkit.Check(view.ReadRange(f.ctx, got, int64(offset)))
			}
		})
		if received := f.meter.Received.Load() - before; n > most || received > 8*mib {
			t.Errorf("%d requests for %d bytes, expected up to %d", n, received, most)
		}
	}
}

func TestAnUnchangingFileIsKeptUntilItsFolderIsListedWithoutIt(t *testing.T) {
	f := newFixture(t, 1<<30)
	data := noise(100_000)
	store.Unchanging(f.Router, f.path("kept"))
	for _, name := range []string{"kept/read", "kept/written", "kept/stays", "other"} {
		f.put(name, data)
	}
	store.Remember(f.Router, f.path("kept/written"), data)
	for name, want := range map[string]int64{"kept/read": 1, "kept/written": 0, "kept/stays": 1, "other": 2} {
		n := f.requests(func() {
			f.wantContent(name, data)
			f.wantContent(name, data)
		})
		if n != want {
			t.Errorf("reading %s twice took %d requests, expected %d", name, n, want)
		}
	}
	rival := store.NewRouter(f.options, 1<<30, nil)
	testkit.Check(errors.Join(rival.Delete(f.ctx, f.path("kept/read")), rival.Delete(f.ctx, f.path("kept/written"))))
	f.wantError(errorOf(f.Size(f.ctx, f.path("kept/read"))), fs.ErrNotExist)
	testkit.Must(f.List(f.ctx, f.path("kept")))
	f.wantError(errorOf(f.Open(f.ctx, f.path("kept/read"))), fs.ErrNotExist)
	f.wantError(errorOf(f.Open(f.ctx, f.path("kept/written"))), fs.ErrNotExist)
	if n := f.requests(func() { f.wantContent("kept/stays", data) }); n != 0 {
		t.Errorf("a listed file took %d requests", n)
	}
}

func TestFilesTakeTurnsInTheCache(t *testing.T) {
	f := newFixture(t, 128*mib) // each file is larger than the cache
	data := noise(6 * mib)
	for _, name := range []string{"first", "second"} {
		f.put(name, data)
		view := store.Cached(f.open(name))
		got := make([]byte, 32<<10)
		n := f.requests(func() {
			for offset := 0; offset < len(data); offset += len(got) {
				testkit.Check(view.ReadRange(f.ctx, got, int64(offset)))
			}
		})
		if n > 12 {
			t.Errorf("the %s file took %d requests", name, n)
		}
	}
}
