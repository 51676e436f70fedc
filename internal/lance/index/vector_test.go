package index

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// ivfSample describes a segment to write. A vector's code follows from its address.
type ivfSample struct {
	kind, quantizer string
	version         lancefile.Version
	partitions      [][]uint64
	// graphs has the neighbours of each node of each partition, on one level.
	graphs   [][][]uint32
	centroid byte
	extra    string
}

const sampleCodeBytes = 5

func sampleCode(address uint64, i int) byte {
	return byte((address + 1) * 0x9e3779b97f4a7c15 >> (8 * i))
}

// sampleCodes lays out the codes of a partition one byte at a time.
func sampleCodes(layout codeLayout, addresses []uint64) (data []byte) {
	for ; layout == codesPacked && len(addresses) >= 32; addresses = addresses[32:] {
		for i := range sampleCodeBytes {
			for _, shift := range []int{0, 4} {
				for _, v := range []int{0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15} {
					data = append(data, sampleCode(addresses[v], i)>>shift&15|sampleCode(addresses[v+16], i)>>shift<<4)
				}
			}
		}
	}
	for at := range sampleCodeBytes * len(addresses) {
		if layout == codesByRow {
			data = append(data, sampleCode(addresses[at/sampleCodeBytes], at%sampleCodeBytes))
		} else {
			data = append(data, sampleCode(addresses[at%len(addresses)], at/len(addresses)))
		}
	}
	return data
}

func ivfSegmentAt(dir string) *Segment {
	return &Segment{Type: vectorType, Store: store.Local{}, Dir: dir, Files: []string{ivfStorageFile, ivfIndexFile}}
}

// ivfColumns makes empty columns of pairs of a name and a type. The name "item" is that of a list's child.
func ivfColumns(pairs ...string) (columns []*array.Array) {
	var fields []*pb.Field
	for pair := range slices.Chunk(pairs, 2) {
		field := &pb.Field{Id: int32(len(fields)), ParentId: -1, Name: pair[0], LogicalType: pair[1], Nullable: true}
		if field.Name == "item" {
			field.ParentId = field.Id - 1
		}
		fields = append(fields, field)
	}
	for _, t := range testkit.Must(array.Parse(fields)) {
		columns = append(columns, array.New(t))
	}
	return columns
}

func (s ivfSample) writeFile(path string, columns []*array.Array, model *pb.Ivf, metadata map[string][]byte) {
	var types []*array.Type
	for _, column := range columns {
		types = append(types, column.Type)
	}
	var data bytes.Buffer
	w := testkit.Must(lancefile.NewFileWriter(&data, s.version, types))
	for i, column := range columns {
		testkit.Check(w.WritePage(&lancefile.Encoder{}, i, column))
	}
	metadata[ivfKey] = fmt.Append(nil, w.AddGlobalBuffer(testkit.Must(proto.Marshal(model))))
	testkit.Must(w.Finish(metadata))
	testkit.Check(os.WriteFile(path, data.Bytes(), 0o600))
}

func (s ivfSample) write(t testing.TB) *Segment {
	dir := t.TempDir()
	s.writeStorage(dir)
	s.writeIndex(dir)
	return ivfSegmentAt(dir)
}

func (s ivfSample) writeStorage(dir string) {
	quantizer := testkit.Must(json.Marshal([]string{"{" + s.quantizer + "}"}))
	layout := testkit.Must(parseQuantizer(quantizer)).layout()
	codeType := fmt.Sprint("fixed_size_list:uint8:", sampleCodeBytes)
	names := []string{ivfAddresses, "uint64", ivfKinds[s.kind].codes, codeType}
	if s.extra != "" {
		names = append(names, s.extra, "uint64")
	}
	storage := ivfColumns(names...)
	model := &pb.Ivf{}
	for _, addresses := range s.partitions {
		for _, column := range storage {
			if column.Kind == array.Fixed {
				array.Append(column, addresses...)
			}
		}
		array.Append(storage[1].Items[0], sampleCodes(layout, addresses)...)
		storage[1].Len = storage[0].Len
		model.Lengths = append(model.Lengths, uint32(len(addresses)))
	}
	s.writeFile(filepath.Join(dir, ivfStorageFile), storage, model, map[string][]byte{ivfQuantizerKey: quantizer})
}

