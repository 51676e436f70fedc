package lancefile

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// LabelBatch is the number of rows for which a LabelWriter picks one encoding.
const LabelBatch = 1 << 16

// MaxDistinct is the largest dictionary that can pay for itself in one batch.
const MaxDistinct = LabelBatch / 8

// Long pages spread the cost of their metadata and their dictionary.
const maxLabelPageRows = 64 * LabelBatch

// LabelWriter streams a nullable uint16 column, the only one of a format 2.1 file.
//
// Batches that share an encoding share a page. Chunks go out at once. The chunk
// words and dictionaries of all pages go out last, so that a reader finds them
// in the tail that it read on opening.
type LabelWriter struct {
	file    *Writer
	encoder *labelEncoder
	pages   []*openPage
}

type openPage struct {
	labelEncoding
	rows  int64
	data  span
	words []byte
}

// NewLabelWriter takes values below limit. With compact set it also tries entropy coding.
func NewLabelWriter(file *Writer, limit int, compact bool) *LabelWriter {
	return &LabelWriter{file: file, encoder: newLabelEncoder(limit, compact)}
}

// Write adds a batch; all but the last must have LabelBatch rows. A null has
// the level 1 and the value 0, and any other row the level 0. Distinct lists
// the values of those other rows in order, or is nil if they are more than MaxDistinct.
func (w *LabelWriter) Write(values, levels, distinct []uint16) error {
	if len(values) == 0 {
		return nil
	}
	encoded := w.encoder.encode(values, levels, distinct)
	var page *openPage
	if len(w.pages) > 0 {
		page = w.pages[len(w.pages)-1]
	}
	if page == nil || page.rows >= maxLabelPageRows || !page.equal(encoded.labelEncoding) {
		page = &openPage{labelEncoding: encoded.labelEncoding, data: w.file.buffer(nil)}
		page.dictionary = slices.Clone(page.dictionary)
		w.pages = append(w.pages, page)
	}
	page.rows += int64(len(values))
	page.data.size += w.file.write(encoded.chunks.data).size
	page.words = append(page.words, encoded.chunks.words...)
	return w.file.Err()
}

// Finish ends the column.
func (w *LabelWriter) Finish() {
	for _, page := range w.pages {
		if page.allNull {
			constant := &pb.ConstantLayout{Layers: []pb.Layer{pb.Layer_LAYER_NULLABLE_ITEM}}
			w.file.addPage(0, page.rows, &pb.PageLayout{Kind: &pb.PageLayout_Constant{Constant: constant}})
			continue
		}
		layout := &pb.MiniBlockLayout{
			ValueCompression: page.values.describe(),
			Layers:           []pb.Layer{pb.Layer_LAYER_VALID_ITEM},
			NumBuffers:       uint64(page.values.buffers()),
			NumItems:         uint64(page.rows),
		}
		if page.nullable {
			layout.DefCompression = packedLevels.describe()
			layout.Layers[0] = pb.Layer_LAYER_NULLABLE_ITEM
		}
		markLastChunk(page.words, false)
		// Stock Lance asks for the words and the dictionary at once, and needs them in this order.
		buffers := []span{w.file.buffer(page.words), page.data}
		if page.dictionary != nil {
			layout.Dictionary = flatCompression(16)
			layout.NumDictionaryItems = uint64(len(page.dictionary))
			buffers = append(buffers, w.file.buffer(mem.Bytes(page.dictionary)))
		}
		w.file.addPage(0, page.rows, &pb.PageLayout{Kind: &pb.PageLayout_MiniBlock{MiniBlock: layout}}, buffers...)
	}
}
