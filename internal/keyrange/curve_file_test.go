package keyrange

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// curveKeys are those that the fixture was fitted to.
func curveKeys() Keys {
	keys := Keys{array.New(array.Of("int64")), array.New(array.Of("string")), array.New(array.Of("float"))}
	for row := range 12 {
		array.Append(keys[0], uint64(row*5%12-4))
		if row%5 == 0 {
			keys[1].AppendNulls(1)
		} else {
			keys[1].AppendValue(fmt.Append(nil, "same beginning ", row*7%9))
		}
		array.Append(keys[2], math.Float32bits(float32(row)/2-3))
	}
	return keys
}

func wholeSampleOf(keys Keys, rows int) *Sample {
	sample := NewWholeSample(typesOf(keys))
	for row := range rows {
		sample.Add(keys, row, uint64(row))
	}
	return sample
}

func positionsOn(c *Curve, keys Keys) []uint64 {
	return array.Values[uint64](c.Keys(keys, new([]uint64))[0])
}

func withChecksum(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(slices.Clone(body), crc32.Checksum(body, store.Castagnoli))
}

func curveFixture() []byte {
	return testkit.Must(os.ReadFile(testkit.Data("formats", "curve_v1.curve")))
}

// Fragments are stored in the order of these positions, so a later release must give the same ones.
func TestCurveFormat1KeepsItsPositions(t *testing.T) {
	keys := curveKeys()
	curve := testkit.Must(DecodeCurve(curveFixture(), typesOf(keys)))
	want := []uint64{57, 1818, 2224, 1575, 3723, 456, 2792, 3019, 814, 3175, 620, 2738}
	if got := positionsOn(curve, keys); !slices.Equal(got, want) {
		t.Errorf("the positions are %v, expected %v", got, want)
	}
}

func TestAStoredCurveGivesThePositionsOfTheFittedOne(t *testing.T) {
	keys := curveKeys()
	for rows := range keys[0].Len + 1 {
		fitted, _ := NewCurve(wholeSampleOf(keys, rows))
		stored := testkit.Must(DecodeCurve(FitCurve(wholeSampleOf(keys, rows)), typesOf(keys)))
		if got, want := positionsOn(stored, keys), positionsOn(fitted, keys); !slices.Equal(got, want) {
			t.Errorf("with a sample of %d rows the positions are %v, expected %v", rows, got, want)
		}
	}
}

func TestADamagedCurveIsRefused(t *testing.T) {
	stored, types := curveFixture(), typesOf(curveKeys())
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, stored[:i], withChecksum(stored[:min(i, len(stored)-5)])} {
			if _, err := DecodeCurve(damaged, types); !errors.Is(err, errs.ErrCorrupt) {
				t.Fatalf("damage at byte %d gives %v", i, err)
			}
		}
	}
}

func TestACurveForOtherColumnsOrALaterReleaseIsRefused(t *testing.T) {
	stored, types := curveFixture(), typesOf(curveKeys())
	_, err := DecodeCurve(stored, types[:2])
	testkit.WantError(t, err, errs.ErrCorrupt, "has 3 columns, but the key has 2")
	_, err = DecodeCurve(stored, []*array.Type{types[0], types[1], array.Of("int32")})
	testkit.WantError(t, err, errs.ErrCorrupt, "key column 3", `"float"`, `"int32"`)
	stored[len(curveMagic)]++
	_, err = DecodeCurve(withChecksum(stored[:len(stored)-crc32.Size]), types)
	testkit.WantError(t, err, errs.ErrUnsupported, "format 2")
}

func FuzzStoredCurve(f *testing.F) {
	keys := curveKeys()
	for _, rows := range []int{0, 1, keys[0].Len} {
		stored := FitCurve(wholeSampleOf(keys, rows))
		f.Add(stored[:len(stored)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		curve, err := DecodeCurve(withChecksum(body), typesOf(keys))
		if errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported) {
			return
		}
		testkit.Check(err)
		for row, position := range positionsOn(curve, keys) {
			var alone Keys
			for _, column := range keys {
				alone = append(alone, column.Slice(row, row+1))
			}
			if position>>(curve.bits*len(keys)) != 0 || positionsOn(curve, alone)[0] != position {
				t.Fatalf("row %d is at %d, and alone at %v", row, position, positionsOn(curve, alone))
			}
		}
	})
}