func (s ivfSample) writeIndex(dir string) {
	n := len(s.partitions)
	graph := ivfColumns("__vector_id", "uint32",
		"__neighbors", "list", "item", "uint32", "_distance", "list", "item", "float")
	headers := make([]string, n)
	model := &pb.Ivf{Lengths: make([]uint32, n), Centroids: &pb.Tensor{
		Element: pb.Tensor_UINT8, Shape: []uint32{uint32(n), 1}, Data: bytes.Repeat([]byte{s.centroid}, n),
	}}
	w := graphWriter{page: graph, pageBytes: math.MaxInt}
	for p, nodes := range s.graphs {
		for node, neighbours := range nodes {
			row := graphRow{node: uint32(node), neighbours: neighbours}
			for _, neighbour := range neighbours {
				distance := float32(math.Abs(float64(neighbour) - float64(node)))
				row.distances = append(row.distances, math.Float32bits(distance))
			}
			testkit.Check(w.add(row))
		}
		model.Lengths[p] = uint32(len(nodes))
		headers[p] = fmt.Sprintf(`{"entry_point":0,"params":{"m":2},"level_offsets":[0,%d,%[1]d]}`, len(nodes))
	}
	s.writeFile(filepath.Join(dir, ivfIndexFile), graph, model, map[string][]byte{
		"lance:index": fmt.Appendf(nil, `{"type":%q,"distance_type":"l2"}`, s.kind),
		graphKey:      testkit.Must(json.Marshal(headers)),
	})
}

// movedIVF rewrites segments so that address a becomes a^1, unless it dies.
func movedIVF(t testing.TB, memory int, dies func(uint64) bool, segments ...*Segment) (*Segment, error) {
	job := &Job{Output: &Output{Store: store.Local{}, Dir: t.TempDir()}, Memory: mem.Budget(memory), Batch: 1000}
	for _, s := range segments {
		job.Inputs = append(job.Inputs, Input{s, func(_ context.Context, addresses []uint64) error {
			if len(addresses) > job.Batch {
				t.Errorf("a call translates %d addresses", len(addresses))
			}
			for i, address := range addresses {
				addresses[i] ^= 1
				if dies(address) {
					addresses[i] = Dead
				}
			}
			return nil
		}})
	}
	if err := Check(t.Context(), segments...); err != nil {
		return nil, err
	}
	return ivfSegmentAt(job.Output.Dir), Rewrite(t.Context(), job)
}

// ivfContent returns the addresses of each partition that has some, and the bytes of each column.
func ivfContent(t *testing.T, s *Segment) (partitions map[int][]uint64, columns [][]byte) {
	partitions = map[int][]uint64{}
	testkit.Check(Scan(t.Context(), s, func([]uint64) error { return nil }))
	testkit.Check(Partitions(t.Context(), s, func(p int, addresses []uint64) error {
		partitions[p] = append(partitions[p], addresses...)
		return nil
	}))
	f := testkit.Must(s.open(t.Context(), ivfStorageFile))
	defer f.Close()
	columns = make([][]byte, len(f.columns))
	for i := range columns {
		testkit.Check(f.each(t.Context(), func(batch []*array.Array) error {
			columns[i] = append(columns[i], flatValues(batch[0]).Data...)
			return nil
		}, i))
	}
	return partitions, columns
}

func addressRun(first uint64, n int) []uint64 {
	addresses := make([]uint64, n)
	for i := range addresses {
		addresses[i] = first + uint64(i)
	}
	return addresses
}

var vectorDeaths = map[string]func(uint64) bool{
	"none":      func(uint64) bool { return false },
	"few":       func(a uint64) bool { return sampleCode(a, 7) < 12 },
	"half":      func(a uint64) bool { return sampleCode(a, 7) < 128 },
	"most":      func(a uint64) bool { return sampleCode(a, 7) > 3 },
	"a stretch": func(a uint64) bool { return a < 700 },
	"all":       func(uint64) bool { return true },
}

