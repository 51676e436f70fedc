package rowset_test

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/testkit"
)

// sizedSet takes ids and stored bitmaps by turns.
func sizedSet(entries ...any) []byte {
	le := binary.LittleEndian
	data := le.AppendUint32(nil, uint32(len(entries)/2))
	for entry := range slices.Chunk(entries, 2) {
		bitmap, _ := entry[1].([]byte)
		data = append(le.AppendUint32(le.AppendUint32(data, uint32(entry[0].(int))), uint32(len(bitmap))), bitmap...)
	}
	return data
}

func scanSized(t *testing.T, data []byte, most uint64) ([]uint64, error) {
	var scanner rowset.Scanner
	rows := map[uint32]uint32{2: 3, 5: 1<<16 + 1, 6: 1 << 16}
	size, err := scanner.ResetSized(data, func(fragment uint32) uint32 { return rows[fragment] })
	if err != nil || size > most {
		return nil, err
	}
	var all []uint64
	for buffer := make([]uint64, 1000); uint64(len(all)) < size; {
		n := scanner.Next(buffer)
		all = append(all, buffer[:n]...)
		if n == 0 || uint64(len(all)) > size {
			t.Fatalf("%d addresses, but it counted %d", len(all), size)
		}
	}
	return all, nil
}

func addressesOf(fragment uint64, bitmap *roaring.Bitmap) (addresses []uint64) {
	for offset := range roaring.Values(bitmap) {
		addresses = append(addresses, fragment<<32|uint64(offset))
	}
	return addresses
}

func TestWholeFragmentsStandForTheirRows(t *testing.T) {
	data := sizedSet(0, testkit.Must(roaring.BitmapOf(0, 9).ToBytes()), 2, nil, 3, nil, 5, nil, 6, nil)
	whole := func(rows uint64) *roaring.Bitmap { return roaring.Flip(roaring.New(), 0, rows) }
	want := slices.Concat([]uint64{0, 9},
		addressesOf(2, whole(3)), addressesOf(5, whole(1<<16+1)), addressesOf(6, whole(1<<16)))
	if got := testkit.Must(scanSized(t, data, 1<<20)); !slices.Equal(got, want) {
		t.Errorf("got %d addresses, want %d", len(got), len(want))
	}
}

func TestSetWriterAgreesWithTheLibrary(t *testing.T) {
	random, withRuns := rand.New(rand.NewPCG(1, 2)), 0
	for turn := range 100 {
		bitmap, longest, gap := roaring.New(), uint64(1)<<random.IntN(18), uint64(1)<<random.IntN(17)
		at := uint64(turn%2) * (1<<32 - 1<<23)
		for runs := 1 + random.IntN(min(int(1<<17/longest), 5000)); runs > 0 && at < 1<<32; runs-- {
			end := min(at+1+random.Uint64N(longest), 1<<32)
			bitmap.AddRange(at, end)
			at = end + 1 + random.Uint64N(gap)
		}
		offsets := bitmap.ToArray()
		sized, treemap := rowset.SetWriter{Sized: true, Data: []byte("x")}, rowset.SetWriter{}
		for _, w := range []*rowset.SetWriter{&sized, &treemap} {
			w.Begin()
			w.Add(7, offsets)
		}
		stored, parsed := sized.Data[13:], roaring.New()
		testkit.Check(parsed.UnmarshalBinary(stored))
		if !parsed.Equals(bitmap) || !testkit.Must(rowset.ParseTreemap(treemap.Data))[7].Equals(bitmap) {
			t.Fatalf("turn %d: the library reads other offsets", turn)
		}
		if plain := len(rowset.AppendSorted(nil, offsets)); len(stored) > plain {
			t.Fatalf("turn %d: %d bytes, but %d without runs", turn, len(stored), plain)
		} else if len(stored) < plain {
			withRuns++
		}
		bitmap.RunOptimize()
		for _, data := range [][]byte{sized.Data[1:], sizedSet(7, testkit.Must(bitmap.ToBytes()))} {
			if !slices.Equal(testkit.Must(scanSized(t, data, 1<<20)), addressesOf(7, bitmap)) {
				t.Fatalf("turn %d: the scanner reads other addresses", turn)
			}
		}
	}
	if withRuns < 50 || withRuns == 100 {
		t.Errorf("%d sets of 100 have runs, want most but not all", withRuns)
	}
}

func TestDamagedSizedSetsAreRefused(t *testing.T) {
	bitmap := testkit.Must(roaring.BitmapOf(1, 2).ToBytes())
	for phrase, data := range map[string][]byte{
		"cut short":                   sizedSet(1, bitmap)[:15],
		"fragment 2 after fragment 2": sizedSet(2, nil, 2, bitmap),
		"fragment 1: not a Roaring":   sizedSet(1, make([]byte, 8)),
		"2 stray bytes after a set":   append(sizedSet(1, bitmap), 0, 0),
		"1 stray bytes after a Roar":  sizedSet(1, append(bitmap, 0)),
	} {
		_, err := scanSized(t, data, 100)
		testkit.WantError(t, err, errs.ErrCorrupt, phrase)
	}
}

func FuzzSizedSet(f *testing.F) {
	runs := roaring.Flip(roaring.BitmapOf(70, 1<<17), 60, 300)
	runs.RunOptimize()
	f.Add(sizedSet(0, testkit.Must(runs.ToBytes()), 2, nil, 9, testkit.Must(roaring.BitmapOf(1, 5).ToBytes())))
	f.Fuzz(func(t *testing.T, data []byte) {
		addresses, _ := scanSized(t, data, 1<<18)
		var grouper rowset.Grouper
		w := rowset.SetWriter{Sized: true}
		w.Begin()
		grouper.Add(addresses)
		grouper.Drain(w.Add)
		addresses = slices.DeleteFunc(addresses, func(address uint64) bool { return address == ^uint64(0) })
		if again := testkit.Must(scanSized(t, w.Data, 1<<18)); !slices.Equal(again, addresses) {
			t.Fatalf("%d addresses came back as %d", len(addresses), len(again))
		}
	})
}
