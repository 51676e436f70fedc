package lancefile

import (
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// A reader loads a page's whole dictionary for any take, so Lance keeps them within these limits.
const (
	mostDictionaryEntries = 100_000
	leastDictionaryValues = 100
)

// findDictionary numbers the values, and reports whether a dictionary is their best encoding.
func (p *leafPage) findDictionary() bool {
	a := p.values
	if a.Key != nil {
		return p.distinct.Find(a, a.Len, a.MostKeys(), false)
	}
	wide := a.Width == 16 || a.Width == 8 && p.w.file.version.has64BitDictionaries()
	eligible := a.Kind == array.Variable || a.Kind == array.Fixed && wide
	if !eligible || p.NoDictionary || a.Len < leastDictionaryValues {
		return false
	}
	sampled, distinct := p.sampleDistinct()
	if sampled >= group && 2*distinct > sampled {
		return false
	}
	plain := len(a.Data) + a.OffsetSize()*len(a.Offsets)
	if isInteger(a.Type) {
		stats := measure(a.Data, a.Width)
		_, plain = stats.best()
		if 10*min(a.Len*bits.Len(uint(distinct-1))/8, 5*stats.runs) > 9*plain {
			return false
		}
	}
	if !p.distinct.Find(a, a.Len, min(a.Len/2, mostDictionaryEntries), false) {
		return false
	}
	_, size := measureWords(p.distinct.Keys).best()
	for _, row := range p.distinct.Firsts {
		entry := len(a.Value(int(row))) + min(len(a.Offsets), 4)
		if p.w.file.version.compressesDictionaries() {
			entry /= 2 // as a rule
		}
		size += entry
	}
	return size < plain
}

// sampleDistinct counts the distinct values in runs of rows from all over the page.
func (p *leafPage) sampleDistinct() (sampled, distinct int) {
	const runs, length = 32, 128
	sample := p.values
	if sample.Len > runs*length {
		if p.sample == nil || p.sample.Type != sample.Type {
			p.sample = array.New(sample.Type)
		}
		sample = p.sample.Reset()
		for run := range runs {
			start := run * p.values.Len / runs
			sample.AppendRange(p.values, start, start+length)
		}
	}
	// Once more than half of a large sample is distinct, the rest does not matter.
	p.distinct.Find(sample, sample.Len, max(sample.Len/2, group), false)
	return sample.Len, len(p.distinct.Firsts)
}

func (p *leafPage) writeDictionary() error {
	entries := array.New(p.values.Type)
	entries.AppendRows(p.values, p.distinct.Firsts)
	keys, size := mem.Bytes(p.distinct.Keys), 4
	if key := p.values.Key; key != nil {
		p.keys = array.AppendKeys(p.keys[:0], p.distinct.Keys, key.Width)
		keys, size = p.keys, key.Width
	}
	return p.writeMiniBlock(p.chooseIntegers(keys, measure(keys, size)), p.encodeEntries(entries))
}

func (p *leafPage) encodeEntries(entries *array.Array) *storedDictionary {
	d := &storedDictionary{entries: entries.Len}
	if size := entries.OffsetSize(); entries.Kind == array.Variable {
		d.described = describeVariable(entries)
		d.data = array.AppendOffsets(nil, []int{8 * size, (entries.Len + 3) * size}, 0, size)
		d.data = append(array.AppendOffsets(d.data, entries.Offsets, 0, size), entries.Data...)
	} else {
		d.described = flatCompression(storedBits(entries.Type))
		d.data = appendFlat(nil, entries, 0, entries.Len)
	}
	plain := d.data
	if p.w.file.version.compressesDictionaries() && !p.dictionary.isNone() {
		if data := p.compress(nil, plain, p.dictionary); len(data) < len(d.data) {
			d.described, d.data = p.dictionary.around(d.described), data
		}
	}
	if isInteger(entries.Type) && entries.Len > group {
		width := max(widestOfBytes(plain, entries.Width), 1)
		packed := fixedCodec{kind: outOfLinePacked, size: entries.Width, width: width}
		if data := p.appendBlock(nil, packed, plain); len(data) < len(d.data) {
			d.described, d.data = packed.describe(), data
		}
	}
	return d
}
