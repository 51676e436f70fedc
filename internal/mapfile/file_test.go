package mapfile_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/rowmap"
)

// holdNone makes any map a large one.
const holdNone = 1

func encode(w synthetic.Workload, blockRows int) []byte {
	var out bytes.Buffer
	options := rowmap.Options{Sources: w.Sources(1 << 30), Destinations: w.Destinations, BlockRows: blockRows}
	writer := testkit.Must(rowmap.NewWriter(&out, options))
	testkit.Check(w.Each(writer.WritePhysical))
	testkit.Check(writer.Close())
	return out.Bytes()
}

func open(t testing.TB, data []byte, held int64) (*mapfile.Reader, error) {
	return mapfile.NewReader(t.Context(), store.Bytes{Location: "map", Data: data}, mapfile.Options{Held: held})
}

// addressesOf numbers one block, with a row's label as its fragment id.
func addressesOf(t testing.TB, r *mapfile.Reader, block int) ([]uint64, error) {
	shape := r.Info().Shape
	starts := make([]uint64, shape.Destinations)
	for label := range starts {
		starts[label] = uint64(label) << 32
	}
	_, rows := shape.Block(block)
	addresses := make([]uint64, rows)
	err := new(mapfile.Numberer[uint64]).Number(t.Context(), r, block, new(mapfile.Block), addresses, starts)
	return addresses, err
}

func TestCountsReadInPartGiveTheSameAddresses(t *testing.T) {
	for _, kind := range synthetic.Kinds {
		data := encode(synthetic.Workload{Kind: kind, Rows: 200_000, Destinations: 300, Deleted: 0.1}, 30_000)
		whole := testkit.Must(open(t, data, mapfile.HoldAll))
		inPart := testkit.Must(open(t, data, holdNone))
		if inPart.Info().Counts != nil || !slices.Equal(inPart.Info().Totals, whole.Info().Totals) {
			t.Fatalf("%s: the counts are held, or the totals differ", kind)
		}
		var b mapfile.Block
		var clones []*mapfile.Block
		for block := range whole.Info().Shape.Blocks() {
			testkit.Check(inPart.ReadBlock(t.Context(), block, &b))
			clones = append(clones, b.Clone())
		}
		for block, clone := range slices.Backward(clones) {
			want := testkit.Must(addressesOf(t, whole, block))
			if !slices.Equal(testkit.Must(addressesOf(t, inPart, block)), want) {
				t.Errorf("%s: block %d differs", kind, block)
			}
			for i := 0; i < len(want); i += 997 {
				if !clone.Deleted(i) && clone.Offset(i) != uint32(want[i]) {
					t.Fatalf("%s: row %d of block %d has the offset %d", kind, i, block, clone.Offset(i))
				}
			}
		}
	}
}

type meteredFile struct {
	store.File
	reads, bytes int
}

func (f *meteredFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	f.reads++
	f.bytes += len(dst)
	return f.File.ReadRange(ctx, dst, offset)
}

func TestOnlySmallCountsAreReadWhole(t *testing.T) {
	// Each block has 256 KiB of counts.
	for rows, small := range map[uint64]bool{8 << 16: true, 32 << 16: false} {
		w := synthetic.Workload{Kind: "runs", Rows: rows, Destinations: 65536}
		file := &meteredFile{File: store.Bytes{Data: encode(w, 0)}}
		options := mapfile.Options{Rows: rows, Destinations: w.Destinations, Held: mapfile.HoldSmall}
		r := testkit.Must(mapfile.NewReader(t.Context(), file, options))
		if small && (file.reads != 1 || r.Info().Counts == nil) {
			t.Errorf("small counts took %d reads, or are not held", file.reads)
		}
		testkit.Check(r.ReadBlock(t.Context(), 3, new(mapfile.Block)))
		if !small && (file.bytes > 2<<20 || r.Info().Counts != nil) {
			t.Errorf("one block of a map with 8 MiB of counts took %d bytes, or they are held", file.bytes)
		}
	}
}

