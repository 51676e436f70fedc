package table

import (
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestRowIDsAreThoseThatLanceScans(t *testing.T) {
	s := testkit.Must(Open(t.Context(), store.Local{}, testkit.Data("tables", "stable13.lance"), 0))
	rows := testkit.Data("tables", "stable13.rows.parquet")
	ids := map[uint64]uint64{}
	for _, fragment := range s.Manifest.Fragments {
		for offset, id := range testkit.Must(s.RowIDs(t.Context(), fragment)).All() {
			ids[fragment.Id<<32|uint64(offset)] = id
		}
	}
	want := testkit.Column(t, rows, "_rowid")
	for i, address := range testkit.Column(t, rows, "_rowaddr") {
		if ids[address] != want[i] {
			t.Fatalf("address %#x has id %d, want %d", address, ids[address], want[i])
		}
	}
}

func TestMisplacedLineageIsNamed(t *testing.T) {
	s := testkit.Must(Open(t.Context(), store.Local{}, testkit.Data("tables", "stable13.lance"), 0))
	source := s.Manifest.Fragments[0]
	carrier := func(columns ...int32) *pb.DataFile {
		return &pb.DataFile{Path: source.Files[0].Path, Fields: []int32{int32(rowids.RowID)}, ColumnIndices: columns}
	}
	for want, fragment := range map[string]*pb.DataFragment{
		"none of its files has it": {PhysicalRows: source.PhysicalRows, Files: source.Files},
		"in both":                  {PhysicalRows: source.PhysicalRows, Files: []*pb.DataFile{carrier(0), carrier(0)}},
		"no column":                {PhysicalRows: source.PhysicalRows, Files: []*pb.DataFile{carrier()}},
		"but its fragment has 1":   {PhysicalRows: 1, Files: []*pb.DataFile{carrier(0)}},
		source.Files[0].Path:       {PhysicalRows: source.PhysicalRows, Files: []*pb.DataFile{carrier(999)}},
	} {
		rowids.RowID.SetSpilled(fragment)
		_, err := s.RowIDs(t.Context(), fragment)
		testkit.WantError(t, err, errs.ErrCorrupt, want)
	}
}
