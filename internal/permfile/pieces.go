package permfile

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// mostOpenPieces is how many pieces one reader reads at once. None stays open in between.
const mostOpenPieces = 16

// OpenPieces returns the permutation that some pieces make up, which are listed by position. A row that is in none
// is deleted; the sources' own deletions are not looked at. Nothing is read before the first block.
//
// The reader gathers windows of source rows from all pieces, and keeps the last two, which are as large as memory
// allows and at least a block. So unless 4 bytes for each source row fit, it should be read in passes.
func OpenPieces(
	_ context.Context, s store.Store, pieces []Piece, sources []Source, destinationRows []uint32, blockRows int,
	memory mem.Budget,
) (*Reader, error) {
	info, err := Options{Sources: sources, DestinationRows: destinationRows, BlockRows: blockRows}.info()
	if err != nil {
		return nil, err
	}
	info.Name = "a permutation without pieces"
	if len(pieces) > 0 {
		info.Name = fmt.Sprintf("the permutation whose first piece is %s", pieces[0].Path)
	}
	p := &pieced{info: info, store: s, sources: newSourceRows(info.Sources), loading: make(chan struct{}, 1)}
	var rows uint64
	for _, piece := range pieces {
		if piece.Rows < 0 || piece.Rows > math.MaxUint32+1 {
			return nil, errs.Invalid("%s cannot have %d rows", piece.Path, piece.Rows)
		}
		p.pieces = append(p.pieces, listedPiece{Piece: piece, first: rows})
		rows += uint64(piece.Rows)
	}
	if rows != info.Live {
		return nil, errs.Invalid("%s has %d rows, but the destinations have %d", info.Name, rows, info.Live)
	}
	p.size(memory, 0, info.Shape.Blocks())
	return newReader(info, p), nil
}

// within returns a reader that serves only some blocks, and reads no more of its pieces than those take.
func (r *Reader) within(firstBlock, endBlock int) *Reader {
	whole, ok := r.stored.(*pieced)
	if !ok {
		return r
	}
	p := &pieced{info: r.info, store: whole.store, sources: whole.sources, loading: make(chan struct{}, 1)}
	for i := range whole.pieces {
		p.pieces = append(p.pieces, listedPiece{Piece: whole.pieces[i].Piece, first: whole.pieces[i].first})
	}
	p.size(whole.memory, firstBlock, endBlock)
	return newReader(r.info, p)
}

// pieced is the storage of a permutation that lies in pieces.
type pieced struct {
	info    Info
	store   store.Store
	sources sourceRows

	memory mem.Budget
	// Windows divide the blocks from firstBlock up to endBlock.
	firstBlock, endBlock, windowBlocks int
	// readers goroutines fill a window, each with reads of about readBytes.
	readers   int
	readBytes uint64

	// loading is a lock that can be waited for with a context. Its holder has the pieces and older to itself.
	loading chan struct{}
	pieces  []listedPiece
	older   int
	windows [2]window
}

// window has the positions of some consecutive blocks.
type window struct {
	// mu is held for writing while the window is filled.
	mu sync.RWMutex
	// The window has the source rows from first up to end.
	first, end uint64
	// An entry is one more than a position, or zero for a deleted row. There are high halves only if they are needed.
	low  []uint32
	high []uint16
}

func (p *pieced) wide() bool { return p.info.Live > math.MaxUint32 }

func (p *pieced) size(memory mem.Budget, firstBlock, endBlock int) {
	p.memory = memory
	p.firstBlock, p.endBlock = firstBlock, endBlock
	const leastRead, mostRead = 128 << 10, 8 << 20
	reads := memory.For(mem.PieceReads)
	p.readers = int(min(max(reads.Count(2*leastRead), 1), mostOpenPieces))
	p.readBytes = uint64(min(max(reads.Split(p.readers).Bytes()-leastRead, leastRead), mostRead))
	entryBytes := int64(4)
	if p.wide() {
		entryBytes += 2
	}
	lists := mem.Budget(p.info.Live / chunkRows * chunkEntrySize)
	fitting := (memory.For(mem.PieceWindows) - lists).Count(entryBytes * int64(p.info.Shape.BlockRows))
	p.windowBlocks = endBlock - firstBlock
	if fitting < int64(p.windowBlocks) {
		p.windowBlocks = max(int(fitting)/len(p.windows), 1)
	}
}

