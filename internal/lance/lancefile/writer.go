package lancefile

import (
	"encoding/binary"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
)

// Writer lays out a Lance file as a stream. The first write error sticks, and
// Err and Finish return it.
type Writer struct {
	out      io.Writer
	version  Version
	position int64
	columns  [][]*pb.Page
	globals  []span
	err      error
	// padsForJoin is set by [FileWriter.PadForJoin].
	padsForJoin bool
	// blobColumns are those of format 2.0 that hold the descriptors of blobs.
	blobColumns []int
}

// NewWriter starts a file with the given number of columns.
func NewWriter(out io.Writer, version Version, columns int) *Writer {
	return &Writer{out: out, version: version, columns: make([][]*pb.Page, columns), globals: make([]span, 1)}
}

// Err returns the first error so far.
func (w *Writer) Err() error { return w.err }

// Size is the number of bytes written so far.
func (w *Writer) Size() int64 { return w.position }

// write appends data without padding.
func (w *Writer) write(data []byte) span {
	written := span{w.position, int64(len(data))}
	w.position += written.size
	if w.err != nil || len(data) == 0 {
		return written
	}
	_, w.err = w.out.Write(data)
	return written
}

var padding [alignment]byte

// buffer writes data at the next aligned position.
func (w *Writer) buffer(data []byte) span {
	w.write(padding[:-w.position&(alignment-1)])
	return w.write(data)
}

func (w *Writer) marshal(message proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	w.fail(err)
	return data
}

func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// addPage records the next page of a column. Its buffers are already written.
func (w *Writer) addPage(column int, rows int64, layout proto.Message, buffers ...span) {
	url := pageLayoutURL
	if !w.version.hasPageLayouts() {
		url = arrayEncodingURL
	}
	encoding, err := directEncoding(url, w.marshal(layout))
	w.fail(err)
	w.addEncodedPage(column, rows, encoding, buffers)
}

func (w *Writer) addEncodedPage(column int, rows int64, encoding *pb.Encoding, buffers []span) {
	added := &pb.Page{Length: uint64(rows), Encoding: encoding}
	if pages := w.columns[column]; len(pages) > 0 && w.version.hasPageLayouts() {
		added.Priority = pages[len(pages)-1].Priority + pages[len(pages)-1].Length
	}
	for _, buffer := range buffers {
		added.BufferOffsets = append(added.BufferOffsets, uint64(buffer.offset))
		added.BufferSizes = append(added.BufferSizes, uint64(buffer.size))
	}
	w.columns[column] = append(w.columns[column], added)
}

// AddGlobalBuffer writes a global buffer and returns its index.
func (w *Writer) AddGlobalBuffer(data []byte) int {
	w.globals = append(w.globals, w.buffer(data))
	return len(w.globals) - 1
}

// Finish writes the schema, the metadata and the footer.
func (w *Writer) Finish(schema *pb.Schema, rows int64) error {
	w.globals[0] = w.buffer(w.marshal(&pb.FileDescriptor{Schema: schema, Length: uint64(rows)}))

	plainValues, err := directEncoding(columnEncodingURL, []byte{0x0a, 0x00})
	w.fail(err)
	blobsOfPlainValues, err := directEncoding(columnEncodingURL, []byte{0x1a, 0x04, 0x0a, 0x02, 0x0a, 0x00})
	w.fail(err)
	le := binary.LittleEndian
	start := uint64(w.position)
	var rest, columnTable []byte
	for column, pages := range w.columns {
		encoding := plainValues
		if slices.Contains(w.blobColumns, column) {
			encoding = blobsOfPlainValues
		}
		metadata := w.marshal(&pb.ColumnMetadata{Encoding: encoding, Pages: pages})
		columnTable = le.AppendUint64(le.AppendUint64(columnTable, start+uint64(len(rest))), uint64(len(metadata)))
		rest = append(rest, metadata...)
	}
	columnTableStart := start + uint64(len(rest))
	rest = append(rest, columnTable...)
	globalTableStart := start + uint64(len(rest))
	for _, global := range w.globals {
		rest = le.AppendUint64(le.AppendUint64(rest, uint64(global.offset)), uint64(global.size))
	}
	if w.padsForJoin {
		size := w.position + int64(len(rest)) + footerSize
		rest = append(rest, make([]byte, -size&(joinAlignment(size+alignment)-1))...)
	}
	rest = le.AppendUint64(le.AppendUint64(le.AppendUint64(rest, start), columnTableStart), globalTableStart)
	rest = le.AppendUint32(le.AppendUint32(rest, uint32(len(w.globals))), uint32(len(w.columns)))
	major, minor := w.version.footerNumbers()
	w.write(append(le.AppendUint16(le.AppendUint16(rest, major), minor), magic...))
	return w.err
}
