package fst

import (
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/testkit"
)

// trie stores sorted keys without sharing anything, with the values at their ends.
func trie(values map[string]uint32) []byte {
	data := le.AppendUint64(le.AppendUint64(nil, version), 0)
	var write func(keys []string, depth int) int
	write = func(keys []string, depth int) int {
		var n node
		if len(keys) > 0 && len(keys[0]) == depth {
			n = node{final: true, output: uint64(values[keys[0]])}
			keys = keys[1:]
		}
		for len(keys) > 0 {
			end := 1
			for end < len(keys) && keys[end][depth] == keys[0][depth] {
				end++
			}
			n.edges = append(n.edges, edge{input: keys[0][depth], target: write(keys[:end], depth+1)})
			keys = keys[end:]
		}
		data = appendNode(data, n)
		return len(data) - 1
	}
	root := write(slices.Sorted(maps.Keys(values)), 0)
	return seal(data, len(values), root)
}

func entries(data []byte) map[string]uint32 {
	found := map[string]uint32{}
	var walk func(address int, key []byte, sum uint64)
	walk = func(address int, key []byte, sum uint64) {
		n, _ := readNode(data, address, new([]edge))
		if n.final {
			found[string(key)] = uint32(sum + n.output)
		}
		for _, e := range n.edges {
			walk(e.target, append(key, e.input), sum+e.output)
		}
	}
	walk(int(le.Uint64(data[len(data)-12:])), nil, 0)
	return found
}

func TestRenumber(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, alphabet := range []int{2, 26, 33, 64, 256} {
		for _, dropped := range []float64{0, 0.5, 0.999, 1} {
			old := map[string]uint32{"": 0}
			for range 3000 {
				key := make([]byte, 1+random.IntN(6))
				for i := range key {
					key[i] = byte('a' + random.IntN(alphabet))
				}
				if _, has := old[string(key)+"ing"]; !has {
					old[string(key)+"ing"] = uint32(len(old))
				}
			}
			values, next := make([]uint32, len(old)), uint32(0)
			for i := range values {
				values[i] = Drop
				if random.Float64() >= dropped {
					values[i] = next
					next++
				}
			}
			want, keyBytes := map[string]uint32{}, 0
			for key, value := range old {
				if values[value] != Drop {
					want[key] = values[value]
					keyBytes += len(key)
				}
			}
			unshared := trie(old)
			got := testkit.Must(Renumber(unshared, values))
			same := maps.Equal(entries(got.Data), want) && got.Keys == len(want) && got.KeyBytes == keyBytes
			if !same || len(got.Data) > len(unshared)*9/10 {
				t.Errorf("alphabet %d, %v dropped: %d keys in %d bytes, want %d in well under %d",
					alphabet, dropped, got.Keys, len(got.Data), len(want), len(unshared))
			}
		}
	}
}

func TestEmptyIsADictionaryWhoseKeysWereAllDropped(t *testing.T) {
	want := testkit.Must(Renumber(trie(map[string]uint32{"a": 0, "bc": 1}), []uint32{Drop, Drop}))
	if got := Empty(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRenumberRefuses(t *testing.T) {
	damaged := trie(map[string]uint32{"a": 0, "b": 1})
	damaged[headerSize]++
	for phrase, data := range map[string][]byte{
		"checksum":         damaged,
		"only 3 bytes":     {1, 2, 3},
		"number 1 twice":   trie(map[string]uint32{"a": 1, "b": 1}),
		"a token for each": trie(map[string]uint32{"a": 1}),
	} {
		_, err := Renumber(data, []uint32{0, 1})
		testkit.WantError(t, err, errs.ErrCorrupt, phrase)
	}
}

func FuzzRenumber(f *testing.F) {
	seed := trie(map[string]uint32{"": 3, "tea": 0, "team": 2, "\xffa": 1})
	f.Add(seed[:len(seed)-4])
	f.Fuzz(func(t *testing.T, data []byte) {
		data = le.AppendUint32(slices.Clone(data), checksum(data))
		got, err := Renumber(data, []uint32{0, 1, 2, 3})
		if errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported) {
			return
		}
		if err != nil {
			t.Fatal(err)
		}
		if !maps.Equal(entries(got.Data), entries(data)) {
			t.Error("the entries changed")
		}
	})
}
