package permfile_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/permfile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// move is a permutation, spelled out.
type move struct {
	permfile.Options
	live []uint64
	// all has an entry for each physical row.
	all []uint64
}

// newMove deletes a share of the rows of its sources, and has order place the others.
func newMove(random *rand.Rand, sourceRows []int, deleted float64, order func(live int) []uint64) move {
	var m move
	live := 0
	for i, rows := range sourceRows {
		source := permfile.Source{ID: uint32(3 * i), Rows: uint32(rows), Deleted: roaring.New()}
		for offset := range source.Rows {
			if random.Float64() < deleted {
				source.Deleted.Add(offset)
				m.all = append(m.all, permfile.NoPosition)
				continue
			}
			m.all = append(m.all, uint64(live))
			live++
		}
		m.Sources = append(m.Sources, source)
	}
	m.live = order(live)
	for i, rank := range m.all {
		if rank != permfile.NoPosition {
			m.all[i] = m.live[rank]
		}
	}
	m.DestinationRows = []uint32{uint32(live / 3), 0, uint32(live - live/3)}
	return m
}

func randomMove(seed uint64) (move, *rand.Rand) {
	random := rand.New(rand.NewPCG(seed, 1))
	sourceRows := make([]int, random.IntN(6))
	for i := range sourceRows {
		sourceRows[i] = []int{0, 1, 63, 1000, 5000, 5000, 30_000}[random.IntN(7)]
	}
	deleted := []float64{0, 0, 0.01, 0.05, 0.5, 0.999, 1}[random.IntN(7)]
	m := newMove(random, sourceRows, deleted, func(live int) []uint64 { return testkit.MixedOrder(random, live) })
	m.BlockRows = []int{0, 0, 7, 256, 1000, 4096}[random.IntN(6)]
	m.TableVersion = seed
	return m, random
}

func (m move) write() []byte {
	var out bytes.Buffer
	w := testkit.Must(permfile.NewWriter(&out, m.Options))
	for positions := range slices.Chunk(m.live, 777) {
		testkit.Check(w.Write(positions))
	}
	testkit.Check(w.Close())
	return out.Bytes()
}

func open(data []byte) (*permfile.Reader, error) {
	return permfile.NewReader(context.Background(), store.Bytes{Location: "the file", Data: data})
}

func readAll(r *permfile.Reader) (positions []uint64, err error) {
	var b permfile.Block
	for block := range r.Info().Shape.Blocks() {
		if err := r.ReadBlock(context.Background(), block, &b); err != nil {
			return nil, err
		}
		positions = append(positions, b.Positions...)
	}
	return positions, nil
}

func readByRow(r *permfile.Reader) (positions []uint64, err error) {
	var b permfile.Block
	var rows permfile.Rows
	for block := range r.Info().Shape.Blocks() {
		if err := r.ReadRows(context.Background(), block, &b, &rows); err != nil {
			return nil, err
		}
		clone := rows.Clone()
		_, count := r.Info().Shape.Block(block)
		for i := range count {
			position, err := clone.Position(i)
			if err != nil {
				return nil, err
			}
			positions = append(positions, position)
		}
	}
	return positions, nil
}

func (m move) expect(t *testing.T, r *permfile.Reader) {
	t.Helper()
	if !slices.Equal(testkit.Must(readAll(r)), m.all) {
		t.Fatal("the blocks have other positions")
	}
	if !slices.Equal(testkit.Must(readByRow(r)), m.all) {
		t.Fatal("single rows have other positions")
	}
	testkit.Check(permfile.Check(t.Context(), r, m.Sources, permfile.ExactDeletions))
}

func TestAnyOrderIsReadBack(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m, _ := randomMove(seed)
			r := testkit.Must(open(m.write()))
			m.expect(t, r)
			if info := r.Info(); info.TableVersion != seed || !slices.Equal(info.Totals, m.DestinationRows) {
				t.Errorf("it notes %+v", info)
			}
		})
	}
}

func TestSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	shuffled := func(live int) []uint64 { return testkit.Shuffled(random, live) }
	runs := func(weights ...int) func(int) []uint64 {
		return func(live int) []uint64 { return testkit.MergedRuns(random, live, weights...) }
	}
	fewKeys := func(distinct uint64) func(int) []uint64 {
		return func(live int) []uint64 {
			keys := make([]uint64, live)
			for i := range keys {
				keys[i] = random.Uint64N(distinct)
			}
			return testkit.Ranks(keys)
		}
	}
	appended := func(live int) []uint64 {
		positions := testkit.MergedRuns(random, live, 99, 1)
		tail := positions[live-live/101:]
		random.Shuffle(len(tail), func(i, j int) { tail[i], tail[j] = tail[j], tail[i] })
		return positions
	}
	for _, c := range []struct {
		name  string
		rows  int
		order func(int) []uint64
		bits  float64
	}{
		{"random", 1<<17 + 8, shuffled, 17 + 2},
		{"random and small", 1032, shuffled, math.Log2(1032) + 2},
		{"four runs", 400_000, runs(1, 1, 1, 1), 3},
		{"four short runs", 4000, runs(1, 1, 1, 1), 3},
		{"four uneven runs", 400_000, runs(8, 4, 2, 1), 3},
		{"three runs and a sparse one", 400_000, runs(11, 11, 11, 1), 3},
		{"two runs and two sparse ones", 400_000, runs(16, 16, 1, 1), 3},
		{"one run and three small ones", 400_000, runs(1000, 50, 10, 1), 2},
		{"two runs", 200_000, runs(1, 1), 2},
		{"eight runs", 400_000, runs(1, 1, 1, 1, 1, 1, 1, 1), 4},
		{"a run and an unsorted append", 400_000, appended, 1},
		{"in order", 200_000, runs(1), 0.6},
		{"4 keys", 200_000, fewKeys(4), 3},
		{"200 keys", 200_000, fewKeys(200), 9},
	} {
		for _, deleted := range []float64{0, 0.05, 0.1} {
			t.Run(fmt.Sprint(c.name, "/", deleted), func(t *testing.T) {
				m := newMove(random, slices.Repeat([]int{c.rows / 8}, 8), deleted, c.order)
				data := m.write()
				bits := 8 * float64(len(data)) / float64(c.rows)
				t.Logf("%.2f bits a row", bits)
				if bits > c.bits {
					t.Errorf("want at most %.2f", c.bits)
				}
				m.expect(t, testkit.Must(open(data)))
			})
		}
	}
}

// The spool passes a megabyte, and the merge has several windows.
func TestLargeMerge(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	order := func(live int) []uint64 { return testkit.MergedRuns(random, live, 1, 1, 1, 1, 1) }
	m := newMove(random, []int{1_200_000}, 0, order)
	m.expect(t, testkit.Must(open(m.write())))
}

func TestWriterRefusesWhatIsNoBijection(t *testing.T) {
	sources := []permfile.Source{{ID: 4, Rows: 2}, {ID: 9, Rows: 3, Deleted: roaring.BitmapOf(0)}}
	for message, positions := range map[string][]uint64{
		"row 1 of fragment 9 has position 3, which an earlier row has too":     {3, 0, 3, 1},
		"row 2 of fragment 9 has position 4, but the destinations have only 4": {3, 0, 2, 4},
		"too few positions: they end before row 2 of fragment 9":               {3, 0, 2},
		"too many positions: the sources have 4 live rows":                     {3, 0, 2, 1, 4},
	} {
		options := permfile.Options{Sources: sources, DestinationRows: []uint32{4}, BlockRows: 2}
		w := testkit.Must(permfile.NewWriter(new(bytes.Buffer), options))
		_ = w.Write(positions) // Close repeats its error
		testkit.WantError(t, w.Close(), errs.ErrInvalid, message)
	}
	for message, options := range map[string]permfile.Options{
		"4 live rows, but the destinations have 5": {Sources: sources, DestinationRows: []uint32{5}},
		"fragment 4 is listed twice":               {Sources: []permfile.Source{{ID: 4}, {ID: 4}}},
		"row 7 is marked deleted":                  {Sources: []permfile.Source{{Deleted: roaring.BitmapOf(7)}}},
		"-1 rows per block":                        {BlockRows: -1},
	} {
		_, err := permfile.NewWriter(new(bytes.Buffer), options)
		testkit.WantError(t, err, errs.ErrInvalid, message)
	}
}

