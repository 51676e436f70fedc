package index

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rowremap/remap/internal/lance/pb"
)

func entryOfType(name string, version int32, details []byte) *pb.IndexMetadata {
	return &pb.IndexMetadata{
		IndexDetails: &pb.Any{TypeUrl: "/lance.table." + name + "IndexDetails", Value: details},
		IndexVersion: &version,
	}
}

func jsonDetails(inner string, version uint64) []byte {
	target := protowire.AppendString([]byte{1<<3 | 2}, "/lance.table."+inner+"IndexDetails")
	details := protowire.AppendBytes([]byte{2<<3 | 2}, target)
	return protowire.AppendVarint(append(details, 4<<3), version)
}

func TestWhichVersionsHoldRowIDs(t *testing.T) {
	for name, c := range map[string]struct {
		entry           *pb.IndexMetadata
		rowIDs, flagged bool
	}{
		"BTREE 0":             {entryOfType("BTree", 0, nil), true, false},
		"BTREE 1":             {entryOfType("BTree", 1, nil), false, false},
		"BITMAP 0":            {entryOfType("Bitmap", 0, nil), true, false},
		"BITMAP 1":            {entryOfType("Bitmap", 1, nil), false, true},
		"LABEL_LIST 1":        {entryOfType("LabelList", 1, nil), true, false},
		"LABEL_LIST 2":        {entryOfType("LabelList", 2, nil), false, true},
		"NGRAM 1":             {entryOfType("NGram", 1, nil), false, true},
		"ZONEMAP 0":           {entryOfType("ZoneMap", 0, nil), false, false},
		"INVERTED 3":          {entryOfType("Inverted", 3, nil), true, false},
		"JSON 0 over BITMAP":  {entryOfType("Json", 0, jsonDetails("Bitmap", 0)), true, false},
		"JSON 1 over BITMAP":  {entryOfType("Json", 1, jsonDetails("Bitmap", 1)), false, true},
		"JSON 0 over ZONEMAP": {entryOfType("Json", 0, jsonDetails("ZoneMap", 0)), false, false},
	} {
		if HoldsRowIDs(c.entry) != c.rowIDs || NeedsAddressFlag(c.entry) != c.flagged {
			t.Errorf("%s: row ids %v, flagged %v", name, HoldsRowIDs(c.entry), NeedsAddressFlag(c.entry))
		}
	}
}

func TestAnUnknownInnerVersionIsNamed(t *testing.T) {
	unknown := Identify(entryOfType("Json", 1, jsonDetails("Bitmap", 2))).Unknown
	if !strings.Contains(unknown, "BITMAP in index version 2") {
		t.Errorf("got %q", unknown)
	}
}

func FuzzJSONIndexDetails(f *testing.F) {
	f.Add(jsonDetails("Bitmap", 1))
	f.Fuzz(func(t *testing.T, details []byte) {
		id := Identify(entryOfType("Json", 1, details))
		if id.Unknown == "" && id.Inner == nil || innerVersion(details) < 0 {
			t.Errorf("%x gives %+v in version %d", details, id, innerVersion(details))
		}
	})
}
