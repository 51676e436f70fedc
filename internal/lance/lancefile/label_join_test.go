package lancefile

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestJoinsTheLabelsOfAnyWriter(t *testing.T) {
	ctx := t.Context()
	for _, mostWaiting := range []int64{0, 1 << 30} {
		var out bytes.Buffer
		writer := NewWriter(&out, V21, 1)
		joiner := NewLabelJoiner(writer)
		joiner.mostWaitingBytes = mostWaiting
		var want []uint64
		var last *File
		for _, path := range labelFiles() {
			last = testkit.Must(Open(ctx, store.Bytes{Location: path, Data: testkit.Must(os.ReadFile(path))}, 0))
			if last.Version != writer.version {
				testkit.WantError(t, joiner.Append(ctx, last), errs.ErrUnsupported, path, "expected 2.1")
				continue
			}
			testkit.Check(joiner.Append(ctx, last))
			labels := testkit.Must(readLabels(t, testkit.Must(last.Labels(ctx, 0)), 0, int(last.Rows)))
			want = append(want, labels...)
		}
		joiner.Finish()
		testkit.Check(writer.Finish(last.Schema, int64(len(want))))

		joined := testkit.Must(Open(ctx, store.Bytes{Data: out.Bytes()}, 0))
		column := testkit.Must(joined.Labels(ctx, 0))
		if len(want) == 0 || !slices.Equal(testkit.Must(readLabels(t, column, 0, len(want))), want) {
			t.Errorf("with %d bytes waiting, the labels differ", mostWaiting)
		}
		for i, p := range column.pages {
			if len(p.buffers) > 2 && p.buffers[2].offset < p.buffers[0].offset {
				t.Errorf("page %d has its dictionary before its chunk words, which stock Lance cannot read", i)
			}
		}
	}
}
