package numfile

import (
	"bufio"
	"context"
	"errors"
	"hash/crc32"
	"io"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/thrift/lib/go/thrift"

	"github.com/rowremap/remap/internal/errs"
)

// A Parquet column chunk is pages, each a header in Thrift's compact protocol and then a body. The header
// may have the CRC-32 of the body as it is stored. The Parquet library neither checks nor reveals it.

// The numbers of the fields of a PageHeader that matter here, which are all i32.
const (
	pageTypeField     = 1
	pageBodySizeField = 3
	pageChecksumField = 4
)

const dictionaryPageType = 2

type pageHeader struct {
	isDictionary bool
	bodySize     int64
	hasChecksum  bool
	checksum     uint32
}

// checkPageChecksums verifies a chunk's pages before any of their values is used.
func checkPageChecksums(ctx context.Context, source *io.SectionReader, chunk *metadata.ColumnChunkMetaData) error {
	if chunk.NumValues() == 0 {
		return nil // such a chunk need not say where it starts
	}
	start := chunk.DataPageOffset()
	if chunk.HasDictionaryPage() && chunk.DictionaryPageOffset() > 0 {
		start = min(start, chunk.DictionaryPageOffset())
	}
	if start < 0 || start > source.Size() {
		return errs.Corrupt("damaged Parquet data: its pages start at byte %d of %d", start, source.Size())
	}
	pages := newPageReader(io.NewSectionReader(source, start, source.Size()-start))
	anyChecksum := false
	for number := 0; pages.position() < chunk.TotalCompressedSize(); number++ {
		at := start + pages.position()
		header, err := pages.readHeader(ctx)
		if err != nil {
			return errs.At(pages.damaged("its header cannot be read", err), "page %d at byte %d", number, at)
		}
		// Writers give checksums to all data pages of a chunk or to none, so one without is not read twice.
		anyChecksum = anyChecksum || header.hasChecksum
		if !anyChecksum && !header.isDictionary {
			return nil
		}
		if err := pages.checkBody(header); err != nil {
			return errs.At(err, "page %d at byte %d", number, at)
		}
	}
	return nil
}

// pageReader goes through pages without decoding them.
type pageReader struct {
	source   *watchedReader
	buffered *bufio.Reader
	protocol thrift.TProtocol
}

func newPageReader(source io.Reader) *pageReader {
	r := &pageReader{source: &watchedReader{Reader: source}}
	r.buffered = bufio.NewReaderSize(r.source, 64<<10)
	// A header has no long field but the lowest and highest value, so a damaged size cannot cost much memory.
	limits := &thrift.TConfiguration{MaxMessageSize: 16 << 20}
	r.protocol = thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: r.buffered}, limits)
	return r
}

func (r *pageReader) position() int64 { return r.source.read - int64(r.buffered.Buffered()) }

func (r *pageReader) checkBody(header pageHeader) error {
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, r.buffered, header.bodySize); err != nil {
		return r.damaged("it is cut short", err)
	}
	if found := sum.Sum32(); header.hasChecksum && found != header.checksum {
		return errs.Corrupt("damaged Parquet data: its checksum is %08x, expected %08x", found, header.checksum)
	}
	return nil
}

// damaged blames the file, unless it was the storage that failed.
func (r *pageReader) damaged(what string, err error) error {
	if r.source.err != nil {
		return r.source.err
	}
	return errs.Corrupt("damaged Parquet data: %s: %w", what, err)
}

func (r *pageReader) readHeader(ctx context.Context) (pageHeader, error) {
	header := pageHeader{bodySize: -1}
	if _, err := r.protocol.ReadStructBegin(ctx); err != nil {
		return header, err
	}
	for {
		_, kind, field, err := r.protocol.ReadFieldBegin(ctx)
		if err != nil {
			return header, err
		}
		if kind == thrift.STOP {
			break
		}
		if err := r.readField(ctx, &header, kind, field); err != nil {
			return header, err
		}
	}
	if header.bodySize < 0 {
		return header, errors.New("the page's size is missing or negative")
	}
	return header, r.protocol.ReadStructEnd(ctx)
}

func (r *pageReader) readField(ctx context.Context, header *pageHeader, kind thrift.TType, field int16) error {
	if kind != thrift.I32 {
		return r.protocol.Skip(ctx, kind)
	}
	value, err := r.protocol.ReadI32(ctx)
	if err != nil {
		return err
	}
	switch field {
	case pageTypeField:
		header.isDictionary = value == dictionaryPageType
	case pageBodySizeField:
		header.bodySize = int64(value)
	case pageChecksumField:
		header.hasChecksum = true
		header.checksum = uint32(value)
	}
	return nil
}

// watchedReader counts what it reads, and keeps an error other than the end.
type watchedReader struct {
	io.Reader
	read int64
	err  error
}

func (w *watchedReader) Read(dst []byte) (int, error) {
	n, err := w.Reader.Read(dst)
	w.read += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}