func TestCodesStayWithTheirVectors(t *testing.T) {
	version := lancefile.V20
	for layout, quantizer := range []string{`"packed":false`, `"transposed":true`, `"packed":true`} {
		for name, dies := range vectorDeaths {
			for inputs := 1; inputs <= 2; inputs++ {
				version = (version + 1) % 3
				var segments []*Segment
				kept, next := make([][]uint64, 7), uint64(0)
				for i := range inputs {
					s := ivfSample{kind: "IVF_RQ", quantizer: quantizer, version: version, extra: "__add_factors"}
					for p, n := range []int{0, 31, 64, 1, 30000 + i, 0, 97} {
						s.partitions = append(s.partitions, addressRun(next, n))
						next += uint64(n)
						kept[p] = append(kept[p], slices.DeleteFunc(slices.Clone(s.partitions[p]), dies)...)
					}
					segments = append(segments, s.write(t))
				}
				wantPartitions, want := map[int][]uint64{}, make([][]byte, 3)
				for p, addresses := range kept {
					for _, address := range addresses {
						wantPartitions[p] = append(wantPartitions[p], address^1)
					}
					codes := sampleCodes(codeLayout(layout), addresses)
					for i, data := range [][]byte{mem.Bytes(wantPartitions[p]), codes, mem.Bytes(addresses)} {
						want[i] = append(want[i], data...)
					}
				}
				partitions, columns := ivfContent(t, testkit.Must(movedIVF(t, 1<<19, dies, segments...)))
				if !reflect.DeepEqual(partitions, wantPartitions) || !reflect.DeepEqual(columns, want) {
					t.Errorf("%s, %s dead, %d inputs: the new segment differs", quantizer, name, inputs)
				}
			}
		}
	}
}

func TestStockSegmentsOfOneIndexMerge(t *testing.T) {
	var segments []*Segment
	want, oldSize := map[int][]uint64{}, int64(0)
	size := func(s *Segment) int64 { return testkit.Must(os.Stat(filepath.Join(s.Dir, ivfStorageFile))).Size() }
	pattern := testkit.Data("tables", "indexed13.lance", "_indices", "*", ivfStorageFile)
	for _, path := range testkit.Must(filepath.Glob(pattern)) {
		s := ivfSegmentAt(filepath.Dir(path))
		partitions, _ := ivfContent(t, s)
		for p, addresses := range partitions {
			for _, address := range slices.DeleteFunc(addresses, vectorDeaths["few"]) {
				want[p] = append(want[p], address^1)
			}
		}
		segments = append(segments, s)
		oldSize += size(s)
	}
	merged := testkit.Must(movedIVF(t, 1<<20, vectorDeaths["few"], segments...))
	if got, _ := ivfContent(t, merged); len(segments) != 2 || !reflect.DeepEqual(got, want) || size(merged) > oldSize {
		t.Errorf("%d segments of %d bytes became %d bytes, or other addresses", len(segments), oldSize, size(merged))
	}
	centroids, metric, err := Centroids(t.Context(), merged)
	if err != nil || metric != "l2" || len(centroids) != len(want) || slices.Equal(centroids[0], centroids[1]) {
		t.Errorf("centroids %v, metric %q, %v", centroids, metric, err)
	}
}

// sampleGraph has paths between all nodes, but only short edges, so that dead nodes cut it apart.
func sampleGraph(n int) [][]uint32 {
	random, nodes := rand.New(rand.NewPCG(1, 2)), make([][]uint32, n)
	for i := range nodes {
		for _, step := range []int{1, 2 + random.IntN(3), n - 1 - random.IntN(2)} {
			nodes[i] = append(nodes[i], uint32((i+step)%n))
		}
	}
	return nodes
}

func reachedFrom(nodes [][]uint32, start uint32) int {
	seen, queue := map[uint32]bool{start: true}, []uint32{start}
	for i := 0; i < len(queue); i++ {
		for _, next := range nodes[queue[i]] {
			if !seen[next] {
				seen[next] = true
				queue = append(queue, next)
			}
		}
	}
	return len(queue)
}

