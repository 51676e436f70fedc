package lancefile

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// Pages may lie anywhere in a file. So whole files, laid end to end, need only new metadata to be one.
// Their own metadata stays in it as bytes that nothing refers to.

// leastSharedBytes is the size from which a file is worth the padding that lets a file system share its blocks.
const leastSharedBytes = 1 << 20

// joinAlignment returns at a multiple of what a file of some size is placed in another.
func joinAlignment(size int64) int64 {
	if size < leastSharedBytes {
		return alignment
	}
	return store.BlockBytes
}

// PadForJoin makes the file so long that the next can follow it without new bytes between them.
// A bucket cannot copy a file that follows a few such bytes.
func (w *FileWriter) PadForJoin() { w.file.PadForJoin() }

// PadForJoin is as [FileWriter.PadForJoin].
func (w *Writer) PadForJoin() { w.padsForJoin = true }

// Joiner writes a file that has the rows of others, which it does not read.
type Joiner struct {
	*FileWriter
	out *store.Concatenation
}

// NewJoiner takes a writer whose file goes to out.
func NewJoiner(file *FileWriter, out *store.Concatenation) *Joiner { return &Joiner{file, out} }

// AppendFile adds all rows of a file with the same version and columns.
func (j *Joiner) AppendFile(ctx context.Context, from *File) error {
	if err := j.file.AppendFile(ctx, from, j.out); err != nil {
		return err
	}
	for column := range j.rows {
		j.rows[column] += from.Rows
	}
	return nil
}

// AppendFile is as [Joiner.AppendFile], for a writer whose file goes to out.
func (w *Writer) AppendFile(ctx context.Context, from *File, out *store.Concatenation) error {
	if from.Version != w.version || len(from.columns) != len(w.columns) {
		return errs.Corrupt("%s has %d columns in format %s, expected %d in format %s",
			from.Name(), len(from.columns), from.Version, len(w.columns), w.version)
	}
	w.write(make([]byte, -w.position&(joinAlignment(from.Size())-1)))
	for column := range w.columns {
		pages, _, err := from.pages(ctx, column)
		if err != nil {
			return errs.At(err, "%s", from.Name())
		}
		for _, p := range pages {
			for i := range p.buffers {
				p.buffers[i].offset += w.position
			}
			w.addEncodedPage(column, p.rows, p.encoding, p.buffers)
		}
	}
	out.AppendFile(from.source)
	w.position += from.Size()
	return w.Err()
}

// AppendToGlobalBuffer is [Writer.ExtendGlobalBuffer] with all bytes of a file, for a writer whose own goes to out.
func (w *Writer) AppendToGlobalBuffer(from store.File, out *store.Concatenation) {
	out.AppendFile(from)
	w.position += from.Size()
	w.globals[len(w.globals)-1].size += from.Size()
}
