package index

import (
	"context"
	"math"
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/nearest"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

const (
	// chunkBytesPerThread is enough work that starting the goroutines does not count.
	chunkBytesPerThread = 1 << 20
	// spareShares divides the memory beside the tables. The waiting vectors, the encoders, a new chunk and a page each
	// take at most one share.
	spareShares = 16
	// entryBytes is what a collected vector takes beside its code: its entry, its partition and its place in the order.
	entryBytes = 8 + 4 + 4
)

func checkIVFBuild(ctx context.Context, model *Segment, field *array.Type) (mem.Budget, error) {
	v, err := openIVF(ctx, model)
	if err != nil {
		return 0, err
	}
	defer v.close()
	r, err := v.recipe(ctx, field)
	if err != nil {
		return 0, err
	}
	// A merge holds the centroids of each run.
	merging := MostMergedRuns * int64(len(r.centroids.Data))
	collecting := spareShares * max(r.encoderBytes(), 128<<10)
	return mem.Budget(r.tableBytes() + merging + collecting), nil
}

func buildIVF(ctx context.Context, job *BuildJob) error {
	model, err := openIVF(ctx, job.Model)
	if err != nil {
		return err
	}
	defer model.close()
	return buildInRuns(ctx, job, &ivfCollector{job: job, model: model})
}

// ivfChunk is consecutive vectors, with those that are left out.
type ivfChunk struct {
	entries    []uint64
	partitions []uint32
	codes      []byte
}

// ivfCollector encodes a chunk of vectors at a time, whatever the size of the batches.
type ivfCollector struct {
	job   *BuildJob
	model *ivfSegment
	// tables is nil until the first batch tells the type of the vectors.
	tables   *ivfTables
	encoders []*ivfEncoder
	// chunks each have 1<<chunkShift vectors, but for the last when they are written.
	chunks     []ivfChunk
	chunkShift int
	// waiting has the vectors of the next chunk, and waitingEntries their entries.
	waiting        []byte
	waitingEntries []uint64
	pageBytes      int
}

func (c *ivfCollector) start(ctx context.Context, field *array.Type) error {
	r, err := c.model.recipe(ctx, field)
	if err != nil {
		return err
	}
	share := (c.job.Memory - mem.Budget(r.tableBytes())).Split(spareShares)
	threads := max(min(int64(c.job.Threads), share.Count(r.encoderBytes())), 1)
	c.tables = newIVFTables(r)
	for range threads {
		c.encoders = append(c.encoders, newIVFEncoder(c.tables))
	}
	chunkBytes := min(share.Bytes(), threads*chunkBytesPerThread)
	vectors := max(chunkBytes/int64(r.vectorBytes+entryBytes), nearest.Lanes)
	c.chunkShift = bits.Len64(uint64(vectors)) - 1
	c.waiting = make([]byte, 0, r.vectorBytes<<c.chunkShift)
	c.pageBytes = int(min(max(share.Bytes(), 64<<10), 4<<20))
	return nil
}

func (c *ivfCollector) add(ctx context.Context, batch Batch) error {
	if c.tables == nil {
		if err := c.start(ctx, batch.Values.Type); err != nil {
			return err
		}
	}
	values := batch.Values
	for row, entry := range batch.Entries {
		if entry == Dead || values.IsNull(row) {
			continue
		}
		vectors, first, end := values, row, row+1
		if values.Kind == array.List {
			vectors = values.Items[0]
			first, end = values.Offsets[row], values.Offsets[row+1]
		}
		for i := first; i < end; i++ {
			if err := c.addVector(ctx, vectors, i, entry); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *ivfCollector) addVector(ctx context.Context, vectors *array.Array, row int, entry uint64) error {
	t, elements := c.tables, vectors.Items[0]
	// Lance forgets which elements are null when it scales a vector for the cosine. They count as zero.
	lacksElements := t.metric != "cosine" && elements.NullCount(row*t.dimension, (row+1)*t.dimension) > 0
	if vectors.IsNull(row) || lacksElements {
		return nil
	}
	if c.waitingEntries == nil {
		c.waitingEntries = make([]uint64, 0, 1<<c.chunkShift)
	}
	c.waiting = append(c.waiting, elements.Data[row*t.vectorBytes:][:t.vectorBytes]...)
	c.waitingEntries = append(c.waitingEntries, entry)
	if len(c.waitingEntries) < 1<<c.chunkShift {
		return nil
	}
	return c.encodeWaiting(ctx)
}

func (c *ivfCollector) encodeWaiting(ctx context.Context) error {
	count := len(c.waitingEntries)
	if count == 0 {
		return nil
	}
	if int64(len(c.chunks)+1)<<c.chunkShift > math.MaxUint32 {
		return errs.Unsupported("a batch of rows has more vectors than a segment can count")
	}
	codeBytes, vectorBytes := c.tables.codeBytes, c.tables.vectorBytes
	chunk := ivfChunk{
		entries: c.waitingEntries, partitions: make([]uint32, count), codes: make([]byte, count*codeBytes),
	}
	blocks := (count + nearest.Lanes - 1) / nearest.Lanes
	err := parallel.Do(ctx, len(c.encoders), blocks, func(worker, block int) error {
		first := block * nearest.Lanes
		end := min(first+nearest.Lanes, count)
		codes := chunk.codes[first*codeBytes : end*codeBytes]
		c.encoders[worker].encode(chunk.partitions[first:end], codes, c.waiting[first*vectorBytes:end*vectorBytes])
		return nil
	})
	if err != nil {
		return err
	}
	c.chunks = append(c.chunks, chunk)
	c.waiting = c.waiting[:0]
	c.waitingEntries = nil
	return nil
}

func (c *ivfCollector) bytes() int64 {
	if c.tables == nil {
		return 0
	}
	vectors := int64(len(c.chunks)+1) << c.chunkShift
	if vectors > math.MaxInt32 {
		// The order counts in 32 bits, so a run ends here in any memory.
		return math.MaxInt64
	}
	held := c.tables.tableBytes() + int64(len(c.encoders))*c.tables.encoderBytes() + int64(cap(c.waiting))
	// A page is there as values and in its encoded form.
	return held + 2*int64(c.pageBytes) + vectors*int64(c.tables.codeBytes+entryBytes)
}

func (c *ivfCollector) write(ctx context.Context, to *Output) error {
	if err := c.encodeWaiting(ctx); err != nil {
		return err
	}
	order := orderByPartition(c.chunks, c.chunkShift, c.model.partitions())
	c.chunks = nil
	storage := c.model.storage
	err := to.write(ctx, ivfStorageFile, storage.Version, storage.file, func(out *newFile) error {
		return order.writeStorage(ctx, out, c.model, c.pageBytes)
	})
	if err != nil {
		return err
	}
	return keepIVFIndex(ctx, &Job{Inputs: []Input{{Segment: c.job.Model}}, Output: to}, c.model)
}
