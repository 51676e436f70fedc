package table_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestCheckKeptFindsTheBlobsThatARewriteLeftOut(t *testing.T) {
	root := testkit.Data("tables", "lost_blobs15.lance")
	before := testkit.Must(table.Open(t.Context(), store.Local{}, root, 1))
	after := testkit.Must(table.Open(t.Context(), store.Local{}, root, 2))
	sources := before.Manifest.Fragments

	err := before.CheckKept(t.Context(), sources, after.Manifest.Fragments)
	testkit.WantError(t, err, errs.ErrCorrupt, `field 1 ("image")`, after.Manifest.Fragments[0].Files[0].Path)
	testkit.Check(before.CheckKept(t.Context(), sources, sources))

	// The footer decides: a manifest entry cannot claim a column that the file lacks.
	claiming := proto.CloneOf(after.Manifest.Fragments[0])
	claiming.Files[0].Fields, claiming.Files[0].ColumnIndices = []int32{0, 1}, []int32{0, 1}
	err = before.CheckKept(t.Context(), sources, []*pb.DataFragment{claiming})
	testkit.WantError(t, err, errs.ErrCorrupt, "puts field 1 in column 1, but the file has 1")
}

func TestCheckCopiedRefusesAColumnThatIsStoredUnderItsParent(t *testing.T) {
	s := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.Data("tables", "lost_blobs15.lance"), 1))
	footer := testkit.Must(s.ReadFooter(t.Context(), s.Manifest.Fragments[0].Files[0]))
	columns := testkit.Must(s.Columns())
	for _, copied := range [][]*array.Type{columns, columns[:1]} {
		err := s.NewCopyCheck(copied).CheckCopied(footer)
		testkit.WantError(t, err, errs.ErrUnsupported, footer.Path, `column 1 stores field 1 ("image")`)
	}
}
