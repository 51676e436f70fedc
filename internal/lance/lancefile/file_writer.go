package lancefile

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// PageBytes is a good size for the rows of one call to WritePage.
const PageBytes = 8 << 20

// FileWriter writes columns of any type. Goroutines may write different columns
// at once, each with an Encoder of its own.
type FileWriter struct {
	Columns []*array.Type

	mu     sync.Mutex
	file   *Writer
	stored map[int32]int
	rows   []int64
	// blobLayers has those of the stored columns whose pages are wrapped in a layout for blobs.
	blobLayers map[int][]pb.Layer

	// The rest is set only for a fragment's data file. The maps are by field id, and offsets by column.
	fragmentRows int64
	mostHeld     int
	held         map[int32]*heldDictionary
	heldLists    map[int32]*array.Array
	offsets      [][]offsetLoad
}

// NewFileWriter starts a file. It refuses columns that the version cannot hold.
func NewFileWriter(out io.Writer, version Version, columns []*array.Type) (*FileWriter, error) {
	for _, t := range columns {
		if err := CheckType(t, version); err != nil {
			return nil, err
		}
		if err := CheckBlobsWritable(t, version); err != nil {
			return nil, err
		}
	}
	stored := storedColumns(version, columns)
	w := &FileWriter{
		Columns: columns, file: NewWriter(out, version, len(stored)), stored: stored, rows: make([]int64, len(columns)),
		blobLayers: map[int][]pb.Layer{},
	}
	for _, t := range columns {
		eachLeaf(t, nil, 0, func(path []*array.Type, _ int) { w.noteBlobsV1(path) })
	}
	return w, nil
}

// Encoder is the working memory for writing pages. The zero value is ready.
type Encoder struct {
	// MostPerRow, unless zero, is the bytes per value that a column of integers should
	// keep to. A slower encoding is used where the usual ones take more.
	MostPerRow float64
	// Compress has strings and binaries compressed with zstd, whatever their field asks for.
	Compress bool
	// NoDictionary spares the search for repeated values, in columns that are known to have few.
	NoDictionary bool

	w *FileWriter
	compressor
	valueScratch
	rep, def []uint16
	chunks   chunkBuilder
	parts    [2 + maxValueBuffers][]byte
}

// errSplit asks for the rows of a page to be written as two.
var errSplit = errors.New("the rows do not fit one page")

// WritePage adds rows to a column. The array may be changed, but keeps its values.
func (w *FileWriter) WritePage(e *Encoder, column int, rows *array.Array) error {
	e.w = w
	if rows.Len == 0 {
		return nil
	}
	w.rows[column] += int64(rows.Len)
	if err := e.writeColumn(rows); err != nil {
		return errs.At(err, "column %q", rows.Name())
	}
	if w.fragmentRows == 0 {
		return nil
	}
	return errs.At(w.noteFragmentRows(e, column, rows), "column %q", rows.Name())
}

func (e *Encoder) writeColumn(rows *array.Array) (err error) {
	if !e.w.file.version.hasPageLayouts() {
		return e.writeNode20(rows)
	}
	eachLeaf(rows.Type, nil, 0, func(path []*array.Type, _ int) {
		if err != nil {
			return
		}
		held := e.w.held[path[len(path)-1].Field.Id]
		err = splitting(rows, func(part *array.Array) error {
			if held != nil {
				return held.add(e, arraysOn(nil, part, path))
			}
			if path[len(path)-1].Blobs != array.NoBlobs {
				return e.writeBlobs(arraysOn(nil, part, path), path)
			}
			return e.writeLeaf(arraysOn(nil, part, path), path)
		})
	})
	return err
}

func splitting(rows *array.Array, write func(*array.Array) error) error {
	if err := write(rows); !errors.Is(err, errSplit) {
		return err
	} else if rows.Len == 1 {
		return errs.Unsupported("one of its rows is too large for this file format")
	}
	if err := splitting(rows.Slice(0, rows.Len/2), write); err != nil {
		return err
	}
	return splitting(rows.Slice(rows.Len/2, rows.Len), write)
}

// emit writes a page of a field. A struct of format 2.0 has one page, which grows.
func (w *FileWriter) emit(t *array.Type, rows int, layout proto.Message, buffers ...[]byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	column := w.stored[t.Field.Id]
	pages := w.file.columns[column]
	if w.file.version.ShapesHaveColumns() && t.Kind == array.Struct && !isPacked(t) && len(pages) > 0 {
		pages[0].Length += uint64(rows)
		return nil
	}
	if inner, ok := layout.(*pb.PageLayout); ok && w.blobLayers[column] != nil {
		wrapped := &pb.BlobLayout{InnerLayout: inner, Layers: w.blobLayers[column]}
		layout = &pb.PageLayout{Kind: &pb.PageLayout_Blob{Blob: wrapped}}
	}
	spans := make([]span, len(buffers))
	for i, buffer := range buffers {
		spans[i] = w.file.buffer(buffer)
	}
	w.file.addPage(column, int64(rows), layout, spans...)
	return w.file.Err()
}

// CopyColumn adds all of a column of a file with the same version and columns, byte for byte.
func (w *FileWriter) CopyColumn(ctx context.Context, column int, from *File) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rows[column] += from.Rows
	var buffer []byte
	for _, id := range StoredFields(w.file.version, w.Columns[column]) {
		if err := w.copyPages(ctx, w.stored[id], from, &buffer); err != nil {
			return errs.At(err, "%s", from.Name())
		}
	}
	return w.file.Err()
}

func (w *FileWriter) copyPages(ctx context.Context, stored int, from *File, buffer *[]byte) error {
	pages, _, err := from.pages(ctx, stored)
	if err != nil {
		return err
	}
	view, rest := from.inOrder(ctx, pages)
	defer rest()
	for _, page := range pages {
		spans := make([]span, len(page.buffers))
		for i, where := range page.buffers {
			spans[i], err = w.copyBuffer(ctx, view, where, buffer)
			if err != nil {
				return err
			}
		}
		w.file.addEncodedPage(stored, page.rows, page.encoding, spans)
	}
	return nil
}

func (w *FileWriter) copyBuffer(ctx context.Context, from *File, where span, buffer *[]byte) (span, error) {
	const piece = 1 << 20
	copied := span{w.file.buffer(nil).offset, where.size}
	for at := int64(0); at < where.size; at += piece {
		data, err := from.read(ctx, where.part(at, min(piece, where.size-at)), buffer)
		if err != nil {
			return copied, err
		}
		w.file.write(data)
	}
	return copied, nil
}

// AddGlobalBuffer writes a global buffer and returns its index.
func (w *FileWriter) AddGlobalBuffer(data []byte) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.AddGlobalBuffer(data)
}

// Size is the number of bytes written so far.
func (w *FileWriter) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.Size()
}

// Finish ends the file, and returns its size. All columns must be equally long.
func (w *FileWriter) Finish(metadata map[string][]byte) (int64, error) {
	var rows int64
	for i, n := range w.rows {
		rows = w.rows[0]
		if n != rows {
			return 0, errs.Corrupt("column %q has %d rows, but the first has %d", w.Columns[i].Name(), n, rows)
		}
	}
	if w.fragmentRows > 0 && rows != w.fragmentRows {
		return 0, errs.Corrupt("%d rows were written for a fragment of %d", rows, w.fragmentRows)
	}
	err := w.file.Finish(&pb.Schema{Fields: fileFields(w.Columns), Metadata: metadata}, rows)
	return w.file.Size(), err
}