// A reader may want any one block, so each must be safe without the others.
func TestDamagedCountsGiveNoWrongAddress(t *testing.T) {
	data := encode(synthetic.Workload{Kind: "uniform", Rows: 500, Destinations: 3, Deleted: 0.2}, 100)
	sound := testkit.Must(open(t, data, mapfile.HoldAll))
	start := bytes.Index(data, []byte("LSPC"))
	for bit := range 8 * int(sound.Info().Shape.Bytes()) {
		data := slices.Clone(data)
		data[start+bit/8] ^= 1 << (bit % 8)
		r, err := open(t, data, holdNone)
		if err != nil {
			continue
		}
		// With another block size, a block is other rows, which its counts may fit by chance.
		sameBlocks := r.Info().Shape == sound.Info().Shape
		refused := false
		for block := range r.Info().Shape.Blocks() {
			got, err := addressesOf(t, r, block)
			if err != nil {
				testkit.WantError(t, err, errs.ErrCorrupt, "map")
				refused = true
			} else if sameBlocks && !slices.Equal(got, testkit.Must(addressesOf(t, sound, block))) {
				t.Fatalf("bit %d: block %d has wrong addresses without an error", bit, block)
			}
		}
		if !refused {
			t.Fatalf("bit %d: no block shows the damage", bit)
		}
	}
}

// Counts that are shifted alike before and through a block still agree with its labels.
func TestShiftedCountsAreRefused(t *testing.T) {
	for _, c := range []struct {
		block  int
		shift  int32
		phrase string
	}{
		{1, 1, "block 1 follows 100 rows but 101 are counted before it"},
		{1, -1, "the blocks after block 1 add 301 rows but have only 300"},
	} {
		data := encode(synthetic.Workload{Kind: "uniform", Rows: 500, Destinations: 2}, 100)
		shiftCounts(data, c.block, 0, c.shift)
		err := testkit.Must(open(t, data, holdNone)).ReadBlock(t.Context(), c.block, new(mapfile.Block))
		testkit.WantError(t, err, errs.ErrCorrupt, "map: counts", c.phrase)
	}
	data := encode(synthetic.Workload{Kind: "uniform", Rows: 600, Destinations: 2}, 100)
	shiftCounts(data, 3, 0, 130)
	shiftCounts(data, 3, 1, -130)
	err := testkit.Must(open(t, data, holdNone)).ReadBlock(t.Context(), 3, new(mapfile.Block))
	testkit.WantError(t, err, errs.ErrCorrupt, "block 3: the count of label 0", "above its total")
}

// shiftCounts takes a map of two destinations.
func shiftCounts(data []byte, block, label int, shift int32) {
	cells := data[bytes.Index(data, []byte("LSPC"))+28:]
	for _, row := range []int{block - 1, block} {
		cell := cells[4*(2*row+label):]
		binary.LittleEndian.PutUint32(cell, binary.LittleEndian.Uint32(cell)+uint32(shift))
	}
}

func FuzzCountsInPart(f *testing.F) {
	for _, kind := range synthetic.Kinds {
		f.Add(encode(synthetic.Workload{Kind: kind, Rows: 3000, Destinations: 20, Deleted: 0.1}, 700))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := open(t, data, holdNone)
		whole, wholeErr := open(t, data, mapfile.HoldAll)
		if err != nil && wholeErr == nil {
			t.Fatalf("only the reader of all counts opens it: %v", err)
		}
		if err != nil || r.Info().Shape.Rows > 1<<20 {
			return
		}
		for block := range min(r.Info().Shape.Blocks(), 16) {
			got, err := addressesOf(t, r, block)
			if err != nil {
				continue
			}
			for _, address := range got {
				if address != ^uint64(0) && uint32(address) >= r.Info().Totals[address>>32] {
					t.Fatalf("block %d: %#x lies outside its destination", block, address)
				}
			}
			if wholeErr == nil && !slices.Equal(got, testkit.Must(addressesOf(t, whole, block))) {
				t.Fatalf("block %d: the two readers disagree", block)
			}
		}
	})
}
