package keystats

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// Bounds enclose the keys of a fragment's live rows. Their bytes compare as the keys do, with nulls first.
// A key that there is no room for is replaced by a short one beyond it. Without live rows both are empty.
type Bounds struct {
	// Sorted says that the keys are known never to fall from one live row to the next.
	Sorted    bool
	Low, High []byte
}

// Question is what to find out about a fragment.
type Question int

// The questions, from the cheapest.
const (
	// Ends is for a fragment that is known to be sorted. It reads the first and the last live row.
	Ends Question = iota
	// IfSorted reads until a key falls, and then gives bounds that enclose every key.
	IfSorted
	// Extremes reads all keys, and leaves Sorted false.
	Extremes
	// Whole reads all keys, and gives both their bounds and whether they are sorted.
	Whole
)

// Reader reads the bounds of a table's fragments.
type Reader struct {
	Snapshot *table.Snapshot
	Keys     []*table.FieldColumn
	// Curve, unless nil, makes a row's position on it the key that Read goes by.
	Curve   *keyrange.Curve
	Threads int
	Memory  mem.Budget
}

// Read answers a question for each of some fragments. Those of a kind that cannot be read get bounds that
// enclose every key. The deleted rows are those that the given fragments name, whatever the snapshot has.
func (r Reader) Read(ctx context.Context, fragments []*pb.DataFragment, question Question) ([]Bounds, error) {
	bounds := make([]Bounds, len(fragments))
	err := parallel.Do(ctx, r.threadsFor(fragments), len(fragments), func(_, i int) (err error) {
		bounds[i], err = r.readOne(ctx, fragments[i], question)
		if errors.Is(err, errs.ErrUnsupported) {
			bounds[i] = unbounded()
			return nil
		}
		return err
	})
	return bounds, err
}

// threadsFor is how many of the fragments to read at a time.
func (r Reader) threadsFor(fragments []*pb.DataFragment) int {
	threads := scansAtOnce(r.Threads, r.Memory.Split(len(r.Keys)))
	return threads + r.Snapshot.FilesAhead(r.Memory, r.largestScan(fragments))
}

// largestScan is the most that reading one fragment's keys holds. Small files can be read many at a time.
func (r Reader) largestScan(fragments []*pb.DataFragment) int64 {
	const mostExpansion = 32
	whole := scanBytes * int64(len(r.Keys))
	var largest uint64
	for _, fragment := range fragments {
		var stored uint64
		for _, file := range fragment.Files {
			if file.FileSizeBytes == 0 {
				return whole // its size is not recorded
			}
			stored += file.FileSizeBytes
		}
		largest = max(largest, stored)
	}
	return min(mostExpansion*int64(min(largest, uint64(whole))), whole)
}

func unbounded() Bounds { return Bounds{High: []byte{0xFF}} }

// errFell ends a scan at the first key that is below the one before it.
var errFell = errors.New("the keys are not sorted")

func (r Reader) open(ctx context.Context, fragment *pb.DataFragment) (*table.FragmentReader, error) {
	var columns []*array.Type
	for _, key := range r.Keys {
		columns = append(columns, key.Column)
	}
	return r.Snapshot.OpenFragment(ctx, fragment, columns...)
}

func (r Reader) readOne(ctx context.Context, fragment *pb.DataFragment, question Question) (Bounds, error) {
	reader, err := r.open(ctx, fragment)
	if err != nil {
		return Bounds{}, err
	}
	defer reader.Close()
	if question == IfSorted {
		falls, err := r.fallsAtOnce(ctx, fragment, reader)
		if err != nil || falls {
			return unbounded(), err
		}
	}
	deleted, err := r.Snapshot.Deletions(ctx, fragment)
	if err != nil {
		return Bounds{}, err
	}
	rows, err := r.Snapshot.PhysicalRows(ctx, fragment)
	if err != nil {
		return Bounds{}, err
	}
	first, last := liveEnds(deleted, int64(rows))
	if first > last {
		return Bounds{Sorted: question != Extremes}, nil
	}

	mustRise := question == Ends || question == IfSorted
	s := &boundsScan{keys: r.Keys, curve: r.Curve, reader: reader, deleted: deleted, mustRise: mustRise}
	for _, span := range spansFor(question, first, last) {
		err := s.read(ctx, span[0], span[1])
		if errors.Is(err, errFell) {
			return unbounded(), nil
		}
		if err != nil {
			return Bounds{}, err
		}
	}
	const leastRoom, bounds = 64, 2
	room := r.Memory.For(mem.KeyBounds).Split(bounds * len(r.Snapshot.Manifest.Fragments))
	most := int(max(room.Bytes(), leastRoom))
	low := shortenLow(s.low.encode(), most)
	high := shortenHigh(s.high.encode(), most)
	return Bounds{Sorted: !s.fell && question != Extremes, Low: low, High: high}, nil
}

