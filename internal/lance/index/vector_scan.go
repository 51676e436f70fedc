package index

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/float16"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func scanIVF(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error {
	v, err := openIVF(ctx, s)
	if err != nil {
		return err
	}
	defer v.close()
	if _, _, err := centroidShape(v.index.model); err != nil {
		return errs.At(err, "%s", v.index.Name())
	}
	if err := v.checkGraphs(ctx); err != nil {
		return err
	}
	return v.eachAddresses(ctx, visit)
}

func listIVF(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error {
	v, err := openIVF(ctx, s)
	if err != nil {
		return err
	}
	defer v.close()
	return v.eachAddresses(ctx, visit)
}

func (v *ivfSegment) eachAddresses(ctx context.Context, visit func(addresses []uint64) error) error {
	return v.storage.each(ctx, func(batch []*array.Array) error {
		if batch[0].NullCount(0, batch[0].Len) > 0 {
			return errs.Corrupt("%s: an address is null", v.storage.Name())
		}
		return visit(array.Values[uint64](batch[0]))
	}, v.storage.find(ivfAddresses))
}

// Partitions hands visit the addresses that a vector segment stores, partition by
// partition, in batches that it may change. A partition may take several calls, and
// an empty one takes none. A row with several vectors comes once for each.
func Partitions(ctx context.Context, s *Segment, visit func(partition int, addresses []uint64) error) error {
	v, err := openPartitioned(ctx, s)
	if err != nil {
		return err
	}
	defer v.close()
	p, row := 0, int64(0)
	return v.eachAddresses(ctx, func(addresses []uint64) error {
		for len(addresses) > 0 {
			for v.storage.starts[p+1] == row {
				p++
			}
			n := min(int64(len(addresses)), v.storage.starts[p+1]-row)
			if err := visit(p, addresses[:n:n]); err != nil {
				return err
			}
			addresses = addresses[n:]
			row += n
		}
		return nil
	})
}

// Centroids returns the centre of each partition of a vector segment, and its metric:
// "l2", "dot", "cosine" or "hamming". With "cosine", a vector belongs to the centre that is
// nearest by L2 once the vector has length 1. With "hamming", each number is a byte of bits.
func Centroids(ctx context.Context, s *Segment) (vectors [][]float32, metric string, err error) {
	v, err := openPartitioned(ctx, s)
	if err != nil {
		return nil, "", err
	}
	defer v.close()
	vectors, err = parseCentroids(v.index.model)
	return vectors, v.metric, errs.At(err, "%s", v.index.Name())
}

func openPartitioned(ctx context.Context, s *Segment) (*ivfSegment, error) {
	if !s.Type.Partitioned {
		return nil, errs.Unsupported("a %s index has no partitions of vectors", s.Type)
	}
	return openIVF(ctx, s)
}

var tensorWidths = map[pb.Tensor_Element]int{
	pb.Tensor_UINT8: 1, pb.Tensor_FLOAT16: 2, pb.Tensor_FLOAT32: 4, pb.Tensor_FLOAT64: 8,
}

// centroidShape returns the numbers in a centroid, and the bytes of each.
func centroidShape(model *pb.Ivf) (dimension, width int, err error) {
	t := model.Centroids
	width = tensorWidths[t.GetElement()]
	if width == 0 {
		return 0, 0, errs.Unsupported("centroids that are missing or of type %s are not supported", t.GetElement())
	}
	hasRowEach := len(t.Shape) == 2 && int(t.Shape[0]) == len(model.Lengths) && t.Shape[1] > 0
	if !hasRowEach || uint64(t.Shape[0])*uint64(t.Shape[1]) != uint64(len(t.Data)/width) {
		return 0, 0, errs.Corrupt("%d bytes of centroids in the shape %v do not fit %d partitions",
			len(t.Data), t.Shape, len(model.Lengths))
	}
	return int(t.Shape[1]), width, nil
}

func parseCentroids(model *pb.Ivf) ([][]float32, error) {
	dimension, width, err := centroidShape(model)
	if err != nil {
		return nil, err
	}
	vectors := make([][]float32, len(model.Lengths))
	for p := range vectors {
		vectors[p] = make([]float32, dimension)
		for i := range dimension {
			vectors[p][i] = float32(vectorElement(model.Centroids.Data[(p*dimension+i)*width:], width))
		}
	}
	return vectors, nil
}

// vectorElement reads a byte, or a float of 2, 4 or 8 bytes.
func vectorElement(data []byte, width int) float64 {
	switch width {
	case 2:
		return float64(float16.FromLEBytes(data).Float32())
	case 4:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
	case 8:
		return math.Float64frombits(binary.LittleEndian.Uint64(data))
	}
	return float64(data[0])
}

func ivfOccurrences(ctx context.Context, s *Segment) (Occurrences, error) {
	v, err := openIVF(ctx, s)
	if err != nil {
		return nil, err
	}
	defer v.close()
	cosine := v.metric == "cosine"
	return func(values *array.Array, row int) (least, most int) {
		if values.Kind != array.List {
			return vectorOccurrences(values, row, cosine)
		}
		for i := values.Offsets[row]; i < values.Offsets[row+1]; i++ {
			l, m := vectorOccurrences(values.Items[0], i, cosine)
			least += l
			most += m
		}
		return least, most
	}, nil
}

// vectorOccurrences follows Lance, which leaves out a vector that is null or not finite,
// also one that only becomes so when it is scaled or compared with a centroid.
func vectorOccurrences(vectors *array.Array, row int, cosine bool) (least, most int) {
	if vectors.IsNull(row) {
		return 0, 0
	}
	if vectors.Kind != array.FixedList || vectors.Items[0].Kind != array.Fixed {
		return 0, 1
	}
	items := vectors.Items[0]
	from, to := row*vectors.Width, (row+1)*vectors.Width
	if items.NullCount(from, to) > 0 || items.Order != array.Float && items.Width != 1 {
		return 0, 1
	}
	squares := 0.0
	for i := from; i < to; i++ {
		x := vectorElement(items.Data[i*items.Width:], items.Width)
		squares += x * x
	}
	smallest, largest := 1e-30, 1e30
	if items.Width == 2 && cosine {
		smallest, largest = 1e-4, 6e4
	}
	if squares <= largest && (!cosine || squares >= smallest) {
		return 1, 1
	}
	return 0, 1
}
