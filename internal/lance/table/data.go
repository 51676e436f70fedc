package table

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
)

// Columns returns the top-level columns of the schema.
func (s *Snapshot) Columns() ([]*array.Type, error) {
	columns, err := array.Parse(s.Manifest.Fields)
	return columns, errs.At(err, "%s", s)
}

// FileVersion is the format that new files take.
func (s *Snapshot) FileVersion() (lancefile.Version, error) {
	version, err := lancefile.ParseVersion(s.Manifest.DataFormat.GetVersion())
	return version, errs.At(err, "%s", s)
}

// FieldColumn is a field, read through the column that it is part of.
type FieldColumn struct {
	// Column has only what leads to the field.
	Column *array.Type
	Field  *array.Type
	// InList says that a row has any number of the field's values.
	InList bool
	steps  []int
}

// FindField returns nil if no column has the field.
func FindField(columns []*array.Type, id int32) *FieldColumn {
	for _, t := range columns {
		if t.Field == nil {
			continue
		} else if t.Field.Id == id {
			return &FieldColumn{Column: t, Field: t}
		}
		found := FindField(t.Children, id)
		if found == nil {
			continue
		}
		parent := t
		step := slices.IndexFunc(t.Children, func(child *array.Type) bool { return child.Field == found.Column.Field })
		if !lancefile.IsLeaf(t) {
			parent, step = new(*t), 0
			parent.Children = []*array.Type{found.Column}
		}
		return &FieldColumn{
			Column: parent,
			Field:  found.Field,
			InList: found.InList || t.Kind != array.Struct,
			steps:  append([]int{step}, found.steps...),
		}
	}
	return nil
}

// Path names a member of a struct as a key does, such as "a.b".
func (f *FieldColumn) Path() string {
	t := f.Column
	path := t.Name()
	for _, step := range f.steps {
		t = t.Children[step]
		path += "." + t.Name()
	}
	return path
}

// Values returns the field's part of some rows of the column.
func (f *FieldColumn) Values(rows *array.Array) *array.Array {
	for _, step := range f.steps {
		rows = rows.Items[step]
	}
	return rows
}

func storedFields(file *pb.DataFile) map[int32]int {
	stored := map[int32]int{}
	for i, id := range file.Fields {
		if id >= 0 && i < len(file.ColumnIndices) && file.ColumnIndices[i] >= 0 {
			stored[id] = int(file.ColumnIndices[i])
		}
	}
	return stored
}

// HasData reports whether a fragment's files give a physical column to any field of a column.
// That field need not be a leaf: a blob is stored under the id of its parent.
func HasData(fragment *pb.DataFragment, column *array.Type) bool {
	return slices.ContainsFunc(fragment.Files, func(file *pb.DataFile) bool { return FileHasData(file, column) })
}

// FileHasData is HasData for one file.
func FileHasData(file *pb.DataFile, column *array.Type) bool {
	if column.Field == nil {
		return false
	}
	for i, id := range file.Fields {
		if id == column.Field.Id && id >= 0 && i < len(file.ColumnIndices) && file.ColumnIndices[i] >= 0 {
			return true
		}
	}
	return slices.ContainsFunc(column.Children, func(child *array.Type) bool { return FileHasData(file, child) })
}

// CheckReadable refuses, from the manifest alone, columns of a fragment that cannot be read.
func CheckReadable(fragment *pb.DataFragment, columns ...*array.Type) error {
	if len(fragment.Overlays) > 0 {
		return errs.Unsupported("fragment %d has overlays, which are not supported", fragment.Id)
	}
	for _, file := range fragment.Files {
		if _, err := lancefile.VersionOf(file.FileMajorVersion, file.FileMinorVersion); err != nil {
			return errs.At(err, "fragment %d", fragment.Id)
		}
		for _, column := range columns {
			if err := lancefile.CheckType(column, lancefile.Newest); err != nil {
				return errs.At(err, "fragment %d", fragment.Id)
			}
		}
	}
	return nil
}

// FragmentReader reads physical rows, deleted ones too. It belongs to one goroutine.
type FragmentReader struct {
	// Sources has an entry for each column.
	Sources []lancefile.Source
	// ColumnBytes has what each takes in the files.
	ColumnBytes []int64

	columns []*array.Type
	rows    int64
	files   []io.Closer
}

// OpenFragment opens some columns of a fragment, which need not be in the snapshot yet.
// A column or a member without data reads as nulls.
func (s *Snapshot) OpenFragment(
	ctx context.Context, fragment *pb.DataFragment, columns ...*array.Type,
) (*FragmentReader, error) {
	if err := CheckReadable(fragment, columns...); err != nil {
		return nil, errs.At(err, "%s", s)
	}
	r := &FragmentReader{ColumnBytes: make([]int64, len(columns)), columns: columns, rows: int64(fragment.PhysicalRows)}
	joined := make([]joinedColumn, len(columns))
	for _, file := range fragment.Files {
		if err := r.openFile(ctx, s, file, joined); err != nil {
			return nil, errors.Join(err, r.Close())
		}
	}
	var all []*lancefile.Column
	for i, t := range columns {
		all = append(all, joined[i].parts...)
		if parts := joined[i].parts; len(parts) == 1 && parts[0].Type == t {
			r.Sources = append(r.Sources, parts[0])
			continue
		}
		r.Sources = append(r.Sources, &joined[i])
		if len(joined[i].parts) > 1 && hasList(t) {
			var err error
			if joined[i].deleted, err = s.Deletions(ctx, fragment); err != nil {
				return nil, errors.Join(err, r.Close())
			}
		}
	}
	for _, column := range all {
		column.Fragment = uint32(fragment.Id)
	}
	lancefile.Together(all)
	if err := r.digestBlobs(ctx, s, fragment); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *FragmentReader) openFile(ctx context.Context, s *Snapshot, entry *pb.DataFile, joined []joinedColumn) error {
	stored := storedFields(entry)
	var file *lancefile.File
	for i, t := range r.columns {
		part := lancefile.Project(t, stored)
		if part == nil {
			continue
		}
		if file == nil {
			path, err := s.DataPath(entry)
			if err != nil {
				return err
			}
			var closer io.Closer
			if file, closer, err = lancefile.OpenAt(ctx, s.Store, path); err != nil {
				return err
			}
			r.files = append(r.files, closer)
			if file.Rows != r.rows {
				return errs.Corrupt("%s has %d rows, but its fragment has %d", path, file.Rows, r.rows)
			}
		}
		column, err := file.OpenStored(ctx, part, stored)
		if err != nil {
			return err
		}
		joined[i].parts = append(joined[i].parts, column)
		joined[i].rows = append(joined[i].rows, array.New(part))
		r.ColumnBytes[i] += column.StoredSize()
	}
	return nil
}

// Scanner reads from one row up to another, in batches of about that many bytes.
func (r *FragmentReader) Scanner(first, end int64, bytes int) *lancefile.Scanner {
	return lancefile.NewScanner(r.Sources, r.columns, first, end, bytes)
}

// storedBytes is about what some number of rows take in the files.
func (r *FragmentReader) storedBytes(rows int64) int64 {
	var bytes int64
	for _, ofColumn := range r.ColumnBytes {
		bytes += ofColumn
	}
	return int64(float64(bytes) * float64(rows) / float64(max(r.rows, 1)))
}

// Close closes the data files.
func (r *FragmentReader) Close() (err error) {
	for _, file := range r.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
