package table

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

// New returns a table that has no version yet. It names its manifests as current Lance does.
func New(s store.Store, root string) *Table { return &Table{Store: s, Root: root, inverted: true} }

// NewFragment describes a fragment of one data file that we wrote.
func NewFragment(name string, bytes, rows int64, version lancefile.Version, columns []*array.Type) *pb.DataFragment {
	file := &pb.DataFile{
		Path:             name,
		Fields:           lancefile.StoredFields(version, columns...),
		FileMajorVersion: 2,
		FileMinorVersion: uint32(version),
		FileSizeBytes:    uint64(bytes),
	}
	for column := range file.Fields {
		file.ColumnIndices = append(file.ColumnIndices, int32(column))
	}
	return &pb.DataFragment{PhysicalRows: uint64(rows), Files: []*pb.DataFile{file}}
}
