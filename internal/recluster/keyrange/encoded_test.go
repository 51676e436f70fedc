package keyrange

import (
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/testkit"
)

func FuzzEncodedSample(f *testing.F) {
	types := []*array.Type{array.Of("int64"), array.Of("string")}
	keys := Keys(array.NewAll(types))
	array.Append(keys[0], uint64(7), uint64(3))
	keys[1].AppendValue([]byte("seven"))
	keys[1].AppendNulls(1)
	sample := NewSample(types)
	sample.Add(keys, 0, 10)
	sample.Add(keys, 1, 20)
	seed := sample.Encode()
	if back := testkit.Must(seed.Decode(types)); compare(back.Keys, 1, keys, 1) != 0 || back.Positions[1] != 20 {
		f.Fatalf("the sample comes back as %+v", back)
	}
	f.Add(seed.Positions, seed.Keys[0], seed.Keys[1])
	f.Fuzz(func(t *testing.T, positions, numbers, texts []byte) {
		decoded, err := Encoded{positions, [][]byte{numbers, texts}}.Decode(types)
		if err != nil {
			return
		}
		all := NewSample(types)
		all.AddAll(decoded)
		const ranges = 3
		labels := make([]uint16, 2)
		NewLabeller(all, ranges, false).Label(labels, keys, 0, new([]uint64))
		if slices.Max(labels) >= ranges {
			t.Fatalf("got the labels %v", labels)
		}
	})
}
