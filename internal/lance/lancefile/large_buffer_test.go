package lancefile

import (
	"bytes"
	"errors"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

func TestLargeBuffersMustGiveTheSizeThatTheyClaim(t *testing.T) {
	plain := bytes.Repeat([]byte("a buffer of several pieces "), 30_000)
	for _, scheme := range []pb.Scheme{uncompressed, pb.Scheme_SCHEME_LZ4, pb.Scheme_SCHEME_ZSTD} {
		stored := plain
		if scheme != uncompressed {
			stored = new(compressor).compress(nil, plain, compression{scheme: scheme})[sizePrefix(scheme):]
		}
		inflated := func(storedBytes, claimed int) ([]byte, error) {
			var out bytes.Buffer
			in := &spanReader{ctx: t.Context(), file: store.Bytes{Data: stored}, rest: span{0, int64(storedBytes)}}
			err := copyPlain(&out, in, scheme, int64(claimed))
			return out.Bytes(), err
		}
		if got, err := inflated(len(stored), len(plain)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%s: %d bytes and the error %v, want the %d that were stored", scheme, len(got), err, len(plain))
		}
		for name, sizes := range map[string][2]int{
			"cut short":       {len(stored) - 3, len(plain)},
			"claims too few":  {len(stored), len(plain) - 1},
			"claims too many": {len(stored), len(plain) + 1},
		} {
			if _, err := inflated(sizes[0], sizes[1]); !errors.Is(err, errs.ErrCorrupt) {
				t.Errorf("%s, %s: got %v, want damage", scheme, name, err)
			}
		}
	}
}
