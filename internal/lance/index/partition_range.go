package index

// partitionRange is the partitions of an IVF or INVERTED segment from first up to end.
type partitionRange struct{ first, end int }

// partitionsOf cuts partitions of uneven sizes into parts of about equal size. A partition
// goes to the part that has its middle, so the parts next to a very large one may get none.
func partitionsOf(part Part, sizes []int64) partitionRange {
	var total int64
	for _, size := range sizes {
		total += size
	}
	from, to := part.Range(total)
	var r partitionRange
	var start int64
	for _, size := range sizes {
		middle := start + size/2
		if middle < from {
			r.first++
		}
		if middle < to || part.Number == part.Of-1 {
			r.end++
		}
		start += size
	}
	return r
}

func segmentsOf(inputs []Input) []*Segment {
	segments := make([]*Segment, len(inputs))
	for i, in := range inputs {
		segments[i] = in.Segment
	}
	return segments
}
