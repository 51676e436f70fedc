package aggregate_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// randomColumn draws from that many values and null. Floats are small whole numbers, whose sums are exact.
func randomColumn(random *rand.Rand, logical string, rows, distinct int) *array.Array {
	t := array.Of(logical)
	pool, a := array.New(t), array.New(t)
	for range distinct {
		value := make([]byte, max(t.Width, random.IntN(4)*(1-min(t.Width, 1))))
		for i := range value[:min(len(value), 12)] {
			value[i] = byte(random.Uint32())
		}
		if t.Order == array.Float {
			array.Append(pool, math.Float64bits(float64(random.IntN(1<<20)-1<<19)))
		} else {
			pool.AppendValue(value)
		}
	}
	pool.AppendNulls(1)
	for range rows {
		a.AppendRows(pool, []uint32{uint32(random.IntN(pool.Len))})
	}
	return a
}

func exactValue(a *array.Array, row int) *big.Int {
	switch a.Order {
	case array.Float:
		return big.NewInt(int64(math.Float64frombits(array.Word(a.Value(row)))))
	case array.Unsigned:
		return new(big.Int).SetUint64(array.Word(a.Value(row)))
	}
	return array.BigInt(a.Value(row))
}

func cell(a *array.Array, row int) string { return fmt.Sprintf("%t %x,", a.IsNull(row), a.Value(row)) }

// plainAnswer sorts the rows, and goes through each group. The last column has the values.
func plainAnswer(columns []*array.Array, rows []int) (lines []string) {
	keys, values := columns[:len(columns)-1], columns[len(columns)-1]
	byKey := func(i, k int) (order int) {
		for c := 0; order == 0 && c < len(keys); c++ {
			order = array.Compare(keys[c], i, keys[c], k)
		}
		return order
	}
	slices.SortFunc(rows, byKey)
	for len(rows) > 0 {
		n, line, sum := 1, "", new(big.Int)
		for n < len(rows) && byKey(rows[0], rows[n]) == 0 {
			n++
		}
		for _, key := range keys {
			line += cell(key, rows[0])
		}
		present := slices.DeleteFunc(slices.Clone(rows[:n]), values.IsNull)
		lowest, highest, byValue := rows[0], rows[0], func(i, k int) int { return array.Compare(values, i, values, k) }
		for _, row := range present {
			sum.Add(sum, exactValue(values, row))
		}
		if len(present) > 0 {
			lowest, highest = slices.MinFunc(present, byValue), slices.MaxFunc(present, byValue)
		}
		line += fmt.Sprint(n, len(present), len(present) == 0, sum, cell(values, lowest), cell(values, highest))
		lines = append(lines, line)
		rows = rows[n:]
	}
	return lines
}

func layoutOf(columns []*array.Array) *aggregate.Layout {
	var inputs []aggregate.Input
	var keys []int
	for i, column := range columns {
		inputs = append(inputs, aggregate.Input{Name: "c", Type: column.Type})
		keys = append(keys, i)
	}
	last := len(columns) - 1
	aggregates := []aggregate.Aggregate{{Function: aggregate.Count, Input: aggregate.AllRows}}
	for _, function := range []aggregate.Function{aggregate.Count, aggregate.Sum, aggregate.Min, aggregate.Max} {
		aggregates = append(aggregates, aggregate.Aggregate{Function: function, Input: last})
	}
	return testkit.Must(aggregate.NewLayout(inputs, keys[:last], aggregates))
}

