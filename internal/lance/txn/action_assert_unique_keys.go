package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

func init() { register(applyAssertUniqueKeys, footprintAssertUniqueKeys) }

// The assertion changes nothing: it only decides what the operation conflicts with.
func applyAssertUniqueKeys(s *state, a *pb.AssertUniqueKeys) error {
	if len(a.KeyFields) == 0 || a.Filter.GetData() == nil || len(a.Filter.FieldIds) > 0 {
		return errs.Invalid("an assertion needs key fields, and a filter without fields of its own")
	}
	_, err := s.fieldIDs(a.KeyFields)
	return err
}

func footprintAssertUniqueKeys(f *Footprint, a *pb.AssertUniqueKeys) {
	f.readFields(committedFields(a.KeyFields...))
	f.assertions = append(f.assertions, a)
}

// provablyDisjoint is false for filters that cannot be compared: exact sets and
// Bloom filters use different hashes.
func provablyDisjoint(a, b *pb.AssertUniqueKeys) bool {
	sameKey := slices.EqualFunc(a.KeyFields, b.KeyFields, equal[*pb.FieldRef])
	if !sameKey || slices.ContainsFunc(a.KeyFields, isLocalField) {
		return false
	}
	if x, y := a.Filter.GetExact(), b.Filter.GetExact(); x != nil && y != nil {
		hashes := slices.Sorted(slices.Values(x.KeyHashes))
		return !slices.ContainsFunc(y.KeyHashes, func(hash uint64) bool {
			_, found := slices.BinarySearch(hashes, hash)
			return found
		})
	}
	x, y := a.Filter.GetBloom(), b.Filter.GetBloom()
	if len(x.GetBitmap()) == 0 || len(x.Bitmap) != len(y.GetBitmap()) {
		return false
	}
	if x.NumberOfItems != y.NumberOfItems || x.Probability != y.Probability {
		return false
	}
	// A key sets one bit in each of the eight words of its block, so a shared key
	// leaves a block in which every word has a shared bit.
	const blockWords = 8
	xWords, yWords := mem.Cast[uint32](x.Bitmap), mem.Cast[uint32](y.Bitmap)
	for start := 0; start < len(xWords); start += blockWords {
		shared := true
		for i := start; i < min(start+blockWords, len(xWords)); i++ {
			shared = shared && xWords[i]&yWords[i] != 0
		}
		if shared {
			return false
		}
	}
	return len(x.Bitmap)%(4*blockWords) == 0
}
