package lancefile

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// settingPrefix starts the keys of field metadata that choose an encoding.
const settingPrefix = "lance-encoding:"

func isPacked(t *array.Type) bool {
	truthy := func(key string) bool {
		return slices.Contains([]string{"1", "true", "on", "yes", "y"}, strings.ToLower(t.Setting(key)))
	}
	return t.Kind == array.Struct && (truthy("packed") || truthy(settingPrefix+"packed"))
}

func isBlob(t *array.Type) bool { return IsBlobField(t.Field) }

// IsBlobField reports whether a field is marked as a blob in any way.
func IsBlobField(field *pb.Field) bool {
	_, hinted := field.GetMetadata()[settingPrefix+"blob"]
	extension := string(field.GetMetadata()["ARROW:extension:name"])
	return hinted || field.GetLogicalType() == "blob" || strings.HasPrefix(extension, "lance.blob")
}

// HasBlobs reports whether a column is a blob, or has one at any depth.
func HasBlobs(t *array.Type) bool { return isBlob(t) || slices.ContainsFunc(t.Children, HasBlobs) }

func isList(t *array.Type) bool { return t.Kind == array.List }

// IsLeaf reports whether a field's values lie in one column, whatever is below it.
func IsLeaf(t *array.Type) bool {
	return len(t.Children) == 0 || t.Children[0].Field == nil || isPacked(t)
}

// StoredFields returns the fields that have a column in a file of these columns, in order.
func StoredFields(version Version, columns ...*array.Type) (ids []int32) {
	for _, t := range columns {
		if version.ShapesHaveColumns() || IsLeaf(t) {
			ids = append(ids, t.Field.Id)
		}
		if !IsLeaf(t) {
			ids = append(ids, StoredFields(version, t.Children...)...)
		}
	}
	return ids
}

func storedColumns(version Version, columns []*array.Type) map[int32]int {
	stored := map[int32]int{}
	for at, id := range StoredFields(version, columns...) {
		stored[id] = at
	}
	return stored
}

// Project returns the part of a column that has data among the stored fields: t
// itself if that is all of it, and nil if none.
func Project(t *array.Type, stored map[int32]int) *array.Type {
	if IsLeaf(t) {
		if _, ok := stored[t.Field.Id]; ok {
			return t
		}
		return nil
	}
	part := *t
	part.Children = nil
	for _, child := range t.Children {
		if projected := Project(child, stored); projected != nil {
			part.Children = append(part.Children, projected)
		}
	}
	if part.Children == nil {
		return nil
	} else if slices.Equal(part.Children, t.Children) {
		return t
	}
	return &part
}

// CheckType refuses a column that cannot be read from, or written to, a file of that version.
func CheckType(t *array.Type, version Version) error {
	return errs.At(checkType(t, version, false), "column %q", t.Name())
}

func checkType(t *array.Type, version Version, inList bool) error {
	switch {
	case isBlob(t) && t.Blobs == array.NoBlobs && isKnownBlob(t):
		return errs.Unsupported("blob columns can be moved, but their values cannot be used")
	case isBlob(t) && t.Blobs == array.NoBlobs:
		return errs.Unsupported("blob columns of this type are not supported")
	case !version.hasMapsAndStructVectors() && (t.Is(arrow.MAP) || t.Kind == array.FixedList && !IsLeaf(t)):
		return errs.Unsupported("file format %s has no maps and no fixed-size lists of structs", version)
	case t.Kind == array.FixedList && !IsLeaf(t) && inList:
		return errs.Unsupported("a fixed-size list of structs within a list is not supported")
	case t.Kind == array.FixedList && IsLeaf(t) && plainSize(t) == 0 && !innermost(t).Is(arrow.BOOL):
		return errs.Unsupported("a fixed-size list of %s is not supported", innermost(t).Arrow)
	case isPacked(t) && !packable(t, version):
		return errs.Unsupported("a packed struct with these members is not supported in file format %s", version)
	}
	for _, child := range t.Children {
		if err := checkType(child, version, inList || t.Kind == array.List); err != nil {
			return err
		}
	}
	return nil
}

func packable(t *array.Type, version Version) bool {
	return len(t.Children) > 0 && !slices.ContainsFunc(t.Children, func(member *array.Type) bool {
		if plainSize(member) > 0 {
			return false
		}
		isBytes := member.Kind == array.Variable && member.Key == nil
		variable := isBytes || member.Kind == array.Struct && packable(member, version)
		return !variable || !version.packsVariableMembers()
	})
}

// innermost returns the items of a vector, which may be nested, or else t.
func innermost(t *array.Type) *array.Type {
	for t.Kind == array.FixedList {
		t = t.Children[0]
	}
	return t
}

// plainSize is the bytes of a row whose parts are all of fixed size and whole bytes, and else 0.
func plainSize(t *array.Type) (size int) {
	switch {
	case t.Key != nil || t.Is(arrow.BOOL):
	case t.Kind == array.Fixed:
		size = t.Width
	case t.Kind == array.FixedList:
		size = t.Width * plainSize(t.Children[0])
	case t.Kind == array.Struct:
		for _, member := range t.Children {
			if plainSize(member) == 0 {
				return 0
			}
			size += plainSize(member)
		}
	}
	return size
}

// storedBits is the width of a Fixed type's values in a file.
func storedBits(t *array.Type) int {
	if t.Is(arrow.BOOL) {
		return 1
	}
	return 8 * t.Width
}
