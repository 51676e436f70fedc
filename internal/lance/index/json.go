package index

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
)

// A JSON index is one of another type over the values at a path. Its files are those of that type.
var jsonType = &Type{
	Name:             "JSON",
	details:          "JsonIndexDetails",
	newestVersion:    1,
	unwrap:           unwrapJSON,
	holdsAddresses:   fromVersion(1),
	needsAddressFlag: fromVersion(1),
}

func unwrapJSON(stored []byte) (url string, version int32, err error) {
	var details pb.JsonDetails
	if err := proto.Unmarshal(stored, &details); err != nil {
		return "", 0, err
	}
	return details.TargetDetails.GetTypeUrl(), innerVersion(stored), nil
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
			return int32(min(version, math.MaxInt32))
		}
		details = details[size:]
	}
	return 0
}
