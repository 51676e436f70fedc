//go:build !purego

package simd

import "golang.org/x/sys/cpu"

const vectorName = "avx2"

// GODEBUG=cpu.avx2=off hides the feature.
var vectorized = cpu.X86.HasAVX2 && cpu.X86.HasPOPCNT
