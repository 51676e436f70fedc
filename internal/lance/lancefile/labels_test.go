package lancefile

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/numfile"
)

func labelFiles() []string {
	return slices.Concat(
		testkit.Must(filepath.Glob(testkit.Data("rowmaps", "*.lance"))),
		testkit.Must(filepath.Glob(testkit.Data("rowmaps", "*", "*.lance"))))
}

func readLabels(t testing.TB, reader *LabelReader, first, n int) ([]uint64, error) {
	out := Labels{Values: make([]uint16, n), IsNull: make([]bool, n)}
	err := reader.Read(t.Context(), &out, int64(first), new(LabelScratch))
	values := make([]uint64, n)
	for i, value := range out.Values {
		values[i] = uint64(value)
		if out.IsNull[i] {
			values[i] = numfile.Null
		}
	}
	return values, err
}

func TestReadsWhatLanceWrote(t *testing.T) {
	files := labelFiles()
	if len(files) < 19 {
		t.Fatalf("only %d files", len(files))
	}
	for _, path := range files {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := testkit.Column(t, strings.TrimSuffix(path, ".lance")+".labels.parquet", "label")
			data := testkit.Must(os.ReadFile(path))
			file := testkit.Must(Open(t.Context(), store.Bytes{Location: path, Data: data}, 0))
			reader := testkit.Must(file.Labels(t.Context(), 0))
			for _, skip := range []int{0, 1, 1023, 1500} {
				from := min(skip, len(want))
				to := max(from, len(want)-skip)
				if got := testkit.Must(readLabels(t, reader, from, to-from)); !slices.Equal(got, want[from:to]) {
					t.Fatalf("rows %d to %d differ", from, to)
				}
			}
		})
	}
}

func TestWideGroupMatchesLance(t *testing.T) {
	const width = 33
	packed := make([]uint64, 16*width)
	for lane := range 16 {
		for bit := range 64 * width {
			r := bit / width
			value := uint64(1<<32 + 128*(r%8) + 16*laneOrder[r/8] + lane)
			packed[bit/64*16+lane] |= value >> (bit % width) & 1 << (bit % 64)
		}
	}
	if sum := crc32.ChecksumIEEE(mem.Bytes(packed)); sum != 0xf84be17f {
		t.Fatalf("checksum %#x differs from that of a group that Lance packed", sum)
	}
	values := make([]uint64, group)
	unpackGroup(mem.Bytes(values), mem.Bytes(packed), 8, width)
	for i, value := range values {
		if value != 1<<32+uint64(i) {
			t.Fatalf("value %d is %#x", i, value)
		}
	}
}

func TestRefusesOtherVersions(t *testing.T) {
	data := testkit.Must(os.ReadFile(testkit.Data("rowmaps", "zero_rows.lance")))
	for version, phrase := range map[uint32]string{2 | 3<<16: "2.3", 2 << 16: "legacy"} {
		binary.LittleEndian.PutUint32(data[len(data)-8:], version)
		_, err := Open(t.Context(), store.Bytes{Location: "x", Data: data}, 0)
		testkit.WantError(t, err, errs.ErrUnsupported, phrase)
	}
}

func TestRefusesDecompressionBomb(t *testing.T) {
	frame := new(planeCoder).appendFrame(nil, make([]uint16, 16384))
	_, err := decompress(new([]byte), pb.Scheme_SCHEME_ZSTD, frame, 1000)
	testkit.WantError(t, err, errs.ErrCorrupt, "at most 1000")
	_, err = decompress(new([]byte), pb.Scheme_SCHEME_ZSTD, frame[8:], 1000)
	testkit.WantError(t, err, errs.ErrCorrupt, "does not decompress")
}

func FuzzLabels(f *testing.F) {
	for _, path := range labelFiles() {
		if data := testkit.Must(os.ReadFile(path)); len(data) < 20<<10 {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Open(t.Context(), store.Bytes{Data: data}, 0)
		if err != nil {
			return
		}
		reader, err := file.Labels(t.Context(), 0)
		if err != nil || file.Rows < 2 {
			return
		}
		n := int(min(file.Rows, 1<<17))
		if all, err := readLabels(t, reader, 0, n); err == nil {
			if rest, err := readLabels(t, reader, 1, n-1); err != nil || !slices.Equal(rest, all[1:]) {
				t.Fatalf("two reads disagree: %v", err)
			}
		}
	})
}
