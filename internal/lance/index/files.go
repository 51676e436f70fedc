package index

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// file is an open Lance file of a segment.
type file struct {
	*lancefile.File
	io.Closer
	columns []*array.Type
	// retyped says that some column has another type than in the file, so that its pages cannot be copied.
	retyped bool
}

func (s *Segment) has(name string) bool { return slices.Contains(s.Files, name) }

// checkFiles refuses a file that a rewrite would drop. The parts of a distributed build end in a known name too.
func (s *Segment) checkFiles(known ...string) error {
	for _, name := range s.Files {
		isKnown := slices.ContainsFunc(known, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
		if !isKnown && !strings.HasPrefix(name, "staging/") {
			return errs.Unsupported("%s has the file %s, which is not known in a %s index", s.Dir, name, s.Type)
		}
	}
	return nil
}

// open refuses a file whose first columns do not have the given names.
func (s *Segment) open(ctx context.Context, name string, columns ...string) (*file, error) {
	opened, closer, err := s.openContainer(ctx, name)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, Closer: closer}
	if err := f.parseColumns(columns); err != nil {
		_ = f.Close()
		return nil, err
	}
	s.retypeValues(f)
	return f, nil
}

func (s *Segment) openContainer(ctx context.Context, name string) (*lancefile.File, io.Closer, error) {
	if s.onlyFile == nil {
		return lancefile.OpenAt(ctx, s.Store, store.Join(s.Dir, name))
	}
	content := store.Bytes{Data: s.onlyFile}
	opened, err := lancefile.Open(ctx, content, content.Size())
	return opened, io.NopCloser(nil), err
}

func (f *file) parseColumns(first []string) (err error) {
	f.columns, err = f.Columns()
	if err != nil {
		return err
	}
	for i, name := range first {
		if f.find(name) != i {
			return errs.Unsupported("%s does not have the columns %s", f.Name(), strings.Join(first, ", "))
		}
	}
	return nil
}

// find returns the position of a column, or -1.
func (f *file) find(name string) int {
	return slices.IndexFunc(f.columns, func(t *array.Type) bool { return t.Name() == name })
}

func (f *file) metadata(key string) string { return string(f.Schema.Metadata[key]) }

// wantTypes refuses a file unless its columns from one on have these logical types.
func (f *file) wantTypes(first int, logical ...string) error {
	for i, want := range logical {
		if first+i >= len(f.columns) || f.columns[first+i].Field.LogicalType != want {
			return errs.Unsupported("column %d of %s is not of type %s", first+i, f.Name(), want)
		}
	}
	return nil
}

// scanner reads the columns at some positions, from one row up to another, in batches of about that many bytes.
func (f *file) scanner(ctx context.Context, end int64, bytes int, positions ...int) (*lancefile.Scanner, error) {
	var sources []lancefile.Source
	var types []*array.Type
	for _, at := range positions {
		column, err := f.OpenColumn(ctx, f.columns, at)
		if err != nil {
			return nil, err
		}
		sources = append(sources, column)
		types = append(types, column.Type)
	}
	return lancefile.NewScanner(sources, types, 0, end, bytes), nil
}

// scanBytes is a batch that stays in the processor's cache.
const scanBytes = 512 << 10

// each hands visit all rows of the columns at some positions.
func (f *file) each(ctx context.Context, visit func(batch []*array.Array) error, positions ...int) error {
	scanner, err := f.scanner(ctx, f.Rows, scanBytes, positions...)
	if err != nil {
		return err
	}
	return scanner.Each(ctx, func() error { return visit(scanner.Batch) })
}

// Output is the folder of a new segment. It belongs to one goroutine.
type Output struct {
	Store store.Store
	Dir   string
	// Version is the table's, which files take unless they keep pages of an old one.
	Version lancefile.Version
	// Shared says that other attempts write the same files to the folder. Of each, the first to be complete stays.
	Shared bool
	// Quota, unless nil, bounds the files.
	Quota *store.Quota
	// Files are those that are complete.
	Files []*pb.IndexFile
	// Concatenate, if set, takes the place of [store.Concatenation.Create] for the files that are made of parts.
	Concatenate func(ctx context.Context, whole *store.Concatenation, location string) error
	// onlyJoined has all other files left out.
	onlyJoined bool
	// forJoin says that the files are a part's, and will be laid end to end with others.
	forJoin bool
}

// newFile is a file being written.
type newFile struct {
	*lancefile.FileWriter
	lancefile.Encoder
	// metadata becomes the schema's.
	metadata map[string][]byte
}

// page writes rows as a page of a column, and empties them.
func (f *newFile) page(column int, rows *array.Array) error {
	defer rows.Reset()
	return f.WritePage(&f.Encoder, column, rows)
}

// pages writes an array as a page of each column.
func (f *newFile) pages(columns ...*array.Array) error {
	for column, rows := range columns {
		if err := f.page(column, rows); err != nil {
			return err
		}
	}
	return nil
}

