package lancefile

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/pierrec/lz4/v4"
)

func lz4Block(plain []byte) []byte {
	return new(compressor).compress(nil, plain, compression{scheme: schemes["lz4"]})[4:]
}

func newLZ4Reader(block []byte) io.Reader {
	return &lz4Reader{block: bufio.NewReader(bytes.NewReader(block))}
}

func TestLZ4ReaderFollowsMatchesAcrossReads(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var plain []byte
	for len(plain) < 5*lz4Window {
		for range 1 + random.IntN(2<<random.IntN(10)) {
			plain = append(plain, byte(random.Uint32()))
		}
		distance := 1 + random.IntN(min(len(plain), 1<<random.IntN(17)))
		for range random.IntN(2 << random.IntN(13)) {
			plain = append(plain, plain[len(plain)-distance])
		}
	}
	got, err := io.ReadAll(iotest.HalfReader(newLZ4Reader(lz4Block(plain))))
	if err != nil || !bytes.Equal(got, plain) {
		t.Fatalf("%d bytes and the error %v, want the %d that were compressed", len(got), err, len(plain))
	}
}

func FuzzLZFourReader(f *testing.F) {
	f.Add(lz4Block([]byte("only literals")))
	f.Add(lz4Block(bytes.Repeat([]byte("a match that overlaps itself"), 40)))
	f.Add([]byte{0x10, 'a', 2, 0, 0})
	f.Add([]byte{0xF0, 255})
	f.Fuzz(func(t *testing.T, block []byte) {
		const limit = 1 << 18
		got, err := io.ReadAll(io.LimitReader(newLZ4Reader(block), limit))
		want := make([]byte, limit)
		n, libraryErr := lz4.UncompressBlock(block, want)
		if libraryErr == nil && (err != nil || !bytes.Equal(got, want[:n])) {
			t.Fatalf("%d bytes and the error %v, where the library gives %d bytes", len(got), err, n)
		}
	})
}
