package keystats

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func pointsBy(t *testing.T, names ...string) Reader {
	s := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.Data("tables", "points15.lance"), 0))
	r := Reader{Snapshot: s, Threads: 4, Memory: 1 << 30}
	for _, name := range names {
		at := slices.IndexFunc(s.Manifest.Fields, func(field *pb.Field) bool { return field.Name == name })
		r.Keys = append(r.Keys, table.FindField(testkit.Must(s.Columns()), s.Manifest.Fields[at].Id))
	}
	return r
}

// eachLiveRow hands visit a copy of each key.
func eachLiveRow(t *testing.T, r Reader, fragment *pb.DataFragment, visit func(key)) {
	reader := testkit.Must(r.open(t.Context(), fragment))
	defer reader.Close()
	deleted := testkit.Must(r.Snapshot.Deletions(t.Context(), fragment))
	scanner := reader.Scanner(0, int64(fragment.PhysicalRows), batchBytes)
	testkit.Check(scanner.Each(t.Context(), func() error {
		var columns []*array.Array
		for c, field := range r.Keys {
			columns = append(columns, field.Values(scanner.Batch[c]))
		}
		for row := range scanner.Rows {
			if !deleted.ContainsInt(int(scanner.First) + row) {
				visit(key{columns, row}.clone())
			}
		}
		return nil
	}))
}

func TestSampledRowsAreFewAndEven(t *testing.T) {
	const most = stretches * sampledPerStretch
	for _, live := range []uint64{0, 1, 4097, most, most + 1, 3_000_001, 5_000_000, 1 << 40} {
		rows := sampledRows(live)
		if live <= most && len(rows) != int(live) || live > most && (len(rows) > most || len(rows) < most*9/10) {
			t.Errorf("%d of %d rows are sampled", len(rows), live)
		}
		for i, row := range rows {
			off := float64(row)/float64(live) - float64(i)/float64(len(rows))
			if row >= live || i > 0 && row <= rows[i-1] || max(off, -off) > 0.001 {
				t.Fatalf("of %d rows, number %d of the sample is row %d", live, i, row)
			}
		}
	}
}

func TestTheCurveOfASmallTableHasAllLiveRows(t *testing.T) {
	// The paths are long enough to take several batches.
	r := pointsBy(t, "x", "path", "y", "id")
	sample := keyrange.NewWholeSample(typesOf(r.Keys))
	for _, fragment := range r.Snapshot.Manifest.Fragments {
		eachLiveRow(t, r, fragment, func(k key) { sample.Add(k.columns, 0, uint64(len(sample.Positions))) })
	}
	for _, r.Threads = range []int{1, 4} {
		if !bytes.Equal(testkit.Must(r.FitCurve(t.Context())), keyrange.FitCurve(sample)) {
			t.Errorf("%d threads give another curve", r.Threads)
		}
	}
}

func TestASampleTakesRowsThatLieFarApart(t *testing.T) {
	r := pointsBy(t, "id")
	s := &sampler{Reader: r, sample: keyrange.NewWholeSample(typesOf(r.Keys))}
	testkit.Check(s.take(t.Context(), r.Snapshot.Fragment(1), []int64{3, 9, 1500, 1999}, []uint64{0, 1, 2, 3}))
	if got := array.Values[uint64](s.sample.Keys[0]); !slices.Equal(got, []uint64{2003, 2009, 3500, 3999}) {
		t.Errorf("the sample has the ids %v", got)
	}
}

func TestOnTheCurveOfAnEmptyTableAllKeysAreEqual(t *testing.T) {
	r := pointsBy(t, "x", "name")
	fragments := r.Snapshot.Manifest.Fragments
	r.Snapshot.Manifest.Fragments = nil
	r.Curve = testkit.Must(keyrange.DecodeCurve(testkit.Must(r.FitCurve(t.Context())), typesOf(r.Keys)))
	r.Snapshot.Manifest.Fragments = fragments
	for _, bounds := range testkit.Must(r.Read(t.Context(), fragments, Whole)) {
		if !bounds.Sorted || !bytes.Equal(bounds.Low, bounds.High) {
			t.Errorf("got %+v", bounds)
		}
	}
}

func TestWholeGivesTheBoundsAndOrderOfLiveOrPhysicalRows(t *testing.T) {
	onCurve := pointsBy(t, "y", "name")
	stored := testkit.Must(onCurve.FitCurve(t.Context()))
	onCurve.Curve = testkit.Must(keyrange.DecodeCurve(stored, typesOf(onCurve.Keys)))
	readers := []Reader{pointsBy(t, "id"), pointsBy(t, "y"), pointsBy(t, "path"), pointsBy(t, "name", "x"), onCurve}
	for i, r := range readers {
		live := r.Snapshot.Fragment(1)
		physical := proto.CloneOf(live)
		physical.DeletionFile = nil
		for _, fragment := range []*pb.DataFragment{live, physical} {
			var keys [][]byte
			eachLiveRow(t, r, fragment, func(k key) {
				if r.Curve != nil {
					k.columns = r.Curve.Keys(k.columns, new([]uint64))
				}
				keys = append(keys, k.encode())
			})
			want := Bounds{
				Sorted: slices.IsSortedFunc(keys, bytes.Compare),
				Low:    slices.MinFunc(keys, bytes.Compare),
				High:   slices.MaxFunc(keys, bytes.Compare),
			}
			got := testkit.Must(r.Read(t.Context(), []*pb.DataFragment{fragment}, Whole))[0]
			if !reflect.DeepEqual(got, want) || got.Sorted != (i == 0) {
				t.Errorf("key %d, %d rows: got %+v, expected %+v", i, len(keys), got, want)
			}
		}
	}
}
