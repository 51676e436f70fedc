package table

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// partStore holds files in memory, and counts those that are open.
type partStore struct {
	store.Store
	files map[string][]byte

	mu                      sync.Mutex
	opens, open, mostOpened int
}

type partFile struct {
	store.Bytes
	owner *partStore
}

func (s *partStore) Open(_ context.Context, name string) (store.OpenFile, error) {
	data, found := s.files[name]
	if !found {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opens++
	s.open++
	s.mostOpened = max(s.mostOpened, s.open)
	return partFile{store.Bytes{Location: name, Data: data}, s}, nil
}

func (f partFile) Close() error {
	f.owner.mu.Lock()
	defer f.owner.mu.Unlock()
	f.owner.open--
	return nil
}

// partedMove is a move of one source, 3, to the fragments from 10 on.
type partedMove struct {
	options rowmap.Options
	labels  []uint16
	deleted []bool
	store   *partStore
	parts   []MapPart
}

// randomLabels changes its kind of labels often, so that every encoding comes up.
func randomLabels(random *rand.Rand, rows, destinations int) (labels []uint16, deleted []bool) {
	pick := func(options ...int) int { return options[random.IntN(len(options))] }
	for len(labels) < rows {
		spread := min(pick(1, 16, 65536), destinations)
		run := pick(1, 1, 3000)
		deletedOf8 := pick(0, 0, 1, 8)
		label := 0
		for range min(1+random.IntN(rows), rows-len(labels)) {
			if random.IntN(run) == 0 {
				label = destinations - 1 - random.IntN(spread)
			}
			labels = append(labels, uint16(label))
			deleted = append(deleted, random.IntN(8) < deletedOf8)
		}
	}
	return labels, deleted
}

func newPartedMove(random *rand.Rand, options rowmap.Options, partRows []int) *partedMove {
	rows := 0
	for _, n := range partRows {
		rows += n
	}
	m := &partedMove{options: options, store: &partStore{files: map[string][]byte{}}}
	m.options.Sources = []rowmap.Source{{ID: 3, Rows: uint32(rows)}}
	m.options.TableVersion = 7
	m.labels, m.deleted = randomLabels(random, rows, options.Destinations)
	first := 0
	for i, n := range partRows {
		options.Sources = []rowmap.Source{{Rows: uint32(n)}}
		data, totals := m.write(options, first, first+n)
		part := MapPart{Path: fmt.Sprint("part", i), Rows: int64(n), Totals: totals}
		m.store.files[part.Path] = data
		m.parts = append(m.parts, part)
		first += n
	}
	return m
}

func (m *partedMove) write(options rowmap.Options, first, end int) (data []byte, totals []uint32) {
	var out bytes.Buffer
	w := testkit.Must(rowmap.NewWriter(&out, options))
	testkit.Check(w.WritePhysical(m.labels[first:end], m.deleted[first:end]))
	testkit.Check(w.Close())
	return out.Bytes(), slices.Clone(w.Counts().Totals())
}

// want returns the new address of each row, and the record of the move.
func (m *partedMove) want() ([]uint64, Record) {
	open := func(ctx context.Context) (move Move, err error) {
		move.Map, err = OpenMapParts(ctx, m.store, m.parts)
		return move, err
	}
	record := Record{StandIn: &StandIn{Open: open}, Transition: &pb.Transition{
		Sources: []*pb.FragmentDigest{{Id: 3, PhysicalRows: uint64(len(m.labels))}},
		Mapping: &pb.Transition_StablePartition{StablePartition: &pb.StablePartition{}},
	}}
	for label := range uint64(m.options.Destinations) {
		record.Destinations = append(record.Destinations, &pb.FragmentDigest{Id: 10 + label})
	}
	addresses := slices.Repeat([]uint64{sweep.Deleted}, len(m.labels))
	for row, label := range m.labels {
		if !m.deleted[row] {
			destination := record.Destinations[label]
			addresses[row] = destination.Id<<32 | destination.PhysicalRows
			destination.PhysicalRows++
		}
	}
	return addresses, record
}

func (m *partedMove) openMoves(ctx context.Context, record Record) (Moves, error) {
	return (&Snapshot{Table: &Table{Store: m.store}}).OpenMoves(ctx, record)
}

func (m *partedMove) sweepParts(ctx context.Context, record Record) ([]uint64, error) {
	moves, err := m.openMoves(ctx, record)
	if err != nil {
		return nil, err
	}
	defer moves.Close()
	return m.sweep(ctx, moves[0].Transition)
}

func (m *partedMove) join(ctx context.Context) (*rowmap.Reader, error) {
	var out bytes.Buffer
	size, err := JoinMap(ctx, m.store, &out, m.parts, m.options)
	if err != nil {
		return nil, err
	}
	return rowmap.NewReader(ctx, rowmap.InMemory("joined", out.Bytes()[:size]), rowmap.ReadOptions{})
}

// joinInSections writes their files to a folder, and returns the map that those make.
func (m *partedMove) joinInSections(ctx context.Context, folder string, sections int) *rowmap.Reader {
	save := func(name string, write func(context.Context, io.Writer) (int64, error)) store.File {
		var out bytes.Buffer
		size := testkit.Must(write(ctx, &out))
		file := store.Bytes{Location: filepath.Join(folder, name), Data: out.Bytes()[:size]}
		testkit.Check(os.WriteFile(file.Location, file.Data, 0o600))
		return file
	}
	whole := testkit.Must(WholeMap(m.options))
	var labels []*lancefile.File
	var counts []store.File
	for number := range sections {
		section := testkit.Must(whole.Section(m.store, m.parts, number, sections))
		file := save(fmt.Sprint("labels", number), section.WriteLabels)
		testkit.Check(section.CheckLabels(ctx, file))
		labels = append(labels, testkit.Must(lancefile.Open(ctx, file, lancefile.DefaultTail)))
		counts = append(counts, save(fmt.Sprint("counts", number), section.WriteCounts))
	}
	path := filepath.Join(folder, "joined")
	testkit.Check(testkit.Must(whole.LayOut(ctx, labels, counts)).Create(ctx, store.Local{}, path))
	joined := rowmap.InMemory(path, testkit.Must(os.ReadFile(path)))
	return testkit.Must(rowmap.NewReader(ctx, joined, rowmap.ReadOptions{}))
}

func (m *partedMove) sweepJoined(ctx context.Context, record Record) ([]uint64, error) {
	joined, err := m.join(ctx)
	if err != nil {
		return nil, err
	}
	return m.sweep(ctx, testkit.Must(sweep.Partition(joined, nil, IDs(record.Destinations))))
}

func (m *partedMove) sweep(ctx context.Context, transition *sweep.Transition) ([]uint64, error) {
	addresses := make([]uint64, len(m.labels))
	translator := testkit.Must(sweep.New(sweep.Options{Threads: 3}, transition))
	_, err := translator.Sweep(ctx, addresses, sweep.Address(3, 0))
	return addresses, err
}

func TestPartsAndTheirJoinEqualTheWholeMap(t *testing.T) {
	ctx := t.Context()
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 24 {
		options := rowmap.Options{
			Destinations: []int{1, 2, 300, 65536}[round%4],
			BlockRows:    []int{1 << 16, 1500, 4096}[round%3],
			Compact:      round%5 == 0,
		}
		var partRows []int
		for range random.IntN(4) {
			partRows = append(partRows, random.IntN(4)*options.BlockRows)
		}
		m := newPartedMove(random, options, append(partRows, random.IntN(2*options.BlockRows)))
		want, record := m.want()
		if !slices.Equal(testkit.Must(m.sweepParts(ctx, record)), want) {
			t.Fatalf("round %d: the parts give other addresses", round)
		}
		if !slices.Equal(testkit.Must(m.sweepJoined(ctx, record)), want) {
			t.Fatalf("round %d: the joined map gives other addresses", round)
		}
		data, _ := m.write(m.options, 0, len(want))
		whole := testkit.Must(rowmap.NewReader(ctx, rowmap.InMemory("whole", data), rowmap.ReadOptions{}))
		ofSections := m.joinInSections(ctx, t.TempDir(), 1+round%len(m.parts))
		partition := testkit.Must(sweep.Partition(ofSections, nil, IDs(record.Destinations)))
		if !slices.Equal(testkit.Must(m.sweep(ctx, partition)), want) {
			t.Fatalf("round %d: the map of sections gives other addresses", round)
		}
		for _, joined := range []*rowmap.Reader{testkit.Must(m.join(ctx)), ofSections} {
			sameNote := slices.Equal(joined.Sources(), whole.Sources()) && joined.TableVersion() == 7
			if !sameNote || !bytes.Equal(joined.Counts().Bytes(), whole.Counts().Bytes()) {
				t.Fatalf("round %d: the joined map has another note or other counts", round)
			}
		}
		checkLookups(t, random, m, record, want)
		if m.store.open != 0 {
			t.Fatalf("round %d: %d files are left open", round, m.store.open)
		}
	}
}

// checkLookups goes the ways that rank a row by the counts of its block.
func checkLookups(t *testing.T, random *rand.Rand, m *partedMove, record Record, want []uint64) {
	moves := testkit.Must(m.openMoves(t.Context(), record))
	defer moves.Close()
	translator := testkit.Must(moves.Translator(sweep.Options{}))
	for range min(len(want), 20) {
		row := random.IntN(len(want))
		batch := []uint64{sweep.Address(3, uint32(row))}
		single := testkit.Must(translator.Lookup(t.Context(), batch[0]))
		testkit.Check(translator.Batch(t.Context(), batch, batch))
		if single != want[row] || batch[0] != want[row] {
			t.Fatalf("row %d goes to %x and %x, want %x", row, single, batch[0], want[row])
		}
	}
	label := random.IntN(m.options.Destinations)
	var wantFrom, wantTo int
	for row, address := range want {
		if address>>32 != uint64(10+label) {
			continue
		}
		start := row - row%m.options.BlockRows
		if wantTo == 0 {
			wantFrom = start
		}
		wantTo = min(start+m.options.BlockRows, len(want))
	}
	from, to, err := RowsOfLabels(t.Context(), moves[0].Map, label, label+1)
	if err != nil || from != int64(wantFrom) || to != int64(wantTo) {
		t.Fatalf("label %d lies in rows %d to %d (%v), want %d to %d", label, from, to, err, wantFrom, wantTo)
	}
}

func TestManyPartsKeepFewFilesOpen(t *testing.T) {
	options := rowmap.Options{Destinations: 5, BlockRows: 64}
	m := newPartedMove(rand.New(rand.NewPCG(1, 3)), options, slices.Repeat([]int{128}, 150))
	want, record := m.want()
	moves := testkit.Must(m.openMoves(t.Context(), record))
	testkit.Check(moves[0].Map.ReadBlock(t.Context(), 201, new(rowmap.Block)))
	testkit.Check(moves.Close())
	if m.store.opens != 2 {
		t.Errorf("%d parts were opened for one block", m.store.opens)
	}
	for _, sweep := range []func(context.Context, Record) ([]uint64, error){m.sweepParts, m.sweepJoined} {
		if !slices.Equal(testkit.Must(sweep(t.Context(), record)), want) {
			t.Error("wrong addresses")
		}
	}
	if m.store.mostOpened > 20 || m.store.open != 0 {
		t.Errorf("%d files were open at once, and %d are left", m.store.mostOpened, m.store.open)
	}
}

func TestDamagedPartGivesNoWrongAddress(t *testing.T) {
	options := rowmap.Options{Destinations: 6, BlockRows: 100}
	m := newPartedMove(rand.New(rand.NewPCG(1, 5)), options, []int{100, 300, 50})
	want, record := m.want()
	data := m.store.files["part1"]
	refused := 0
	for at := range data {
		data[at] ^= 1 << (at % 8)
		for _, sweep := range []func(context.Context, Record) ([]uint64, error){m.sweepParts, m.sweepJoined} {
			got, err := sweep(t.Context(), record)
			if err != nil {
				refused++
			} else if !slices.Equal(got, want) {
				t.Fatalf("byte %d: wrong addresses without an error", at)
			}
		}
		data[at] ^= 1 << (at % 8)
	}
	if refused == 0 || m.store.open != 0 {
		t.Errorf("%d refusals, and %d files are left open", refused, m.store.open)
	}
}

func TestPartsThatDoNotFitAreRefused(t *testing.T) {
	options := rowmap.Options{Destinations: 3, BlockRows: 100}
	for _, c := range []struct {
		change func(m *partedMove)
		class  error
		phrase string
	}{
		{func(m *partedMove) { delete(m.store.files, "part1") }, fs.ErrNotExist, "part1"},
		{func(m *partedMove) { m.parts[1].Path = "part2" }, errs.ErrCorrupt, "part2 has 50 rows, expected 200"},
		{func(m *partedMove) { m.parts[1].Path = "part0" }, errs.ErrCorrupt, "part0 does not give"},
		{func(m *partedMove) { m.parts[1].Totals = nil }, errs.ErrInvalid, "part1 has 0 destinations"},
		{func(m *partedMove) { m.parts[1].Totals[0] = 201 }, errs.ErrInvalid, "part1 has 200 rows, but"},
		{func(m *partedMove) { slices.Reverse(m.parts) }, errs.ErrInvalid, "no whole blocks of 100"},
		{func(m *partedMove) {
			other := rowmap.Options{Sources: []rowmap.Source{{Rows: 200}}, Destinations: 3, BlockRows: 50}
			m.store.files["part1"], _ = m.write(other, 200, 400)
		}, errs.ErrCorrupt, "part1 has 50 rows per block"},
	} {
		m := newPartedMove(rand.New(rand.NewPCG(1, 5)), options, []int{200, 200, 50})
		_, record := m.want()
		c.change(m)
		_, err := m.sweepParts(t.Context(), record)
		testkit.WantError(t, err, c.class, c.phrase)
		_, err = JoinMap(t.Context(), m.store, io.Discard, m.parts, m.options)
		testkit.WantError(t, err, c.class, c.phrase)
		if m.store.open != 0 {
			t.Errorf("%s: %d files are left open", c.phrase, m.store.open)
		}
	}
}
