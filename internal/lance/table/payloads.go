package table

import (
	"context"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

const (
	// PayloadChunkBytes is the piece of a payload that is hashed as one, and the least window.
	PayloadChunkBytes = 128 << 10
	// mostPayloadGap is read through between two payloads. Stock Lance aligns them to 64 bytes.
	mostPayloadGap = 1 << 10
	// PayloadWindows are held at once: one that is being read, and one that is being written.
	PayloadWindows = 2
)

// PayloadWindowBytes returns the size of a window, given the memory for all of one reader's.
// On a disk it stays within the processor's cache, and in a bucket it allows many requests at once.
func (t *Table) PayloadWindowBytes(memory mem.Budget) int {
	most := int64(1 << 20)
	if store.IsRemote(t.Root) {
		most = 16 << 20
	}
	return int(max(min(memory.Split(PayloadWindows).Bytes(), most), PayloadChunkBytes))
}

// PayloadReader streams payloads of any size through windows of a fixed one. It belongs to one goroutine.
type PayloadReader struct {
	store       store.Store
	windowBytes int
	windows     [][]byte

	// These describe the window that is being filled, of which used bytes are taken.
	chunks []payloadChunk
	reads  []payloadRead
	used   int
}

// payloadChunk is a piece of a payload, at a place in the window.
type payloadChunk struct {
	payload  int
	offset   int64
	at, size int
}

// payloadRead fills the window from a place on.
type payloadRead struct {
	Payload
	at int
}

// NewPayloadReader takes the memory for its windows.
func (t *Table) NewPayloadReader(memory mem.Budget) *PayloadReader {
	return &PayloadReader{store: t.Store, windowBytes: t.PayloadWindowBytes(memory)}
}

// Hash returns a hash of each payload.
func (r *PayloadReader) Hash(ctx context.Context, payloads []Payload) ([]uint64, error) {
	r.allocate(1)
	hashes := make([]uint64, len(payloads))
	window := r.windows[0]
	return hashes, r.eachWindow(payloads, func() error { return r.fill(ctx, window, hashes) })
}

// Copy is Hash that also writes the payloads, end to end.
func (r *PayloadReader) Copy(ctx context.Context, out io.Writer, payloads []Payload) ([]uint64, error) {
	r.allocate(PayloadWindows)
	hashes := make([]uint64, len(payloads))
	read := func(window []byte, swap func([]byte) ([]byte, error)) error {
		return r.eachWindow(payloads, func() (err error) {
			if err := r.fill(ctx, window, hashes); err != nil {
				return err
			}
			window, err = swap(r.closeGaps(window))
			return err
		})
	}
	err := parallel.Pipeline(r.windows, read, func(window []byte) error {
		_, err := out.Write(window)
		return err
	})
	return hashes, err
}

func (r *PayloadReader) allocate(windows int) {
	for len(r.windows) < windows {
		r.windows = append(r.windows, make([]byte, r.windowBytes))
	}
}

// eachWindow lays the payloads out, and calls visit for each window.
func (r *PayloadReader) eachWindow(payloads []Payload, visit func() error) error {
	r.reset()
	for i, payload := range payloads {
		for offset := int64(0); offset < payload.Size; {
			piece := Payload{payload.Path, payload.Offset + offset, min(payload.Size-offset, PayloadChunkBytes)}
			if r.reserve(piece) {
				r.chunks = append(r.chunks, payloadChunk{i, offset, r.used - int(piece.Size), int(piece.Size)})
				offset += piece.Size
				continue
			}
			if err := visit(); err != nil {
				return err
			}
			r.reset()
		}
	}
	if r.used == 0 {
		return nil
	}
	return visit()
}

func (r *PayloadReader) reset() {
	r.chunks = r.chunks[:0]
	r.reads = r.reads[:0]
	r.used = 0
}

// reserve reports whether the window has room for a piece, and if so gives it the next bytes.
func (r *PayloadReader) reserve(piece Payload) bool {
	room := int64(r.windowBytes - r.used)
	if len(r.reads) > 0 {
		last := &r.reads[len(r.reads)-1]
		gap := piece.Offset - last.Offset - last.Size
		if last.Path == piece.Path && gap >= 0 && gap <= mostPayloadGap && gap+piece.Size <= room {
			last.Size += gap + piece.Size
			r.used += int(gap + piece.Size)
			return true
		}
	}
	if piece.Size > room {
		return false
	}
	r.reads = append(r.reads, payloadRead{piece, r.used})
	r.used += int(piece.Size)
	return true
}

// fill reads a window, and adds its chunks to the hashes of their payloads. It opens each file once.
func (r *PayloadReader) fill(ctx context.Context, window []byte, hashes []uint64) error {
	var byFile [][]payloadRead
	positions := map[string]int{}
	for _, read := range r.reads {
		at, seen := positions[read.Path]
		if !seen {
			at = len(byFile)
			positions[read.Path] = at
			byFile = append(byFile, nil)
		}
		byFile[at] = append(byFile[at], read)
	}
	atOnce := 1
	if slices.ContainsFunc(r.reads, func(read payloadRead) bool { return store.IsRemote(read.Path) }) {
		atOnce = parallel.IOConcurrency
	}
	err := parallel.Do(ctx, atOnce, len(byFile), func(_, i int) error {
		return r.readFile(ctx, window, byFile[i], max(atOnce/len(byFile), 1))
	})
	if err != nil {
		return err
	}
	for _, chunk := range r.chunks {
		hashes[chunk.payload] += array.HashAt(xxh3.Hash(window[chunk.at:][:chunk.size]), uint64(chunk.offset))
	}
	return nil
}

func (r *PayloadReader) readFile(ctx context.Context, window []byte, reads []payloadRead, atOnce int) error {
	file, err := store.OpenEnd(ctx, r.store, reads[0].Path, 1)
	if err != nil {
		return err
	}
	defer file.Close()
	return parallel.Do(ctx, atOnce, len(reads), func(_, i int) error {
		read := reads[i]
		if err := checkBlobEnd(read.Path, file.Size(), read.Offset+read.Size); err != nil {
			return err
		}
		return file.ReadRange(ctx, window[read.at:][:read.Size], read.Offset)
	})
}

// closeGaps returns the chunks of a window, end to end.
func (r *PayloadReader) closeGaps(window []byte) []byte {
	end := 0
	for _, chunk := range r.chunks {
		if chunk.at != end {
			copy(window[end:], window[chunk.at:][:chunk.size])
		}
		end += chunk.size
	}
	return window[:end]
}
