package permfile_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/permfile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// shelf holds pieces in memory, and counts how they are read.
type shelf struct {
	store.Store
	files map[string][]byte

	mu                    sync.Mutex
	open, mostOpen, reads int
}

type shelvedFile struct {
	store.Bytes
	shelf *shelf
}

func (s *shelf) Open(_ context.Context, name string) (store.OpenFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open++
	s.mostOpen = max(s.mostOpen, s.open)
	return shelvedFile{store.Bytes{Location: name, Data: s.files[name]}, s}, nil
}

func (f shelvedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	f.shelf.mu.Lock()
	defer f.shelf.mu.Unlock()
	f.shelf.reads++
	return f.Bytes.ReadRange(ctx, dst, offset)
}

func (f shelvedFile) Close() error {
	f.shelf.mu.Lock()
	defer f.shelf.mu.Unlock()
	f.shelf.open--
	return nil
}

// piece returns that of the positions from first up to end. Its rows come in batches, each in random order.
func (m move) piece(random *rand.Rand, first, end uint64) []byte {
	var rows []uint64
	for row, position := range m.all {
		if first <= position && position < end {
			rows = append(rows, uint64(row))
		}
	}
	var out bytes.Buffer
	w := permfile.NewPieceWriter(&out, int64(len(m.all)), m.BlockRows)
	for batch := range slices.Chunk(rows, 1+random.IntN(5000)) {
		random.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
		positions := make([]uint32, len(batch))
		for i, row := range batch {
			positions[i] = uint32(m.all[row] - first)
		}
		testkit.Check(w.Add(batch, positions))
	}
	if size := testkit.Must(w.Close()); size != int64(out.Len()) {
		panic(fmt.Sprint("Close gives the size ", size))
	}
	return out.Bytes()
}

func (m move) shelve(random *rand.Rand, count int) (*shelf, []permfile.Piece) {
	s := &shelf{files: map[string][]byte{}}
	var pieces []permfile.Piece
	for i := range count {
		first, end := i*len(m.live)/count, (i+1)*len(m.live)/count
		name := fmt.Sprint("piece", i)
		s.files[name] = m.piece(random, uint64(first), uint64(end))
		pieces = append(pieces, permfile.Piece{Path: name, Bytes: int64(len(s.files[name])), Rows: int64(end - first)})
	}
	return s, pieces
}

func (m move) openPieces(s store.Store, pieces []permfile.Piece, memory mem.Budget) *permfile.Reader {
	ctx := context.Background()
	return testkit.Must(permfile.OpenPieces(ctx, s, pieces, m.Sources, m.DestinationRows, m.BlockRows, memory))
}

func TestPiecesEqualTheWholeFile(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m, random := randomMove(seed)
			s, pieces := m.shelve(random, 1+random.IntN(20))
			r := m.openPieces(s, pieces, []mem.Budget{1, 100_000, 1 << 30}[seed%3])
			var readers sync.WaitGroup
			readers.Go(func() {
				if !slices.Equal(testkit.Must(readAll(r)), m.all) {
					t.Error("a second reader finds other positions")
				}
			})
			m.expect(t, r)
			readers.Wait()
			var out bytes.Buffer
			size := testkit.Must(permfile.Copy(t.Context(), &out, r, m.Options))
			if !bytes.Equal(out.Bytes(), m.write()) || size != int64(out.Len()) {
				t.Error("the copy differs from a file that was written whole")
			}
		})
	}
}

func TestCopyCutsElsewhere(t *testing.T) {
	m := everyForm()
	r := testkit.Must(open(m.write()))
	m.DestinationRows = []uint32{1, uint32(len(m.live)) - 2, 1}
	m.BlockRows = 300
	var out bytes.Buffer
	testkit.Must(permfile.Copy(t.Context(), &out, r, m.Options))
	if !bytes.Equal(out.Bytes(), m.write()) {
		t.Error("the copy differs from a file that was written so")
	}
}

