package txn

import (
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/testkit"
)

func storedRecord(parts ...string) *pb.Transaction {
	record := new(pb.Transaction)
	testkit.Check(proto.Unmarshal(testkit.Must(os.ReadFile(testkit.Data(parts...))), record))
	return record
}

func TestActionsOfFormat1Open(t *testing.T) {
	record := storedRecord("formats", "move_v1", "_transactions", "24-1ffef3d4-0453-49f5-adcf-12f90131aa0e.txn")
	if operation := testkit.Must(decodeActions(record)); len(Actions[*pb.AddFragment](operation)) == 0 {
		t.Errorf("got %v", operation)
	}
}

func TestActionsOfFormat2GetTheirLineageBack(t *testing.T) {
	record := storedRecord("formats", "actions_v2.txn")
	stored, operation := record.TransactionProperties[ActionsProperty], testkit.Must(ActionsOf(record, nil))
	var recorded []*pb.DataFragment
	for _, group := range record.GetRewrite().Groups {
		recorded = append(recorded, group.NewFragments...)
	}
	added := Actions[*pb.AddFragment](operation)
	same := func(action *pb.AddFragment, fragment *pb.DataFragment) bool {
		return !slices.ContainsFunc(rowids.Kinds[:], func(kind rowids.Kind) bool {
			want := kind.Inline(fragment)
			return len(want) == 0 || !slices.Equal(kind.Inline(lineageOf(action)), want)
		})
	}
	if !strings.HasPrefix(stored, "2:") || len(added) < 2 || !slices.EqualFunc(added, recorded, same) {
		t.Errorf("%.20s gives %v, want the lineage of %v", stored, added, recorded)
	}
	if again := testkit.Must(encodeActions(record, operation)); again != stored {
		t.Errorf("they are stored as %s, want %s", again, stored)
	}
	recorded[0].RowIds = nil
	_, err := ActionsOf(record, nil)
	testkit.WantError(t, err, errs.ErrCorrupt, "_rowid")
}

func FuzzActionsProperty(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile(testkit.Data("formats", "actions_v2.txn"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		record := new(pb.Transaction)
		if proto.Unmarshal(data, record) != nil {
			return
		}
		operation, err := decodeActions(record)
		if operation == nil || err != nil {
			return
		}
		record.TransactionProperties[ActionsProperty] = testkit.Must(encodeActions(record, operation))
		if again := testkit.Must(decodeActions(record)); !proto.Equal(again, operation) {
			t.Fatal("the actions do not survive encoding")
		}
	})
}