func TestRepairedGraphsKeepTheirEdgesAndReachEveryNode(t *testing.T) {
	s := ivfSample{kind: "IVF_HNSW_SQ", version: lancefile.V21}
	s.partitions = [][]uint64{addressRun(0, 300), nil, addressRun(300, 2000)}
	s.graphs = [][][]uint32{sampleGraph(300), nil, sampleGraph(2000)}
	old := s.write(t)
	for name, dies := range vectorDeaths {
		for _, memory := range []int{230 << 10, 16 << 20} {
			v := testkit.Must(openIVF(t.Context(), testkit.Must(movedIVF(t, memory, dies, old))))
			reader := testkit.Must(v.readGraphs(t.Context(), partitionRange{0, v.partitions()}, scanBytes))
			for p, addresses := range s.partitions {
				live := slices.DeleteFunc(slices.Clone(addresses), dies)
				if len(live) == 0 {
					continue
				}
				var nodes [][]uint32
				back, edges := make([][]uint32, len(live)), 0
				testkit.Check(reader.each(t.Context(), p, 0, func(row graphRow) error {
					nodes = append(nodes, slices.Clone(row.neighbours))
					edges += len(row.neighbours)
					for _, neighbour := range row.neighbours {
						back[neighbour] = append(back[neighbour], row.node)
					}
					for _, neighbour := range s.graphs[p][live[row.node]-addresses[0]] {
						at, alive := slices.BinarySearch(live, addresses[neighbour])
						if alive && !slices.Contains(row.neighbours, uint32(at)) {
							t.Fatalf("%s dead: node %d lost its edge to %d", name, row.node, at)
						}
					}
					return nil
				}))
				entry := v.graphs[p].Entry
				connected := reachedFrom(nodes, entry) == len(live) && reachedFrom(back, entry) == len(live)
				if !connected || edges > 33*len(addresses)/10 {
					t.Errorf("%s dead: partition %d is cut apart, or has too many edges: %d", name, p, edges)
				}
			}
			v.close()
		}
	}
	_, err := movedIVF(t, 64<<10, vectorDeaths["half"], old)
	testkit.WantError(t, err, errs.ErrUnsupported, "partition 2", "2000 nodes", "memory")
}

func TestVectorSegmentsAreRefusedByName(t *testing.T) {
	two := [][]uint64{{0, 1}}
	plain := ivfSample{kind: "IVF_PQ", partitions: two}.write(t)
	graph := ivfSample{kind: "IVF_HNSW_PQ", partitions: two, graphs: [][][]uint32{{{1}, {2}}}}.write(t)
	newer, third := *plain, *plain
	newer.Entry = &pb.IndexMetadata{IndexVersion: proto.Int32(3)}
	third.Files = []string{"raw.idx"}
	for phrase, s := range map[string]*Segment{
		"version 3": &newer, "raw.idx": &third,
		"DISKANN": ivfSample{kind: "DISKANN", partitions: two}.write(t),
		"price":   ivfSample{kind: "IVF_PQ", partitions: two, extra: "price"}.write(t),
	} {
		testkit.WantError(t, Check(t.Context(), s), errs.ErrUnsupported, phrase)
	}
	for phrase, s := range map[string]*Segment{
		"HNSW":       graph,
		"kind":       ivfSample{kind: "IVF_SQ", partitions: two}.write(t),
		"centroids":  ivfSample{kind: "IVF_PQ", partitions: two, centroid: 1}.write(t),
		"quantizers": ivfSample{kind: "IVF_PQ", partitions: two, quantizer: `"nbits":4`}.write(t),
		"columns":    ivfSample{kind: "IVF_PQ", partitions: two, extra: "__ivf_part_id"}.write(t),
	} {
		testkit.WantError(t, Check(t.Context(), plain, s), ErrNotMergeable, phrase)
	}
	testkit.WantError(t, Scan(t.Context(), graph, nil), errs.ErrCorrupt, ivfIndexFile, "position 2")
	short := ivfSample{kind: "IVF_HNSW_PQ", partitions: two, graphs: [][][]uint32{{{}}}}.write(t)
	testkit.WantError(t, Scan(t.Context(), short, nil), errs.ErrCorrupt, "1 nodes for 2 vectors")
	_, _, err := parseIVF(testkit.Must(proto.Marshal(&pb.Ivf{Offsets: []uint64{0, 1}, Lengths: []uint32{2, 2}})), 4)
	testkit.WantError(t, err, errs.ErrCorrupt, "partition 1 starts at row 1")
}

