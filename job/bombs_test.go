package job

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rowremap/remap/internal/testkit"
)

// endless repeats its bytes.
type endless struct {
	content []byte
	at      int
}

func (e *endless) Read(dst []byte) (int, error) {
	n := copy(dst, e.content[e.at:])
	e.at = (e.at + n) % len(e.content)
	return n, nil
}

func TestInputsThatNeverStopUnpackingAreRefused(t *testing.T) {
	packer := testkit.Must(zstd.NewWriter(nil))
	for _, c := range []struct{ start, repeated, want string }{
		{"", "0\n", "too many labels"},
		{"0\n", "\n", "too many labels"},
		{"0\n", "0", "line 2"},
		{"PAR1", "\x00", "unpack it first"},
		{"ARROW1", "\x00", "unpack it first"},
	} {
		start := bytes.NewReader(packer.EncodeAll([]byte(c.start), nil))
		rest := &endless{content: packer.EncodeAll(bytes.Repeat([]byte(c.repeated), 1<<20), nil)}
		_, err := WriteMap(t.Context(), WriteMapOptions{
			Labels: Input{Path: "-", Stream: io.MultiReader(start, rest)},
			Table:  tablePath("tiny14"),
			Output: Output{Path: filepath.Join(t.TempDir(), "map.lance")},
		})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q and then %q: got %v", c.start, c.repeated, err)
		}
	}
}
