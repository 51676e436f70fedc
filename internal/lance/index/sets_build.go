package index

import (
	"bytes"
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/sorting"
)

func (l setLayout) checkBuild(ctx context.Context, model *Segment, keys *array.Type) (mem.Budget, error) {
	stored, err := l.keyType(ctx, model)
	if err != nil {
		return 0, err
	}
	return leastForRuns, wantListed(stored, keys)
}

func (l setLayout) keyType(ctx context.Context, s *Segment) (*array.Type, error) {
	f, err := l.open(ctx, s)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.columns[setKeysColumn], nil
}

func (l setLayout) build(ctx context.Context, job *BuildJob) error { return l.buildOf(ctx, job, false) }

// buildOfLists records the null lists even if its model does not. Readers go by the file, and without that
// record a negated filter would match those rows.
func (l setLayout) buildOfLists(ctx context.Context, job *BuildJob) error {
	return l.buildOf(ctx, job, true)
}

func (l setLayout) buildOf(ctx context.Context, job *BuildJob, lists bool) error {
	model, err := l.open(ctx, job.Model)
	if err != nil {
		return err
	}
	defer model.Close()
	keys := model.columns[setKeysColumn]
	allowNulls(keys)
	c := &setsCollector{layout: l, job: job, model: model, lists: lists, keys: array.New(keys)}
	return buildInRuns(ctx, job, c)
}

// setsCollector groups the entries of each batch by key, while they are in the cache. A key that several batches
// have is there once for each, and sorting the keys brings those together.
type setsCollector struct {
	layout setLayout
	job    *BuildJob
	model  *file
	// lists says that a row has a list of keys, and not one.
	lists bool

	// The entries of key i are those from ends[i-1] up to ends[i].
	keys    *array.Array
	ends    []uint32
	entries []uint64
	// nullLists has the entries of rows whose list is null.
	nullLists []uint64

	// Memory for one batch.
	live        liveRows
	distinct    array.Distinct
	itemEntries []uint64
}

func (c *setsCollector) add(_ context.Context, batch Batch) error {
	keys, entries := batch.Values, batch.Entries
	if c.lists {
		keys, entries = c.unnest(keys, entries)
	}
	keys, entries = c.live.of(keys, entries)
	if c.entries == nil {
		// Room for a run of rows like these, since growing would cost more than all else.
		expected := float64(c.job.Rows) * float64(batch.items()) / float64(max(batch.Values.Len, 1))
		fitting := c.job.Memory.Count(bytesPerSetEntry) + int64(len(entries))
		c.entries = mem.Huge[uint64](int(min(int64(1.05*expected), fitting)))[:0]
	}
	if c.distinct.Find(keys, keys.Len, keys.Len/4, len(keys.Nulls) > 0) {
		c.addGrouped(keys, entries)
	} else {
		c.addEach(keys, entries)
	}
	return nil
}

// unnest returns the items of lists, each with the entry of its row, and notes the null lists.
func (c *setsCollector) unnest(lists *array.Array, entries []uint64) (*array.Array, []uint64) {
	for row, null := range lists.Nulls {
		if null != 0 && entries[row] != Dead {
			c.nullLists = append(c.nullLists, entries[row])
		}
	}
	items := lists.Items[0]
	// The first few of each list are stored whatever its length, which is hard to predict.
	const few = 4
	c.itemEntries = mem.Sized(c.itemEntries, items.Len+few)
	for row, entry := range entries {
		start, end := lists.Offsets[row], lists.Offsets[row+1]
		*(*[few]uint64)(c.itemEntries[start:]) = [few]uint64{entry, entry, entry, entry}
		for item := start + few; item < end; item++ {
			c.itemEntries[item] = entry
		}
	}
	return items, c.itemEntries[:items.Len]
}

// addGrouped takes keys that c.distinct has numbered.
func (c *setsCollector) addGrouped(keys *array.Array, entries []uint64) {
	c.keys.AppendRows(keys, c.distinct.Firsts)
	next := mem.Extend(&c.ends, len(c.distinct.Firsts))
	clear(next)
	for _, key := range c.distinct.Keys {
		next[key]++
	}
	start := uint32(len(c.entries))
	for key, count := range next {
		next[key] = start
		start += count
	}
	mem.Extend(&c.entries, len(entries))
	grouped := c.entries
	for row, key := range c.distinct.Keys {
		at := next[key]
		next[key] = at + 1
		grouped[at] = entries[row]
	}
}

// addEach takes keys of which too few are equal for grouping to pay.
func (c *setsCollector) addEach(keys *array.Array, entries []uint64) {
	if c.keys.Len == 0 && keys.Len > 0 {
		c.reserveKeys(keys)
	}
	c.keys.AppendRange(keys, 0, keys.Len)
	ends := mem.Extend(&c.ends, len(entries))
	for i := range ends {
		ends[i] = uint32(len(c.entries) + i + 1)
	}
	copy(mem.Extend(&c.entries, len(entries)), entries)
}

