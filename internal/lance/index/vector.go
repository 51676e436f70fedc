package index

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// A vector segment has two files, each with its rows grouped by partition.
// auxiliary.idx has a row per vector: its address and its codes. index.idx has
// the centroids and, for the HNSW kinds, the rows of each partition's graph.
const (
	ivfStorageFile = "auxiliary.idx"
	ivfIndexFile   = "index.idx"
	ivfAddresses   = "_rowid"

	// ivfKey gives the number of the global buffer that holds a pb.Ivf.
	ivfKey = "lance:ivf"
	// ivfQuantizerKey is a JSON list of one string, which is itself a JSON object.
	ivfQuantizerKey = "storage_metadata"

	ivfNewestVersion = 2
)

var vectorType = &Type{
	Name:            "VECTOR",
	details:         "VectorIndexDetails",
	newestVersion:   2,
	refusal:         refuseVectorVersion,
	Translated:      true,
	Ranked:          true,
	MasksByCoverage: true,
	Partitioned:     true,
	UsuallyOnce:     true,

	inspect:     inspectVector,
	check:       checkIVF,
	rewrite:     rewriteIVF,
	scan:        scanIVF,
	addresses:   listIVF,
	occurrences: ivfOccurrences,
}

// ivfKinds gives the column of codes for each type that index.idx may name.
var ivfKinds = map[string]struct {
	codes string
	graph bool
}{
	"IVF_FLAT": {"flat", false}, "IVF_HNSW_FLAT": {"flat", true},
	"IVF_SQ": {"__sq_code", false}, "IVF_HNSW_SQ": {"__sq_code", true},
	"IVF_PQ": {"__pq_code", false}, "IVF_HNSW_PQ": {"__pq_code", true},
	"IVF_RQ": {"_rabit_codes", false},
}

// ivfRowColumns are the other columns that are known to hold each vector's value in its own row.
var ivfRowColumns = []string{
	"__ivf_part_id", "__add_factors", "__scale_factors", "__error_factors",
	"__ex_codes", "__blocked_ex_codes", "__add_factors_ex", "__scale_factors_ex",
}

// ivfFile is one of the two files.
type ivfFile struct {
	*file
	model  *pb.Ivf
	buffer int
	// starts has the first row of each partition, and then the end of the last.
	starts []int64
}

// listedRows is the sum of the partitions' lengths.
func (f *ivfFile) listedRows() int64 { return f.starts[len(f.starts)-1] }

// ivfSegment is an open vector segment.
type ivfSegment struct {
	storage, index ivfFile
	kind, metric   string
	quantizer      ivfQuantizer
	// graphs has an entry per partition, or is nil for a kind without graphs.
	graphs []graphHeader
}

func (v *ivfSegment) partitions() int { return len(v.storage.model.Lengths) }

func (v *ivfSegment) close() {
	for _, f := range []*file{v.storage.file, v.index.file} {
		if f != nil {
			_ = f.Close()
		}
	}
}

