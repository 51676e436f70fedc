package lancefile

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// dictionary turns keys into values. A constant page has one too, with a single entry.
type dictionary struct {
	column *Column
	// entries ends with a blank one if they are long, which is what a null row gets whatever its key.
	entries *array.Array
	// count leaves out the blank entry.
	count   int
	longest int
	// outside, unless nil, reads the bytes of the entries, which then have only offsets and nulls.
	outside bytesReader
}

// Copying an entry of up to this size for a null row, only to discard it, costs next to nothing.
const shortEntry = 64

func (c *Column) newDictionary(entries *array.Array, outside bytesReader) *dictionary {
	d := &dictionary{column: c, entries: entries, count: entries.Len, longest: entries.RowBytes(), outside: outside}
	// With room after the last entry, all are copied as blocks.
	entries.Data = slices.Grow(entries.Data, 32)
	for i := 1; i < len(entries.Offsets); i++ {
		d.longest = max(d.longest, entries.Offsets[i]-entries.Offsets[i-1])
	}
	if d.hasBlank() {
		entries.AppendBlanks(1)
	}
	return d
}

func (d *dictionary) hasBlank() bool {
	return d.entries.Kind == array.Variable && d.longest > shortEntry
}

// staysOutside reports whether a dictionary of that many plain bytes is read entry by entry. Very long
// entries lose nothing by that. Shorter ones do, so they stay outside only if they cannot be held.
func staysOutside(plain int64, entries int) bool {
	const long, veryLong = 256, 64 << 10
	average := plain / int64(max(entries, 1))
	return plain > heldBytes && average >= long || plain > 1<<20 && average >= veryLong
}

// appendStored appends the entries for keys of a size in bytes.
func (d *dictionary) appendStored(ctx context.Context, dst *array.Array, stored []byte, size int) error {
	keys := mem.Sized(d.column.keys, len(stored)/size)
	d.column.keys = keys
	var highest uint64
	switch size {
	case 1:
		highest = narrowKeys(keys, stored)
	case 2:
		highest = narrowKeys(keys, mem.Cast[uint16](stored))
	case 4:
		highest = narrowKeys(keys, mem.Cast[uint32](stored))
	default:
		highest = narrowKeys(keys, mem.Cast[uint64](stored))
	}
	if highest >= uint64(d.count) && len(keys) > 0 {
		return errs.Corrupt("the key %d lies outside the dictionary of %d entries", highest, d.count)
	}
	return d.append(ctx, dst, keys)
}

func narrowKeys[T word](dst []uint32, src []T) uint64 {
	var highest T
	for i, key := range src[:len(dst)] {
		dst[i], highest = uint32(key), max(highest, key)
	}
	return uint64(highest)
}

// append may change the keys. The nulls among the new rows should be marked in dst already.
func (d *dictionary) append(ctx context.Context, dst *array.Array, keys []uint32) error {
	if d.hasBlank() && dst.NullCount(dst.Len, dst.Len+len(keys)) > 0 {
		for i := range keys {
			if dst.IsNull(dst.Len + i) {
				keys[i] = uint32(d.count)
			}
		}
	}
	if err := d.admit(keys); err != nil {
		return err
	}
	if d.outside == nil {
		dst.AppendRows(d.entries, keys)
		return nil
	}
	for _, key := range keys {
		start, end := d.entries.Offsets[key], d.entries.Offsets[key+1]
		if d.entries.IsNull(int(key)) {
			dst.AppendNulls(1)
			continue
		}
		value, err := d.outside(ctx, start, end-start)
		if err != nil {
			return err
		}
		dst.AppendValue(value)
	}
	return nil
}

// admit adds up the sizes of the entries only if the longest would not fit for every key.
func (d *dictionary) admit(keys []uint32) error {
	err := d.column.admitDecoded(len(keys), d.longest)
	if err == nil || d.entries.Kind != array.Variable {
		return err
	}
	total := 0
	for _, key := range keys {
		total += d.entries.Offsets[key+1] - d.entries.Offsets[key]
	}
	return d.column.admitDecoded(total, 1)
}

// readDictionary reads the n entries of a mini-block page.
func (c *Column) readDictionary(
	ctx context.Context, where span, described *pb.Compression, t *array.Type, n int,
) (*dictionary, error) {
	values, err := c.newDecoder(described, t, true)
	if err != nil {
		return nil, err
	}
	if err := c.admit(n, t.RowBytes()); err != nil {
		return nil, err
	}
	scheme := uncompressed
	if general := described.GetGeneral(); general != nil {
		scheme, described = general.Compression.GetScheme(), general.Values
	}
	plain, err := c.plainBytes(ctx, where, scheme)
	if err != nil {
		return nil, err
	}
	entries := array.New(t)
	if described.GetVariable() != nil && staysOutside(plain, n) {
		block, err := c.openLarge(ctx, where, scheme, plain)
		if err != nil {
			return nil, err
		}
		return c.outsideDictionary(ctx, entries, n, block, plain, int(flatBits(described.GetVariable().Offsets)/8))
	}
	stored, err := c.file.read(ctx, where, new([]byte))
	if err != nil {
		return nil, err
	}
	if err := values.decode(entries, n, [][]byte{stored}); err != nil {
		return nil, err
	}
	return c.newDictionary(entries, nil), nil
}

// outsideDictionary reads only the offsets of a block of n strings.
func (c *Column) outsideDictionary(
	ctx context.Context, entries *array.Array, n int, block bytesReader, blockBytes int64, offsetSize int,
) (*dictionary, error) {
	head, err := block(ctx, 0, (n+3)*offsetSize+1)
	if err != nil {
		return nil, err
	}
	header := blockHeaderSize(head, offsetSize)
	start := header + (n+1)*offsetSize
	entries.Len, entries.Offsets = n, make([]int, n+1)
	if err := parseOffsets(entries.Offsets, head[header:], offsetSize, int(blockBytes)-start); err != nil {
		return nil, err
	}
	return c.newDictionary(entries, func(ctx context.Context, offset, size int) ([]byte, error) {
		return block(ctx, start+offset, size)
	}), nil
}
