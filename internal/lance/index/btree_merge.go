package index

import (
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/sorting"
)

// A merge goes in rounds. Each takes the lowest entries of all sources and sorts them together. That costs an entry
// the same however many sources there are, and far less than comparing entries one by one.

// btreeRounds is the state of such a merge.
type btreeRounds struct {
	// sources are those that have entries left, in the order of the inputs.
	sources []*btreeSource
	pages   *btreeWriter

	// Memory for one round.
	values         *array.Array
	ids, sortedIDs []uint64
}

// mergeBTrees writes the entries in the order of their value, then of their source, then of their position.
func mergeBTrees(ctx context.Context, sources []*btreeSource, pages *btreeWriter) error {
	m := &btreeRounds{sources: slices.Clone(sources), pages: pages, values: array.New(pages.values.Type)}
	for {
		if err := m.refill(ctx); err != nil {
			return err
		}
		if len(m.sources) == 0 {
			return pages.finish()
		}
		if err := m.writeRound(ctx); err != nil {
			return err
		}
	}
}

// refill leaves only sources that have an entry at hand.
func (m *btreeRounds) refill(ctx context.Context) error {
	for _, s := range m.sources {
		for s.taken == len(s.rows) {
			more, err := s.next(ctx)
			if err != nil {
				return err
			}
			if !more {
				break
			}
		}
	}
	m.sources = slices.DeleteFunc(m.sources, func(s *btreeSource) bool { return s.taken == len(s.rows) })
	return nil
}

// offered returns the next rows of a source's values, as many as its share of a round has room for.
func (m *btreeRounds) offered(s *btreeSource) []uint32 {
	const idBytes, fewestRows = 16, 16
	roundBytes := min(m.pages.pageBytes, 2*scanBytes)
	entryBytes := s.values.Size()/s.values.Len + idBytes + sorting.OrderBytes(s.values.Type)
	rows := max(roundBytes/len(m.sources)/entryBytes, fewestRows)
	return s.rows[s.taken:min(s.taken+rows, len(s.rows))]
}

// lastOfRound finds the source whose offer ends first, and that row. No entry that is not offered comes before it.
func (m *btreeRounds) lastOfRound() (source, row int) {
	for i, s := range m.sources {
		rows := m.offered(s)
		last := int(rows[len(rows)-1])
		if i == 0 || array.Compare(s.values, last, m.sources[source].values, row) < 0 {
			source, row = i, last
		}
	}
	return source, row
}

// countUpTo counts the entries that a source offers and that do not come after a row of another.
func (m *btreeRounds) countUpTo(source, other, otherRow int) int {
	s := m.sources[source]
	rows := m.offered(s)
	if source == other {
		return len(rows)
	}
	comesAfter := func(i int) bool {
		order := array.Compare(s.values, int(rows[i]), m.sources[other].values, otherRow)
		return order > 0 || order == 0 && source > other
	}
	// Sources of rising values, such as times, take turns.
	if comesAfter(0) {
		return 0
	}
	return sort.Search(len(rows), comesAfter)
}

func (m *btreeRounds) writeRound(ctx context.Context) error {
	lastSource, lastRow := m.lastOfRound()
	m.values.Reset()
	m.ids = m.ids[:0]
	for i, s := range m.sources {
		end := s.taken + m.countUpTo(i, lastSource, lastRow)
		m.values.AppendRows(s.values, s.rows[s.taken:end])
		m.ids = append(m.ids, array.Values[uint64](s.live)[s.taken:end]...)
		s.taken = end
	}
	order, err := sorting.Order(ctx, 1, m.values)
	if err != nil {
		return err
	}
	m.sortedIDs = mem.Sized(m.sortedIDs, len(order))
	for i, row := range order {
		m.sortedIDs[i] = m.ids[row]
	}
	return m.pages.add(m.values, order, m.sortedIDs)
}
