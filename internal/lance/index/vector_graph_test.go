package index

import "testing"

func TestGraphHeaderKeepsAllButTheChangedValues(t *testing.T) {
	const old = `{"entry_point":17,"params":{"m":20,"entry_point":17},"level_offsets":[0,90,93],"added":1.0}`
	const want = `{"entry_point":3,"params":{"m":20,"entry_point":17},"level_offsets":[0,8,8],"added":1.0}`
	h := graphHeader{text: old}
	if got, err := h.rewritten(3, []int64{0, 8, 8}); got != want || err != nil {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}
