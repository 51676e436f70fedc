package lancefile

import (
	"context"

	"github.com/rowremap/remap/internal/mem"
)

// Runs is rows without nulls: Values[i] stands for Lengths[i] of them.
type Runs struct {
	Values  []uint16
	Lengths []byte
}

// ReadRuns returns the n rows from first on as they are stored, if that is as whole
// chunks of runs without nulls. Else it reports false, and leaves any fault for Read to name.
func (r *LabelReader) ReadRuns(ctx context.Context, out *Runs, first int64, n int, s *LabelScratch) (bool, error) {
	index := r.find(first)
	decoder, err := r.open(ctx, index)
	if err != nil {
		return false, r.at(err, index)
	}
	m, ok := decoder.(*miniBlockLabels)
	if !ok || m.values != runLabels || m.dictionary != nil || m.layout.DefCompression != nil {
		return false, nil
	}
	first -= r.pages[index].first
	if first+int64(n) > r.pages[index].rows {
		return false, nil
	}
	chunks := m.chunksWith(first, n)
	if int64(chunks[0].value) != first || int64(chunks[len(chunks)-1].value) != first+int64(n) {
		return false, nil
	}
	stored, err := m.readChunks(ctx, chunks, s)
	if err != nil {
		return false, r.at(err, index)
	}
	out.Values, out.Lengths = out.Values[:0], out.Lengths[:0]
	for i, start := range chunks[:len(chunks)-1] {
		var c chunk
		end := chunks[i+1]
		data := stored[start.offset-chunks[0].offset : end.offset-chunks[0].offset]
		if parsed := c.parse(data, m.layout) == nil; !parsed {
			return false, nil
		}
		values, lengths := c.values[0], c.values[1]
		if len(values) != 2*len(lengths) || sumBytes(lengths) != int(end.value-start.value) {
			return false, nil
		}
		out.Values = append(out.Values, mem.Cast[uint16](values)...)
		out.Lengths = append(out.Lengths, lengths...)
	}
	return true, nil
}

func sumBytes(data []byte) (sum int) {
	for _, eight := range mem.Cast[uint64](data) {
		sum += int((eight&(0xFF*eachLane) + eight>>8&(0xFF*eachLane)) * eachLane >> 48)
	}
	for _, b := range data[len(data)&^7:] {
		sum += int(b)
	}
	return sum
}

// Expand writes the rows to dst, which must be as long as they are.
func (r *Runs) Expand(dst []uint16) {
	const together = 16
	lengths := r.Lengths[:len(r.Values)]
	at := 0
	for i, value := range r.Values {
		end := at + int(lengths[i])
		four := uint64(value) * eachLane
		// Stores may pass the end of the run: the next run overwrites them.
		for ; at < end && at+together <= len(dst); at += together {
			out := (*[together / 4]uint64)(mem.Cast[uint64](dst[at : at+together]))
			out[0], out[1], out[2], out[3] = four, four, four, four
		}
		for ; at < end; at++ {
			dst[at] = value
		}
		at = end
	}
}