// liveEnds returns the offsets of the first and the last live row. Without any, first is above last.
func liveEnds(deleted *roaring.Bitmap, rows int64) (first, last int64) {
	for rising := deleted.Iterator(); rising.HasNext() && int64(rising.Next()) == first; {
		first++
	}
	last = rows - 1
	for falling := deleted.ReverseIterator(); falling.HasNext() && int64(falling.Next()) == last; {
		last--
	}
	return first, last
}

// spansFor takes the offsets of the first and the last live row.
func spansFor(question Question, first, last int64) [][2]int64 {
	switch {
	case question == Ends:
		return [][2]int64{{first, first + 1}, {last, last + 1}}
	case question == IfSorted && last-first > glanceRows:
		// A scan of all rows would fetch far ahead.
		return [][2]int64{{first, first + glanceRows}, {first + glanceRows, last + 1}}
	}
	return [][2]int64{{first, last + 1}}
}

// key is one row of some key columns.
type key struct {
	columns []*array.Array
	row     int
}

func (k key) compare(other key) int {
	for c, column := range k.columns {
		if order := array.Compare(column, k.row, other.columns[c], other.row); order != 0 {
			return order
		}
	}
	return 0
}

// clone returns a key that outlasts its batch.
func (k key) clone() key {
	var kept key
	for _, column := range k.columns {
		one := array.New(column.Type)
		one.AppendRange(column, k.row, k.row+1)
		kept.columns = append(kept.columns, one)
	}
	return kept
}

// encode gives each column a byte that is 0 for a null, and else 1 and then the value. A number has its
// highest byte first. In a string 0 becomes 0 255, and 0 0 ends it.
func (k key) encode() (encoded []byte) {
	for _, column := range k.columns {
		if column.IsNull(k.row) {
			encoded = append(encoded, 0)
			continue
		}
		encoded = append(encoded, 1)
		value := column.Value(k.row)
		if column.Order != array.Bytewise {
			encoded = binary.BigEndian.AppendUint64(encoded, column.Rank(value))
			for _, b := range slices.Backward(value[:max(len(value)-8, 0)]) {
				encoded = append(encoded, b)
			}
			continue
		}
		for _, b := range value {
			encoded = append(encoded, b)
			if b == 0 {
				encoded = append(encoded, 0xFF)
			}
		}
		encoded = append(encoded, 0, 0)
	}
	return encoded
}

func shortenLow(encoded []byte, most int) []byte {
	return slices.Clone(encoded[:min(len(encoded), most)])
}

func shortenHigh(encoded []byte, most int) []byte {
	if len(encoded) <= most {
		return encoded
	}
	for encoded[most-1] == 0xFF { // the first byte is 0 or 1
		most--
	}
	short := slices.Clone(encoded[:most])
	short[most-1]++
	return short
}

// boundsScan follows the lowest and the highest key of one fragment.
type boundsScan struct {
	keys []*table.FieldColumn
	// curve is nil if the keys count as they are.
	curve    *keyrange.Curve
	reader   *table.FragmentReader
	deleted  *roaring.Bitmap
	mustRise bool

	// low and high have no columns before the first live row.
	low, high key
	fell      bool
	scratch   []uint64
}

const batchBytes = 256 << 10

func (s *boundsScan) read(ctx context.Context, first, end int64) error {
	scanner := s.reader.Scanner(first, end, batchBytes)
	deleted := s.deleted.Iterator()
	deleted.AdvanceIfNeeded(uint32(first))
	columns := make([]*array.Array, len(s.keys))
	kept := array.NewAll(typesOf(s.keys))
	var live []uint32
	return scanner.Each(ctx, func() error {
		for c, field := range s.keys {
			columns[c] = field.Values(scanner.Batch[c])
		}
		if !deleted.HasNext() || int64(deleted.PeekNext()) >= scanner.First+int64(scanner.Rows) {
			return s.add(columns)
		}
		live = live[:0]
		for row := range scanner.Rows {
			if deleted.HasNext() && int64(deleted.PeekNext()) == scanner.First+int64(row) {
				deleted.Next()
				continue
			}
			live = append(live, uint32(row))
		}
		for c, column := range columns {
			kept[c].Reset().AppendRows(column, live)
		}
		return s.add(kept)
	})
}

// add takes the next live rows.
func (s *boundsScan) add(columns []*array.Array) error {
	if columns[0].Len == 0 {
		return nil
	}
	if s.curve != nil {
		columns = s.curve.Keys(columns, &s.scratch)
	}
	batch := summarize(columns, &s.scratch)
	low := key{columns, batch.low}
	high := key{columns, batch.high}
	isFirst := s.low.columns == nil
	if !batch.sorted || !isFirst && low.compare(s.high) < 0 {
		s.fell = true
	}
	if s.fell && s.mustRise {
		return errFell
	}
	if isFirst || low.compare(s.low) < 0 {
		s.low = low.clone()
	}
	if isFirst || high.compare(s.high) > 0 {
		s.high = high.clone()
	}
	return nil
}
