package recluster

import (
	"bufio"
	"context"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
)

// A spill is runs of rows, each cut by bucket: the labels of one write task, or in a sort a range of the key.
// A bucket of a run has a tag for each row, and then each column in the raw form of package array. A tag is
// the label as u16, or in a sort the row's number among the task's physical rows as u32.
//
// An index of u64 follows, for one bucket after the other: the checksum of each
// column, and for each run where its tags and each column start, and where it ends.

// spillLayout is how the rows of a group lie in its spills.
type spillLayout struct {
	// columns are the group's, and in a sort also the keys that are not among them.
	columns []*array.Type
	buckets int
	// perBucket is the number of labels in each.
	perBucket int
}

// scatterResult is what a scatter task leaves. The spill is its scratch file. A task
// that has labelled its rows itself is a mapResult too.
type scatterResult struct {
	mapResult
	Spill *spillIndex `json:"spill"`
}

// spillIndex says where a spill's index is.
type spillIndex struct {
	Position int64 `json:"position"`
	Runs     int   `json:"runs"`
}

// scatter spills some of a group's rows.
func (w *worker) scatter(
	ctx context.Context, state *groupState, number int, share share, feed *reindex.Feed,
) (*scatterResult, error) {
	if state.sorted {
		return w.scatterByKey(ctx, state, number, share, feed)
	}
	result := &scatterResult{}
	part, rows, err := w.partToScatter(ctx, state, number, share, &result.mapResult)
	if err != nil {
		return result, err
	}
	allLabels := labelRange{0, state.Destinations}
	within := func(mapPart, *openMap) (span, error) { return rows, nil }
	source := w.fromSources(state, []mapPart{part}, allLabels, feed, within)
	return result, w.writeSpill(ctx, state, source, share, result)
}

// writeSpill adds the file to result.
func (w *worker) writeSpill(
	ctx context.Context, state *groupState, source rowSource, share share, result *scatterResult,
) error {
	spill, err := w.writeFile(ctx, w.run.Path("spill", w.newID()), func(out io.Writer) (int64, error) {
		s := newSpillWriter(out, state, share.memory)
		if err := s.copy(ctx, source, w.progress); err != nil {
			return 0, err
		}
		result.Spill = &spillIndex{Position: int64(s.position), Runs: s.runs}
		return s.finish()
	})
	if err != nil {
		return err
	}
	result.Scratch = []engine.File{spill}
	return nil
}

// scatteredRows returns those of a scatter task.
func (g Group) scatteredRows(number int) span {
	if g.MapParts > 0 {
		return g.partRows(number)
	}
	each := g.Rows / int64(g.Scatters)
	if number+1 == g.Scatters {
		return span{each * int64(number), g.Rows}
	}
	return span{each * int64(number), each * int64(number+1)}
}

// partToScatter returns a task's rows and their map. If no label task could write that, it does, and fills in labelled.
func (w *worker) partToScatter(
	ctx context.Context, state *groupState, number int, share share, labelled *mapResult,
) (mapPart, span, error) {
	rows := state.scatteredRows(number)
	if state.MapParts == 0 {
		whole, err := w.loadPart(ctx, state, 0)
		return whole, rows, err
	}
	if !w.samplesInParts(state.Group) {
		part, err := w.loadPart(ctx, state, number)
		return part, rows, err
	}
	written, err := w.label(ctx, state, number, share)
	*labelled = *written
	if err != nil {
		return mapPart{}, span{}, err
	}
	return mapPart{number, rows, written.Files[0], written.Totals}, rows, nil
}

type spillWriter struct {
	state    *groupState
	out      *bufio.Writer
	position uint64
	// index has that of each bucket, without the checksums, which are by column and bucket.
	index, checksums [][]uint64
	runs             int
	// runBytes is the size at which a run is written.
	runBytes int

	// The run being gathered, and one bucket of it.
	addresses       []uint64
	columns, bucket []*array.Array
	sorter          sorter
	tags            []byte
}

func newSpillWriter(out io.Writer, state *groupState, memory mem.Budget) *spillWriter {
	const bufferBytes, leastRunBytes, goodBucketBytes = 256 << 10, 16 << 20, 256 << 10
	buckets := state.spilled.buckets
	s := &spillWriter{
		state:    state,
		out:      bufio.NewWriterSize(out, bufferBytes),
		index:    make([][]uint64, buckets),
		runBytes: min(int(memory.For(mem.SpillRun)), max(leastRunBytes, buckets*goodBucketBytes)),
		columns:  array.NewAll(state.spilled.columns),
		bucket:   array.NewAll(state.spilled.columns),
	}
	for range state.spilled.columns {
		s.checksums = append(s.checksums, make([]uint64, buckets))
	}
	return s
}

