package keystats

import (
	"bytes"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// scanBytes is what a scan of one column holds: a stored page, what that decompresses to, and a batch.
const scanBytes = 3 * lancefile.PageBytes

func scansAtOnce(threads int, memory mem.Budget) int {
	return int(max(min(int64(parallel.Threads(threads)), memory.For(mem.KeyScans).Count(scanBytes)), 1))
}

// room is what may be kept of one fragment.
type room struct {
	samples, valueBytes      int64
	zoneSize, zoneValueBytes int64
}

const leastValueBytes = 64

// zonesWithin starts from the zones of a stock ZONEMAP, and makes them larger if they are too many.
func zonesWithin(memory mem.Budget, fragments []*pb.DataFragment) (size, valueBytes int64) {
	const zoneBytes, bounds = 64, 2
	var rows int64
	for _, fragment := range fragments {
		rows += int64(fragment.PhysicalRows)
	}
	most := max(memory.Count(zoneBytes+bounds*leastValueBytes), 1)
	size = index.DefaultZoneRows * (rows/index.DefaultZoneRows/most + 1)
	zones := rows/size + int64(len(fragments)) + 1
	return size, max((memory.Count(zones)-zoneBytes)/bounds, leastValueBytes)
}

// samplesWanted is for each of that many fragments.
func samplesWanted(fragments int) int64 {
	const least, most, inAll = 64, 2048, 1 << 16
	return min(max(inAll/int64(max(fragments, 1)), least), most)
}

// roomOf shortens values first, and then takes fewer than the samples that are wanted.
func roomOf(memory mem.Budget, wanted int64) room {
	// Besides its bytes, a sample has a slice in its extent, a lookup and a sum.
	const sampleBytes, bounds = 64, 4
	samples := min(max(memory.Count(leastValueBytes+sampleBytes)-bounds, 1), wanted)
	return room{samples: samples, valueBytes: max(memory.Count(samples+bounds)-sampleBytes, leastValueBytes)}
}

// prefix returns at most that many bytes. The beginning of an encoded key is ordered as the whole is.
func prefix(encoded []byte, most int64) []byte { return encoded[:min(int64(len(encoded)), most)] }

// zone is some rows and the lowest and highest of their encoded keys, which are nil if no lookup finds any.
type zone struct {
	low, high []byte
	liveRows  int64
}

// widen keeps that many bytes of each key.
func (z *zone) widen(low, high []byte, most int64) {
	if z.low == nil || bytes.Compare(prefix(low, most), z.low) < 0 {
		z.low = bytes.Clone(prefix(low, most))
	}
	if bytes.Compare(prefix(high, most), z.high) > 0 {
		z.high = bytes.Clone(prefix(high, most))
	}
}

// extent is what one fragment has of a key.
type extent struct {
	size table.RowCount
	// bounds take in nulls, which whole and zones leave out.
	bounds Bounds
	whole  zone
	// zones is nil unless a live row was read.
	zones []zone
	// sample has the beginnings of some encoded keys, in the order of their rows.
	sample [][]byte
}

// extentScan is what an extent needs only while its fragment is read.
type extentScan struct {
	order   boundsScan
	scratch []uint64
}

// add takes the next piece, whose block is a zone.
func (e *extent) add(p piece, scan *extentScan, room room) error {
	if e.zones == nil {
		e.zones = make([]zone, int64(e.size.Rows)/room.zoneSize+1)
	}
	if err := scan.order.add(p.keys); err != nil {
		return err
	}
	strataFor(e.size, room.samples).eachIn(p, e.whole.liveRows, func(row int) {
		e.sample = append(e.sample, bytes.Clone(prefix(key{p.keys, row}.encode(), room.valueBytes)))
	})
	z := &e.zones[p.block]
	z.liveRows += int64(p.rows())
	if found := withoutNulls(p.keys); found[0].Len > 0 {
		ends := summarize(found, &scan.scratch)
		low := key{found, ends.low}.encode()
		high := key{found, ends.high}.encode()
		e.whole.widen(low, high, room.valueBytes)
		z.widen(low, high, room.zoneValueBytes)
	}
	if p.liveBefore+int64(p.rows()) == e.whole.liveRows {
		e.bounds = Bounds{
			Sorted: !scan.order.fell,
			Low:    shortenLow(scan.order.low.encode(), int(room.valueBytes)),
			High:   shortenHigh(scan.order.high.encode(), int(room.valueBytes)),
		}
		*scan = extentScan{}
	}
	return nil
}

// withoutNulls leaves out the rows whose first column is null.
func withoutNulls(columns []*array.Array) []*array.Array {
	first := columns[0]
	if first.NullCount(0, first.Len) == 0 {
		return columns
	}
	var rows []uint32
	for row := range first.Len {
		if !first.IsNull(row) {
			rows = append(rows, uint32(row))
		}
	}
	kept := make([]*array.Array, len(columns))
	for c, column := range columns {
		kept[c] = array.New(column.Type)
		kept[c].AppendRows(column, rows)
	}
	return kept
}

// isOutsideIndex reports whether the fragment has rows whose keys are not known.
func (e *extent) isOutsideIndex() bool { return e.whole.liveRows > 0 && e.zones == nil }

// inOrder takes the pairs of sampled rows whose keys differ. It returns the share that rise less the share that fall,
// which is Goodman and Kruskal's gamma, but never below 0. Only a fragment that is known to be sorted gets 1.
func (e *extent) inOrder() float64 {
	const mostIfUnsorted = 0.99
	if e.bounds.Sorted {
		return 1
	}
	var rising, falling int
	before := make([][]byte, 0, len(e.sample))
	for _, value := range e.sample {
		first, end := between(before, value, value, int64(len(value))+1)
		rising += first
		falling += len(before) - end
		before = slices.Insert(before, end, value)
	}
	if rising <= falling {
		return 0
	}
	return min(float64(rising-falling)/float64(rising+falling), mostIfUnsorted)
}
