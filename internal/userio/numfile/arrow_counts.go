package numfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/rowremap/remap/internal/errs"
)

// The Arrow library allocates by the counts in a file's metadata, unchecked, and
// running out of memory cannot be recovered from. So they are checked here first.
// As in the library, damage panics, and guard makes that an error.

// Field numbers and header types in Arrow's Schema.fbs, Message.fbs and File.fbs.
const (
	messageHeaderType = 1
	messageHeader     = 2
	messageBodyLength = 3
	messageMetadata   = 4

	schemaFields   = 1
	schemaMetadata = 2
	fieldChildren  = 5
	fieldMetadata  = 6

	batchVariadicCounts = 4
	dictionaryData      = 1

	footerSchema       = 1
	footerDictionaries = 2
	footerBatches      = 3

	schemaHeader     = 1
	dictionaryHeader = 2
	batchHeader      = 3
)

const (
	maxArrowMetadataBytes = 64 << 20
	maxArrowDepth         = 64
)

// flatTable is a table in a flatbuffer, and how many more items the buffer has room for.
type flatTable struct {
	flatbuffers.Table
	room *int64
}

func flatRoot(data []byte) flatTable {
	return flatTable{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}, new(int64(len(data) / 4))}
}

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t flatTable) follow(at flatbuffers.UOffsetT) flatTable {
	t.Pos = t.Indirect(at)
	return t
}

func (t flatTable) child(field int, visit func(flatTable)) {
	if offset := t.Offset(slot(field)); offset != 0 {
		visit(t.follow(t.Pos + flatbuffers.UOffsetT(offset)))
	}
}

func (t flatTable) spend(items int64) {
	*t.room -= items
	if items < 0 || *t.room < 0 {
		panic(fmt.Errorf("%d bytes of metadata claim %d items", len(t.Bytes), items))
	}
}

// vector returns the positions of a vector's items.
func (t flatTable) vector(field, itemSize int) (items []flatbuffers.UOffsetT) {
	if offset := flatbuffers.UOffsetT(t.Offset(slot(field))); offset != 0 {
		t.spend(int64(t.VectorLen(offset)))
		for i := range t.VectorLen(offset) {
			items = append(items, t.Vector(offset)+flatbuffers.UOffsetT(i*itemSize))
		}
	}
	return items
}

func checkSchema(schema flatTable) { checkFields(schema, schemaFields, schemaMetadata, 0) }

func checkFields(parent flatTable, fields, metadata, depth int) {
	if depth > maxArrowDepth {
		panic(fmt.Errorf("fields are nested more than %d deep", maxArrowDepth))
	}
	parent.vector(metadata, 4)
	for _, at := range parent.vector(fields, 4) {
		checkFields(parent.follow(at), fieldChildren, fieldMetadata, depth+1)
	}
}

func checkBatch(batch flatTable) {
	for _, at := range batch.vector(batchVariadicCounts, 8) {
		batch.spend(batch.GetInt64(at))
	}
}

func readMetadataLength(stream io.Reader) (uint32, error) {
	const continuation = 0xFFFFFFFF
	var length uint32
	if err := binary.Read(stream, binary.LittleEndian, &length); err != nil {
		return 0, err
	}
	if length != continuation {
		return length, nil
	}
	err := binary.Read(stream, binary.LittleEndian, &length)
	return length, err
}

// readMessageHead reads up to a message's body, and checks what it read.
func readMessageHead(stream io.Reader) (head []byte, bodyLength int64, err error) {
	var read bytes.Buffer
	stream = io.TeeReader(stream, &read)
	length, err := readMetadataLength(stream)
	if err != nil {
		return read.Bytes(), 0, err
	}
	if length == 0 {
		return read.Bytes(), 0, nil // the end of the stream
	}
	if length > maxArrowMetadataBytes {
		return nil, 0, errs.Corrupt("%d bytes of metadata, above the limit of %d", length, maxArrowMetadataBytes)
	}
	if _, err := io.CopyN(io.Discard, stream, int64(length)); err != nil {
		return read.Bytes(), 0, err
	}
	message := flatRoot(read.Bytes()[read.Len()-int(length):])
	message.vector(messageMetadata, 4)
	message.child(messageHeader, func(header flatTable) {
		switch message.GetByteSlot(slot(messageHeaderType), 0) {
		case schemaHeader:
			checkSchema(header)
		case dictionaryHeader:
			header.child(dictionaryData, checkBatch)
		case batchHeader:
			checkBatch(header)
		}
	})
	return read.Bytes(), message.GetInt64Slot(slot(messageBodyLength), 0), nil
}

// checkedStream passes an Arrow stream on, each message once its head is checked.
type checkedStream struct {
	head []byte
	body io.LimitedReader
	err  error // comes after head
}

func (c *checkedStream) Read(dst []byte) (int, error) {
	atNextMessage := len(c.head) == 0 && c.body.N <= 0
	if atNextMessage && c.err != nil {
		return 0, c.err
	}
	if atNextMessage {
		c.head, c.body.N, c.err = readMessageHead(c.body.R)
	}
	if n := copy(dst, c.head); n > 0 {
		c.head = c.head[n:]
		return n, nil
	}
	if c.err != nil {
		return 0, c.err
	}
	return c.body.Read(dst)
}

// checkArrowFile checks the footer and the head of every message that it lists.
func checkArrowFile(file *io.SectionReader) error {
	const blockSize = 24
	tail := make([]byte, 4+len("ARROW1"))
	end := file.Size() - int64(len(tail))
	if _, err := file.ReadAt(tail, end); err != nil || string(tail[4:]) != "ARROW1" {
		return errs.Corrupt("its end is missing")
	}
	length := int64(binary.LittleEndian.Uint32(tail))
	if length > min(end, maxArrowMetadataBytes) {
		return errs.Corrupt("a footer of %d bytes", length)
	}
	data := make([]byte, length)
	if _, err := file.ReadAt(data, end-length); err != nil {
		return err
	}
	footer := flatRoot(data)
	footer.child(footerSchema, checkSchema)
	dictionaries := footer.vector(footerDictionaries, blockSize)
	batches := footer.vector(footerBatches, blockSize)
	for _, block := range append(dictionaries, batches...) {
		head := io.NewSectionReader(file, footer.GetInt64(block), int64(footer.GetInt32(block+8)))
		if _, _, err := readMessageHead(head); err != nil {
			return err
		}
	}
	return nil
}