// copy writes all rows of a source as runs.
func (s *spillWriter) copy(ctx context.Context, source rowSource, progress *progress) error {
	// A row's address, and its place in the sorter.
	const bytesPerRow = 8 + 4
	columns := make([]int, len(s.columns))
	for c := range columns {
		columns[c] = c
	}
	batchBytes := min(s.runBytes/4, 1<<20)
	err := source(ctx, columns, batchBytes, s.checksums, func(b *batch) error {
		s.reserve(b, bytesPerRow)
		s.add(b)
		size := bytesPerRow * len(s.addresses)
		for _, column := range s.columns {
			size += column.Size()
		}
		if size >= s.runBytes {
			progress.copiedRows(s.state, s.writeRun(), len(s.state.columns))
		}
		return s.out.Flush()
	})
	if err != nil {
		return err
	}
	progress.copiedRows(s.state, s.writeRun(), len(s.state.columns))
	return nil
}

// reserve makes room for a whole run, going by the first batch. Growing to that size
// would copy it, and take twice the fresh pages, and gathering a bucket from small pages misses the TLB.
func (s *spillWriter) reserve(b *batch, bytesPerRow int) {
	rows := len(b.addresses)
	if s.addresses != nil || rows == 0 {
		return
	}
	batchBytes := bytesPerRow * rows
	for _, column := range b.columns {
		batchBytes += column.Size()
	}
	// The last batch of a run goes beyond its size.
	taskRows := s.state.Rows/int64(s.state.Scatters) + int64(s.state.mapShape().BlockRows)
	batches := int(min(int64(s.runBytes/batchBytes), taskRows/int64(rows))) + 2
	s.addresses = mem.Huge[uint64](batches * rows)[:0]
	s.sorter.rows = mem.Huge[uint32](batches * rows)
	for c, column := range s.columns {
		values := b.columns[c]
		for values.Kind == array.FixedList {
			values = values.Items[0]
		}
		column.Reserve(batches*rows, batches*len(values.Data))
	}
}

// add appends a batch to the run. With many buckets, gathering one from the whole run would miss
// the cache at every row, so the batch is sorted by bucket first, while it is in the cache.
func (s *spillWriter) add(b *batch) {
	const fewBuckets, leastRowsPerBucket = 8, 8
	buckets := len(s.index)
	if buckets <= fewBuckets || len(b.addresses) < leastRowsPerBucket*buckets {
		s.addresses = append(s.addresses, b.addresses...)
		for c, column := range s.columns {
			column.AppendRange(b.columns[c], 0, b.columns[c].Len)
		}
		return
	}
	s.sorter.sort(b.addresses, 0, s.state.spilled.perBucket, buckets)
	live := s.sorter.rows[:s.sorter.starts[buckets]]
	addresses := mem.Extend(&s.addresses, len(live))
	for i, row := range live {
		addresses[i] = b.addresses[row]
	}
	for c, column := range s.columns {
		column.AppendRows(b.columns[c], live)
	}
}

// finish writes the index, and returns the size of the file.
func (s *spillWriter) finish() (int64, error) {
	for bucket, index := range s.index {
		for _, checksums := range s.checksums {
			s.write(mem.Bytes(checksums[bucket : bucket+1]))
		}
		s.write(mem.Bytes(index))
	}
	return int64(s.position), s.out.Flush()
}

func (s *spillWriter) write(data []byte) {
	_, _ = s.out.Write(data) // Flush returns the error
	s.position += uint64(len(data))
}

// writeRun returns the number of rows that it wrote.
func (s *spillWriter) writeRun() int {
	s.sorter.sort(s.addresses, 0, s.state.spilled.perBucket, len(s.index))
	for bucket := range s.index {
		s.writeBucket(bucket, s.sorter.of(bucket))
	}
	s.emptyRun()
	s.runs++
	return int(s.sorter.starts[len(s.index)])
}

func (s *spillWriter) writeBucket(bucket int, rows []uint32) {
	notePosition := func() { s.index[bucket] = append(s.index[bucket], s.position) }
	notePosition()
	s.write(s.tagsOf(rows))
	for c, values := range s.bucket {
		notePosition()
		if len(rows) > 0 {
			values.Reset().AppendRows(s.columns[c], rows)
			values.EachRaw(s.write)
		}
	}
	notePosition()
}

// tagsOf returns memory that its next call reuses.
func (s *spillWriter) tagsOf(rows []uint32) []byte {
	if s.state.sorted {
		s.tags = mem.Sized(s.tags, 4*len(rows))
		numbers := mem.Cast[uint32](s.tags)
		for i, row := range rows {
			numbers[i] = uint32(s.addresses[row])
		}
		return s.tags
	}
	s.tags = mem.Sized(s.tags, 2*len(rows))
	labels := mem.Cast[uint16](s.tags)
	for i, row := range rows {
		labels[i] = uint16(s.addresses[row] >> 32)
	}
	return s.tags
}

// emptyRun keeps the memory of the arrays, unless different columns have taken turns to fill the runs.
func (s *spillWriter) emptyRun() {
	s.addresses = s.addresses[:0]
	arrays := slices.Concat(s.columns, s.bucket)
	capacity := 0
	for _, a := range arrays {
		capacity += a.Reset().Capacity()
	}
	if capacity <= 4*s.runBytes {
		return
	}
	for _, a := range arrays {
		a.Free()
	}
}
