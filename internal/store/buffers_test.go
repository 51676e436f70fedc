package store

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// The tests of package cloud use servers. These are of the memory that lies in between.

// oneObject has only the requests that read.
type oneObject struct {
	Bucket
	data []byte
}

func (b oneObject) Get(_ context.Context, _ string, offset, length int64) (io.ReadCloser, Object, error) {
	return io.NopCloser(bytes.NewReader(b.data[offset:][:length])), Object{Size: int64(len(b.data))}, nil
}

func (b oneObject) Tail(ctx context.Context, key string, length int64) (io.ReadCloser, Object, error) {
	return b.Get(ctx, key, int64(len(b.data))-length, length)
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestViewsShareABudgetAndGiveItBack(t *testing.T) {
	data := noise(12 << 20)
	for _, memory := range []int64{1 << 20, 24 << 20, 1 << 30} {
		router := NewRouter(nil, mem.Budget(memory), nil)
		stored := object{address{key: "k"}, "s3://b/k", &Connection{Bucket: oneObject{data: data}}, router}
		file, err := stored.open(t.Context(), usualTail)
		if err != nil {
			t.Fatal(err)
		}
		cached := Cached(file)
		err = parallel.Do(t.Context(), 6, 6, func(_, i int) error {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			view := cached
			if i%2 == 0 {
				view = InOrder(t.Context(), file, Range{7, 1000}, Range{2000, 5 << 20}, Range{6 << 20, 6 << 20})
			}
			for offset := 0; offset < len(data); {
				got := make([]byte, min(random.IntN(1<<random.IntN(22)), len(data)-offset))
				err := view.ReadRange(t.Context(), got, int64(offset))
				if err != nil || !bytes.Equal(got, data[offset:][:len(got)]) {
					t.Errorf("%T: %d bytes at %d are wrong: %v", view, len(got), offset, err)
				}
				offset = max(offset+len(got)+random.IntN(100_000)-50_000, 0)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		if err := file.Close(); err != nil {
			t.Fatal(err)
		}
		// Requests that Close has cut off end in their own time.
		for waited := 0; router.reading.used.Load()+router.caching.used.Load()+router.wished.Load() != 0; waited++ {
			time.Sleep(10 * time.Millisecond)
			if waited > 3000 {
				t.Fatalf("%d and %d bytes are still held", router.reading.used.Load(), router.caching.used.Load())
			}
		}
	}
}

func TestManySpoolsKeepToTheBudget(t *testing.T) {
	data := noise(128 * 50_000)
	memory := &budget{total: 10 * blockBytes}
	var all spools
	for part := range slices.Chunk(data, 7*50_000) {
		s := &spool{budget: memory}
		all = append(all, s)
		for _, piece := range [][]byte{part[:100], part[100:]} {
			if err := s.write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if memory.used.Load() > memory.total {
			t.Fatalf("%d bytes are in memory", memory.used.Load())
		}
	}
	if got, err := io.ReadAll(all.reader()); err != nil || !bytes.Equal(got, data) {
		t.Errorf("%d bytes came back, and %v", len(got), err)
	}
	for _, s := range all {
		s.release()
	}
	if _, err := io.ReadAll(all.reader()); err == nil || memory.used.Load() != 0 {
		t.Errorf("after the release: %v, and %d bytes in memory", err, memory.used.Load())
	}
}

func TestPartsReachTheLargestObjectWithinEachLimit(t *testing.T) {
	var total int64
	for number := range maxParts {
		size := partBytes(number)
		total += size
		// S3's least, Azure's most, and the unit of Google's.
		if size < 5<<20 || size > 4000<<20 || size%(256<<10) != 0 {
			t.Fatalf("part %d has %d bytes", number, size)
		}
	}
	if total < 5<<40 {
		t.Errorf("all parts hold %d bytes", total)
	}
}
