package aggregate

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"math/big"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// Answer has a row for each group, in the order of the keys. It lasts until its Fold is closed.
type Answer struct {
	Groups int64
	fold   *Fold
	chunks []Chunk
}

// Answer ends the fold. A sum that does not fit its type fails here, before any row is shown.
func (f *Fold) Answer(ctx context.Context) (*Answer, error) {
	run, err := f.finish(ctx)
	if err != nil {
		return nil, err
	}
	l, answer := f.layout, &Answer{fold: f}
	add := func(state []*array.Array) error {
		columns, err := l.evaluate(state)
		if err != nil {
			return err
		}
		chunk, err := f.spill.Put(columns)
		answer.chunks = append(answer.chunks, chunk)
		answer.Groups += int64(state[0].Len)
		return cmp.Or(err, ctx.Err())
	}
	if len(run) == 0 && len(l.keys) == 0 {
		// Without keys, SQL gives one row even for no rows.
		t := f.tables[0]
		t.AddRows(Rows{Inputs: l.noRows()})
		return answer, add(t.export([]uint32{nullKey}))
	}
	return answer, f.spill.Each(run, l.folded, add)
}

func (l *Layout) noRows() (inputs []*array.Array) {
	for _, in := range l.inputs {
		inputs = append(inputs, array.New(in.Type))
	}
	return inputs
}

// Each hands visit the rows in chunks, which have the layout's AnswerTypes.
func (a *Answer) Each(visit func([]*array.Array) error) error {
	return a.fold.spill.Each(a.chunks, a.fold.layout.answer, visit)
}

func (l *Layout) evaluate(state []*array.Array) (columns []*array.Array, err error) {
	columns = append(columns, state[:len(l.keys)]...)
	for _, a := range l.aggregates {
		m := l.need(a.Function, a.Input)
		column, t := state[m.column], l.answer[len(columns)]
		if a.Function == Avg {
			column = l.average(m, state, t)
		} else if a.Function == Sum && m.columns == 1 {
			if column, err = l.narrow(m, column, t); err != nil {
				return nil, err
			}
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// asInt64 reports whether a number of several words fits one.
func asInt64(words []uint64) (int64, bool) {
	for _, word := range words[1:] {
		if word != signOf(words[0]) {
			return 0, false
		}
	}
	return int64(words[0]), true
}

func powerOfTen(exponent int32) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

// narrow gives folded sums a type, which is int64 or a decimal.
func (l *Layout) narrow(m measure, sums *array.Array, t *array.Type) (*array.Array, error) {
	out := array.New(t)
	limit := big.NewInt(math.MaxInt64)
	if decimal, ok := t.Arrow.(arrow.DecimalType); ok {
		limit = powerOfTen(decimal.GetPrecision())
	}
	out.Len, out.Nulls, out.Data = sums.Len, sums.Nulls, sums.Data
	if t.Width < sums.Width {
		out.Data = make([]byte, 0, sums.Len*t.Width)
	}
	for row := range sums.Len {
		value := sums.Value(row)
		if _, small := asInt64(mem.Cast[uint64](value)); !small && array.BigInt(value).CmpAbs(limit) >= 0 {
			return nil, errs.Invalid("a sum of column %q does not fit %s", l.inputs[m.Input].Name, t.Arrow)
		}
		if t.Width < sums.Width {
			out.Data = append(out.Data, value[:t.Width]...)
		}
	}
	return out, nil
}

// average divides an exact sum with one rounding.
func (l *Layout) average(m measure, state []*array.Array, t *array.Type) *array.Array {
	const exactInFloat = 1 << 53
	sums := state[m.column]
	scale := scaleOf(l.inputs[m.Input].Type)
	out := array.New(t)
	out.Nulls = sums.Nulls
	means := mem.Cast[uint64](out.Extend(sums.Len))
	for row, count := range array.Values[int64](state[m.counted]) {
		var mean float64
		switch sum, small := asInt64(mem.Cast[uint64](sums.Value(row))); {
		case count == 0:
		case m.columns > 1:
			mean = math.Float64frombits(uint64(sum)) / float64(count)
		case small && scale == 0 && -exactInFloat < sum && sum < exactInFloat:
			mean = float64(sum) / float64(count)
		default:
			numerator := array.BigInt(sums.Value(row))
			numerator.Mul(numerator, powerOfTen(-scale))
			denominator := big.NewInt(count)
			denominator.Mul(denominator, powerOfTen(scale))
			mean, _ = new(big.Rat).SetFrac(numerator, denominator).Float64()
		}
		means[row] = math.Float64bits(mean)
	}
	return out
}

// Difference is the first group in which two folds differ.
type Difference struct {
	// Keys have one row each.
	Keys []*array.Array
	// Column is the column of state that differs.
	Column string
}

// Compare ends two folds of one layout, and returns nil if all their groups agree.
func Compare(ctx context.Context, a, b *Fold) (*Difference, error) {
	first, err := a.finish(ctx)
	if err != nil {
		return nil, err
	}
	second, err := b.finish(ctx)
	if err != nil {
		return nil, err
	}
	l, x, y := a.layout, &cursor{fold: a, left: first}, &cursor{fold: b, left: second}
	differ := func(c *cursor, column int) (*Difference, error) {
		d := &Difference{Column: l.State[column].Name()}
		for _, key := range c.state[:len(l.keys)] {
			d.Keys = append(d.Keys, key.Slice(c.row, c.row+1))
		}
		return d, nil
	}
	for {
		moreX, err := x.more()
		if err != nil {
			return nil, err
		}
		moreY, err := y.more()
		if err != nil {
			return nil, err
		}
		switch {
		case !moreX && !moreY:
			return nil, nil
		case !moreY || moreX && l.compareKeys(x.state, x.row, y.state, y.row) < 0:
			return differ(x, len(l.keys))
		case !moreX || l.compareKeys(x.state, x.row, y.state, y.row) > 0:
			return differ(y, len(l.keys))
		}
		for _, m := range l.measures {
			if !m.agrees(x, y) {
				return differ(x, m.column)
			}
		}
		x.row++
		y.row++
	}
}

func (m measure) agrees(x, y *cursor) bool {
	if m.columns == 1 {
		return bytes.Equal(x.state[m.column].Value(x.row), y.state[m.column].Value(y.row))
	}
	// Compensated sums of any order are within a few roundings of the sum of the magnitudes.
	const tolerance = 1e-13
	a, b := floats(x.state[m.column])[x.row], floats(y.state[m.column])[y.row]
	absA, absB := floats(x.state[m.column+2])[x.row], floats(y.state[m.column+2])[y.row]
	if !isFinite(absA) || !isFinite(absB) {
		// Whether such a sum overflows depends on the order, so only the magnitudes can be compared.
		return math.IsNaN(absA) == math.IsNaN(absB) && !(min(absA, absB) < math.MaxFloat64/2)
	}
	return math.Abs(a-b) <= tolerance*max(absA, absB)
}