func TestCopyTakesDeletionsOneSourceAtATime(t *testing.T) {
	m := everyForm()
	r := testkit.Must(open(m.write()))
	options := m.Options
	options.Sources = r.Info().Sources
	options.DeletedOf = func(source int) (*roaring.Bitmap, error) { return m.Sources[source].Deleted, nil }
	var out bytes.Buffer
	testkit.Must(permfile.Copy(t.Context(), &out, r, options))
	if !bytes.Equal(out.Bytes(), m.write()) {
		t.Error("the copy differs from a file that was written whole")
	}

	tooMany := options
	tooMany.DestinationRows = []uint32{uint32(len(m.live)) + 1}
	_, err := permfile.Copy(t.Context(), io.Discard, r, tooMany)
	testkit.WantError(t, err, errs.ErrInvalid, "live rows, but the destinations have")

	options.DeletedOf = func(int) (*roaring.Bitmap, error) { return roaring.New(), nil }
	_, err = permfile.Copy(t.Context(), io.Discard, r, options)
	testkit.WantError(t, err, errs.ErrInvalid, "of fragment")

	options.DeletedOf = func(int) (*roaring.Bitmap, error) { return nil, errs.Corrupt("a deletion file") }
	_, err = permfile.Copy(t.Context(), io.Discard, r, options)
	testkit.WantError(t, err, errs.ErrCorrupt, "a deletion file")
}

func TestManyPiecesAreCompactAndTakeFewReads(t *testing.T) {
	const rows, count, windows = 400_000, 40, 4
	random := rand.New(rand.NewPCG(1, 2))
	m := newMove(random, []int{rows}, 0.05, func(live int) []uint64 { return testkit.Shuffled(random, live) })
	s, pieces := m.shelve(random, count)
	if size := pieces[0].Bytes; size > 3*pieces[0].Rows {
		t.Errorf("%d bytes for %d rows", size, pieces[0].Rows)
	}
	for memory, passes := range map[mem.Budget]int{1 << 30: 1, 1_400_000: windows} {
		s.reads = 0
		testkit.Must(readAll(m.openPieces(s, pieces, memory)))
		if s.reads > count*(1+passes) || s.mostOpen > 16 || s.open != 0 {
			t.Errorf("in %d bytes: %d reads, %d files open at once and %d now", memory, s.reads, s.mostOpen, s.open)
		}
	}
}

func TestPieceWriterRefusesWhatIsNoBijection(t *testing.T) {
	for message, c := range map[string]struct {
		rows      []uint64
		positions []uint32
	}{
		"source row 7 is given twice":               {[]uint64{7, 6, 7}, []uint32{1, 2, 3}},
		"source row 4 is given twice, or after":     {[]uint64{4}, []uint32{1}},
		"source row 6 has position 0, which":        {[]uint64{6}, []uint32{0}},
		"source row 10 has position 1, but the":     {[]uint64{10}, []uint32{1}},
		"source row 6 has position 4000000000, but": {[]uint64{6}, []uint32{4e9}},
		"a piece of 2 rows has position 2":          {[]uint64{6}, []uint32{2}},
		"1 rows but 0 positions":                    {[]uint64{6}, nil},
	} {
		w := permfile.NewPieceWriter(new(bytes.Buffer), 10, 0)
		testkit.Check(w.Add([]uint64{5}, []uint32{0}))
		_ = w.Add(c.rows, c.positions) // Close repeats its error
		_, err := w.Close()
		testkit.WantError(t, err, errs.ErrInvalid, message)
	}
}

func smallPieces() (move, *shelf, []permfile.Piece) {
	random := rand.New(rand.NewPCG(1, 2))
	m := newMove(random, []int{200}, 0, func(live int) []uint64 { return testkit.Shuffled(random, live) })
	m.BlockRows = 70
	s, pieces := m.shelve(random, 2)
	return m, s, pieces
}

