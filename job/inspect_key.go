package job

import (
	"context"
	"math"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
)

// KeyReport says how well a table is clustered by a key.
type KeyReport struct {
	Kind    string `json:"kind"` // "key"
	Path    string `json:"path"`
	Version uint64 `json:"version"`
	// Column names the key: its columns with commas between them, or its vector index.
	Column    string `json:"column"`
	Fragments int    `json:"fragments"`
	LiveRows  int64  `json:"live_rows"`
	// A lookup touches the fragments whose lowest and highest values enclose its
	// own. These are averages over a sample of the key's values.
	FragmentsPerLookup float64 `json:"fragments_per_lookup"`
	RowsPerLookup      int64   `json:"rows_per_lookup"`
	// RowsReadPerLookup is the same for zones of ZoneRows consecutive rows, which is what a ZONEMAP on
	// the column would leave to read. Unlike the others it shows whether fragments are sorted.
	RowsReadPerLookup int64 `json:"rows_read_per_lookup"`
	ZoneRows          int64 `json:"zone_rows"`
	// RowsReadWhenSorted estimates RowsReadPerLookup after a sort by the key.
	RowsReadWhenSorted int64 `json:"rows_read_when_sorted"`

	// Index is set if the key is the partitions of that vector index.
	Index string `json:"index,omitempty"`
	// WorstDepth is the most fragments whose ranges of keys overlap at one place. Those that only touch do not.
	WorstDepth int `json:"worst_depth"`
	// MeanDepth is the average over lookups, and 0 if the key has only nulls.
	MeanDepth float64 `json:"mean_depth"`
	// ShareInOrder is 1 if every fragment is sorted, and near 0 if their rows lie at random.
	ShareInOrder float64 `json:"share_in_order"`
	// KeyDetails is never nil. It is a pointer because a KeyReport is a comparable type.
	*KeyDetails
}

// KeyDetails are the lists of a KeyReport.
type KeyDetails struct {
	// Depths goes from depth 1 to the worst.
	Depths []DepthBucket `json:"depth_histogram"`
	// Ranges has the fragments with live rows, in the table's order.
	Ranges []KeyRange `json:"ranges"`
}

// DepthBucket has the share of the lookups that meet a depth from MinDepth to MaxDepth.
type DepthBucket struct {
	MinDepth int     `json:"min_depth"`
	MaxDepth int     `json:"max_depth"`
	Share    float64 `json:"share"`
}

// KeyRange is where a fragment's keys lie among those of the table.
type KeyRange struct {
	ID       uint32 `json:"fragment"`
	LiveRows int64  `json:"live_rows"`
	// Low is the share of the table's rows below its lowest key, and High that of those up to its highest.
	Low    float64 `json:"low"`
	High   float64 `json:"high"`
	Sorted bool    `json:"sorted"`
	// OutsideIndex says that the key's vector index does not cover the fragment, which then counts as having every key.
	OutsideIndex bool `json:"outside_index,omitempty"`
}

// InspectKey is InspectKeys for one name.
func InspectKey(ctx context.Context, r Runtime, root string, version uint64, column string) (*KeyReport, error) {
	return InspectKeys(ctx, r, root, version, []string{column})
}

// InspectKeys reads the key of every row of a table. The names are those of the key's columns, or that of one vector
// index, unless a column has it too. Version 0 is the latest.
func InspectKeys(ctx context.Context, r Runtime, root string, version uint64, names []string) (*KeyReport, error) {
	if len(names) == 0 {
		return nil, errs.Usage("a key needs columns or a vector index")
	}
	s, err := r.openTable(ctx, root, version)
	if err != nil {
		return nil, err
	}
	keys, index, err := findKeysOrIndex(s, names)
	if err != nil {
		return nil, err
	}
	spread, err := r.keyReader(s, keys).Spread(ctx, index)
	if err != nil {
		return nil, err
	}
	report := &KeyReport{
		Kind:               "key",
		Path:               root,
		Version:            s.Version(),
		Column:             strings.Join(names, ","),
		Fragments:          len(s.Manifest.Fragments),
		LiveRows:           spread.LiveRows,
		FragmentsPerLookup: spread.Fragments,
		RowsPerLookup:      int64(math.Round(spread.Rows)),
		RowsReadPerLookup:  int64(math.Round(spread.ZoneRows)),
		ZoneRows:           spread.ZoneSize,
		RowsReadWhenSorted: int64(math.Round(spread.SortedZoneRows)),
		Index:              index,
		WorstDepth:         spread.WorstDepth,
		ShareInOrder:       rounded(spread.InOrder),
		KeyDetails:         &KeyDetails{Depths: depthHistogram(spread.Depths), Ranges: []KeyRange{}},
	}
	for depth, share := range spread.Depths {
		report.MeanDepth += float64(depth) * share
	}
	report.MeanDepth = rounded(report.MeanDepth)
	for _, fragment := range spread.Ranges {
		fragment.Low = rounded(fragment.Low)
		fragment.High = rounded(fragment.High)
		report.Ranges = append(report.Ranges, KeyRange(fragment))
	}
	return report, nil
}

func (r Runtime) keyReader(s *table.Snapshot, keys []*table.FieldColumn) keystats.Reader {
	return keystats.Reader{Snapshot: s, Keys: keys, Threads: r.Threads, Memory: r.memoryBeside(s.Root)}
}

func findKeysOrIndex(s *table.Snapshot, names []string) (keys []*table.FieldColumn, index string, err error) {
	columns, err := s.Columns()
	if err != nil {
		return nil, "", err
	}
	// Release 0.1.0 took a name with a comma in it without quotes.
	whole := strings.Join(names, ",")
	switch {
	case recluster.HasColumn(columns, whole) && !recluster.HasColumn(columns, names[0]):
		names = []string{whole}
	case len(names) == 1 && !recluster.HasColumn(columns, whole) && indexedField(s, columns, whole) != nil:
		return nil, whole, nil
	}
	keys, err = recluster.FindKeys(s, names)
	return keys, "", err
}

// rounded drops the errors that sums of shares gather.
func rounded(value float64) float64 { return math.Round(value*1e9) / 1e9 }

// depthHistogram takes a share for each depth from 0 on. Above 4, each bucket ends at twice the depth of the last.
func depthHistogram(shares []float64) []DepthBucket {
	const lastSingle = 4
	buckets := []DepthBucket{}
	for low := 1; low < len(shares); {
		high := low
		if low > lastSingle {
			high = min(2*(low-1), len(shares)-1)
		}
		var sum float64
		for _, share := range shares[low : high+1] {
			sum += share
		}
		buckets = append(buckets, DepthBucket{MinDepth: low, MaxDepth: high, Share: rounded(sum)})
		low = high + 1
	}
	return buckets
}
