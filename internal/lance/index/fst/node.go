package fst

import (
	"bytes"
	"math/bits"
	"slices"
	"strings"
)

// A node is read backwards from its address, which is that of its last byte. Address 0
// is a final node without edges or output. From the last byte down:
//
//	11iiiiii [input]                      one edge without output, to the node just before
//	10iiiiii [input] sizes target output  one edge
//	0fnnnnnn [count] sizes [index] inputs targets outputs [final output]
//
// i is 1 plus the place of the input in commonInputs, or 0 if the input follows. f marks a
// final node. n counts the edges, or is 0 if a count follows, in which 1 stands for 256. sizes
// has the bytes per target in its upper half, and per output in its lower. A target is the
// distance back from the node's first byte, or 0 for address 0. With more than indexedFrom
// edges, 256 bytes give the edge of each input.
const (
	oneEdge      = 0x80
	toPrevious   = 0x40
	isFinal      = 0x40
	indexedFrom  = 32
	commonInputs = "te/oasripcnw.hlm-du012g=:bf3y5&_4v9678k%?xCDASFIBEjPTzRNM+LOqHG"
)

type edge struct {
	input  byte
	output uint64
	target int
}

type node struct {
	edges  []edge
	final  bool
	output uint64
}

// backwards reads towards the header, and gives zeros once it has run into that.
type backwards struct {
	data []byte
	bad  bool
}

func (b *backwards) take(n int) []byte {
	at := len(b.data) - n
	if at < headerSize {
		b.bad = true
		return make([]byte, n)
	}
	taken := b.data[at:]
	b.data = b.data[:at]
	return taken
}

func (b *backwards) number(size int) (value uint64) {
	for i, part := range b.take(size) {
		value |= uint64(part) << (8 * i)
	}
	return value
}

// readNode appends the node's edges to stack. All their targets lie below the address.
func readNode(data []byte, address int, stack *[]edge) (n node, ok bool) {
	if address == 0 {
		return node{final: true}, true
	}
	b := backwards{data: data[:address+1]}
	state := b.take(1)[0]
	count := 1
	low := int(state & 0x3f)
	var inputs []byte
	switch {
	case state&oneEdge == 0:
		n.final = state&isFinal != 0
		count = low
		if low == 0 {
			count = int(b.number(1))
			if count == 1 {
				count = 256
			}
		}
	case low == 0:
		inputs = b.take(1)
	default:
		inputs = []byte{commonInputs[low-1]}
	}
	if state >= oneEdge|toPrevious {
		*stack = append(*stack, edge{input: inputs[0], target: len(b.data) - 1})
		return node{edges: (*stack)[len(*stack)-1:]}, !b.bad
	}
	sizes := int(b.number(1))
	if count > indexedFrom {
		b.take(256)
	}
	if inputs == nil {
		inputs = b.take(count)
	}
	for i := range count {
		*stack = append(*stack, edge{input: inputs[count-1-i], target: int(b.number(sizes >> 4))})
	}
	n.edges = (*stack)[len(*stack)-count:]
	for i := range n.edges {
		n.edges[i].output = b.number(sizes & 15)
	}
	if n.final {
		n.output = b.number(sizes & 15)
	}
	for i := range n.edges {
		e := &n.edges[i]
		if e.target < 0 || e.target > len(b.data) {
			return n, false
		}
		if e.target != 0 {
			e.target = len(b.data) - e.target
		}
	}
	return n, !b.bad
}

func sizeOf(value uint64) int { return (bits.Len64(value) + 7) / 8 }

func appendNumber(dst []byte, value uint64, size int) []byte {
	return le.AppendUint64(dst, value)[:len(dst)+size]
}

func appendNode(dst []byte, n node) []byte {
	start, count := len(dst), len(n.edges)
	distance := func(e edge) uint64 { return uint64((start - e.target) * min(e.target, 1)) }
	single := count == 1 && !n.final
	if single && n.edges[0].output == 0 && distance(n.edges[0]) == 1 {
		return appendInput(dst, oneEdge|toPrevious, n.edges[0].input)
	}
	// These are as wide as the widest output and the widest target.
	outputs, targets := n.output, uint64(min(count, 1))
	for _, e := range n.edges {
		outputs |= e.output
		targets |= distance(e)
	}
	if n.final {
		dst = appendNumber(dst, n.output, sizeOf(outputs))
	}
	for _, e := range slices.Backward(n.edges) {
		dst = appendNumber(dst, e.output, sizeOf(outputs))
	}
	for _, e := range slices.Backward(n.edges) {
		dst = appendNumber(dst, distance(e), sizeOf(targets))
	}
	sizes := byte(sizeOf(targets)<<4 | sizeOf(outputs))
	if single {
		return appendInput(append(dst, sizes), oneEdge, n.edges[0].input)
	}
	for _, e := range slices.Backward(n.edges) {
		dst = append(dst, e.input)
	}
	if count > indexedFrom {
		dst = append(dst, bytes.Repeat([]byte{255}, 256)...)
		for i, e := range n.edges {
			dst[len(dst)-256+int(e.input)] = byte(i)
		}
	}
	var state byte
	if n.final {
		state = isFinal
	}
	if count > 0 && count < 64 {
		return append(dst, sizes, state|byte(count))
	}
	return append(dst, sizes, byte(count%256+count/256), state)
}

func appendInput(dst []byte, state, input byte) []byte {
	if place := strings.IndexByte(commonInputs, input); place >= 0 {
		return append(dst, state|byte(place+1))
	}
	return append(dst, input, state)
}