func (p *pieced) load(ctx context.Context, block, rows int, b *Block) error {
	first, _ := p.info.Shape.Block(block)
	// A window that is being filled is passed over, so that the other can be read meanwhile.
	for i := range p.windows {
		w := &p.windows[i]
		if !w.mu.TryRLock() {
			continue
		}
		found := w.gather(first, rows, b)
		w.mu.RUnlock()
		if found {
			return nil
		}
	}
	select {
	case p.loading <- struct{}{}:
		defer func() { <-p.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for i := range p.windows {
		if p.windows[i].gather(first, rows, b) {
			return nil
		}
	}
	w := &p.windows[p.older]
	if err := p.fill(ctx, w, block-(block-p.firstBlock)%p.windowBlocks); err != nil {
		return err
	}
	p.older = 1 - p.older
	w.gather(first, rows, b)
	return nil
}

// gather loads a block, if the window has it.
func (w *window) gather(first uint64, rows int, b *Block) bool {
	if first < w.first || first >= w.end {
		return false
	}
	start := int(first - w.first)
	b.sequence = nil
	b.deleted = zeros(b.deleted, wordsFor(rows))
	gathered := mem.Sized(b.gathered, rows)
	live := 0
	for i := range rows {
		entry := w.entry(start + i)
		gathered[live] = entry - 1
		gone := (entry - 1) >> 63
		b.deleted[i>>6] |= gone << (i & 63)
		live += int(gone ^ 1)
	}
	b.gathered = gathered[:live]
	b.live = live
	return true
}

func (w *window) entry(i int) uint64 {
	if w.high == nil {
		return uint64(w.low[i])
	}
	return uint64(w.high[i])<<32 | uint64(w.low[i])
}

func (p *pieced) fill(ctx context.Context, w *window, firstBlock int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	first, _ := p.info.Shape.Block(firstBlock)
	end := min(uint64(min(firstBlock+p.windowBlocks, p.endBlock))*uint64(p.info.Shape.BlockRows), p.info.Shape.Rows)
	w.first, w.end = first, first
	if cap(w.low) < int(end-first) {
		w.low = mem.Huge[uint32](int(end - first))
	}
	w.low = w.low[:end-first]
	clear(w.low)
	if p.wide() {
		w.high = mem.Sized(w.high, len(w.low))
		clear(w.high)
	}
	scanners := make([]pieceScanner, min(p.readers, len(p.pieces)))
	for i := range scanners {
		scanners[i] = pieceScanner{store: p.store, sourceRows: p.info.Shape.Rows, readBytes: p.readBytes}
	}
	// Pieces that are as they should be never share an entry, but damaged ones might.
	var placing sync.Mutex
	err := parallel.Do(ctx, len(scanners), len(p.pieces), func(worker, i int) error {
		piece := &p.pieces[i]
		return scanners[worker].scan(ctx, piece, first, end, func(rows, positions []uint64) error {
			placing.Lock()
			defer placing.Unlock()
			return p.place(w, piece, rows, positions)
		})
	})
	if err != nil {
		return err
	}
	w.end = end
	return nil
}

func (p *pieced) place(w *window, piece *listedPiece, rows, positions []uint64) error {
	if i := w.firstTaken(rows); i >= 0 {
		return errs.Corrupt("%s has %s, and so has another piece", piece.Path, p.sources.describe(rows[i]))
	}
	for i, row := range rows {
		at := int(row - w.first)
		entry := piece.first + positions[i] + 1
		w.low[at] = uint32(entry)
		if w.high != nil {
			w.high[at] = uint16(entry >> 32)
		}
	}
	return nil
}

// firstTaken returns the index of a row that has a position already, or -1.
func (w *window) firstTaken(rows []uint64) int {
	// The more pieces there are, the further apart their rows lie. In a loop this short the cache misses overlap.
	low, first := w.low, w.first
	var taken uint32
	for _, row := range rows {
		taken |= low[row-first]
	}
	if taken == 0 && w.high == nil {
		return -1
	}
	return slices.IndexFunc(rows, func(row uint64) bool { return w.entry(int(row-first)) != 0 })
}

func (p *pieced) decode(_ context.Context, out *placement, b *Block, numbering *Numbering) error {
	if !numbering.number(out.take(b.live), b.gathered[:b.live]) {
		return errs.Corrupt(outOfRange, numbering.live())
	}
	return nil
}

func (p *pieced) Close() error { return nil }