func TestAnyWayToFoldGivesThePlainAnswer(t *testing.T) {
	keyTypes := []string{"int8", "uint16", "int32", "uint64", "double", "string", "decimal:128:38:2"}
	valueTypes := []string{
		"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "double", "decimal:128:30:0",
		"decimal:256:40:0",
	}
	for seed := range uint64(33) {
		random, rows, memory := rand.New(rand.NewPCG(seed, 0)), 3000, int64(1<<30)
		distinct, keys := []int{1, 5, 300}[seed%3], int(seed%5%4+seed%5/4)
		if seed == 2 {
			rows, memory = 130_000, 1 // more runs than one merge takes
		}
		var columns []*array.Array
		for range keys {
			keyType := keyTypes[(int(seed)+len(columns))%len(keyTypes)]
			columns = append(columns, randomColumn(random, keyType, rows, distinct))
		}
		columns = append(columns, randomColumn(random, valueTypes[int(seed)%len(valueTypes)], rows, 8))
		layout := layoutOf(columns)
		fold, table := layout.NewFold(3, mem.Budget(memory), int64(seed)), layout.NewTable()
		var live []int
		for from := 0; from < rows; {
			batch := aggregate.Rows{Len: min(1+random.IntN(rows/10), rows-from, 1000)}
			for _, column := range columns {
				batch.Inputs = append(batch.Inputs, column.Slice(from, from+batch.Len))
			}
			for row := range batch.Len {
				if random.IntN(10) == 0 {
					batch.Deleted = append(batch.Deleted, uint32(row))
				} else {
					live = append(live, from+row)
				}
			}
			from += batch.Len
			if random.IntN(2) == 0 {
				testkit.Check(fold.AddRows(random.IntN(3), batch))
				continue
			}
			table.AddRows(batch)
			if random.IntN(2) == 0 {
				addToAnyWorker := func(state []*array.Array) error { return fold.AddState(random.IntN(3), state) }
				testkit.Check(table.Drain(addToAnyWorker))
			}
		}
		testkit.Check(table.Drain(func(state []*array.Array) error { return fold.AddState(0, state) }))
		var got []string
		testkit.Check(testkit.Must(fold.Answer(t.Context())).Each(func(answer []*array.Array) error {
			for row := range answer[0].Len {
				line, a := "", answer[keys:]
				for _, key := range answer[:keys] {
					line += cell(key, row)
				}
				line += fmt.Sprint(exactValue(a[0], row), exactValue(a[1], row), a[2].IsNull(row),
					exactValue(a[2], row), cell(a[3], row), cell(a[4], row))
				got = append(got, line)
			}
			return nil
		}))
		fold.Close()
		if !slices.Equal(got, plainAnswer(columns, live)) {
			t.Errorf("seed %d: the %d groups differ from the plain answer", seed, len(got))
		}
	}
}

func foldOf(keys []uint64, values ...float64) *aggregate.Fold {
	columns := array.NewAll([]*array.Type{array.Of("uint64"), array.Of("double")})
	array.Append(columns[0], keys...)
	for _, value := range values {
		array.Append(columns[1], math.Float64bits(value))
	}
	fold := layoutOf(columns).NewFold(1, 1<<20, 0)
	testkit.Check(fold.AddRows(0, aggregate.Rows{Len: len(keys), Inputs: columns}))
	return fold
}

func TestCompareAllowsOnlyRounding(t *testing.T) {
	const huge = math.MaxFloat64
	same, nan := []uint64{1, 1, 1, 1}, math.NaN()
	for name, c := range map[string]struct {
		a, b *aggregate.Fold
		want string
	}{
		"another order":           {foldOf(same, 1e30, 0.1, -1e30, 0.2), foldOf(same, 0.1, 0.2, 1e30, -1e30), ""},
		"an overflow in one":      {foldOf(same, huge, huge, -huge, -huge), foldOf(same, huge, -huge, huge, -huge), ""},
		"NaN":                     {foldOf(same, nan, 1, 2, 3), foldOf(same, 3, 2, 1, -nan), ""},
		"a NaN for a number":      {foldOf(same, nan, 1, 2, 3), foldOf(same, 0, 1, 2, 3), "sum_c"},
		"a small change":          {foldOf(same, 1, 2, 3, 4), foldOf(same, 1, 2+1e-9, 3, 4), "sum_c"},
		"a lower minimum":         {foldOf(same, 1, 2, 3, 4), foldOf(same, 0, 3, 3, 4), "min_c"},
		"values in other groups":  {foldOf([]uint64{1, 2}, 5, 6), foldOf([]uint64{1, 2}, 6, 5), "sum_c"},
		"a group more at the end": {foldOf([]uint64{1}, 5), foldOf([]uint64{1, 2}, 5, 0), "count_rows"},
		"another group":           {foldOf([]uint64{1}, 5), foldOf([]uint64{2}, 5), "count_rows"},
	} {
		d := testkit.Must(aggregate.Compare(t.Context(), c.a, c.b))
		if (d == nil) != (c.want == "") || d != nil && d.Column != c.want {
			t.Errorf("%s: got %+v, want %q", name, d, c.want)
		}
	}
}

func TestStateThatOverflowsIsRefused(t *testing.T) {
	values := array.New(array.Of("decimal:128:38:0"))
	for range 3 {
		values.AppendValue(append(bytes.Repeat([]byte{0xFF}, 15), 0x40))
	}
	table := layoutOf([]*array.Array{values}).NewTable()
	table.AddRows(aggregate.Rows{Len: values.Len, Inputs: []*array.Array{values}})
	testkit.WantError(t, table.Drain(func([]*array.Array) error { return nil }), errs.ErrInvalid, "does not fit")
}
