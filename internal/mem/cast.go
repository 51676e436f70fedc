package mem

import "unsafe"

// Lance stores integers little-endian, so on a little-endian processor stored
// bytes can be used in place. This package does not build for any other.

// Integer lists the element types that can be viewed as each other.
type Integer interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int64 | ~int
}

// Cast returns the whole elements of type To that the memory of from holds.
// The view need not be aligned, which amd64 and arm64 allow.
func Cast[To, From Integer](from []From) []To {
	n := uintptr(len(from)) * unsafe.Sizeof(From(0)) / unsafe.Sizeof(To(0))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), n)
}

// Bytes returns the memory of from.
func Bytes[From Integer](from []From) []byte { return Cast[byte](from) }

// Sized returns buffer with length n, in new memory only if it is too small.
// The content is undefined.
func Sized[T any](buffer []T, n int) []T {
	if cap(buffer) < n {
		return make([]T, n)
	}
	return buffer[:n]
}

// Extend lengthens *buffer by n elements and returns those. Their content is undefined.
func Extend[T any](buffer *[]T, n int) []T {
	start := len(*buffer)
	if cap(*buffer)-start < n {
		// Doubling, where append would grow a large buffer by a quarter and copy it often.
		*buffer = append(make([]T, 0, max(start+n, 2*start)), *buffer...)
	}
	*buffer = (*buffer)[:start+n]
	return (*buffer)[start:]
}
