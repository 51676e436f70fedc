package pick

import (
	"slices"
	"testing"
)

func TestASortMovesWhatStockCompactionWouldTakeOutOfOrder(t *testing.T) {
	options := Options{
		Goal: ByKey, Sort: true, KeysKnown: true,
		TargetRows: 1000, StockRows: 1000, TargetBytes: 2000, StockBytes: 1500,
	}
	full := func(keys string) Fragment {
		return Fragment{Rows: 17, Bytes: 1700, Files: 1, Cluster: "earlier", Keys: keysOf([]byte(keys))}
	}
	shrunk := func(keys string) Fragment {
		f := full(keys)
		f.Deleted = 1
		return f
	}
	small := func(keys string) Fragment {
		f := full(keys)
		f.Rows, f.Bytes = 12, 1200
		return f
	}
	pinned := func(f Fragment) Fragment {
		f.Pins = 1
		return f
	}
	for name, c := range map[string]struct {
		fragments []Fragment
		moves     []uint32
	}{
		"no deleted rows":           {[]Fragment{full("cd"), full("ab")}, nil},
		"neighbours by key":         {[]Fragment{shrunk("ab"), shrunk("cd")}, nil},
		"in falling order":          {[]Fragment{shrunk("cd"), shrunk("ab")}, []uint32{0, 1}},
		"around another":            {[]Fragment{shrunk("ab"), shrunk("ef"), full("cd")}, []uint32{1}},
		"after a small one":         {[]Fragment{small("cd"), shrunk("ab")}, []uint32{0, 1}},
		"before a job's small one":  {[]Fragment{shrunk("cd"), small("ab")}, nil},
		"with more of a tied key":   {[]Fragment{shrunk("aa"), shrunk("ab"), full("aa")}, nil},
		"around one of another pin": {[]Fragment{shrunk("ab"), shrunk("ef"), pinned(full("cd"))}, nil},
		"on both sides of a pin":    {[]Fragment{shrunk("ab"), pinned(shrunk("cd"))}, []uint32{1}},
	} {
		t.Run(name, func(t *testing.T) {
			for i := range c.fragments {
				c.fragments[i].ID = uint32(i)
			}
			choice, err := Choose(c.fragments, options)
			if err != nil {
				t.Fatal(err)
			}
			var moves []uint32
			for _, g := range choice.Groups {
				moves = append(moves, g.Sources...)
			}
			if !slices.Equal(moves, c.moves) {
				t.Errorf("fragments %v move, want %v", moves, c.moves)
			}
		})
	}
}
