package keyrange

// Labeller gives rows the number of their range, of the keys themselves or of a curve through them.
// It may be shared between goroutines.
type Labeller struct {
	// curve is nil if the keys count as they are.
	curve  *Curve
	ranges *Ranges
}

// NewLabeller cuts a sample into at most n ranges.
func NewLabeller(sample *Sample, n int, alongCurve bool) *Labeller {
	l := &Labeller{}
	if alongCurve {
		l.curve, sample = NewCurve(sample)
	}
	l.ranges = NewRanges(sample, n)
	return l
}

// Along returns a labeller that puts keys on a curve first. The ranges must be of positions on that curve.
// With nil it returns l.
func (l *Labeller) Along(curve *Curve) *Labeller {
	if curve == nil {
		return l
	}
	return &Labeller{curve: curve, ranges: l.ranges}
}

// Label fills labels for consecutive rows, the first of which has the given position.
func (l *Labeller) Label(labels []uint16, keys Keys, position uint64, scratch *[]uint64) {
	l.ranges.Label(labels, l.Keys(keys, scratch), position, scratch)
}

// Keys returns what the ranges go by: one uint64 column of positions along the curve, or without one the columns.
func (l *Labeller) Keys(columns Keys, scratch *[]uint64) Keys {
	if l.curve == nil {
		return columns
	}
	return l.curve.Keys(columns, scratch)
}
