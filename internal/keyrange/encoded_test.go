package keyrange

import (
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/testkit"
)

func FuzzStoredLabeller(f *testing.F) {
	const rows, ranges = 6, 3
	types := []*array.Type{array.Of("int64"), array.Of("string")}
	keys := Keys(array.NewAll(types))
	sample := NewSample(types)
	whole := NewWholeSample(types)
	for row := range rows {
		array.Append(keys[0], uint64(row*5%rows))
		keys[1].AppendValue([]byte{'a' + byte(row)})
		sample.Add(keys, row, uint64(row))
		whole.Add(keys, row, uint64(row))
	}
	labelsOf := func(l *Labeller) []uint16 {
		labels := make([]uint16, rows)
		l.Label(labels, keys, 0, new([]uint64))
		return labels
	}
	for _, alongCurve := range []bool{false, true} {
		made := NewLabeller(sample, ranges, alongCurve)
		decoded := testkit.Must(DecodeLabeller(made.Encode(), types, ranges, alongCurve))
		if want := labelsOf(made); slices.Max(want) != ranges-1 || !slices.Equal(labelsOf(decoded), want) {
			f.Fatalf("the labels are %v, and after storing %v", want, labelsOf(decoded))
		}
		f.Add(made.Encode(), alongCurve)
		f.Add(NewLabeller(whole, ranges, alongCurve).Encode(), alongCurve)
	}
	f.Add(whole.AppendTo(nil), true)
	f.Fuzz(func(t *testing.T, stored []byte, alongCurve bool) {
		decoded, err := DecodeLabeller(stored, types, ranges, alongCurve)
		if err == nil && slices.Max(labelsOf(decoded)) >= ranges {
			t.Fatalf("got the labels %v", labelsOf(decoded))
		}
		decoded, err = DecodeWholeLabeller(stored, types, ranges, alongCurve)
		if err == nil && slices.Max(labelsOf(decoded)) >= ranges {
			t.Fatalf("got the labels %v by whole keys", labelsOf(decoded))
		}
		some, _, err := DecodeWholeSample(stored, types)
		if err == nil && slices.Max(labelsOf(NewLabeller(some, ranges, alongCurve))) >= ranges {
			t.Fatal("a sample gave too many ranges")
		}
	})
}