func TestBoundsMayDifferInTheirLastDigit(t *testing.T) {
	segment := func(end string) *Segment {
		return ivfSample{kind: "IVF_SQ", quantizer: `"bounds":{"start":0,"end":` + end + "}"}.write(t)
	}
	testkit.Check(Check(t.Context(), segment("0.49999678134918213"), segment("0.4999967813491822")))
	err := Check(t.Context(), segment("0.49999678"), segment("0.49999679"))
	testkit.WantError(t, err, ErrNotMergeable, "quantizers")
}

func TestARowOccursOnceForEachUsableVector(t *testing.T) {
	rows := ivfColumns("v", "list", "item", "fixed_size_list:float:1")[0]
	vectors := rows.Items[0]
	array.Append(vectors.Items[0], math.Float32bits(1), 0, math.Float32bits(float32(math.NaN())))
	vectors.Len = 3
	vectors.AppendNulls(1)
	rows.Len, rows.Offsets = 1, []int{0, 4}
	rows.AppendNulls(1)
	rule := testkit.Must(OccurrencesOf(t.Context(), ivfSample{kind: "IVF_FLAT"}.write(t)))
	pair := func(least, most int) [2]int { return [2]int{least, most} }
	got := [][2]int{
		pair(rule(rows, 0)), pair(rule(rows, 1)), pair(rule(vectors, 1)), pair(rule(vectors, 3)),
		pair(vectorOccurrences(vectors, 1, true)),
	}
	if want := [][2]int{{2, 3}, {0, 0}, {1, 1}, {0, 0}, {0, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzVectorMetadata(f *testing.F) {
	centroids := &pb.Tensor{Element: pb.Tensor_FLOAT16, Shape: []uint32{1, 2}, Data: make([]byte, 4)}
	model := &pb.Ivf{Lengths: []uint32{3}, Centroids: centroids}
	f.Add(testkit.Must(proto.Marshal(model)),
		[]byte(`["{\"packed\":true,\"entry_point\":1,\"level_offsets\":[0,3,3]}"]`))
	f.Fuzz(func(t *testing.T, data, text []byte) {
		if q, err := parseQuantizer(text); err == nil && !q.equal(q) {
			t.Errorf("%v differs from itself, with layout %d", q, q.layout())
		}
		model, _, err := parseIVF(data, 3)
		if err != nil {
			return
		}
		if centroids, err := parseCentroids(model); err == nil && len(centroids) != len(model.Lengths) {
			t.Errorf("%d centroids for %d partitions", len(centroids), len(model.Lengths))
		}
		headers, _ := parseGraphHeaders(text, model.Lengths, model.Lengths)
		for _, h := range headers {
			if _, err := h.rewritten(0, h.Levels); h.text != "" && err != nil {
				t.Error(err)
			}
		}
	})
}

// FuzzGraphRepair takes each three bytes as the neighbours of a node, and the first as its fate too.
func FuzzGraphRepair(f *testing.F) {
	f.Add([]byte{1, 1, 2, 0, 0, 1, 2, 3, 1, 0, 3, 3})
	f.Fuzz(func(t *testing.T, data []byte) {
		n := len(data) / 3
		s := ivfSample{kind: "IVF_HNSW_FLAT", partitions: [][]uint64{addressRun(0, n)}}
		s.graphs = [][][]uint32{make([][]uint32, n)}
		for i, b := range data[:3*n] {
			s.graphs[0][i/3] = append(s.graphs[0][i/3], uint32(int(b)%n))
		}
		ivfContent(t, testkit.Must(movedIVF(t, 16<<20, func(a uint64) bool { return data[3*a]&1 != 0 }, s.write(t))))
	})
}
