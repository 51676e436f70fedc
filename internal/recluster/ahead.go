package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
)

// In a bucket, files are opened before their turn, so that no round trip lies between them.

// filesAhead takes the bytes that are read of each. More files would take the buffers that the present one needs.
func (w *worker) filesAhead(bytes int64) int {
	if !store.IsRemote(w.Table.Root) {
		return 0
	}
	most := min(max(w.Memory>>26, 2), parallel.Waiting)
	return int(min(1+w.Memory/32/max(bytes, 1), most))
}

// pieceScan is about to read some rows of a fragment.
type pieceScan struct {
	*lancefile.Scanner
	reader *table.FragmentReader
	bytes  int64
}

func (s pieceScan) Close() error { return s.reader.Close() }
func (s pieceScan) discard()     { _ = s.Close() }

func (w *worker) openScan(ctx context.Context, fragment *pb.DataFragment, first, end int64, columns []*array.Type, batchBytes int) (pieceScan, error) {
	reader, err := w.read.OpenFragment(ctx, fragment, columns...)
	if err != nil {
		return pieceScan{}, err
	}
	scanner := reader.Scanner(first, end, batchBytes)
	scanner.Expect(ctx)
	return pieceScan{scanner, reader, reader.StoredBytes(end - first)}, nil
}

func (w *worker) scansAhead(count int, open func(i int) (pieceScan, error)) *parallel.Ahead[pieceScan] {
	return parallel.NewAhead(count, func(s pieceScan) int { return w.filesAhead(s.bytes) }, open)
}

// scansOf is for pieces of the sources.
func (w *worker) scansOf(ctx context.Context, state *groupState, pieces []piece, columns []*array.Type, batchBytes int) *parallel.Ahead[pieceScan] {
	return w.scansAhead(len(pieces), func(i int) (pieceScan, error) {
		return w.openScan(ctx, w.read.Fragment(state.Sources[pieces[i].source]), pieces[i].first, pieces[i].end, columns, batchBytes)
	})
}
