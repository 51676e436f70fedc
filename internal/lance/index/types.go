package index

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// types lists every type of index that is known. A new one takes a file like bitmap.go, and a line here.
var types = []*Type{
	bitmapType,
	bloomFilterType,
	btreeType,
	fmType,
	invertedType,
	jsonType,
	labelListType,
	listElementType,
	minHashType,
	ngramType,
	rtreeType,
	vectorType,
	zoneMapType,
}

// Type has all that is particular to one type of index. Other code asks it, and never goes by the name.
// Only Name and details must be set: such a type is named in reports, and its files are refused.
type Type struct {
	// Name is what reports and messages call the type.
	Name string

	// What the manifest says of a segment.

	// details is the last name in the type URL of a segment's details. Its case does not matter.
	details string
	// newestVersion is the highest index version that is known.
	newestVersion int32
	// refusal, if set, explains an index version that is known but not supported. For the others it returns "".
	refusal func(version int32) string
	// unwrap is set for a type that keeps an index of another type, over values that it derives from its column.
	// It reads that one's type URL and index version from the details.
	unwrap func(details []byte) (url string, version int32, err error)
	// holdsAddresses has the index versions that store addresses even on a table with stable row ids.
	holdsAddresses versions
	// needsAddressFlag has those of them that Lance 14 does not know.
	needsAddressFlag versions
	// droppedByOldWriters has the index versions that writers before Lance 13 drop without a word.
	droppedByOldWriters versions

	// What Lance does with a segment.

	// Translated says that readers take its addresses through a tagged history.
	Translated bool
	// Ranked says that a search returns the best k rows, so that dead entries can crowd out live ones.
	Ranked bool
	// FindsValues says that a filter for a value of the column reads only what the segment allows.
	FindsValues bool
	// MasksByCoverage says that a search masks the rows of a fragment that is gone only while the coverage names it.
	MasksByCoverage bool
	// DeferredWarning says what fails between a deferred commit and the rewrite of the index, if anything does.
	DeferredWarning string

	// What its files hold.

	// Partitioned says that every row is in a partition, by which a table can be clustered.
	Partitioned bool
	// ProvesCoverage says that there is an entry for every row, and that they are cheap to read,
	// so that every verify takes the fragments that a segment holds from its files.
	ProvesCoverage bool
	// UsuallyOnce says that a segment has a row once, unless its value is a list or one that it leaves out.
	UsuallyOnce bool
	// Summarizes says that a segment describes ranges of rows and has no entry for each.
	// Where rows move it is made anew from the column.
	Summarizes bool
	// KeepsBounds says that it knows only the lowest and highest value of each of those ranges.
	KeepsBounds bool
	// anyOffsets says that the type serves a column whatever the width of its offsets, as long as the
	// valueColumns of its files, which hold indexed values, have that width too.
	anyOffsets   bool
	valueColumns []string

	// The code for its files.

	// inspect, if set, reads what only the files tell. The segment's Files are not listed.
	inspect func(ctx context.Context, s *Segment) (Layout, error)
	// check refuses, from metadata alone, segments that rewrite could not make into one.
	// It is nil, like all below, for a type whose files are not supported.
	check   func(ctx context.Context, segments []*Segment) error
	rewrite func(ctx context.Context, job *Job) error
	// keyType is set for a type that stores the values themselves, which may then be a dictionary.
	keyType func(ctx context.Context, s *Segment) (*array.Type, error)
	// scan hands visit every stored address, in batches that it may change. It also
	// checks what else a lookup relies on, such as bounds and positions.
	scan func(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error
	// addresses is scan without those checks. It is nil where they cost little.
	addresses func(ctx context.Context, s *Segment, visit func(addresses []uint64) error) error
	// occurrences is nil for a type that has every row exactly once.
	occurrences func(ctx context.Context, s *Segment) (Occurrences, error)
	// usualCount, if set, knows better than the bounds of occurrences how often a row is there.
	usualCount func() UsualCount
	// split is nil for a type that is always rewritten whole.
	split *splitter
	// leastMemory goes by metadata. It is nil for a type that streams in any memory.
	leastMemory func(ctx context.Context, segments []*Segment, work Workload) (mem.Budget, error)
	// checkBuild and build are nil for a type that is not built from rows, since a near miss would lose hits.
	checkBuild func(ctx context.Context, model *Segment, field *array.Type) (mem.Budget, error)
	build      func(ctx context.Context, job *BuildJob) error
	// storedValues returns the type of the values that a segment has indexed. It is nil if the files do not tell.
	storedValues func(ctx context.Context, s *Segment) (*array.Type, error)
}

func (t *Type) String() string { return t.Name }

// TypeNamed returns the type of that name, or nil.
func TypeNamed(name string) *Type {
	at := slices.IndexFunc(types, func(t *Type) bool { return t.Name == name })
	if at < 0 {
		return nil
	}
	return types[at]
}

// versions is all index versions from one on. Its zero value has none.
type versions struct {
	some  bool
	first int32
}

func fromVersion(first int32) versions { return versions{some: true, first: first} }

func (v versions) has(version int32) bool { return v.some && version >= v.first }
