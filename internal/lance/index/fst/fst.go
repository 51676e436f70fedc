// Package fst renumbers the token dictionaries of full-text indexes. They are finite state
// transducers in format 3 of Rust's fst crate, which the Go libraries do not read.
//
//	u64 u64  version, type
//	         nodes, each after those that its edges lead to
//	u64 u64  number of keys, address of the root
//	u32      masked CRC-32C of all that comes before
//
// The value of a key is the sum of the outputs along its path.
package fst

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"slices"

	"github.com/rowremap/remap/internal/errs"
)

const (
	version    = 3
	headerSize = 16
	footerSize = 20

	// Drop stands in the place of a new value.
	Drop = math.MaxUint32
)

var le = binary.LittleEndian

func checksum(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)), 17) + 0xa282ead8
}

func seal(data []byte, keys, root int) []byte {
	data = le.AppendUint64(data, uint64(keys))
	data = le.AppendUint64(data, uint64(root))
	return le.AppendUint32(data, checksum(data))
}

// Map is a stored dictionary, and the number and total length of its keys.
type Map struct {
	Data           []byte
	Keys, KeyBytes int
}

// Empty returns the dictionary without keys.
func Empty() Map {
	header := le.AppendUint64(nil, version)
	header = le.AppendUint64(header, 0)
	data := appendNode(header, node{})
	return Map{Data: seal(data, 0, len(data)-1)}
}

// Renumber gives the key of each value v the value values[v], or leaves it out.
// The dictionary must have each value below len(values) once.
func Renumber(data []byte, values []uint32) (Map, error) {
	if len(data) < headerSize+footerSize {
		return Map{}, errs.Corrupt("the token dictionary has only %d bytes", len(data))
	}
	if found := le.Uint64(data); found != version {
		return Map{}, errs.Unsupported("token dictionaries of version %d are not supported", found)
	}
	if end := len(data) - 4; le.Uint32(data[end:]) != checksum(data[:end]) {
		return Map{}, errs.Corrupt("the token dictionary does not match its checksum")
	}
	nodes := data[:len(data)-footerSize]
	keys, root := le.Uint64(data[len(nodes):]), le.Uint64(data[len(nodes)+8:])
	if root >= uint64(len(nodes)) {
		return Map{}, errs.Corrupt("the root of the token dictionary lies outside it")
	}
	slots := 1 << min(bits.Len(uint(len(data))), 16)
	r := renumbering{old: nodes, values: values, seen: make([]bool, len(values)), known: make([]knownNode, slots)}
	r.Data = append(make([]byte, 0, len(data)+len(data)/16), data[:headerSize]...)
	top, _, err := r.copy(int(root), 0, 0)
	if err != nil {
		return Map{}, err
	}
	if keys != uint64(len(values)) || slices.Contains(r.seen, false) {
		return Map{}, errs.Corrupt("the token dictionary does not have a token for each of %d posting lists",
			len(values))
	}
	r.Data = seal(r.Data, r.Keys, top.target)
	return r.Map, nil
}

// longestKey bounds the depth of the walk.
const longestKey = 1 << 20

type renumbering struct {
	Map
	old    []byte
	values []uint32
	seen   []bool
	stack  []edge
	// known remembers written nodes by their hash, so that keys can share their endings.
	known []knownNode
}

type knownNode struct {
	hash    uint64
	address int
}

// copy writes what is left of a node and all below it. The edge to it has the least value there.
func (r *renumbering) copy(address int, sum uint64, depth int) (to edge, left bool, err error) {
	if depth > longestKey {
		return to, false, errs.Unsupported("a token is longer than the limit of %d bytes", longestKey)
	}
	start := len(r.stack)
	n, ok := readNode(r.old, address, &r.stack)
	if !ok || depth > 0 && !n.final && len(n.edges) == 0 {
		return to, false, errs.Corrupt("the token dictionary has no valid node at byte %d", address)
	}
	to.output = Drop
	if n.final {
		value := sum + n.output
		if value >= uint64(len(r.values)) || r.seen[value] {
			return to, false, errs.Corrupt("the token dictionary has the number %d twice, or no posting list has it",
				value)
		}
		r.seen[value] = true
		n.output = uint64(r.values[value])
		n.final = n.output != Drop
		if n.final {
			to.output = n.output
			r.Keys++
			r.KeyBytes += depth
		}
	}
	kept := n.edges[:0]
	for _, e := range n.edges {
		below, left, err := r.copy(e.target, sum+e.output, depth+1)
		if err != nil {
			return to, false, err
		}
		if left {
			below.input = e.input
			kept = append(kept, below)
			to.output = min(to.output, below.output)
		}
	}
	n.edges = kept
	left = to.output != Drop
	if depth == 0 {
		// No edge leads to the root, so it keeps the values whole.
		to.output = 0
	}
	if left || depth == 0 {
		to.target = r.write(n, to.output)
	}
	r.stack = r.stack[:start]
	return to, left, nil
}

// write takes least off the outputs of a node, and returns the address of it or of an equal one.
func (r *renumbering) write(n node, least uint64) int {
	if n.final {
		n.output -= least
	} else {
		n.output = 0
	}
	if n.final && n.output == 0 && len(n.edges) == 0 {
		return 0
	}
	hash := n.output
	for i := range n.edges {
		e := &n.edges[i]
		e.output -= least
		hash = (hash>>29 ^ hash ^ e.output<<40 ^ uint64(e.target)<<8 ^ uint64(e.input)) * 0x9e3779b97f4a7c15
	}
	known := &r.known[int(hash>>48)&(len(r.known)-1)]
	if known.hash == hash && known.address != 0 {
		other, _ := readNode(r.Data, known.address, &r.stack)
		if other.final == n.final && other.output == n.output && slices.Equal(other.edges, n.edges) {
			return known.address
		}
	}
	r.Data = appendNode(r.Data, n)
	*known = knownNode{hash, len(r.Data) - 1}
	return known.address
}