// write makes a file with the columns and metadata of another, if fill succeeds.
func (o *Output) write(
	ctx context.Context, name string, version lancefile.Version, like *file, fill func(*newFile) error,
) error {
	if o.onlyJoined {
		return nil
	}
	draft, err := o.Store.Create(ctx, store.Join(o.Dir, name), store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	f, err := startFile(o.Quota.Writer(draft), version, like)
	if err != nil {
		return err
	}
	if o.forJoin {
		f.PadForJoin()
	}
	if err := fill(f); err != nil {
		return err
	}
	size, err := f.Finish(f.metadata)
	if err != nil {
		return err
	}
	return o.commit(ctx, name, size, draft.Commit)
}

// joinedFile is a file being made of those that parts wrote.
type joinedFile struct {
	*newFile
	parts *lancefile.Joiner
}

// join is write for a file whose pages are those of other files, which the store copies.
// Whatever else fill writes is kept in memory.
func (o *Output) join(
	ctx context.Context, name string, version lancefile.Version, like *file, fill func(joinedFile) error,
) error {
	var pieces store.Concatenation
	f, err := startFile(&pieces, version, like)
	if err != nil {
		return err
	}
	if err := fill(joinedFile{f, lancefile.NewJoiner(f.FileWriter, &pieces)}); err != nil {
		return err
	}
	size, err := f.Finish(f.metadata)
	if err != nil {
		return err
	}
	location := store.Join(o.Dir, name)
	if o.onlyJoined {
		return o.Concatenate(ctx, &pieces, location)
	}
	if err := o.Quota.Take(size); err != nil {
		return err
	}
	return o.commit(ctx, name, size, func() error {
		if o.Concatenate != nil {
			return o.Concatenate(ctx, &pieces, location)
		}
		return pieces.Create(ctx, o.Store, location)
	})
}

func startFile(out io.Writer, version lancefile.Version, like *file) (*newFile, error) {
	writer, err := lancefile.NewFileWriter(out, version, like.columns)
	if err != nil {
		return nil, err
	}
	f := &newFile{FileWriter: writer, metadata: map[string][]byte{}}
	maps.Copy(f.metadata, like.Schema.Metadata)
	return f, nil
}

// commit takes the step that makes a file appear.
func (o *Output) commit(ctx context.Context, name string, size int64, create func() error) error {
	err := create()
	// The draft is missing if another attempt has completed the segment, and cleared its folder.
	overtaken := errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist)
	if o.Shared && overtaken {
		size, err = o.Store.Size(ctx, store.Join(o.Dir, name))
	}
	if err != nil {
		return err
	}
	o.Files = append(o.Files, &pb.IndexFile{Path: name, SizeBytes: uint64(size)})
	return nil
}

// copy takes a file over byte for byte, under a name that may be another.
func (o *Output) copy(ctx context.Context, name string, from *Segment, fromName string) error {
	if o.onlyJoined {
		return nil
	}
	source, err := from.Store.Open(ctx, store.Join(from.Dir, fromName))
	if err != nil {
		return err
	}
	defer source.Close()
	draft, err := o.Store.Create(ctx, store.Join(o.Dir, name), store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	if err := store.Copy(ctx, o.Quota.Writer(draft), source); err != nil {
		return err
	}
	return o.commit(ctx, name, source.Size(), draft.Commit)
}

// pageBytes is the size of the pages that a job can afford, with that many columns in memory.
func (j *Job) pageBytes(columns int) int {
	// A page is held as stored, decoded and encoded again, and each of those may have grown by doubling.
	const copies = 6
	return max(min(int(j.Memory.Split(copies*columns)), lancefile.PageBytes/2), 64<<10)
}

// addressLimit is the MostPerRow that keeps a column of addresses within the size of its old one.
func addressLimit(old *lancefile.Column, rows int64) float64 {
	return 1.08 * float64(old.StoredSize()) / float64(max(rows, 1))
}

// appendLive appends the addresses that are not Dead to dst, and their positions plus first to rows.
func appendLive(dst *array.Array, rows []uint32, addresses []uint64, first uint32) []uint32 {
	start := len(rows)
	rows = slices.Grow(rows, len(addresses))[:start+len(addresses)]
	live := mem.Cast[uint64](dst.Extend(len(addresses)))
	kept := rows[start:]
	n := 0
	for i, address := range addresses {
		// Each is stored, and a dead one overwritten, so that the loop has no branch to mispredict.
		live[n] = address
		kept[n] = first + uint32(i)
		if address != Dead {
			n++
		}
	}
	dst.Len -= len(addresses) - n
	dst.Data = dst.Data[:8*dst.Len]
	return rows[:start+n]
}

// readAll returns a whole column.
func (f *file) readAll(ctx context.Context, position int) (*array.Array, error) {
	all := array.New(f.columns[position])
	return all, f.each(ctx, func(batch []*array.Array) error {
		all.AppendRange(batch[0], 0, batch[0].Len)
		return nil
	}, position)
}
