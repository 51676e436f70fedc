package index

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/testkit"
)

// unevenIVF has empty partitions at both ends and in the middle. Its addresses start at first.
func unevenIVF(kind string, version lancefile.Version, first uint64) ivfSample {
	s := ivfSample{kind: kind, version: version}
	for _, n := range []int{0, 31, 640, 5, 0, 900, 97, 64, 333, 0} {
		s.partitions = append(s.partitions, addressRun(first, n))
		first += uint64(n)
		if ivfKinds[kind].graph {
			s.graphs = append(s.graphs, sampleGraph(n))
		}
	}
	return s
}

// ivfMeaning spells out all of a segment but where its pages end.
func ivfMeaning(t *testing.T, s *Segment) string {
	partitions, columns := ivfContent(t, s)
	v := testkit.Must(openIVF(t.Context(), s))
	defer v.close()
	var text strings.Builder
	fmt.Fprintf(&text, "%v %x\n", partitions, columns)
	for _, f := range []ivfFile{v.storage, v.index} {
		fmt.Fprintf(&text, "%s %s %v\n", f.Version, f.Schema.Metadata, f.model)
	}
	if v.graphs == nil {
		return text.String()
	}
	reader := testkit.Must(v.readGraphs(t.Context(), partitionRange{0, v.partitions()}, scanBytes))
	for p := range v.graphs {
		testkit.Check(reader.eachLevel(t.Context(), p, func(row graphRow) error {
			fmt.Fprintln(&text, row)
			return nil
		}))
	}
	return text.String()
}

func TestVectorPartsEqualTheWhole(t *testing.T) {
	samples := map[string][]*Segment{}
	for i, quantizer := range []string{`"packed":false`, `"transposed":true`, `"packed":true`} {
		version := lancefile.Version(i)
		one, other := unevenIVF("IVF_RQ", version, 0), unevenIVF("IVF_RQ", version, 5000)
		slices.Reverse(other.partitions)
		one.quantizer, other.quantizer = quantizer, quantizer
		one.extra, other.extra = "__add_factors", "__add_factors"
		samples[quantizer] = []*Segment{one.write(t)}
		samples[quantizer+" merged"] = []*Segment{one.write(t), other.write(t)}
		samples["graphs "+version.String()] = []*Segment{unevenIVF("IVF_HNSW_SQ", version, 0).write(t)}
	}
	for name, segments := range samples {
		// With "a stretch", the first parts lose all or some of their vectors, and the last ones none.
		for _, death := range []string{"none", "half", "a stretch", "all"} {
			t.Run(name+" "+death, func(t *testing.T) {
				r := &partitionedRewrite{segments: segments, dies: vectorDeaths[death], memory: 1 << 20}
				r.compareWithWhole(t, ivfMeaning, 1, 2, 3, testkit.Must(MostParts(t.Context(), segments...)))
			})
		}
	}
}

func TestVectorSegmentsHaveAPartForEachFilledPartition(t *testing.T) {
	for want, s := range map[int]ivfSample{
		7: unevenIVF("IVF_PQ", lancefile.V21, 0),
		1: {kind: "IVF_PQ", partitions: [][]uint64{nil, nil}},
	} {
		if got := testkit.Must(MostParts(t.Context(), s.write(t))); got != want {
			t.Errorf("got %d parts, want %d", got, want)
		}
	}
}

func TestJoinCopiesIntactGraphs(t *testing.T) {
	old := unevenIVF("IVF_HNSW_SQ", lancefile.V21, 0).write(t)
	r := &partitionedRewrite{segments: []*Segment{old}, dies: vectorDeaths["none"], memory: 1 << 20}
	graphs := func(s *Segment) []byte { return testkit.Must(os.ReadFile(filepath.Join(s.Dir, ivfIndexFile))) }
	if !bytes.Equal(graphs(testkit.Must(r.run(t, 3))), graphs(old)) {
		t.Errorf("%s changed", ivfIndexFile)
	}
}

