package lancefile

import (
	"bytes"
	"context"

	"github.com/rowremap/remap/internal/errs"
)

// LabelJoiner lays the label columns of several files end to end, without decoding them.
//
// Each page stays a page, so the short last chunk of a file is still the last of its page. As with a
// [LabelWriter], the chunks go out at once, and the chunk words and dictionaries as late as memory allows.
type LabelJoiner struct {
	file    *Writer
	waiting []waitingPage
	// These count the chunk words and dictionaries that are kept for the end of the column.
	waitingBytes, mostWaitingBytes int64
	buffer                         []byte
}

// waitingPage is a page whose chunks are written.
type waitingPage struct {
	page
	// small has the content of its other buffers, by position.
	small [][]byte
}

// chunksBuffer is the position of the chunks among the buffers of a mini-block page.
const chunksBuffer = 1

// NewLabelJoiner writes the only column of a file.
func NewLabelJoiner(file *Writer) *LabelJoiner {
	return &LabelJoiner{file: file, mostWaitingBytes: 4 << 20}
}

// Append copies all pages of a column.
func (j *LabelJoiner) Append(ctx context.Context, from *File) error {
	if from.Version != j.file.version {
		return errs.Unsupported("%s has file format %s, expected %s", from.Name(), from.Version, j.file.version)
	}
	column, err := from.Labels(ctx, 0)
	if err != nil {
		return err
	}
	view, rest := from.inOrder(ctx, chunksOnly(column.pages))
	defer rest()
	for i, p := range column.pages {
		if err := j.appendPage(ctx, view, column.file, p); err != nil {
			return column.at(err, i)
		}
		if j.waitingBytes > j.mostWaitingBytes {
			j.flush()
		}
	}
	return j.file.Err()
}

func chunksOnly(pages []page) (stripped []page) {
	for _, p := range pages {
		if len(p.buffers) > chunksBuffer {
			stripped = append(stripped, page{buffers: p.buffers[chunksBuffer : chunksBuffer+1]})
		}
	}
	return stripped
}

// appendPage reads the chunks through one view of a file, and the small buffers through another.
func (j *LabelJoiner) appendPage(ctx context.Context, inOrder, atRandom *File, p page) error {
	copied := waitingPage{
		page:  page{rows: p.rows, encoding: p.encoding, buffers: make([]span, len(p.buffers))},
		small: make([][]byte, len(p.buffers)),
	}
	for i, where := range p.buffers {
		if i == chunksBuffer {
			chunks, err := j.copyChunks(ctx, inOrder, where)
			if err != nil {
				return err
			}
			copied.buffers[i] = chunks
			continue
		}
		data, err := atRandom.read(ctx, where, &j.buffer)
		if err != nil {
			return err
		}
		copied.small[i] = bytes.Clone(data)
		j.waitingBytes += where.size
	}
	j.waiting = append(j.waiting, copied)
	return nil
}

func (j *LabelJoiner) copyChunks(ctx context.Context, from *File, where span) (span, error) {
	const piece = 1 << 20
	copied := j.file.buffer(nil)
	for copied.size < where.size {
		data, err := from.read(ctx, where.part(copied.size, min(piece, where.size-copied.size)), &j.buffer)
		if err != nil {
			return span{}, err
		}
		copied.size += j.file.write(data).size
		if err := j.file.Err(); err != nil {
			return span{}, err
		}
	}
	return copied, nil
}

// flush keeps the order of a page's small buffers: stock Lance needs the words before the dictionary.
func (j *LabelJoiner) flush() {
	for _, p := range j.waiting {
		for i := range p.buffers {
			if i != chunksBuffer {
				p.buffers[i] = j.file.buffer(p.small[i])
			}
		}
		j.file.addEncodedPage(0, p.rows, p.encoding, p.buffers)
	}
	j.waiting = nil
	j.waitingBytes = 0
}

// Finish ends the column.
func (j *LabelJoiner) Finish() { j.flush() }
