//go:build !purego

package simd

const vectorName = "neon"

// Go runs only on arm64 processors that have NEON.
const vectorized = true
