package counts_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/testkit"
)

func sample() *counts.Matrix {
	builder := testkit.Must(counts.NewBuilder(counts.Shape{Destinations: 2, BlockRows: 3, Rows: 5}))
	testkit.Check(builder.Add([]uint32{1, 2}))
	testkit.Check(builder.Add([]uint32{1, 3}))
	return testkit.Must(builder.Matrix())
}

func Example() {
	// The labels 1 0 1 | 1 null, in blocks of three.
	builder, _ := counts.NewBuilder(counts.Shape{Destinations: 2, BlockRows: 3, Rows: 5})
	_ = builder.Add([]uint32{1, 2})
	_ = builder.Add([]uint32{1, 3})
	built, _ := builder.Matrix()

	matrix, _ := counts.Decode(built.Bytes())
	fmt.Println(matrix.Before(1), matrix.Totals(), matrix.Live(1), matrix.LiveRows())
	// Output: [1 2] [1 3] 1 4
}

func TestStoredForm(t *testing.T) {
	want := "4c535043" + "01000000" + "00000000" + "02000000" + "03000000" + "0500000000000000" +
		"0100000002000000" + "0100000003000000"
	if got := fmt.Sprintf("%x", sample().Bytes()); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for _, c := range []struct {
		at     int
		word   uint32
		class  error
		phrase string
	}{
		{0, 0, counts.ErrCorrupt, "LSPC"},
		{4, 2, counts.ErrUnsupported, "version 2"},
		{8, 1, counts.ErrUnsupported, "representation 1"},
		{12, 0, counts.ErrCorrupt, "0 destinations"},
		{12, 65537, counts.ErrCorrupt, "65537 destinations"},
		{16, 0, counts.ErrCorrupt, "0 rows per block"},
		{20, 7, counts.ErrCorrupt, "expected 52"},
		{24, 1 << 31, counts.ErrUnsupported, "limit"},
		{36, 0, counts.ErrCorrupt, "label 0 falls from 1 to 0"},
		{40, 5, counts.ErrCorrupt, "block 1 adds 3 rows but has only 2"},
	} {
		data := slices.Clone(sample().Bytes())
		binary.LittleEndian.PutUint32(data[c.at:], c.word)
		_, err := counts.Decode(data)
		testkit.WantError(t, err, c.class, c.phrase)
	}
	for _, size := range []int{0, 27, 43, 45} {
		_, err := counts.Decode(append(slices.Clone(sample().Bytes()), 0)[:size])
		testkit.WantError(t, err, counts.ErrCorrupt)
	}
}

func TestBuilderRefuses(t *testing.T) {
	builder := testkit.Must(counts.NewBuilder(counts.Shape{Destinations: 1, BlockRows: 2, Rows: 2}))
	_, err := builder.Matrix()
	testkit.WantError(t, err, counts.ErrInvalid, "0 of 1 blocks")
	testkit.WantError(t, builder.Add([]uint32{1, 1}), counts.ErrInvalid, "2 counts")
	testkit.WantError(t, builder.Add([]uint32{3}), counts.ErrInvalid, "adds 3 rows")
	testkit.Check(builder.Add([]uint32{2}))
	testkit.WantError(t, builder.Add([]uint32{2}), counts.ErrInvalid, "more than")
}

func FuzzDecode(f *testing.F) {
	f.Add(sample().Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		matrix, err := counts.Decode(data)
		if err != nil {
			return
		}
		var sum uint64
		for _, total := range matrix.Totals() {
			sum += uint64(total)
		}
		if sum != matrix.LiveRows() || sum > matrix.Shape().Rows {
			t.Fatalf("totals add up to %d, with %d live rows of %d", sum, matrix.LiveRows(), matrix.Shape().Rows)
		}
	})
}
