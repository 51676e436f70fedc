// Package synthetic makes seeded labels for benchmarks, tests and trials.
package synthetic

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/rowmap"
)

// Kinds lists the distributions:
//
//   - uniform draws every label from all destinations.
//   - locality draws those of block b from the 16 labels that start at 16b.
//   - runs repeats each label for 1,000 rows on average, and short-runs for 8.
//   - skewed follows Zipf's law: the chance of label k falls as 1/(k+1).
var Kinds = []string{"uniform", "locality", "runs", "short-runs", "skewed"}

// Workload describes labels. The same workload always gives the same labels.
type Workload struct {
	Kind         string
	Rows         uint64
	Destinations int
	Deleted      float64 // the chance that a row is deleted
	Seed         uint64
}

// SourceRows is the size of the fragments that Sources makes.
const SourceRows = 1 << 20

// Check refuses a workload that cannot be made.
func (w Workload) Check() error {
	const mostRows = 1 << 40
	switch {
	case !slices.Contains(Kinds, w.Kind):
		return errs.Usage("%q is no kind of synthetic labels; choose from %s", w.Kind, strings.Join(Kinds, ", "))
	case !(w.Deleted >= 0 && w.Deleted <= 1):
		return errs.Usage("the deleted share is %v, expected 0 to 1", w.Deleted)
	case w.Destinations < 1 || w.Destinations > counts.MaxDestinations:
		return errs.Usage("%d destinations, expected 1 to %d", w.Destinations, counts.MaxDestinations)
	case w.Rows > mostRows:
		return errs.Unsupported("%d synthetic rows, above the limit of %d", w.Rows, uint64(mostRows))
	}
	return nil
}

// Sources cuts the rows into fragments of the given size, numbered from 0.
func (w Workload) Sources(size uint32) []rowmap.Source {
	sources := []rowmap.Source{{Rows: uint32(min(w.Rows, uint64(size)))}}
	for first := uint64(size); first < w.Rows; first += uint64(size) {
		rows := min(w.Rows-first, uint64(size))
		sources = append(sources, rowmap.Source{ID: uint32(len(sources)), Rows: uint32(rows)})
	}
	return sources
}

// Each hands the physical rows to visit, a block at a time, in reused buffers.
func (w Workload) Each(visit func(labels []uint16, deleted []bool) error) error {
	const localLabels = 16
	random := rand.NewPCG(w.Seed, 0x726f776d6170)
	below := func(bits uint32, n int) int { return int(uint64(bits) * uint64(n) >> 32) }
	threshold := uint64(w.Deleted * (math.MaxUint32 + 1))
	labels := make([]uint16, counts.DefaultBlockRows)
	deleted := make([]bool, counts.DefaultBlockRows)
	shape := counts.Shape{Rows: w.Rows, BlockRows: counts.DefaultBlockRows}
	uniform := w.Kind == "uniform"
	local := w.Kind == "locality"
	var label, runLeft int
	meanRun := 1000
	var skewed []uint16
	switch w.Kind {
	case "short-runs":
		meanRun = 8
	case "skewed":
		skewed = zipfQuantiles(w.Destinations)
	}
	for block := range shape.Blocks() {
		_, rows := shape.Block(block)
		for i := range rows {
			bits := random.Uint64()
			switch {
			case uniform:
				label = below(uint32(bits), w.Destinations)
			case local:
				label = (localLabels*block + below(uint32(bits), localLabels)) % w.Destinations
			case skewed != nil:
				label = int(skewed[below(uint32(bits), len(skewed))])
			case runLeft == 0:
				label = below(uint32(bits), w.Destinations)
				runLeft = below(uint32(random.Uint64()), 2*meanRun-1)
			default:
				runLeft--
			}
			labels[i] = uint16(label)
			deleted[i] = bits>>32 < threshold
		}
		if err := visit(labels[:rows], deleted[:rows]); err != nil {
			return err
		}
	}
	return nil
}

// zipfQuantiles returns a table in which each label has its share of the entries.
func zipfQuantiles(destinations int) []uint16 {
	var total, sum float64
	for label := range destinations {
		total += 1 / float64(label+1)
	}
	table := make([]uint16, 0, 1<<20)
	for label := range destinations {
		sum += 1 / float64(label+1)
		for float64(len(table)) < sum/total*(1<<20) {
			table = append(table, uint16(label))
		}
	}
	return table
}
