// Package index rewrites the files of index segments with new row addresses, and
// reads them for checks. It knows the file formats, and nothing of tables.
package index

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/sweep"
)

// Dead is what an entry that must be dropped translates to.
const Dead = sweep.Deleted

// Segment is a stored segment.
type Segment struct {
	Entry *pb.IndexMetadata
	// Type is that of the files. For a JSON index it is the inner one.
	Type *Type
	// Derived says that the segment indexes a part of its column's values, as a JSON index does.
	Derived bool
	Store   store.Store
	Dir     string
	// Files are the names of all files under Dir.
	Files []string
	// Rows gives a fragment's physical rows, or 0 if they are unknown.
	Rows func(fragment uint32) uint32
	// MergesGraphs allows a merge of HNSW segments. That inserts vectors, which is far slower than translating them.
	MergesGraphs bool
	// valuesType, unless empty, is the logical type that indexed values are read as. ChangeOffsets sets it.
	valuesType string
	// onlyFile, unless nil, is the content of the one file of a model that is in no store.
	onlyFile []byte
}

// Input is a segment that is being rewritten.
type Input struct {
	*Segment
	// Translate replaces addresses, in any order, with their new ones or with Dead.
	Translate func(ctx context.Context, addresses []uint64) error
}

// Job makes one new segment of one or several.
type Job struct {
	Inputs []Input
	Output *Output
	// Memory is the job's budget in bytes, apart from Batch.
	Memory mem.Budget
	// Batch is how many addresses a call to Translate should take, if there are
	// as many. When it is large, a call costs much the same for fewer.
	Batch int
	// Covered lists the fragments of the new segment.
	Covered []uint32
	// AllMoved says that no fragment is one of the inputs', even if it has the same id, as it may after an overwrite.
	AllMoved bool
	// BTreeRanges leaves each part of a BTREE a file of its own. btree_parts.go says what that costs.
	BTreeRanges bool
	// Tally, unless nil, counts the entries that are written. It needs a type of which TalliesEntries is true.
	Tally *Tally
	// Read goes through some covered fragments in turn.
	Read func(ctx context.Context, fragments []uint32, visit func(fragment uint32, column Column) error) error
	// sortedKeys says that each input has its keys in rising order, which those of early releases do not.
	sortedKeys bool
}

// inputBytes is the batch of each input, all of which a merge reads side by side.
func (j *Job) inputBytes() int {
	// A batch is held as it was stored and as it decodes. Below the least, reads would bring too few entries.
	const copies, least = 2, 16 << 10
	if len(j.Inputs) <= 1 {
		return scanBytes
	}
	each := j.Memory.For(mem.MergedInputs).Split(copies * len(j.Inputs))
	return int(min(max(each, least), scanBytes))
}

// Column hands visit the indexed values of one fragment, deleted rows included.
type Column func(visit func(values *array.Array) error) error

// ErrNotMergeable is in the chain of a refusal that concerns only the merging of segments.
var ErrNotMergeable = errors.New("its segments cannot be merged exactly")

func notMergeable(why string) error { return errs.Unsupported("%w: %s", ErrNotMergeable, why) }

// checkKeysFit refuses to merge files that together have more values than their dictionary is sure to hold.
func checkKeysFit(values *array.Type, segments []*Segment, rows int64) error {
	if len(segments) > 1 && values.HasNarrowKeys() && rows > int64(values.MostKeys()) {
		return errKeysRunOut
	}
	return nil
}

var errKeysRunOut = notMergeable("their values could outnumber the keys of their dictionary")

// Occurrences says how often a live row's address may be in a segment.
type Occurrences func(values *array.Array, row int) (least, most int)

// Check refuses segments of one index that Rewrite cannot make into one.
func Check(ctx context.Context, segments ...*Segment) error {
	t := segments[0].Type
	if t.check == nil {
		return errs.Unsupported("the files of %s indexes are not supported", t)
	}
	for _, s := range segments {
		// What is made anew from the column can take either version.
		sameVersion := s.Entry.GetIndexVersion() == segments[0].Entry.GetIndexVersion() || ReadsColumn(s)
		if s.Type != t || !sameVersion {
			return notMergeable("they differ in their type or index version")
		}
	}
	return t.check(ctx, segments)
}

// CheckOptional takes segments that have passed Check, and could also stay apart. It refuses a merge that would
// hinder later writers: stock Lance adds new values to the last segment, and fails if its keys run out.
func CheckOptional(ctx context.Context, segments ...*Segment) error {
	t := segments[0].Type
	if len(segments) == 1 || t.keyType == nil {
		return nil
	}
	keys, err := t.keyType(ctx, segments[0])
	if err != nil {
		return err
	}
	if keys.HasNarrowKeys() {
		return errKeysRunOut
	}
	return nil
}

// Rewrite writes the files of the new segment. The inputs must have passed Check.
func Rewrite(ctx context.Context, job *Job) error {
	return job.Inputs[0].Type.rewrite(ctx, job.tallying())
}

// tallying returns the job with inputs that add what they translate to its tally.
func (j *Job) tallying() *Job {
	if j.Tally == nil {
		return j
	}
	counting := *j
	counting.Inputs = nil
	for _, input := range j.Inputs {
		counting.Inputs = append(counting.Inputs, Input{input.Segment, tallied(input.Translate, j.Tally)})
	}
	return &counting
}

func tallied(translate func(context.Context, []uint64) error, tally *Tally) func(context.Context, []uint64) error {
	return func(ctx context.Context, addresses []uint64) error {
		if err := translate(ctx, addresses); err != nil {
			return err
		}
		tally.Add(addresses)
		return nil
	}
}

// TalliesEntries reports whether Rewrite translates each entry of a segment once, and nothing else.
func TalliesEntries(s *Segment) bool { return !s.Type.Summarizes }

// Scan hands visit every address that a segment stores, in batches that it may change.
func Scan(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error {
	if err := Check(ctx, s); err != nil {
		return err
	}
	return s.Type.scan(ctx, s, visit)
}

// Addresses is Scan without its checks of all else, and reads only the addresses.
func Addresses(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error {
	if err := Check(ctx, s); err != nil {
		return err
	}
	if s.Type.addresses == nil {
		return s.Type.scan(ctx, s, visit)
	}
	return s.Type.addresses(ctx, s, visit)
}

var errFound = errors.New("found")

// AnyAddresses reads a segment's addresses until matches is true of a batch, which it may change.
func AnyAddresses(ctx context.Context, s *Segment, matches func(addresses []uint64) bool) (bool, error) {
	err := Addresses(ctx, s, func(addresses []uint64) error {
		if matches(addresses) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// AnyIn reports whether any address is in one of some fragments.
func AnyIn(addresses []uint64, fragments *roaring.Bitmap) bool {
	isIn := func(address uint64) bool { return fragments.Contains(uint32(address >> 32)) }
	return !fragments.IsEmpty() && slices.ContainsFunc(addresses, isIn)
}

// OccurrencesOf returns nil for a segment that must have every row exactly once.
func OccurrencesOf(ctx context.Context, s *Segment) (Occurrences, error) {
	if rule := s.Type.occurrences; rule != nil {
		return rule(ctx, s)
	}
	return nil, nil
}

// ReadsColumn reports whether Rewrite makes a segment anew from the values of its column.
func ReadsColumn(s *Segment) bool { return s.Type.Summarizes && !s.Derived }
