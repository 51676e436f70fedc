package naming

import (
	"fmt"
	"testing"

	"github.com/google/uuid"
)

// These are in users' tables, so they must stay recognisable.
func TestNamesOfFormat1(t *testing.T) {
	for name, want := range map[string]Mark{
		"e3b0c442-98fc-8bb7-9766-0123456789ab":                   "0123456789ab",
		"7-e3b0c442-98fc-8bb7-9766-0123456789ab.txn":             "0123456789ab",
		"00112233445566778899aabb-0123abcd-2-0123456789ab.lance": "0123456789ab",
		"4-7-16406829232200869596.bin":                           "",
	} {
		if mark, ours := Read(name); !ours || mark != want {
			t.Errorf("%s gives %q, %v", name, mark, ours)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("content"), uint64(4), uint64(7))
	f.Fuzz(func(t *testing.T, content []byte, fragment, version uint64) {
		Read(string(content))
		stock := uuid.NewSHA1(uuid.Nil, content)
		mark := MarkOf(stock)
		id := DeletionID(fragment, version, content)
		for name, want := range map[string]bool{
			mark.IDOf(content).String():                          true,
			mark.DataFile("0123abcd", 1):                         true,
			fmt.Sprintf("%d-%d-%d.bin", fragment, version, id):   true,
			stock.String():                                       false,
			fmt.Sprintf("%d-%d-%d.bin", fragment, version, id+1): false,
		} {
			if _, ours := Read(name); ours != want {
				t.Fatalf("%s is ours: %v", name, ours)
			}
		}
	})
}
