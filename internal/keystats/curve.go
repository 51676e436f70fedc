package keystats

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// LoadCurve reads a file that holds what [Reader.FitCurve] returned. The error names the file. It is
// fs.ErrNotExist if there is none, errs.ErrCorrupt if it is damaged or was fitted to columns of other types,
// and errs.ErrUnsupported if it is in a later format.
func LoadCurve(
	ctx context.Context, s *table.Snapshot, keys []*table.FieldColumn, relativePath string,
) (*keyrange.Curve, error) {
	if err := store.CheckRelative(relativePath); err != nil {
		return nil, err
	}
	path := s.Path(relativePath)
	stored, err := store.ReadAll(ctx, s.Store, path, keyrange.MostCurveBytes)
	if err != nil {
		return nil, err
	}
	curve, err := keyrange.DecodeCurve(stored, typesOf(keys))
	return curve, errs.At(err, "%s", path)
}

func typesOf(keys []*table.FieldColumn) (types []*array.Type) {
	for _, key := range keys {
		types = append(types, key.Field)
	}
	return types
}

// FitCurve returns the stored form of a curve through a sample of the live rows, which depends on the snapshot
// alone. It leaves out fragments of a kind that cannot be read.
//
// The curve tells values apart only as far as the sample does. All that lie beyond the sample's range share the
// first or the last cell of their column, and on the curve of an empty table every key has the position 0.
func (r Reader) FitCurve(ctx context.Context) ([]byte, error) {
	if len(r.Keys) < 2 || len(r.Keys) > keyrange.MostCurveColumns {
		return nil, errs.Usage("a curve takes 2 to %d key columns", keyrange.MostCurveColumns)
	}
	fragments := r.Snapshot.Manifest.Fragments
	counts, err := r.Snapshot.RowCounts(ctx, table.FragmentIDs(fragments))
	if err != nil {
		return nil, err
	}
	liveBefore := make([]uint64, len(counts)+1)
	for i, count := range counts {
		liveBefore[i+1] = liveBefore[i] + uint64(count.Rows-count.Deleted)
	}
	rows := sampledRows(liveBefore[len(counts)])
	s := &sampler{Reader: r, sample: keyrange.NewWholeSample(typesOf(r.Keys))}
	err = parallel.Do(ctx, r.threadsFor(fragments), len(fragments), func(_, i int) error {
		first, _ := slices.BinarySearch(rows, liveBefore[i])
		end, _ := slices.BinarySearch(rows, liveBefore[i+1])
		if first == end {
			return nil
		}
		offsets, err := r.offsetsOf(ctx, fragments[i], counts[i], rows[first:end], liveBefore[i])
		if err != nil {
			return err
		}
		err = s.take(ctx, fragments[i], offsets, rows[first:end])
		if errors.Is(err, errs.ErrUnsupported) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return keyrange.FitCurve(s.sample), nil
}

// A sample has a few rows from each of many stretches, so that little of a large table is read. Even a column
// that rises from row to row then has as many distinct parts as there are stretches.
const stretches, stretchRows, sampledPerStretch = 4096, 1024, 16

// sampledRows returns rising numbers below live. Hashes place them, so that no period in the keys can bias them.
func sampledRows(live uint64) (rows []uint64) {
	period := (live + stretches - 1) / stretches
	width := min(period, stretchRows)
	taken := min(width, sampledPerStretch)
	for base := uint64(0); base < live; base += period {
		start := base + array.HashAt(0, base)%(period-width+1)
		for i := range taken {
			from := start + i*width/taken
			to := start + (i+1)*width/taken
			if row := from + array.HashAt(1, from)%(to-from); row < live {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// offsetsOf finds rows of a fragment by their numbers among the table's live rows.
func (r Reader) offsetsOf(
	ctx context.Context, fragment *pb.DataFragment, count table.RowCount, rows []uint64, liveBefore uint64,
) ([]int64, error) {
	deleted, err := r.Snapshot.Deletions(ctx, fragment)
	if err != nil {
		return nil, err
	}
	live := roaring.Flip(deleted, 0, uint64(count.Rows))
	offsets := make([]int64, len(rows))
	for i, row := range rows {
		offset, err := live.Select(uint32(row - liveBefore))
		if err != nil {
			return nil, err
		}
		offsets[i] = int64(offset)
	}
	return offsets, nil
}

// sampler lets goroutines add to one sample. Neither the rows that it keeps nor its quantiles depend on their turns.
type sampler struct {
	Reader
	mu     sync.Mutex
	sample *keyrange.Sample
}

// take adds the keys at rising offsets of a fragment, with their positions.
func (s *sampler) take(ctx context.Context, fragment *pb.DataFragment, offsets []int64, positions []uint64) error {
	reader, err := s.open(ctx, fragment)
	if err != nil {
		return err
	}
	defer reader.Close()
	keys := make(keyrange.Keys, len(s.Keys))
	for next := 0; next < len(offsets); {
		// One scan takes all rows that lie close together.
		end := next + 1
		for end < len(offsets) && offsets[end]-offsets[end-1] <= stretchRows {
			end++
		}
		scanner := reader.Scanner(offsets[next], offsets[end-1]+1, batchBytes)
		err := scanner.Each(ctx, func() error {
			for c, field := range s.Keys {
				keys[c] = field.Values(scanner.Batch[c])
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			for ; next < end && offsets[next] < scanner.First+int64(scanner.Rows); next++ {
				s.sample.Add(keys, int(offsets[next]-scanner.First), positions[next])
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