// reserveKeys makes room for a run in which each entry has a key like the first ones.
func (c *setsCollector) reserveKeys(first *array.Array) {
	fitting := int(c.job.Memory.Count(int64(c.bytesOf(first, first.Len) / first.Len)))
	rows := min(cap(c.entries), fitting+first.Len)
	c.keys.Reserve(rows, roomForValues(first, rows))
	c.ends = mem.Huge[uint32](rows)[:0]
}

// bytesPerSetEntry allows for one key having all entries: each is then gathered, sorted and encoded at once.
const bytesPerSetEntry = 8 + 16

func (c *setsCollector) bytesOf(keys *array.Array, entries int) int {
	const growth = 3 // an array that doubles is for a moment there in both sizes
	return growth*(keys.Size()+4*keys.Len) + keys.Len*sorting.OrderBytes(keys.Type) + bytesPerSetEntry*entries
}

func (c *setsCollector) bytes() int64 {
	entries := len(c.entries) + len(c.nullLists)
	return runBytes(c.job, entries, c.bytesOf(c.keys, entries))
}

func (c *setsCollector) write(ctx context.Context, to *Output) error {
	order, err := sorting.Order(ctx, c.job.Threads, c.keys)
	if err != nil {
		return err
	}
	err = to.write(ctx, c.layout.file, to.Version, c.model, func(out *newFile) error {
		if c.lists {
			var nulls setEncoder
			nulls.add(c.nullLists)
			out.addGlobalSet(nullListsKey, nulls.appendTo(nil, true))
		}
		return c.writeSets(ctx, order, out)
	})
	c.keys.Free()
	c.ends, c.entries, c.nullLists = nil, nil, nil
	return err
}

func (c *setsCollector) writeSets(ctx context.Context, order []uint32, out *newFile) error {
	out.NoDictionary = true // no two keys or sets are equal
	pageBytes := buildPageBytes(c.job)
	keys := array.New(out.Columns[setKeysColumn])
	sets := array.New(out.Columns[setsColumn])
	sets.Reserve(0, min(pageBytes+pageBytes/8, 32*len(c.entries)))
	block := keyBlock{keys: array.New(c.keys.Type)}
	var set setEncoder
	count := int64(0)
	step := max(min(pageBytes/16/c.longestKey(), 1<<10), 1)
	for from := 0; from < len(order); from += step {
		if err := ctx.Err(); err != nil {
			return err
		}
		// The key after them tells if the last goes on.
		block.fetch(c, order[from:min(from+step+1, len(order))])
		for i := range min(step, block.keys.Len) {
			set.add(c.entries[block.spans[i].start:block.spans[i].end])
			if i+1 < block.keys.Len && equalsNext(block.keys, i) {
				continue
			}
			block.ended = append(block.ended, uint32(i))
			sets.Data = set.appendTo(sets.Data, c.layout.sized)
			sets.EndValue()
			count++
			if len(keys.Data)+len(sets.Data)+16*sets.Len < pageBytes {
				continue
			}
			block.moveEnded(keys)
			if err := out.pages(keys, sets); err != nil {
				return err
			}
		}
		block.moveEnded(keys)
	}
	out.noteSetCount(count)
	return out.pages(keys, sets)
}

// longestKey is at least 1.
func (c *setsCollector) longestKey() int {
	longest := max(c.keys.Width, 1)
	if c.keys.Kind == array.Variable {
		for row := range c.keys.Len {
			longest = max(longest, c.keys.Offsets[row+1]-c.keys.Offsets[row])
		}
	}
	return longest
}

// keyBlock is some keys of a collector, in their order. Fetching many at once lets their cache misses overlap.
type keyBlock struct {
	keys *array.Array
	// spans say where the entries of each key are.
	spans []entrySpan
	// touched is the sum of the first of those, which are read only to bring them into the cache.
	touched uint64
	// ended has the keys whose sets are complete.
	ended []uint32
}

type entrySpan struct{ start, end uint32 }

func (c *setsCollector) span(key uint32) entrySpan {
	// If each key has one entry, that spares a read which would miss the cache.
	if len(c.ends) == len(c.entries) {
		return entrySpan{key, key + 1}
	}
	if key == 0 {
		return entrySpan{0, c.ends[0]}
	}
	return entrySpan{c.ends[key-1], c.ends[key]}
}

func (b *keyBlock) fetch(c *setsCollector, rows []uint32) {
	b.keys.Reset().AppendRows(c.keys, rows)
	b.spans = mem.Sized(b.spans, len(rows))
	for i, row := range rows {
		b.spans[i] = c.span(row)
	}
	for _, span := range b.spans {
		b.touched += c.entries[span.start]
	}
}

func (b *keyBlock) moveEnded(to *array.Array) {
	to.AppendRows(b.keys, b.ended)
	b.ended = b.ended[:0]
}

func equalsNext(keys *array.Array, row int) bool {
	return keys.IsNull(row) == keys.IsNull(row+1) && bytes.Equal(keys.Value(row), keys.Value(row+1))
}
