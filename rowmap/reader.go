package rowmap

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
)

// Reader is an open row map. It may be shared between goroutines.
type Reader struct {
	file         *lancefile.File
	column       *lancefile.LabelReader
	counts       *counts.Matrix
	checked      []atomic.Bool // by block
	sources      []Source
	tableVersion uint64
	closer       io.Closer
}

// ReadOptions tune how a map is opened.
type ReadOptions struct {
	// Rows and Destinations, if the caller knows them, size the first read exactly.
	// They are hints: a wrong value costs one more read.
	Rows         uint64
	Destinations int
}

// tail is the size of a first read that holds the counts and the metadata.
// On a local file a second read costs less than bytes that may not be needed.
func (o ReadOptions) tail(file File) int64 {
	if _, local := file.(syscall.Conn); local {
		return 4 << 10
	}
	if o.Destinations > 0 {
		return lancefile.MapTail(o.Rows, o.Destinations)
	} else if held := store.Held(file); held >= min(file.Size(), lancefile.MapTail(0, 0)) {
		return min(file.Size(), lancefile.MapTail(0, 0))
	}
	// Over 1,000 destinations the counts take 4% of a map of uniform labels, and
	// 11% of one with 16 labels per block.
	const least, most = 4 << 20, 96 << 20
	return min(max(least, file.Size()/6), most)
}

// Open opens the map at a local path or, in a program that imports package cloud, at a URL
// with settings from the environment. The caller closes it.
func Open(ctx context.Context, path string) (*Reader, error) {
	const memory = 1 << 30 // of which one map's cache takes a small share
	file, err := lancefile.OpenMap(ctx, store.NewRouter(nil, memory, nil), path, 0, 0)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(ctx, file, ReadOptions{})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// NewReader checks a map's schema and counts, without reading its labels. If
// file is an [io.Closer], Close closes it.
func NewReader(ctx context.Context, file File, options ReadOptions) (*Reader, error) {
	opened, err := lancefile.Open(ctx, file, options.tail(file))
	if err != nil {
		return nil, err
	}
	r := &Reader{file: opened}
	r.closer, _ = file.(io.Closer)
	if err := r.readCounts(ctx); err != nil {
		return nil, errs.At(err, "%s", file.Name())
	}
	if err := r.readNote(); err != nil {
		return nil, errs.At(err, "%s: schema metadata %q", file.Name(), noteKey)
	}
	if r.column, err = opened.Labels(ctx, 0); err != nil {
		return nil, err
	}
	r.checked = make([]atomic.Bool, r.counts.Shape().Blocks())
	return r, nil
}

func (r *Reader) readCounts(ctx context.Context) error {
	fields := r.file.Schema.Fields
	if len(fields) != 1 || r.file.StoredColumns() != 1 {
		return errs.Corrupt("not a row map: %d fields and %d columns, expected one", len(fields), r.file.StoredColumns())
	}
	if f := fields[0]; f.Name != labelColumn || f.LogicalType != "uint16" || !f.Nullable {
		return errs.Corrupt("not a row map: its column is %q of type %s (nullable: %v), expected a nullable uint16 %q",
			f.Name, f.LogicalType, f.Nullable, labelColumn)
	}
	index, err := strconv.Atoi(string(r.file.Schema.Metadata[countsKey]))
	if err != nil {
		return errs.Corrupt("not a row map: the schema metadata %q is missing or is no number", countsKey)
	}
	data, err := r.file.LargeGlobalBuffer(ctx, index)
	if err != nil {
		return err
	}
	if r.counts, err = counts.Decode(data); err != nil {
		return err
	}
	if rows := r.counts.Shape().Rows; rows != uint64(r.file.Rows) {
		return errs.Corrupt("the counts are for %d rows but the file has %d", rows, r.file.Rows)
	}
	return nil
}

func (r *Reader) readNote() (err error) {
	note, present := r.file.Schema.Metadata[noteKey]
	if !present {
		return nil
	}
	parts := strings.SplitN(string(note), ";", 3)
	if parts[0] != noteVersion {
		return errs.Unsupported("version %.20q is not supported, only version %s", parts[0], noteVersion)
	}
	if len(parts) < 2 {
		return errs.Corrupt("it lists no sources")
	}
	if r.sources, err = ParseSources(parts[1]); err != nil {
		return errs.Corrupt("%s", err.Error())
	}
	if rows, _ := CheckSources(r.sources); rows != uint64(r.file.Rows) {
		return errs.Corrupt("the sources have %d rows but the file has %d", rows, r.file.Rows)
	}
	if len(parts) == 3 {
		if r.tableVersion, err = strconv.ParseUint(parts[2], 10, 64); err != nil {
			return errs.Corrupt("%.20q is no table version", parts[2])
		}
	}
	return nil
}

// Close releases the file.
func (r *Reader) Close() error {
	if r.closer == nil {
		return nil
	}
	return r.closer.Close()
}

// Name is the file's location.
func (r *Reader) Name() string { return r.file.Name() }

// Size is the file's size in bytes.
func (r *Reader) Size() int64 { return r.file.Size() }

// FileFormat is the version of the Lance file format, such as "2.1".
func (r *Reader) FileFormat() string { return r.file.Version.String() }

// Counts returns the checked counts.
func (r *Reader) Counts() *counts.Matrix { return r.counts }

// Sources returns the sources that the map notes, without their deletions. It
// is nil for a map that another tool wrote.
func (r *Reader) Sources() []Source { return slices.Clone(r.sources) }

// TableVersion returns the table version that the map notes, or zero.
func (r *Reader) TableVersion() uint64 { return r.tableVersion }