func TestCheckComparesDeletions(t *testing.T) {
	with := func(deleted ...uint32) []permfile.Source {
		return []permfile.Source{{ID: 4, Rows: 2}, {ID: 9, Rows: 3, Deleted: roaring.BitmapOf(deleted...)}}
	}
	m := move{Options: permfile.Options{Sources: with(1), DestinationRows: []uint32{4}}, live: []uint64{3, 0, 2, 1}}
	r := testkit.Must(open(m.write()))
	ctx := t.Context()
	testkit.Check(permfile.Check(ctx, r, with(1, 2), permfile.LaterDeletions))
	testkit.Check(permfile.Check(ctx, r, nil, permfile.AnyDeletions))
	err := permfile.Check(ctx, r, with(1, 2), permfile.ExactDeletions)
	testkit.WantError(t, err, errs.ErrInvalid, "row 2 of fragment 9 is deleted, but has a position")
	err = permfile.Check(ctx, r, with(2), permfile.LaterDeletions)
	testkit.WantError(t, err, errs.ErrInvalid, "row 1 of fragment 9 is live, but has no position")
	err = permfile.Check(ctx, r, with(1)[:1], permfile.AnyDeletions)
	testkit.WantError(t, err, errs.ErrInvalid, "has 2 sources, expected 1")
	m.Sources = with(2)
	_, err = permfile.Copy(ctx, new(bytes.Buffer), r, m.Options)
	testkit.WantError(t, err, errs.ErrInvalid, "row 2 of fragment 9 is deleted, but has a position")
}

// everyForm is the move of the fixture. Its positions follow from arithmetic alone, so they never change. Block by
// block it has two merged runs, three keys, a scattered order, ranges, and a sparse run.
func everyForm() move {
	const rows = 1024
	var keys []uint64
	scattered := func(i, of uint64) uint64 { return i * i * 0x9E3779B97F4A7C15 >> 40 % of }
	for i := range uint64(2 * rows) {
		keys = append(keys, i%(rows/2)*16+scattered(i, 16))
	}
	for i := range uint64(rows) {
		keys = append(keys, 1<<20+scattered(i, 3))
	}
	for i := range uint64(rows) {
		keys = append(keys, 1<<21+scattered(i, 1<<16))
	}
	for i := range uint64(rows) {
		keys = append(keys, 1<<22+(i+700)%rows)
	}
	for i := range uint64(100) {
		keys = append(keys, 1<<21+650*i)
	}
	m := move{Options: permfile.Options{BlockRows: rows, TableVersion: 7}}
	m.Sources = []permfile.Source{
		{ID: 2, Rows: 3 * rows, Deleted: roaring.BitmapOf(5, 900)},
		{ID: 0, Rows: 2*rows + 100, Deleted: roaring.New()},
	}
	for offset := uint32(0); offset < rows; offset += 3 {
		m.Sources[1].Deleted.Add(offset)
	}
	isDeleted := func(row int) bool { return m.Sources[row/(3*rows)].Deleted.ContainsInt(row % (3 * rows)) }
	var liveKeys []uint64
	for row, key := range keys {
		if !isDeleted(row) {
			liveKeys = append(liveKeys, key)
		}
	}
	m.live = testkit.Ranks(liveKeys)
	m.all = slices.Clone(m.live)
	for row := range keys {
		if isDeleted(row) {
			m.all = slices.Insert(m.all, row, permfile.NoPosition)
		}
	}
	m.DestinationRows = []uint32{3000, uint32(len(m.live)) - 3000}
	return m
}

