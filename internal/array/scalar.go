package array

import (
	"math"
	"math/big"
	"slices"
)

// NewAll returns an empty array of each type.
func NewAll(types []*Type) []*Array {
	arrays := make([]*Array, len(types))
	for i, t := range types {
		arrays[i] = New(t)
	}
	return arrays
}

// Plain returns a scalar type without its field and dictionary.
func (t *Type) Plain() *Type {
	return &Type{Kind: t.Kind, Order: t.Order, Width: t.Width, Arrow: t.Arrow}
}

// LogicalName is the name in Lance's schemas of the values' type.
func (t *Type) LogicalName() string { return logicalName(t.Arrow) }

// BigInt reads a little-endian number in two's complement.
func BigInt(value []byte) *big.Int {
	reversed := slices.Clone(value)
	slices.Reverse(reversed)
	n := new(big.Int).SetBytes(reversed)
	if reversed[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
	}
	return n
}

// Half returns the value of a 16-bit float.
func Half(half uint16) float64 {
	sign, rest := uint32(half>>15)<<31, uint32(half&0x7FFF)<<13
	if half&0x7C00 == 0x7C00 {
		return float64(math.Float32frombits(sign | rest | 0x7F80_0000))
	}
	// The product corrects the exponent's bias, for subnormal numbers too.
	return float64(math.Float32frombits(sign|rest)) * 0x1p112
}
