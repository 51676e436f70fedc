package maintain

import (
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestWhatWaitedLosesItsTurnOnlyToANewKey(t *testing.T) {
	head := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.CopyTable(t, "tiny14"), 0))
	for _, wishes := range []Wishes{{TargetRows: 60}, {By: []string{"key"}}} {
		notes := &Notes{Fragments: map[uint32]FragmentNote{}, OnlyIndexesWait: true, MovesWaitBelow: 3}
		judge := Judge{Wishes: wishes, Notes: notes}
		testkit.Must(judge.Judge(t.Context(), head))
		stillWaits := len(wishes.By) == 0
		if notes.OnlyIndexesWait != stillWaits || (notes.MovesWaitBelow == 3) != stillWaits {
			t.Errorf("with %+v, the notes are %+v", wishes, notes)
		}
	}
}
