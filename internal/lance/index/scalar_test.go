package index_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// What the tests of BTREE, set and zone indexes share.

const scalarFragmentRows = 70_000

func emptySegment(t testing.TB, kind string) *index.Segment {
	return &index.Segment{
		Entry: &pb.IndexMetadata{},
		Type:  index.TypeNamed(kind),
		Store: store.Local{},
		Dir:   t.TempDir(),
		Rows:  func(uint32) uint32 { return scalarFragmentRows },
	}
}

// emptyColumns takes names and types by turns.
func emptyColumns(described string) (columns []*array.Array) {
	var fields []*pb.Field
	for pair := range slices.Chunk(strings.Fields(described), 2) {
		field := &pb.Field{Name: pair[0], LogicalType: pair[1], Id: int32(len(fields)), ParentId: -1, Nullable: true}
		fields = append(fields, field)
	}
	for _, column := range testkit.Must(array.Parse(fields)) {
		columns = append(columns, array.New(column))
	}
	return columns
}

// storedFile is the content of an index file.
type storedFile struct {
	version  lancefile.Version
	columns  []*array.Array
	metadata map[string]string
	// global is buffer 1, if it is not nil.
	global     []byte
	compressed bool
}

func (f storedFile) addTo(s *index.Segment, name string) {
	const pageRows = 7000
	var out bytes.Buffer
	var types []*array.Type
	for _, column := range f.columns {
		types = append(types, column.Type)
	}
	w := testkit.Must(lancefile.NewFileWriter(&out, f.version, types))
	for i, column := range f.columns {
		for from := 0; from < column.Len; from += pageRows {
			page := column.Slice(from, min(from+pageRows, column.Len))
			testkit.Check(w.WritePage(&lancefile.Encoder{Compress: f.compressed}, i, page))
		}
	}
	if f.global != nil {
		w.AddGlobalBuffer(f.global)
	}
	metadata := map[string][]byte{}
	for key, value := range f.metadata {
		metadata[key] = []byte(value)
	}
	testkit.Must(w.Finish(metadata))
	testkit.Check(os.WriteFile(filepath.Join(s.Dir, name), out.Bytes(), 0o666))
	if !slices.Contains(s.Files, name) {
		s.Files = append(s.Files, name)
	}
}

func readStored(t testing.TB, s *index.Segment, name string) storedFile {
	data := testkit.Must(os.ReadFile(filepath.Join(s.Dir, name)))
	file := testkit.Must(lancefile.Open(t.Context(), store.Bytes{Data: data}, 0))
	f := storedFile{version: file.Version, metadata: map[string]string{}}
	types := testkit.Must(file.Columns())
	for i := range types {
		f.columns = append(f.columns, array.New(types[i]))
		column := testkit.Must(file.OpenColumn(t.Context(), types, i))
		testkit.Check(column.Read(t.Context(), f.columns[i], 0, int(file.Rows)))
	}
	for key, value := range file.Schema.Metadata {
		f.metadata[key] = string(value)
	}
	if file.GlobalBuffers() > 1 {
		f.global = testkit.Must(file.GlobalBuffer(t.Context(), 1))
	}
	return f
}

// rowMove is a translation of single addresses.
type rowMove func(address uint64) uint64

// spread keeps fragment 0 in place, and deals the rows of each other one to three new ones.
func spread(dies func(address uint64) bool) rowMove {
	return func(address uint64) uint64 {
		fragment, offset := address>>32, address&(1<<32-1)
		if dies(address) {
			return index.Dead
		}
		if fragment == 0 {
			return address
		}
		return (100+3*fragment+offset%3)<<32 | offset/3
	}
}

var rowMoves = map[string]rowMove{
	"none dead": spread(func(uint64) bool { return false }),
	"some dead": spread(func(address uint64) bool { return address%7 == 1 || address>>32 == 2 }),
	"all dead":  spread(func(uint64) bool { return true }),
}

var scalarBudgets = map[string]index.Job{"roomy": {Memory: 1 << 28, Batch: 1 << 20}, "tiny": {Memory: 1, Batch: 333}}

// jobOf returns a job that is to write into a new, empty segment.
func jobOf(
	t *testing.T, job index.Job, version lancefile.Version, move rowMove, segments ...*index.Segment,
) (*index.Job, *index.Segment) {
	made := emptySegment(t, segments[0].Type.Name)
	job.Output = &index.Output{Store: made.Store, Dir: made.Dir, Version: version}
	translate := func(_ context.Context, addresses []uint64) error {
		for i, address := range addresses {
			addresses[i] = move(address)
		}
		return nil
	}
	for _, s := range segments {
		job.Inputs = append(job.Inputs, index.Input{Segment: s, Translate: translate})
	}
	testkit.Check(index.Check(t.Context(), segments...))
	return &job, made
}

// takeFiles gives a segment the files of an output, which must be all that its folder has.
func takeFiles(t *testing.T, made *index.Segment, output *index.Output) {
	t.Helper()
	for _, file := range output.Files {
		made.Files = append(made.Files, file.Path)
		if testkit.Must(os.Stat(filepath.Join(made.Dir, file.Path))).Size() != int64(file.SizeBytes) {
			t.Errorf("%s is not of %d bytes", file.Path, file.SizeBytes)
		}
	}
	if found := testkit.Must(os.ReadDir(made.Dir)); len(found) != len(made.Files) {
		t.Errorf("it wrote %v, but lists %v", found, made.Files)
	}
}

// rewritten also checks the list of files.
func rewritten(
	t *testing.T, settings index.Job, version lancefile.Version, move rowMove, segments ...*index.Segment,
) *index.Segment {
	t.Helper()
	job, made := jobOf(t, settings, version, move, segments...)
	if err := index.Rewrite(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	takeFiles(t, made, job.Output)
	return made
}

func scannedAddresses(t *testing.T, s *index.Segment) (all []uint64, err error) {
	err = index.Scan(t.Context(), s, func(addresses []uint64) error {
		all = append(all, addresses...)
		return nil
	})
	return all, err
}

func wantScanned(t *testing.T, s *index.Segment, want []uint64) {
	t.Helper()
	got, err := scannedAddresses(t, s)
	slices.Sort(got)
	if err != nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("a scan gives %d addresses and %v, want %d", len(got), err, len(want))
	}
}

// eachMoveAndBudget takes the versions in turn.
func eachMoveAndBudget(t *testing.T, test func(t *testing.T, job index.Job, version lancefile.Version, move rowMove)) {
	for i, name := range []string{"none dead", "some dead", "all dead"} {
		for k, budget := range []string{"roomy", "tiny"} {
			t.Run(name+", "+budget, func(t *testing.T) {
				t.Parallel()
				test(t, scalarBudgets[budget], lancefile.Version(2-(i+k)%3), rowMoves[name])
			})
		}
	}
}
