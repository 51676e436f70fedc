package rowids

import (
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// Kind is one of a fragment's three sequences. Its value is the field id under which
// a data file holds the sequence, if the manifest does not.
type Kind int32

// The kinds.
const (
	RowID     Kind = -3
	CreatedAt Kind = -4
	UpdatedAt Kind = -5
)

// Kinds lists them in the order of their columns.
var Kinds = [...]Kind{RowID, CreatedAt, UpdatedAt}

// IsField reports whether a field id is that of a sequence.
func IsField(id int32) bool { return slices.Contains(Kinds[:], Kind(id)) }

// String is the name of the sequence's column.
func (k Kind) String() string {
	switch k {
	case RowID:
		return "_rowid"
	case CreatedAt:
		return "_row_created_at_version"
	default:
		return "_row_last_updated_at_version"
	}
}

// Inline returns the sequence as the manifest holds it, which is empty if it does not.
func (k Kind) Inline(fragment *pb.DataFragment) []byte {
	switch k {
	case RowID:
		return fragment.GetInlineRowIds()
	case CreatedAt:
		return fragment.GetInlineCreatedAtVersions()
	default:
		return fragment.GetInlineLastUpdatedAtVersions()
	}
}

// Spilled reports whether the sequence lies in one of the fragment's data files.
func (k Kind) Spilled(fragment *pb.DataFragment) bool {
	switch k {
	case RowID:
		return fragment.GetColumnRowIds() != nil
	case CreatedAt:
		return fragment.GetColumnCreatedAtVersions() != nil
	default:
		return fragment.GetColumnLastUpdatedAtVersions() != nil
	}
}

// AnySpilled reports whether a fragment has a sequence in a data file.
func AnySpilled(fragment *pb.DataFragment) bool {
	return slices.ContainsFunc(Kinds[:], func(kind Kind) bool { return kind.Spilled(fragment) })
}

// SetInline puts an encoded sequence into the manifest.
func (k Kind) SetInline(fragment *pb.DataFragment, encoded []byte) {
	switch k {
	case RowID:
		fragment.RowIds = &pb.DataFragment_InlineRowIds{InlineRowIds: encoded}
	case CreatedAt:
		fragment.CreatedVersions = &pb.DataFragment_InlineCreatedAtVersions{InlineCreatedAtVersions: encoded}
	default:
		fragment.UpdatedVersions = &pb.DataFragment_InlineLastUpdatedAtVersions{InlineLastUpdatedAtVersions: encoded}
	}
}

// SetSpilled marks the sequence as lying in a data file, which the caller adds to the fragment.
func (k Kind) SetSpilled(fragment *pb.DataFragment) {
	switch k {
	case RowID:
		fragment.RowIds = &pb.DataFragment_ColumnRowIds{ColumnRowIds: &pb.Empty{}}
	case CreatedAt:
		fragment.CreatedVersions = &pb.DataFragment_ColumnCreatedAtVersions{ColumnCreatedAtVersions: &pb.Empty{}}
	default:
		fragment.UpdatedVersions = &pb.DataFragment_ColumnLastUpdatedAtVersions{
			ColumnLastUpdatedAtVersions: &pb.Empty{},
		}
	}
}

// Step is that of the sequence's runs: ids count up, and versions repeat.
func (k Kind) Step() uint32 {
	if k == RowID {
		return 1
	}
	return 0
}

// Parse reads the sequence from the manifest.
func (k Kind) Parse(fragment *pb.DataFragment) (Sequence, error) {
	if k.Spilled(fragment) {
		return nil, errs.Unsupported("fragment %d keeps %s in a data file (flag bit 11), not in the manifest",
			fragment.Id, k)
	}
	if k == RowID {
		return IDs(fragment)
	}
	return ParseVersions(k.Inline(fragment), fragment.PhysicalRows)
}

// Encode returns a sequence as the manifest holds it.
func (k Kind) Encode(values Sequence) ([]byte, error) {
	if k == RowID {
		return EncodeIDs(values)
	}
	return EncodeVersions(values)
}
