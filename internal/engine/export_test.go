package engine

import "testing"

// KeepNoResults has a process read a result again each time that it is needed, until the test ends.
func KeepNoResults(t *testing.T) {
	most, short := mostKeptBytes, shortBytes
	mostKeptBytes, shortBytes = 0, 0
	t.Cleanup(func() { mostKeptBytes, shortBytes = most, short })
}