func TestDamagedPiecesAreAnError(t *testing.T) {
	m, s, pieces := smallPieces()
	data := s.files["piece1"]
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		_, err := readAll(m.openPieces(s, pieces, 1<<20))
		if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrUnsupported) {
			t.Fatalf("bit %d of byte %d: %v", bit%8, bit/8, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
	_, err := readAll(m.openPieces(s, []permfile.Piece{pieces[1], pieces[1]}, 1<<20))
	testkit.WantError(t, err, errs.ErrCorrupt, "piece1 has row", "of fragment 0, and so has another piece")
	_, err = permfile.OpenPieces(t.Context(), s, pieces[:1], m.Sources, m.DestinationRows, 0, 1<<20)
	testkit.WantError(t, err, errs.ErrInvalid, "has 100 rows, but the destinations have 200")
	pieces[0].Rows--
	pieces[1].Rows++
	_, err = readAll(m.openPieces(s, pieces, 1))
	testkit.WantError(t, err, errs.ErrCorrupt, "piece0", "100 of 200 source rows, expected 99")
}

func FuzzPiece(f *testing.F) {
	m, s, pieces := smallPieces()
	f.Add(s.files["piece1"])
	f.Add(testkit.Must(os.ReadFile(fixture("1.piece"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		s.files["piece1"] = permfile.MendChecksums(data)
		pieces[1].Bytes = int64(len(data))
		positions, err := readAll(m.openPieces(s, pieces, 1))
		if err != nil {
			return
		}
		if slices.Max(positions) >= uint64(len(m.live)) {
			t.Fatal("200 rows were read, but one has no position in range")
		}
	})
}

// copyInParts returns the parts of a copy, and their bytes laid end to end.
func (m move) copyInParts(t *testing.T, r *permfile.Reader, count int) (parts []permfile.Part, joined []byte) {
	for i := range count {
		var out bytes.Buffer
		part := testkit.Must(permfile.CopyPart(t.Context(), &out, r, m.Options, i, count))
		testkit.Check(permfile.CheckPart(t.Context(), r, store.Bytes{Data: out.Bytes()}, part))
		parts = append(parts, part)
		joined = append(joined, out.Bytes()...)
	}
	return parts, joined
}

func TestPartsJoinUnlessMergesPay(t *testing.T) {
	joins := 0
	for seed := range uint64(30) {
		m, random := randomMove(seed)
		s, pieces := m.shelve(random, 3)
		parts, joined := m.copyInParts(t, m.openPieces(s, pieces, []mem.Budget{1, 100_000, 1 << 30}[seed%3]), 4)
		footer := testkit.Must(permfile.JoinParts(t.Context(), m.Options, parts))
		if footer != nil {
			m.expect(t, testkit.Must(open(append(joined, footer...))))
			joins++
		}
	}
	if joins < 20 {
		t.Errorf("only %d of 30 were joined", joins)
	}
	random := rand.New(rand.NewPCG(1, 2))
	fourRuns := func(live int) []uint64 { return testkit.MergedRuns(random, live, 1, 1, 1, 1) }
	m := newMove(random, []int{200_000}, 0.05, fourRuns)
	parts, _ := m.copyInParts(t, testkit.Must(open(m.write())), 4)
	if testkit.Must(permfile.JoinParts(t.Context(), m.Options, parts)) != nil {
		t.Error("four merged runs are joined at 4 bits a row")
	}
}

func TestPartsThatDoNotFitAreAnError(t *testing.T) {
	ctx := t.Context()
	m, s, pieces := smallPieces()
	r := m.openPieces(s, pieces, 1<<20)
	parts, joined := m.copyInParts(t, r, 2)
	others, _ := m.copyInParts(t, m.openPieces(s, []permfile.Piece{pieces[1], pieces[0]}, 1<<20), 2)
	for message, wrong := range map[string][]permfile.Part{
		"do not give each position to one row": {parts[0], others[1]},
		"part 0 starts at block 2":             {parts[1], parts[0]},
		"the parts have 2 blocks, expected 3":  {parts[0]},
		"part 1 has 7 bytes":                   {parts[0], {Bytes: 7, Summary: parts[1].Summary}},
		"part 1: summary":                      {parts[0], {Bytes: parts[1].Bytes, Summary: parts[1].Summary[1:]}},
	} {
		_, err := permfile.JoinParts(ctx, m.Options, wrong)
		testkit.WantError(t, err, errs.ErrCorrupt, message)
	}
	joined[9]++
	err := permfile.CheckPart(ctx, r, store.Bytes{Location: "part", Data: joined}, parts[0])
	testkit.WantError(t, err, errs.ErrCorrupt, "part: block 0", "checksum")
}

func FuzzSummary(f *testing.F) {
	m := everyForm()
	part := testkit.Must(permfile.CopyPart(f.Context(), io.Discard, testkit.Must(open(m.write())), m.Options, 0, 1))
	f.Add(part.Summary)
	f.Fuzz(func(t *testing.T, data []byte) {
		changed := permfile.Part{Bytes: part.Bytes, Summary: permfile.MendChecksums(data)}
		_, err := permfile.JoinParts(t.Context(), m.Options, []permfile.Part{changed})
		if err != nil && !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrUnsupported) {
			t.Fatal(err)
		}
	})
}