func fixture(name string) string { return testkit.Data("formats", "permutation_v1", name) }

func TestFixtureOfVersion1(t *testing.T) {
	m := everyForm()
	r := testkit.Must(permfile.Open(t.Context(), store.Local{}, fixture("whole.perm")))
	defer r.Close()
	m.expect(t, r)
	pieces := []permfile.Piece{{Path: fixture("0.piece"), Rows: 2000}, {Path: fixture("1.piece")}}
	pieces[1].Rows = int64(len(m.live)) - 2000
	for i := range pieces {
		pieces[i].Bytes = testkit.Must(os.Stat(pieces[i].Path)).Size()
	}
	m.expect(t, m.openPieces(store.Local{}, pieces, 1<<20))
}

func TestEveryFlippedBitAndEveryCutIsAnError(t *testing.T) {
	data := testkit.Must(os.ReadFile(fixture("whole.perm")))
	var b permfile.Block
	refused := func(data []byte) bool {
		r, err := open(data)
		if err != nil {
			return errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported)
		}
		for block := range r.Info().Shape.Blocks() {
			if err := r.ReadBlock(t.Context(), block, &b); err != nil {
				return errors.Is(err, errs.ErrCorrupt)
			}
		}
		return false
	}
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if !refused(data) {
			t.Fatalf("bit %d of byte %d went unnoticed", bit%8, bit/8)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
	for size := range data {
		if !refused(data[:size]) || !refused(data[size+1:]) {
			t.Fatalf("a cut at %d went unnoticed", size)
		}
	}
	data[len(data)-8] = 2
	_, err := open(data)
	testkit.WantError(t, err, errs.ErrUnsupported, "the file", "version 2")
}

type countedFile struct {
	store.File
	reads int
}

func (f *countedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	f.reads++
	return f.File.ReadRange(ctx, dst, offset)
}

func TestOpeningTakesOneOrTwoReads(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m := newMove(random, []int{10_000}, 0, func(live int) []uint64 { return testkit.Shuffled(random, live) })
	for blockRows, want := range map[int]int{1000: 1, 1: 2} {
		m.BlockRows = blockRows
		file := &countedFile{File: store.Bytes{Data: m.write()}}
		r := testkit.Must(permfile.NewReader(t.Context(), file))
		if file.reads != want {
			t.Errorf("%d reads with blocks of %d rows, want %d", file.reads, blockRows, want)
		}
		m.expect(t, r)
	}
}

func TestChangesUnderMendedChecksumsStayInRange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	original := testkit.Must(os.ReadFile(fixture("whole.perm")))
	step := 1
	if testing.Short() {
		step = 7
	}
	for at := 0; at < len(original); at += step {
		for _, value := range []byte{original[at] + 1, byte(random.Uint32())} {
			data := slices.Clone(original)
			data[at] = value
			readAnyBytes(t, data)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile(fixture("whole.perm"))))
	for _, seed := range []uint64{1, 2, 3} {
		random := rand.New(rand.NewPCG(seed, 2))
		f.Add(newMove(random, []int{300}, 0.1, func(n int) []uint64 { return testkit.MixedOrder(random, n) }).write())
	}
	f.Fuzz(readAnyBytes)
}

// readAnyBytes mends the checksums, so that changes reach the parsers.
func readAnyBytes(t *testing.T, data []byte) {
	r, err := open(permfile.MendChecksums(data))
	if err != nil || r.Info().Shape.Rows > 1<<20 {
		return
	}
	whole, err := readAll(r)
	byRow, rowErr := readByRow(r)
	if (err == nil) != (rowErr == nil) || !slices.Equal(whole, byRow) {
		t.Fatalf("blocks and single rows disagree: %v, %v", err, rowErr)
	}
	for _, position := range whole {
		if position != permfile.NoPosition && position >= r.Info().Live {
			t.Fatalf("position %d of %d", position, r.Info().Live)
		}
	}
	_ = permfile.Check(t.Context(), r, nil, permfile.AnyDeletions) // it may find a fault, but must not panic
}
