package table

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rowremap/remap/internal/lance/pb"
)

// indexType is what Lance 13 to 15 do with a type of index.
type indexType struct {
	name          string
	newestVersion int32
	// translated says that readers take its addresses through a tagged history.
	translated bool
	// addressesFrom is the first index version that holds addresses even on a
	// table with stable row ids.
	addressesFrom int32
	// flaggedFrom is the first such version that Lance 14 does not know.
	flaggedFrom int32
	// inner is the name of the type that a JSON index wraps, and else empty.
	inner string
}

const never = 1 << 30

// indexTypes is keyed by the last name in the details' type URL, in lower case.
var indexTypes = map[string]indexType{
	"btreeindexdetails":       {TypeBTree, 1, true, 1, never, ""},
	"bitmapindexdetails":      {"BITMAP", 1, true, 1, 1, ""},
	"labellistindexdetails":   {"LABEL_LIST", 2, true, 2, 2, ""},
	"ngramindexdetails":       {"NGRAM", 1, true, 1, 1, ""},
	"zonemapindexdetails":     {"ZONEMAP", 1, true, 0, 1, ""},
	"bloomfilterindexdetails": {"BLOOMFILTER", 0, true, 0, never, ""},
	"invertedindexdetails":    {TypeInverted, 3, true, never, never, ""},
	"vectorindexdetails":      {TypeVector, 2, true, never, never, ""},
	"rtreeindexdetails":       {"RTREE", 1, true, 1, 1, ""},
	"jsonindexdetails":        {typeJSON, 1, false, 1, 1, ""},
	"fmindexdetails":          {"FM", 10, false, 0, never, ""},
	"minhashlshindexdetails":  {typeMinHash, 1, false, 0, 1, ""},
}

// typeOf also says why the type is unknown, if it is.
func typeOf(entry *pb.IndexMetadata) (kind indexType, unknown string) {
	kind, unknown = typeNamed(entry.IndexDetails.GetTypeUrl(), entry.GetIndexVersion())
	if kind.name != typeJSON || unknown != "" {
		return kind, unknown
	}
	var details pb.JsonDetails
	if err := decode(entry.IndexDetails.GetValue(), &details); err != nil {
		return kind, "its details are damaged"
	}
	inner, unknown := typeNamed(details.TargetDetails.GetTypeUrl(), innerVersion(entry.IndexDetails.GetValue()))
	// In version 0 a JSON index holds addresses only if its inner type always did.
	kind.inner, kind.addressesFrom = inner.name, min(kind.addressesFrom, inner.addressesFrom)
	return kind, unknown
}

func typeNamed(url string, version int32) (kind indexType, unknown string) {
	last := url[strings.LastIndexAny(url, "./")+1:]
	kind, known := indexTypes[strings.ToLower(last)]
	if !known {
		kind = indexType{name: cmp.Or(last, "unknown"), flaggedFrom: never}
	}
	switch {
	case last == "":
		return kind, "it does not record its type, which early releases of Lance left out; rebuild it"
	case last == "ListElementIndexDetails":
		return kind, "indexes on list elements are not supported"
	case kind.name == TypeVector && version == 3:
		return kind, "vector indexes of index version 3, such as IVF_HNSW_RQ, are not supported"
	case !known || version > kind.newestVersion:
		return kind, fmt.Sprintf("its type %s in index version %d is unknown", kind.name, version)
	}
	return kind, ""
}

// innerVersion reads target_index_version from the details of a JSON index. Before Lance 15 there is none.
func innerVersion(details []byte) int32 {
	const targetIndexVersion = 4
	for len(details) > 0 {
		number, kind, size := protowire.ConsumeField(details)
		if size < 0 {
			break
		}
		if number == targetIndexVersion && kind == protowire.VarintType {
			_, _, tagSize := protowire.ConsumeTag(details)
			version, _ := protowire.ConsumeVarint(details[tagSize:])
			return int32(min(version, never))
		}
		details = details[size:]
	}
	return 0
}

// IndexType names a segment's type from its metadata alone.
func IndexType(entry *pb.IndexMetadata) string {
	kind, _ := typeOf(entry)
	return kind.name
}

// HoldsRowIDs reports whether a segment of a table with stable row ids is known to store those, and not addresses.
func HoldsRowIDs(entry *pb.IndexMetadata) bool {
	kind, unknown := typeOf(entry)
	return unknown == "" && entry.GetIndexVersion() < kind.addressesFrom
}

// NeedsAddressIndexFlag reports whether a table with stable row ids must have writer bit 18 once
// it has this segment, since a writer before Lance 15 would take its addresses for row ids.
//
// Lance 15 also sets the bit for address segments that Lance 14 writes. Doing so would shut out a
// writer that could use the table before.
func NeedsAddressIndexFlag(entry *pb.IndexMetadata) bool {
	kind, _ := typeOf(entry)
	return entry.GetIndexVersion() >= kind.flaggedFrom
}
