package index

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/lance/pb"
)

// Identity is what a segment's entry in the manifest says of its type.
type Identity struct {
	// Type is never nil. One that is not known has only a name.
	Type *Type
	// Inner is the type that Type wraps, or nil.
	Inner *Type
	// Unknown says why the type or its version is not known. It is empty if they are.
	Unknown string
}

// Identify finds a segment's type without any I/O.
func Identify(entry *pb.IndexMetadata) Identity {
	outer, unknown := typeAt(entry.IndexDetails.GetTypeUrl(), entry.GetIndexVersion())
	if outer.unwrap == nil || unknown != "" {
		return Identity{Type: outer, Unknown: unknown}
	}
	url, version, err := outer.unwrap(entry.IndexDetails.GetValue())
	if err != nil {
		return Identity{Type: outer, Unknown: "its details are damaged"}
	}
	inner, unknown := typeAt(url, version)
	return Identity{Type: outer, Inner: inner, Unknown: unknown}
}

// TypeOf is Identify for the type alone.
func TypeOf(entry *pb.IndexMetadata) *Type { return Identify(entry).Type }

func typeAt(url string, version int32) (t *Type, unknown string) {
	details := url[strings.LastIndexAny(url, "./")+1:]
	t, known := typeWithDetails(details)
	if details == "" {
		return t, "it does not record its type, which early releases of Lance left out; rebuild it"
	}
	if t.refusal != nil && t.refusal(version) != "" {
		return t, t.refusal(version)
	}
	if !known || version > t.newestVersion {
		return t, fmt.Sprintf("its type %s in index version %d is unknown", t, version)
	}
	return t, ""
}

func typeWithDetails(details string) (t *Type, known bool) {
	for _, t := range types {
		if strings.EqualFold(t.details, details) {
			return t, true
		}
	}
	return &Type{Name: cmp.Or(details, "unknown")}, false
}

// HoldsRowIDs reports whether a segment of a table with stable row ids is known to store those, and not addresses.
func HoldsRowIDs(entry *pb.IndexMetadata) bool {
	id := Identify(entry)
	version := entry.GetIndexVersion()
	if id.Unknown != "" || id.Type.holdsAddresses.has(version) {
		return false
	}
	// An early wrapper holds addresses if its inner type always did.
	return id.Inner == nil || !id.Inner.holdsAddresses.has(version)
}

// NeedsAddressFlag reports whether a table with stable row ids must have writer bit 18 once
// it has this segment, since a writer before Lance 15 would take its addresses for row ids.
//
// Lance 15 also sets the bit for address segments that Lance 14 writes. Doing so would shut out a
// writer that could use the table before.
func NeedsAddressFlag(entry *pb.IndexMetadata) bool {
	return TypeOf(entry).needsAddressFlag.has(entry.GetIndexVersion())
}

// DroppedByOldWriters reports whether a writer before Lance 13 would drop a segment without a word.
func DroppedByOldWriters(entry *pb.IndexMetadata) bool {
	return TypeOf(entry).droppedByOldWriters.has(entry.GetIndexVersion())
}

// DeferredWarnings returns the DeferredWarning of each type that some segment has, in the order of the list of types.
func DeferredWarnings(entries []*pb.IndexMetadata) []string {
	var warnings []string
	for _, t := range types {
		hasType := func(entry *pb.IndexMetadata) bool { return TypeOf(entry) == t }
		if t.DeferredWarning != "" && slices.ContainsFunc(entries, hasType) {
			warnings = append(warnings, t.DeferredWarning)
		}
	}
	return warnings
}

// Layout is what only a segment's files tell. Most types leave it empty.
type Layout struct {
	// Variant, if set, names the segment more closely than its type does.
	Variant string
	// Untranslatable, if set, says why readers cannot translate this segment although they can its type.
	Untranslatable string
	// NeedsEveryRow says that searches suffer if a reader drops any entry.
	NeedsEveryRow bool
}

const oldLayout = "readers cannot translate its old file layout"

// NeedsInspection reports whether Inspect has anything to say of a type's segments.
func (t *Type) NeedsInspection() bool { return t.inspect != nil }

// Inspect reads a segment's layout, if its type NeedsInspection. The segment's Files need not be listed.
func Inspect(ctx context.Context, s *Segment) (Layout, error) { return s.Type.inspect(ctx, s) }