func TestVectorJoinRefusesPartsThatDoNotFit(t *testing.T) {
	old := unevenIVF("IVF_PQ", lancefile.V21, 0).write(t)
	r := &partitionedRewrite{segments: []*Segment{old}, dies: vectorDeaths["half"], memory: 1 << 20}
	parts := testkit.Must(r.writeParts(t, t.TempDir(), 2))
	otherKind := unevenIVF("IVF_SQ", lancefile.V21, 0).write(t)
	for phrase, given := range map[string][]WrittenPart{
		"partitions, expected 10": parts[:1],
		"starts at partition":     {parts[1], parts[0]},
		"its note":                {{Scratch: parts[0].Scratch, Note: []byte("{")}, parts[1]},
		"but its part wrote":      {{Scratch: parts[1].Scratch, Note: parts[0].Note}, parts[1]},
		"the columns of":          {{Scratch: otherKind, Note: parts[0].Note}, parts[1]},
	} {
		testkit.WantError(t, Join(t.Context(), r.job(t.TempDir()), given), errs.ErrCorrupt, phrase)
	}
}

func TestVectorMemoryIsKnownBeforehand(t *testing.T) {
	flat := ivfSample{kind: "IVF_PQ"}
	for p := range uint64(8) {
		flat.partitions = append(flat.partitions, addressRun(p*1000, 1000))
	}
	graphs := ivfSample{kind: "IVF_HNSW_SQ", partitions: [][]uint64{addressRun(0, 200), addressRun(200, 800)}}
	graphs.graphs = [][][]uint32{sampleGraph(200), sampleGraph(800)}
	odd := func(address uint64) bool { return address%2 == 1 }
	for name, c := range map[string]struct {
		sample ivfSample
		dies   func(uint64) bool
		work   Workload
		// most is the need without rounding, and a few percent.
		most int64
	}{
		"whole":           {flat, odd, Workload{KeptRows: 4000, DroppedRows: 4000}, 1400},
		"in parts":        {flat, odd, Workload{Parts: 4, KeptRows: 4000, DroppedRows: 4000}, 360},
		"graphs":          {graphs, odd, Workload{KeptRows: 500, DroppedRows: 500}, 56000},
		"graphs in parts": {graphs, odd, Workload{Parts: 2, KeptRows: 500, DroppedRows: 500}, 56000},
		"intact graphs":   {graphs, vectorDeaths["none"], Workload{Parts: 2, KeptRows: 1000}, 200},
		"built after":     {graphs, vectorDeaths["none"], Workload{KeptRows: 1000, DroppedRows: 500}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			r := &partitionedRewrite{segments: []*Segment{c.sample.write(t)}, dies: c.dies}
			r.memory = testkit.Must(LeastMemory(t.Context(), c.work, r.segments...))
			if _, err := r.run(t, c.work.Parts); err != nil || r.memory.Bytes() > c.most {
				t.Errorf("with %d bytes, of at most %d: %v", r.memory, c.most, err)
			}
			r.memory--
			_, err := r.run(t, c.work.Parts)
			testkit.WantError(t, err, errs.ErrUnsupported, "memory")
		})
	}
}

// storedIVFNote is in format 1, which jobs have stored.
const storedIVFNote = `{"format":1,"first_partition":3,"vectors":[2,0],"dropped":true,` +
	`"graph_rows":[3,0],"graph_headers":["{}",""]}`

func TestVectorNoteKeepsItsFormat(t *testing.T) {
	made := testkit.Must(parseIVFNote([]byte(storedIVFNote), 3, true))
	if again := testkit.Must(json.Marshal(ivfNote{ivfNoteFormat, 3, made})); string(again) != storedIVFNote {
		t.Errorf("it became %s", again)
	}
	_, err := parseIVFNote([]byte(`{"format":2}`), 0, false)
	testkit.WantError(t, err, errs.ErrUnsupported, "format 2")
}

func FuzzVectorNote(f *testing.F) {
	f.Add([]byte(storedIVFNote))
	f.Fuzz(func(t *testing.T, text []byte) {
		made, err := parseIVFNote(text, 3, true)
		if err != nil {
			return
		}
		if len(made.GraphRows) != len(made.Vectors) || len(made.GraphHeaders) != len(made.Vectors) {
			t.Errorf("%+v does not have a graph for each partition", made)
		}
	})
}
