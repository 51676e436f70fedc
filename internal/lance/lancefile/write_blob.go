package lancefile

import (
	"io"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// WritePayloads has fill add bytes that lie outside the pages, and returns where they start.
// Other columns wait meanwhile, since a payload must be in one piece.
func (w *FileWriter) WritePayloads(fill func(io.Writer) error) (position int64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	position = w.file.buffer(nil).offset
	return position, fill(payloadWriter{w.file})
}

type payloadWriter struct{ file *Writer }

func (w payloadWriter) Write(data []byte) (int, error) {
	w.file.write(data)
	if err := w.file.Err(); err != nil {
		return 0, err
	}
	return len(data), nil
}

// noteBlobsV1 prepares the marks by which stock Lance knows the columns of version 1.
func (w *FileWriter) noteBlobsV1(path []*array.Type) {
	leaf := path[len(path)-1]
	if leaf.Blobs == array.NoBlobs || IsBlobV2(leaf) {
		return
	}
	column := w.stored[leaf.Field.Id]
	if !w.file.version.hasPageLayouts() {
		w.file.blobColumns = append(w.file.blobColumns, column)
		return
	}
	w.blobLayers[column] = slices.Repeat([]pb.Layer{pb.Layer_LAYER_NULLABLE_ITEM}, len(path))
}

// writeBlobs takes the arrays on the path to a blob field.
func (e *Encoder) writeBlobs(arrays []*array.Array, path []*array.Type) error {
	last := len(path) - 1
	if IsBlobV2(path[last]) {
		stored, err := descriptorsV2(arrays[last])
		if err != nil {
			return err
		}
		arrays[last] = stored
		return e.writeLeaf(arrays, append(slices.Clone(path[:last]), stored.Type))
	}
	stored, err := descriptorsV1(arrays[last], func(row int) uint64 {
		// Every layer is nullable, so the levels count up from the leaf.
		outermost := slices.IndexFunc(arrays, func(a *array.Array) bool { return a.IsNull(row) })
		return uint64(len(arrays)-outermost) << blobLevelShift
	})
	if err != nil {
		return err
	}
	return e.writeLeaf([]*array.Array{stored}, []*array.Type{stored.Type})
}

func (p *page20) writeBlobs(blobs *array.Array) error {
	stored, err := descriptorsV1(blobs, func(int) uint64 { return 1 })
	if err != nil {
		return err
	}
	return p.writeLeaf(stored)
}

func descriptorsV1(blobs *array.Array, positionOfNull func(row int) uint64) (*array.Array, error) {
	stored := array.New(descriptorType(blobs.Type, blobV1Members))
	stored.Len = blobs.Len
	for row := range blobs.Len {
		if blobs.IsNull(row) {
			array.Append(stored.Items[0], positionOfNull(row))
			array.Append(stored.Items[1], uint64(0))
			continue
		}
		blob, err := blobAt(blobs, row)
		if err != nil {
			return nil, err
		}
		if blob.Kind != InlineBlob || blob.Size == 0 && blob.Position != 0 {
			return nil, errs.Unsupported("field %q has blobs of version 2, but is marked for version 1", blobs.Name())
		}
		array.Append(stored.Items[0], blob.Position)
		array.Append(stored.Items[1], blob.Size)
	}
	return stored, nil
}

func descriptorsV2(blobs *array.Array) (*array.Array, error) {
	stored := array.New(descriptorType(blobs.Type, blobV2Members))
	for row := range blobs.Len {
		if blobs.IsNull(row) {
			stored.AppendNulls(1)
			continue
		}
		blob, err := blobAt(blobs, row)
		if err != nil {
			return nil, err
		}
		array.Append(stored.Items[0], uint8(blob.Kind))
		array.Append(stored.Items[1], blob.Position)
		array.Append(stored.Items[2], blob.Size)
		array.Append(stored.Items[3], blob.ID)
		stored.Items[4].AppendValue([]byte(blob.URI))
		stored.Len++
	}
	return stored, nil
}
