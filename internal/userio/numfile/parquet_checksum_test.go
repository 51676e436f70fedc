package numfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/file"

	"github.com/rowremap/remap/internal/errs"
)

var filesWithChecksums = []string{"testdata/checksums-v1.parquet", "testdata/checksums-v2.parquet"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// storedPage is where a page lies in its file.
type storedPage struct {
	group, number    int
	start, body, end int64
}

func pagesOf(t testing.TB, data []byte) (pages []storedPage) {
	reader := must(file.NewParquetReader(bytes.NewReader(data)))
	for group := range reader.NumRowGroups() {
		chunk := must(reader.MetaData().RowGroup(group).ColumnChunk(0))
		start := chunk.DictionaryPageOffset()
		r := newPageReader(bytes.NewReader(data[start:]))
		for number := 0; r.position() < chunk.TotalCompressedSize(); number++ {
			page := storedPage{group: group, number: number, start: start + r.position()}
			header := must(r.readHeader(t.Context()))
			page.body = start + r.position()
			if err := r.checkBody(header); err != nil {
				t.Fatal(err)
			}
			page.end = start + r.position()
			pages = append(pages, page)
		}
	}
	return pages
}

func TestDamageToAnyByteOfAPageFailsItsChecksum(t *testing.T) {
	for _, path := range filesWithChecksums {
		data := must(os.ReadFile(path))
		labels := must(read(t, Input{Kind: Labels}, data))
		if len(labels) != 120 || labels[0] != Null || labels[119] != 119*119%11 {
			t.Fatalf("%s has the labels %v", path, labels)
		}
		pages := pagesOf(t, data)
		if len(pages) != 8 {
			t.Fatalf("%s has %d pages, want 8", path, len(pages))
		}
		for _, page := range pages {
			place := fmt.Sprintf(`column "label", row group %d: page %d at byte %d`,
				page.group, page.number, page.start)
			want := place + ": damaged Parquet data: its checksum is"
			for at := page.body; at < page.end; at++ {
				damaged := slices.Clone(data)
				damaged[at] ^= 1
				_, err := read(t, Input{Kind: Labels}, damaged)
				if !errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), want) {
					t.Fatalf("%s, byte %d: got %v, want a wrong checksum in %s", path, at, err, place)
				}
			}
		}
	}
}

// failingReader is storage that is out of reach.
type failingReader struct{ err error }

func (f failingReader) ReadAt([]byte, int64) (int, error) { return 0, f.err }

func TestAFailedReadOfAPageIsNotCalledDamage(t *testing.T) {
	data := must(os.ReadFile(filesWithChecksums[0]))
	chunk := must(must(file.NewParquetReader(bytes.NewReader(data))).MetaData().RowGroup(0).ColumnChunk(0))
	failure := errors.New("connection lost")
	err := checkPageChecksums(t.Context(), io.NewSectionReader(failingReader{failure}, 0, int64(len(data))), chunk)
	if !errors.Is(err, failure) || errors.Is(err, errs.ErrCorrupt) {
		t.Fatalf("got %v, want the failure of the storage", err)
	}
}

func FuzzPageHeader(f *testing.F) {
	for _, path := range filesWithChecksums {
		data := must(os.ReadFile(path))
		for _, page := range pagesOf(f, data)[:2] {
			f.Add(data[page.start:page.end])
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newPageReader(bytes.NewReader(data))
		header, err := r.readHeader(t.Context())
		if err != nil {
			return
		}
		end := r.position() + header.bodySize
		err = r.checkBody(header)
		if errors.Is(err, errs.ErrCorrupt) {
			return
		}
		if err != nil || r.position() != end || end > int64(len(data)) {
			t.Fatalf("a page up to byte %d of %d was read up to %d: %v", end, len(data), r.position(), err)
		}
	})
}
