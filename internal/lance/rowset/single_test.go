package rowset_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/rowremap/remap/internal/lance/rowset"
)

func TestASingleAddressHasTheUsualForm(t *testing.T) {
	for _, address := range []uint64{0, 1<<16 - 1, 1 << 16, 1 << 32, 0x0102030405060708, math.MaxUint64} {
		w := rowset.SetWriter{Sized: true}
		w.Begin()
		w.Add(uint32(address>>32), []uint32{uint32(address)})
		if got := rowset.AppendSingle(nil, address); !bytes.Equal(got, w.Data) {
			t.Errorf("%x gives %x, want %x", address, got, w.Data)
		}
		if got, ok := rowset.Single(w.Data); !ok || got != address {
			t.Errorf("%x is read as %x, %t", address, got, ok)
		}
	}
}

func TestSingleTakesOnlyWhatAScannerReadsAlike(t *testing.T) {
	for bit := range 8 * len(rowset.AppendSingle(nil, 0)) {
		data := rowset.AppendSingle(nil, 0x0102030405060708)
		data[bit/8] ^= 1 << (bit % 8)
		address, ok := rowset.Single(data)
		if !ok {
			continue
		}
		var scanner rowset.Scanner
		_, err := scanner.ResetSized(data, func(uint32) uint32 { return 0 })
		found := make([]uint64, 2)
		if err != nil || scanner.Next(found) != 1 || found[0] != address {
			t.Errorf("bit %d: got %x, but a scanner %x, %v", bit, address, found, err)
		}
	}
}
