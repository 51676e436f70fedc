package aggregate

import (
	"math"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// accumulator holds one measure of all groups. Null values are zeros, which sums need not pass over.
type accumulator interface {
	// grow makes room for that many groups, and returns the bytes in use.
	grow(groups int) int
	addRows(numbers []uint32, values *array.Array)
	// addState takes the measure's own columns, as they are stored or folded.
	addState(numbers []uint32, state []*array.Array)
	// export appends some groups to the measure's folded columns.
	export(dst []*array.Array, groups []uint32)
}

func lengthen[T any](values *[]T, n int) {
	if n > len(*values) {
		clear(mem.Extend(values, n-len(*values)))
	}
}

// counter counts values as all rows less the nulls, so a column without nulls costs nothing.
type counter struct {
	rows *[]int64
	rest []int64
}

func (c *counter) grow(groups int) int {
	lengthen(&c.rest, groups)
	return 8 * groups
}

func (c *counter) addRows(numbers []uint32, values *array.Array) {
	if values != nil && values.NullCount(0, values.Len) > 0 {
		for row, null := range values.Nulls {
			c.rest[numbers[row]] -= int64(null)
		}
	}
}

func (c *counter) addState(numbers []uint32, state []*array.Array) {
	addSmall(c.rest, numbers, array.Values[int64](state[0]))
}

func (c *counter) of(group uint32) int64 { return (*c.rows)[group] + c.rest[group] }

func (c *counter) export(dst []*array.Array, groups []uint32) {
	out := mem.Cast[int64](dst[0].Extend(len(groups)))
	for i, group := range groups {
		out[i] = c.of(group)
	}
}

// exactSum adds integers and decimals, in two's complement of several words.
type exactSum struct {
	words int
	wide  []uint64
	// small takes the rows of up to 32 bits.
	small []int64
}

func (s *exactSum) grow(groups int) int {
	lengthen(&s.wide, groups*s.words)
	lengthen(&s.small, groups)
	return 8 * groups * (s.words + 1)
}

func (s *exactSum) addRows(numbers []uint32, a *array.Array) {
	switch a.Arrow.ID() {
	case arrow.INT8:
		addSmall(s.small, numbers, arrow.GetData[int8](a.Data))
	case arrow.INT16:
		addSmall(s.small, numbers, arrow.GetData[int16](a.Data))
	case arrow.INT32:
		addSmall(s.small, numbers, arrow.GetData[int32](a.Data))
	case arrow.UINT8:
		addSmall(s.small, numbers, a.Data)
	case arrow.UINT16:
		addSmall(s.small, numbers, array.Values[uint16](a))
	case arrow.UINT32:
		addSmall(s.small, numbers, array.Values[uint32](a))
	default:
		s.addWide(numbers, a)
	}
}

func addSmall[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32](sums []int64, numbers []uint32, values []T) {
	values = values[:len(numbers)]
	for row, number := range numbers {
		sums[number] += int64(values[row])
	}
}

func (s *exactSum) addState(numbers []uint32, state []*array.Array) { s.addWide(numbers, state[0]) }

func (s *exactSum) addWide(numbers []uint32, a *array.Array) {
	values, words := array.Values[uint64](a), a.Width/8
	if words > 1 {
		for row, number := range numbers {
			addWords(s.wide[int(number)*s.words:][:s.words], values[row*words:][:words])
		}
		return
	}
	signed, wide := uint64(math.MaxUint64), s.wide
	if a.Order == array.Unsigned {
		signed = 0
	}
	for row, value := range values[:len(numbers)] {
		sum := (*[2]uint64)(wide[2*int(numbers[row]):])
		low, carry := bits.Add64(sum[0], value, 0)
		sum[0], sum[1] = low, sum[1]+carry+signOf(value)&signed
	}
}

func signOf(word uint64) uint64 { return uint64(int64(word) >> 63) }

// addWords adds a signed number to one that is at least as long.
func addWords(sum, value []uint64) {
	var carry uint64
	for i := range sum {
		word := signOf(value[len(value)-1])
		if i < len(value) {
			word = value[i]
		}
		sum[i], carry = bits.Add64(sum[i], word, carry)
	}
}

func (s *exactSum) export(dst []*array.Array, groups []uint32) {
	out := mem.Cast[uint64](dst[0].Extend(len(groups)))
	for i, group := range groups {
		sum := out[i*s.words:][:s.words]
		copy(sum, s.wide[int(group)*s.words:])
		addWords(sum, []uint64{uint64(s.small[group])})
	}
}

// floatSum keeps what each addition rounds away, so the order of the rows hardly matters.
type floatSum struct {
	sums   []compensated
	values []float64
}

type compensated struct {
	sum, rest float64
	// abs adds up the magnitudes, which bound the rounding error.
	abs float64
}

// add is Knuth's two-sum.
func (c *compensated) add(value float64) {
	sum := c.sum + value
	part := sum - c.sum
	c.sum, c.rest = sum, c.rest+((c.sum-(sum-part))+(value-part))
}

func (s *floatSum) grow(groups int) int {
	lengthen(&s.sums, groups)
	return 24 * groups
}

func floats(a *array.Array) []float64 { return arrow.GetData[float64](a.Data) }

func (s *floatSum) addRows(numbers []uint32, a *array.Array) {
	s.values = s.values[:0]
	switch a.Width {
	case 2:
		for _, half := range array.Values[uint16](a) {
			s.values = append(s.values, array.Half(half))
		}
	case 4:
		for _, single := range arrow.GetData[float32](a.Data) {
			s.values = append(s.values, float64(single))
		}
	default:
		s.values = append(s.values, floats(a)...)
	}
	for row, value := range s.values {
		c := &s.sums[numbers[row]]
		c.add(value)
		c.abs += math.Abs(value)
	}
}

func (s *floatSum) addState(numbers []uint32, state []*array.Array) {
	rests, magnitudes := floats(state[1]), floats(state[2])
	for row, sum := range floats(state[0]) {
		c := &s.sums[numbers[row]]
		c.add(sum)
		c.rest, c.abs = c.rest+rests[row], c.abs+magnitudes[row]
	}
}

func isFinite(x float64) bool { return x-x == 0 }

func (s *floatSum) export(dst []*array.Array, groups []uint32) {
	for _, group := range groups {
		c := s.sums[group]
		rounded := compensated{sum: c.sum}
		if isFinite(c.sum + c.rest) {
			rounded.add(c.rest)
		}
		for i, value := range [...]float64{rounded.sum, rounded.rest, c.abs} {
			array.Append(dst[i], math.Float64bits(value))
		}
	}
}
