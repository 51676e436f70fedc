package lancefile

import (
	"context"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// The type URLs of the messages that describe encodings.
const (
	columnEncodingURL = "/lance.encodings.ColumnEncoding"
	arrayEncodingURL  = "/lance.encodings.ArrayEncoding"
	pageLayoutURL     = "/lance.encodings21.PageLayout"
)

// page is a run of one column's rows in one encoding.
type page struct {
	first, rows int64
	buffers     []span
	encoding    *pb.Encoding
}

// pages reads a column's metadata, and returns its pages and its row count.
func (f *File) pages(ctx context.Context, column int) ([]page, int64, error) {
	if column < 0 || column >= len(f.columns) {
		return nil, 0, errs.Corrupt("column %d is missing: the file has %d", column, len(f.columns))
	}
	data, err := f.read(ctx, f.columns[column], new([]byte))
	if err != nil {
		return nil, 0, err
	}
	var metadata pb.ColumnMetadata
	if err := proto.Unmarshal(data, &metadata); err != nil {
		return nil, 0, errs.Corrupt("metadata of column %d: %w", column, err)
	}
	pages := make([]page, len(metadata.Pages))
	var rows, bytes int64
	for i, stored := range metadata.Pages {
		if len(stored.BufferOffsets) != len(stored.BufferSizes) || stored.Length > uint64(math.MaxInt64-rows) {
			return nil, 0, errs.Corrupt("column %d, page %d: its buffer lists or its row count are impossible",
				column, i)
		}
		pages[i] = page{
			first: rows, rows: int64(stored.Length), encoding: stored.Encoding,
			buffers: make([]span, len(stored.BufferSizes)),
		}
		for b, size := range stored.BufferSizes {
			if pages[i].buffers[b], err = f.span(stored.BufferOffsets[b], size); err != nil {
				return nil, 0, errs.At(err, "column %d, page %d, buffer %d", column, i, b)
			}
			// Pages that share bytes could make a small file cost any amount of memory.
			bytes += int64(size)
			if bytes > f.Size() {
				return nil, 0, errs.Corrupt("the buffers of column %d add up to more than the file", column)
			}
		}
		rows += pages[i].rows
	}
	return pages, rows, nil
}

// buffer returns the page's index-th buffer.
func (p *page) buffer(index int) (span, error) {
	if index >= len(p.buffers) {
		return span{}, errs.Corrupt("buffer %d is missing: the page has %d", index, len(p.buffers))
	}
	return p.buffers[index], nil
}

func (p *page) size() (bytes int64) {
	for _, buffer := range p.buffers {
		bytes += buffer.size
	}
	return bytes
}

// pageBuffer returns the read-only content of a page's index-th buffer.
func (f *File) pageBuffer(ctx context.Context, p *page, index int) ([]byte, error) {
	where, err := p.buffer(index)
	if err != nil {
		return nil, err
	}
	return f.read(ctx, where, new([]byte))
}

// describe parses the page's encoding, which must have the given type, into message.
func (p *page) describe(typeURL string, message proto.Message) error {
	if p.encoding.GetDirect() == nil {
		return errs.Unsupported("a page encoding that is not stored with its page is not supported")
	}
	var wrapped pb.Any
	if err := proto.Unmarshal(p.encoding.Direct.Encoding, &wrapped); err != nil {
		return errs.Corrupt("page encoding: %w", err)
	}
	if !strings.HasSuffix(wrapped.TypeUrl, typeURL) {
		return errs.Corrupt("page encoding of type %q, expected %q", wrapped.TypeUrl, typeURL)
	}
	if err := (proto.UnmarshalOptions{RecursionLimit: maxEncodingDepth}).Unmarshal(wrapped.Value, message); err != nil {
		return errs.Corrupt("page encoding: %w", err)
	}
	return nil
}

const maxEncodingDepth = 64

// directEncoding is the inverse of describe.
func directEncoding(typeURL string, value []byte) (*pb.Encoding, error) {
	wrapped, err := proto.Marshal(&pb.Any{TypeUrl: typeURL, Value: value})
	return &pb.Encoding{Direct: &pb.DirectEncoding{Encoding: wrapped}}, err
}

// unknownCase names the case of a oneof that our messages do not declare.
func unknownCase(what string, message proto.Message) error {
	number, _, n := protowire.ConsumeTag(message.ProtoReflect().GetUnknown())
	if n < 0 {
		return errs.Corrupt("the %s is missing", what)
	}
	return errs.Unsupported("%s number %d is not supported here", what, number)
}
