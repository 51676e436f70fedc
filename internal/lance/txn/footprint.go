package txn

import (
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// A resource is something that actions write or depend on. Its kind is a format
// that words it in messages.
type resource struct {
	kind   resourceKind
	id     uint64
	field  int32
	detail string
}

type resourceKind string

const (
	aFragment      resourceKind = "fragment %[1]d"
	itsDeletions   resourceKind = "the deletions of fragment %[1]d"
	itsRowVersions resourceKind = "the row versions of fragment %[1]d"
	itsColumn      resourceKind = "the data of field %[2]d in fragment %[1]d"
	aField         resourceKind = "field %[2]d"
	itsDefinition  resourceKind = "the definition of field %[2]d"
	itsNulls       resourceKind = "whether field %[2]d may be null"
	aFieldName     resourceKind = "the field name %[3]q"
	aNamedThing    resourceKind = "%[3]s"
)

func (r resource) String() string { return fmt.Sprintf(string(r.kind), r.id, r.field, r.detail) }

func named(format string, args ...any) resource {
	return resource{kind: aNamedThing, detail: fmt.Sprintf(format, args...)}
}

// Footprint is what an operation writes and what it depends on. What it mints
// itself is in neither, since no other operation can know of that.
type Footprint struct {
	fields []*pb.Field // of the version that the operation was planned on

	// Both lists keep the order of the actions, so that the same conflict is always the one reported.
	writes, reads []resource
	everything    bool

	// inserts says that rows are added, and requires that all rows must have a column that they lacked.
	inserts, addsFragments, requires bool
	assertions                       []*pb.AssertUniqueKeys

	claims []claim
	// moved are fragments whose rows get new addresses, and deleted those that lose rows.
	moved, deleted *roaring.Bitmap
	// filled are reserved ids that the operation gives a fragment.
	filled  *roaring.Bitmap
	dropped []int32
}

// claim is an index's reach for fragments.
type claim struct {
	index string
	// fragments is nil if the reach is not stated.
	fragments *roaring.Bitmap
	columns   []int32
	// definition is nil for a segment that exists already.
	definition *pb.AddIndexSegment
}

// FootprintOf derives the footprint of an operation that was planned on a manifest.
func FootprintOf(operation *pb.CompositeOperation, planned *pb.Manifest) (*Footprint, error) {
	if err := checkKnown(operation); err != nil {
		return nil, err
	}
	f := &Footprint{fields: planned.Fields, moved: roaring.New(), deleted: roaring.New(), filled: roaring.New()}
	for _, step := range operation.Steps {
		for _, action := range step.Actions {
			behaviors[Name(action)].footprint(f, body(action))
		}
	}
	return f, nil
}

func (f *Footprint) write(r resource) { f.writes = append(f.writes, r) }
func (f *Footprint) read(r resource)  { f.reads = append(f.reads, r) }

// committedFields returns the ids among refs that others can know of.
func committedFields(refs ...*pb.FieldRef) (ids []int32) {
	for _, ref := range refs {
		if ref.GetKind() != nil && !isLocalField(ref) && ref.GetCommitted() >= 0 {
			ids = append(ids, ref.GetCommitted())
		}
	}
	return ids
}

func (f *Footprint) readFields(ids []int32) {
	for _, id := range ids {
		f.read(resource{kind: aField, field: id})
	}
}

// writeCells records new data for fields of a fragment.
func (f *Footprint) writeCells(fragment *pb.Ref, fields []int32) {
	for _, id := range fields {
		f.read(resource{kind: itsNulls, field: id})
	}
	if isLocal(fragment) || f.filled.Contains(uint32(fragment.GetCommitted())) {
		return
	}
	f.read(resource{kind: aFragment, id: fragment.GetCommitted()})
	f.readFields(fields)
	for _, id := range fields {
		f.write(resource{kind: itsColumn, id: fragment.GetCommitted(), field: columnOf(f.fields, id)})
	}
}

func (f *Footprint) claim(c claim, fragments []*pb.Ref, fields ...[]*pb.FieldRef) {
	ids := committedFields(slices.Concat(fields...)...)
	f.readFields(ids)
	for _, id := range ids {
		c.columns = append(c.columns, columnOf(f.fields, id))
	}
	for _, ref := range fragments {
		if !isLocal(ref) {
			c.fragments.Add(uint32(ref.GetCommitted()))
		}
	}
	f.claims = append(f.claims, c)
}

// DroppedFields lists the fields that the operation drops.
func (f *Footprint) DroppedFields() []int32 { return f.dropped }

// ForgiveDeletions forgets the rows that an operation deletes from the given
// fragments, for a caller who carries such deletions over. It does not matter
// whether the operation writes those rows again elsewhere, as an update does.
func (f *Footprint) ForgiveDeletions(fragments *roaring.Bitmap) {
	forgiven := roaring.AndNot(roaring.And(fragments, f.deleted), f.moved)
	f.writes = slices.DeleteFunc(f.writes, func(r resource) bool {
		return (r.kind == aFragment || r.kind == itsDeletions) && forgiven.Contains(uint32(r.id))
	})
}

// Conflict returns nil if ours can be applied after theirs, which is committed,
// although both were planned without the other.
func Conflict(theirs, ours *Footprint) error {
	if theirs.everything || ours.everything {
		return errs.Conflict("one of the two resets the table")
	}
	for _, pair := range [][2]*Footprint{{theirs, ours}, {ours, theirs}} {
		if err := pair[0].disturbs(pair[1]); err != nil {
			return err
		}
	}
	for _, mine := range ours.claims {
		// The other way round needs no rule: applying a rewrite checks all the segments that there are.
		overlaps := !theirs.moved.IsEmpty()
		if mine.fragments != nil {
			overlaps = mine.fragments.Intersects(theirs.moved)
		}
		if overlaps {
			return errs.Conflict("it moved rows that the segment of index %q was built on", mine.index)
		}
		for _, other := range theirs.claims {
			if err := mine.collides(other); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Footprint) disturbs(other *Footprint) error {
	written := map[resource]bool{}
	for _, r := range f.writes {
		written[r] = true
		for _, c := range other.claims {
			if r.kind != itsColumn || !slices.Contains(c.columns, r.field) {
				continue
			}
			if c.fragments == nil || c.fragments.Contains(uint32(r.id)) {
				return errs.Conflict("one changes %s, which the other indexes in %q", r, c.index)
			}
		}
	}
	for _, r := range slices.Concat(other.writes, other.reads) {
		if written[r] {
			return errs.Conflict("both depend on %s, and one changes it", r)
		}
	}
	if f.requires && other.addsFragments {
		return errs.Conflict("one adds fragments, and the other a field that cannot be null")
	}
	if f.inserts || len(f.assertions) > 0 {
		for _, assertion := range other.assertions {
			disjoint := func(own *pb.AssertUniqueKeys) bool { return provablyDisjoint(own, assertion) }
			if !slices.ContainsFunc(f.assertions, disjoint) {
				return errs.Conflict("one inserts rows whose keys may be those that the other asserts to be unique")
			}
		}
	}
	return nil
}

func (c claim) collides(other claim) error {
	switch a, b := c.definition, other.definition; {
	case c.index != other.index:
		return nil
	case c.fragments == nil || other.fragments == nil:
		return errs.Conflict("both extend index %q, and one does not state its coverage", c.index)
	case c.fragments.Intersects(other.fragments):
		shared := roaring.And(c.fragments, other.fragments)
		return errs.Conflict("both cover fragment %d in index %q", shared.Minimum(), c.index)
	case !slices.Equal(c.columns, other.columns),
		a != nil && b != nil && (!slices.EqualFunc(a.Fields, b.Fields, equal[*pb.FieldRef]) ||
			!equal(a.IndexDetails, b.IndexDetails) || a.GetIndexVersion() != b.GetIndexVersion()):
		return errs.Conflict("both extend index %q, but disagree on its fields, details or version", c.index)
	}
	return nil
}
