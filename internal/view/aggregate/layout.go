// Package aggregate computes GROUP BY in two steps: rows become partial state, and
// state is folded into an answer. It knows nothing of tables.
package aggregate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// Function is an SQL aggregate function.
type Function string

// The functions.
const (
	Count Function = "count"
	Sum   Function = "sum"
	Min   Function = "min"
	Max   Function = "max"
	Avg   Function = "avg"
)

// Functions lists them all.
var Functions = []Function{Count, Sum, Min, Max, Avg}

// AllRows is the input of count(*).
const AllRows = -1

// Aggregate is a function of the input at some position.
type Aggregate struct {
	Function Function `json:"function"`
	Input    int      `json:"input"`
}

// Input is a column that rows have.
type Input struct {
	Name string
	Type *array.Type
}

// Layout says which columns of state some keys and aggregates need.
type Layout struct {
	// State has the keys, count(*), and then the other measures. The ids of its fields count from 1.
	State []*array.Type

	inputs     []Input
	keys       []int
	aggregates []Aggregate
	measures   []measure
	// folded is State with sums so wide that they cannot overflow.
	folded []*array.Type
	answer []*array.Type
}

// measure is an aggregate that state holds. A sum of floats takes three columns, and all others one.
type measure struct {
	Aggregate
	column, columns int
	// counted is the column that counts the input's values. Where that is 0, the measure is null.
	counted int
}

// IDColumn is a name that no column of state has.
const IDColumn = "state_id"

// NewLayout refuses inputs that do not suit their use.
func NewLayout(inputs []Input, keys []int, aggregates []Aggregate) (*Layout, error) {
	l := &Layout{inputs: inputs, keys: keys, aggregates: aggregates}
	for _, key := range keys {
		if in := inputs[key]; !hasOrder(in.Type) {
			return nil, errs.Invalid("column %q is of type %s, which cannot be a key",
				in.Name, in.Type.Field.GetLogicalType())
		}
		l.answer = append(l.answer, l.addColumn(inputs[key].Name, inputs[key].Type.Plain()))
	}
	l.need(Count, AllRows)
	for _, a := range aggregates {
		if err := l.addAggregate(a); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func hasOrder(t *array.Type) bool {
	opaque := slices.Contains([]string{"json", "blob", "lance.bfloat16"}, t.Field.GetLogicalType())
	return t.IsScalar() && !t.Is(arrow.NULL) && !opaque
}

func isNumber(t *array.Type) bool {
	return arrow.IsInteger(t.Arrow.ID()) || t.Order == array.Float || t.Is(arrow.DECIMAL128, arrow.DECIMAL256)
}

func (l *Layout) addAggregate(a Aggregate) error {
	answer := array.Of("int64")
	if a.Function != Count {
		in, isSum := l.inputs[a.Input], a.Function == Sum || a.Function == Avg
		if isSum && !isNumber(in.Type) || !hasOrder(in.Type) {
			return errs.Invalid("column %q is of type %s, which has no %s",
				in.Name, in.Type.Field.GetLogicalType(), a.Function)
		}
		switch a.Function {
		case Avg:
			answer = array.Of("double")
		case Sum:
			answer = sumType(in.Type)
		default:
			answer = in.Type.Plain()
		}
	}
	l.need(a.Function, a.Input)
	l.answer = append(l.answer, answer)
	return nil
}

// sumType is that of a whole sum, as in DuckDB.
func sumType(t *array.Type) *array.Type {
	switch {
	case t.Order == array.Float:
		return array.Of("double")
	case t.Is(arrow.DECIMAL256):
		return array.Of(fmt.Sprint("decimal:256:76:", scaleOf(t)))
	}
	return array.Of(fmt.Sprint("decimal:128:38:", scaleOf(t)))
}

func scaleOf(t *array.Type) int32 {
	if decimal, ok := t.Arrow.(arrow.DecimalType); ok {
		return decimal.GetScale()
	}
	return 0
}

// need returns the measure that an aggregate is read from, and adds it if it is new.
func (l *Layout) need(function Function, input int) measure {
	if function == Avg {
		function = Sum
	}
	m := measure{Aggregate: Aggregate{function, input}, counted: len(l.keys)}
	if at := slices.IndexFunc(l.measures, func(other measure) bool { return other.Aggregate == m.Aggregate }); at >= 0 {
		return l.measures[at]
	}
	name := "count_rows"
	if input != AllRows {
		name = string(function) + "_" + l.inputs[input].Name
	}
	if function != Count {
		m.counted = l.need(Count, input).column
	}
	m.column = len(l.State)
	switch {
	case function == Count:
		l.addColumn(name, array.Of("int64"))
	case function != Sum:
		l.addColumn(name, l.inputs[input].Type.Plain())
	default:
		l.addSum(name, l.inputs[input].Type)
	}
	m.columns = len(l.State) - m.column
	l.measures = append(l.measures, m)
	return m
}

func (l *Layout) addSum(name string, t *array.Type) {
	if t.Order == array.Float {
		for _, suffix := range []string{"", "_rest", "_abs"} {
			l.addColumn(name+suffix, array.Of("double"))
		}
		return
	}
	stored := sumType(t)
	if t.Width <= 4 {
		stored = array.Of("int64") // a Table is full before this could overflow
	}
	l.addColumn(name, stored)
	l.folded[len(l.folded)-1] = array.Of(fmt.Sprint("fixed_size_binary:", 8*sumWords(t)))
}

// sumWords is one more than a value takes.
func sumWords(t *array.Type) int { return (t.Width+7)/8 + 1 }

// addColumn chooses a name that Lance and every SQL engine take.
func (l *Layout) addColumn(name string, t *array.Type) *array.Type {
	name = strings.TrimLeft(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(name)), "_")
	hasName := func(other *array.Type) bool { return other.Name() == name }
	for name == "" || name == IDColumn || slices.ContainsFunc(l.State, hasName) {
		name = fmt.Sprint(name, "_", len(l.State)+1)
	}
	t.Field = &pb.Field{
		Name:        name,
		Id:          int32(len(l.State) + 1),
		ParentId:    -1,
		Nullable:    true,
		LogicalType: t.LogicalName(),
	}
	l.State = append(l.State, t)
	l.folded = append(l.folded, t)
	return t
}

// AnswerTypes has those of the keys, and then those of the aggregates.
func (l *Layout) AnswerTypes() []*array.Type { return l.answer }

// Rows returns how many rows some state stands for.
func (l *Layout) Rows(state []*array.Array) (rows int64) {
	for _, n := range array.Values[int64](state[len(l.keys)]) {
		rows += n
	}
	return rows
}

// SQL returns, for each column of the answer, the expression that folds it from the state.
func (l *Layout) SQL() (expressions []string) {
	name := func(column int) string { return `"` + l.State[column].Name() + `"` }
	for column := range l.keys {
		expressions = append(expressions, name(column))
	}
	for _, a := range l.aggregates {
		m := l.need(a.Function, a.Input)
		expression := fmt.Sprintf("%s(%s)", m.Function, name(m.column))
		switch a.Function {
		case Count:
			expression = fmt.Sprintf("coalesce(sum(%s), 0)", name(m.column))
		case Avg:
			expression = fmt.Sprintf("CAST(%s AS DOUBLE) / nullif(sum(%s), 0)", expression, name(m.counted))
		}
		expressions = append(expressions, expression)
	}
	return expressions
}
