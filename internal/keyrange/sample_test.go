package keyrange

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/testkit"
)

func TestWholeRangesLookPastALongPrefix(t *testing.T) {
	const rows, ranges = 100, 4
	types := []*array.Type{array.Of("string"), array.Of("uint32")}
	keys := Keys(array.NewAll(types))
	sample := NewWholeSample(types)
	want := make([]uint16, rows)
	for row := range rows {
		keys[0].AppendValue(fmt.Appendf(nil, "%0*d", 2*KeyBytes, rows-row))
		array.Append(keys[1], uint32(row))
		sample.Add(keys, row, uint64(row))
		want[row] = uint16((rows - 1 - row) * ranges / rows)
	}
	for _, alongCurve := range []bool{false, true} {
		made := NewLabeller(sample, ranges, alongCurve)
		decoded := testkit.Must(DecodeWholeLabeller(made.Encode(), types, ranges, alongCurve))
		if alongCurve {
			made.Label(want, keys, 0, new([]uint64))
		}
		got := make([]uint16, rows)
		decoded.Label(got, keys, 0, new([]uint64))
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if !bytes.Equal(made.Keys(keys, new([]uint64))[0].Data, decoded.Keys(keys, new([]uint64))[0].Data) {
			t.Error("storing changed the order")
		}
	}
}

func TestWholeSampleIsBoundedWhateverItsParts(t *testing.T) {
	const rows = 2000
	random := rand.New(rand.NewPCG(1, 2))
	types := []*array.Type{array.Of("binary")}
	keys := Keys(array.NewAll(types))
	for row := range rows {
		size := random.IntN(100)
		if row%2 == 0 && row < rows/2 {
			size = random.IntN(2 * wholeValueBytes)
		}
		keys[0].AppendValue(bytes.Repeat([]byte{byte(row)}, size))
	}
	inParts := func(partRows int) []byte {
		all := NewWholeSample(types)
		for from := 0; from < rows; from += partRows {
			part := NewWholeSample(types)
			for row := from; row < min(from+partRows, rows); row++ {
				part.Add(keys, row, uint64(row))
			}
			decoded, _, err := DecodeWholeSample(part.AppendTo(nil), types)
			all.AddAll(testkit.Must(decoded, err))
		}
		return all.AppendTo(nil)
	}
	want := inParts(rows)
	if len(want) < WholeSampleBytes-wholeValueBytes || len(want) > WholeSampleBytes+32*rows {
		t.Errorf("the sample has %d bytes", len(want))
	}
	for _, partRows := range []int{7, 450, 1000} {
		if !bytes.Equal(inParts(partRows), want) {
			t.Errorf("parts of %d rows give another sample", partRows)
		}
	}
}