func openIVF(ctx context.Context, s *Segment) (*ivfSegment, error) {
	if version := s.Entry.GetIndexVersion(); version > ivfNewestVersion {
		return nil, errs.Unsupported("version %d of vector indexes is not supported, only up to %d", version, ivfNewestVersion)
	}
	if len(s.Entry.GetCoveringFields()) > 0 {
		// The files need not show them, and Lance itself drops such an index when rows move.
		return nil, errs.Unsupported("a vector index with covering columns is not supported")
	}
	for _, name := range s.Files {
		if name != ivfStorageFile && name != ivfIndexFile {
			return nil, errs.Unsupported("a vector index with the file %s is not supported", name)
		}
	}
	v := &ivfSegment{}
	err := v.index.open(ctx, s, ivfIndexFile)
	if errors.Is(err, errs.ErrUnsupported) && !s.has(ivfStorageFile) {
		err = errs.Unsupported("the legacy layout of vector indexes, without %s, is not supported", ivfStorageFile)
	}
	if err == nil {
		err = v.storage.open(ctx, s, ivfStorageFile)
	}
	if err == nil {
		err = errs.At(v.readKind(), "%s", v.index.Name())
	}
	if err == nil {
		err = errs.At(v.readStorage(), "%s", v.storage.Name())
	}
	if err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

func (f *ivfFile) open(ctx context.Context, s *Segment, name string) (err error) {
	if f.file, err = s.open(ctx, name); err != nil {
		return err
	}
	if f.metadata("lance:pca") != "" {
		return errs.Unsupported("%s: a vector index with a PCA transform is not supported", f.Name())
	}
	if f.buffer, err = strconv.Atoi(f.metadata(ivfKey)); err != nil || f.buffer < 1 {
		return errs.Corrupt("%s: %s is %.20q, expected the number of a global buffer", f.Name(), ivfKey, f.metadata(ivfKey))
	}
	data, err := f.GlobalBuffer(ctx, f.buffer)
	if err == nil {
		rows := f.Rows
		if name == ivfIndexFile && rows == 0 {
			rows = anyRows
		}
		f.model, f.starts, err = parseIVF(data, rows)
	}
	return errs.At(err, "%s", f.Name())
}

// anyRows is for an index.idx without rows. When Lance merges segments, it gives that the lengths of the other file.
const anyRows = -1

// parseIVF wants partitions that follow each other and fill a file of that many rows.
func parseIVF(data []byte, rows int64) (*pb.Ivf, []int64, error) {
	model := &pb.Ivf{}
	if err := proto.Unmarshal(data, model); err != nil {
		return nil, nil, errs.Corrupt("list of partitions: %w", err)
	}
	if len(model.Offsets) > 0 && len(model.Offsets) != len(model.Lengths) {
		return nil, nil, errs.Corrupt("it has %d partition offsets, but %d lengths", len(model.Offsets), len(model.Lengths))
	}
	starts := make([]int64, len(model.Lengths)+1)
	for p, length := range model.Lengths {
		if len(model.Offsets) > 0 && length > 0 && model.Offsets[p] != uint64(starts[p]) {
			return nil, nil, errs.Corrupt("partition %d starts at row %d, expected %d", p, model.Offsets[p], starts[p])
		}
		starts[p+1] = starts[p] + int64(length)
	}
	if end := starts[len(model.Lengths)]; end != rows && rows != anyRows {
		return nil, nil, errs.Corrupt("its partitions have %d rows, but the file has %d", end, rows)
	}
	return model, starts, nil
}

func (v *ivfSegment) readKind() (err error) {
	var about struct {
		Type   string `json:"type"`
		Metric string `json:"distance_type"`
	}
	if err := json.Unmarshal(v.index.Schema.Metadata["lance:index"], &about); err != nil {
		return errs.Corrupt("lance:index: %w", err)
	}
	v.kind, v.metric = about.Type, about.Metric
	k, known := ivfKinds[v.kind]
	switch {
	case !known:
		return errs.Unsupported("vector indexes of type %.40q are not supported", v.kind)
	case len(v.index.model.Lengths) != v.partitions():
		return errs.Corrupt("it has %d partitions, but %s has %d", len(v.index.model.Lengths), ivfStorageFile, v.partitions())
	case !k.graph && v.index.Rows > 0:
		return errs.Unsupported("it has %d rows, where an %s index has none", v.index.Rows, v.kind)
	case !k.graph:
		return nil
	case v.index.listedRows() != v.index.Rows:
		return errs.Corrupt("its partitions have %d rows, but the file has %d", v.index.listedRows(), v.index.Rows)
	case !isGraphSchema(v.index.columns):
		return errs.Unsupported("it does not have just the columns __vector_id, __neighbors and _distance")
	}
	v.graphs, err = parseGraphHeaders(v.index.Schema.Metadata[graphKey], v.index.model.Lengths, v.storage.model.Lengths)
	return err
}

func (v *ivfSegment) readStorage() (err error) {
	f, codes := v.storage, ivfKinds[v.kind].codes
	if f.find(ivfAddresses) < 0 || f.find(codes) < 0 {
		return errs.Unsupported("it does not have the columns %s and %s", ivfAddresses, codes)
	}
	for i, t := range f.columns {
		known := t.Name() == ivfAddresses && t.Field.LogicalType == "uint64" || t.Name() == codes || slices.Contains(ivfRowColumns, t.Name())
		if !known || flatRowBytes(t) == 0 || f.find(t.Name()) != i {
			return errs.Unsupported("a vector index with the column %q of type %s is not supported", t.Name(), t.Field.LogicalType)
		}
	}
	v.quantizer, err = parseQuantizer(f.Schema.Metadata[ivfQuantizerKey])
	if t := f.columns[f.find(codes)]; v.quantizer.layout() != codesByRow && (t.Kind != array.FixedList || flatRowBytes(t) != t.Width) {
		return errs.Unsupported("transposed or packed codes of type %s are not supported", t.Field.LogicalType)
	}
	return err
}

// openAllIVF opens the segments until visit returns.
func openAllIVF(ctx context.Context, segments []*Segment, visit func([]*ivfSegment) error) error {
	var opened []*ivfSegment
	for _, s := range segments {
		v, err := openIVF(ctx, s)
		if err != nil {
			return err
		}
		defer v.close()
		opened = append(opened, v)
	}
	return visit(opened)
}

func checkIVF(ctx context.Context, segments []*Segment) error {
	return openAllIVF(ctx, segments, func(opened []*ivfSegment) error {
		for _, v := range opened[1:] {
			if err := opened[0].checkMerge(ctx, v); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkMerge refuses another segment unless a code means the same in both.
func (v *ivfSegment) checkMerge(ctx context.Context, other *ivfSegment) error {
	a, b := v.storage, other.storage
	switch {
	case v.graphs != nil || other.graphs != nil:
		return notMergeable("each has HNSW graphs of its own")
	case v.kind != other.kind || v.metric != other.metric:
		return notMergeable("they differ in their kind or metric")
	case v.partitions() != other.partitions() || !proto.Equal(v.index.model.Centroids, other.index.model.Centroids):
		return notMergeable("they have different centroids")
	case !v.quantizer.equal(other.quantizer) || a.GlobalBuffers() != b.GlobalBuffers() || a.buffer != b.buffer:
		return notMergeable("they have different quantizers")
	}
	missing := func(t *array.Type) bool {
		at := b.find(t.Name())
		return at < 0 || b.columns[at].Field.LogicalType != t.Field.LogicalType
	}
	if len(a.columns) != len(b.columns) || slices.ContainsFunc(a.columns, missing) {
		return notMergeable("they have different columns")
	}
	for i := 1; i < a.GlobalBuffers(); i++ {
		ours, err := a.GlobalBuffer(ctx, i)
		if err != nil {
			return err
		}
		theirs, err := b.GlobalBuffer(ctx, i)
		if err != nil {
			return err
		}
		if i != a.buffer && !bytes.Equal(ours, theirs) {
			return notMergeable("they have different quantizers")
		}
	}
	return nil
}

// writeBuffers adds the file's global buffers to a new one whose partitions have other lengths.
func (f *ivfFile) writeBuffers(ctx context.Context, out *newFile, lengths []uint32) error {
	for i := 1; i < f.GlobalBuffers(); i++ {
		data, err := f.GlobalBuffer(ctx, i)
		if err == nil && i == f.buffer {
			model, start := proto.CloneOf(f.model), uint64(0)
			model.Lengths, model.Offsets = lengths, make([]uint64, len(lengths))
			for p, length := range lengths {
				model.Offsets[p], start = start, start+uint64(length)
			}
			data, err = proto.Marshal(model)
		}
		if err != nil {
			return err
		}
		out.AddGlobalBuffer(data)
	}
	return nil
}
