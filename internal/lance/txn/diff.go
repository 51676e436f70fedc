package txn

import (
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// differ emits the actions that turn parts of a snapshot into given results.
type differ struct {
	from  *table.Snapshot
	steps []*pb.UserStep
	// minted has the fields that were added, by their ids in the result, which are also their tokens.
	minted map[int32]bool
	tokens uint32
}

func newDiffer(from *table.Snapshot, description string) *differ {
	return &differ{from: from, steps: []*pb.UserStep{{Description: description}}, minted: map[int32]bool{}}
}

func (d *differ) emit(action proto.Message) {
	step := d.steps[len(d.steps)-1]
	step.Actions = append(step.Actions, Wrap(action))
}

func (d *differ) nextStep(description string) {
	d.steps = append(d.steps, &pb.UserStep{Description: description})
}

func (d *differ) operation() *pb.CompositeOperation { return &pb.CompositeOperation{Steps: d.steps} }

func (d *differ) fieldRefs(ids ...int32) []*pb.FieldRef {
	refs := CommittedFields(ids...)
	for i, id := range ids {
		if d.minted[id] {
			refs[i] = localField(uint32(id))
		}
	}
	return refs
}

// addFragment mints an id unless the fragment has one that was reserved. Stock
// Lance takes id 0 for none.
func (d *differ) addFragment(fragment *pb.DataFragment, unchanged bool) *pb.Ref {
	ref := Committed(fragment.Id)
	if fragment.Id == 0 || fragment.Id >= d.from.NextFragmentID() {
		ref = Local(d.tokens)
		d.tokens++
	}
	for _, action := range fragmentActions(ref, fragment, unchanged, d.fieldRefs) {
		d.emit(action)
	}
	return ref
}

// FragmentActions returns the actions that add a fragment with all its files.
func FragmentActions(ref *pb.Ref, fragment *pb.DataFragment, unchanged bool) []proto.Message {
	return fragmentActions(ref, fragment, unchanged, CommittedFields)
}

func fragmentActions(
	ref *pb.Ref, fragment *pb.DataFragment, unchanged bool, fieldRefs func(...int32) []*pb.FieldRef,
) []proto.Message {
	add := &pb.AddFragment{Id: ref, PhysicalRows: fragment.PhysicalRows, DataUnchanged: unchanged}
	copyLineage(add, fragment)
	actions := []proto.Message{add}
	for _, file := range fragment.Files {
		actions = append(actions, addFile(ref, file, unchanged, fieldRefs))
	}
	return actions
}

func addFile(
	fragment *pb.Ref, file *pb.DataFile, unchanged bool, fieldRefs func(...int32) []*pb.FieldRef,
) *pb.AddDataFile {
	bare := proto.CloneOf(file)
	bare.Fields, bare.BaseId = nil, nil
	return &pb.AddDataFile{
		Fragment:      fragment,
		File:          bare,
		FieldIds:      fieldRefs(file.Fields...),
		Base:          committedBase(file.BaseId),
		DataUnchanged: unchanged,
	}
}

func (d *differ) removeFragment(id uint64, unchanged bool) {
	d.emit(&pb.RemoveFragment{Fragment: Committed(id), DataUnchanged: unchanged})
}

func (d *differ) deletions(fragment *pb.DataFragment) {
	if equal(d.from.Fragment(uint32(fragment.Id)).GetDeletionFile(), fragment.DeletionFile) {
		return
	}
	action := &pb.SetDeletionFile{Fragment: fragment.Id, DeletionFile: proto.CloneOf(fragment.DeletionFile)}
	if action.DeletionFile != nil {
		action.Base, action.DeletionFile.BaseId = committedBase(action.DeletionFile.BaseId), nil
	}
	d.emit(action)
}

// files brings an existing fragment's data files to those of the result, whose
// schema has the given fields. It reports whether any changed.
func (d *differ) files(fragment *pb.DataFragment, fields []*pb.Field) bool {
	type slot struct {
		path  string
		field int32
	}
	old, paths, kept := d.from.Fragment(uint32(fragment.Id)), map[string]bool{}, map[slot]bool{}
	for _, file := range fragment.Files {
		for _, id := range file.Fields {
			kept[slot{file.Path, id}] = true
		}
	}
	var gone []int32
	for _, file := range old.GetFiles() {
		paths[file.Path] = true
		for _, id := range file.Fields {
			if !kept[slot{file.Path, id}] && fieldByID(fields, id) != nil && !d.minted[id] {
				gone = append(gone, id)
			}
		}
	}
	if len(gone) > 0 {
		d.emit(&pb.TombstoneFieldData{Fragment: Committed(fragment.Id), FieldIds: CommittedFields(gone...)})
	}
	changed := len(gone) > 0
	for _, file := range fragment.Files {
		if !paths[file.Path] {
			d.emit(addFile(Committed(fragment.Id), file, false, d.fieldRefs))
			changed = true
		}
	}
	return changed
}

// schema takes fields with the same id for the same, if same says so.
func (d *differ) schema(before, after []*pb.Field, same func(a, b *pb.Field) bool) {
	survives := func(field *pb.Field, others []*pb.Field) bool {
		other := fieldByID(others, field.Id)
		return other != nil && other.LogicalType == field.LogicalType && other.ParentId == field.ParentId &&
			same(field, other)
	}
	for _, field := range slices.Backward(before) {
		if !survives(field, after) {
			d.emit(&pb.DropField{Field: CommittedFields(field.Id)[0]})
		}
	}
	for _, field := range after {
		if !survives(field, before) {
			add := &pb.AddField{Local: uint32(field.Id), Def: field}
			if field.ParentId != noParent {
				add.Parent = d.fieldRefs(field.ParentId)[0]
			}
			d.emit(add)
			d.minted[field.Id] = true
			continue
		}
		old, ref := fieldByID(before, field.Id), CommittedFields(field.Id)[0]
		if old.Name != field.Name {
			d.emit(&pb.AlterField{Field: ref, Name: &field.Name})
		}
		if old.Nullable != field.Nullable {
			d.emit(&pb.AlterField{Field: ref, Nullable: &field.Nullable})
		}
		if update := mapDiff(old.Metadata, field.Metadata); update != nil {
			d.emit(&pb.ConfigUpdate{FieldMetadata: []*pb.ConfigUpdate_FieldMetadata{{Field: ref, Updates: update}}})
		}
	}
}

func sameID(_, _ *pb.Field) bool { return true }

// mapDiff returns nil for equal maps.
func mapDiff[V string | []byte](before, after map[string]V) *pb.UpdateMap {
	update := &pb.UpdateMap{}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, kept := after[key]; !kept {
			update.UpdateEntries = append(update.UpdateEntries, &pb.UpdateMap_Entry{Key: key})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if old, had := before[key]; !had || string(old) != string(after[key]) {
			entry := &pb.UpdateMap_Entry{Key: key, Value: new(string(after[key]))}
			update.UpdateEntries = append(update.UpdateEntries, entry)
		}
	}
	if len(update.UpdateEntries) == 0 {
		return nil
	}
	return update
}

func (d *differ) schemaMetadata(before, after map[string][]byte) {
	if update := mapDiff(before, after); update != nil {
		d.emit(&pb.ConfigUpdate{SchemaMetadata: update})
	}
}

// addSegment takes the references of the fragments that the operation adds.
func (d *differ) addSegment(entry *pb.IndexMetadata, covered []*pb.Ref) {
	d.emit(segmentAction(entry, covered, d.fieldRefs))
}

// SegmentAction returns the action that adds an entry. Nil stands for unknown coverage.
func SegmentAction(entry *pb.IndexMetadata, covered []*pb.Ref) *pb.AddIndexSegment {
	return segmentAction(entry, covered, CommittedFields)
}

func segmentAction(
	entry *pb.IndexMetadata, covered []*pb.Ref, fieldRefs func(...int32) []*pb.FieldRef,
) *pb.AddIndexSegment {
	action := &pb.AddIndexSegment{
		Uuid:           entry.Uuid,
		Name:           entry.Name,
		Fields:         fieldRefs(keyFields(entry)...),
		CoveringFields: fieldRefs(entry.CoveringFields...),
		IndexDetails:   entry.IndexDetails,
		IndexVersion:   entry.IndexVersion,
		Files:          entry.Files,
		Base:           committedBase(entry.BaseId),
		CreatedAt:      entry.CreatedAt,
		DatasetVersion: &entry.DatasetVersion,
	}
	if covered != nil {
		action.CoveredFragments = &pb.AddIndexSegment_Coverage{Fragments: covered}
	}
	return action
}

// coveredRefs returns nil for unknown coverage.
func coveredRefs(entry *pb.IndexMetadata) ([]*pb.Ref, error) {
	stored, err := table.StoredCoverage(entry)
	if stored == nil || err != nil {
		return nil, err
	}
	refs := []*pb.Ref{}
	for id := range roaring.Values(stored) {
		refs = append(refs, Committed(uint64(id)))
	}
	return refs, nil
}

// segments leaves out the history, which no index action may touch.
func (d *differ) segments(removed, added []*pb.IndexMetadata) error {
	for _, entry := range d.from.Indices {
		named := func(other *pb.IndexMetadata) bool { return equal(other.Uuid, entry.Uuid) }
		if entry.Name == table.HistoryName {
			continue
		}
		if slices.ContainsFunc(removed, named) || slices.ContainsFunc(added, named) {
			d.emit(&pb.RemoveIndexSegment{Uuid: entry.Uuid, Name: entry.Name})
		}
	}
	for _, entry := range added {
		covered, err := coveredRefs(entry)
		if err != nil {
			return err
		}
		if entry.Name != table.HistoryName {
			d.addSegment(entry, covered)
		}
	}
	return nil
}

// missingFrom returns the entries of a that b does not have in the same form.
func missingFrom(a, b []*pb.IndexMetadata) []*pb.IndexMetadata {
	return slices.DeleteFunc(slices.Clone(a), func(entry *pb.IndexMetadata) bool {
		return slices.ContainsFunc(b, func(other *pb.IndexMetadata) bool { return equal(entry, other) })
	})
}

// Between returns actions with at least the footprint of all that happened
// between two versions, for when the commits in between were cleaned up.
func Between(from, to *table.Snapshot) (*pb.CompositeOperation, error) {
	d := newDiffer(from, "versions that were cleaned up")
	// A field of another name may be a new one that took over the id.
	d.schema(from.Manifest.Fields, to.Manifest.Fields, func(a, b *pb.Field) bool { return a.Name == b.Name })
	for id := range roaring.Values(roaring.AndNot(from.Live, to.Live)) {
		d.removeFragment(uint64(id), true)
	}
	for _, fragment := range to.Manifest.Fragments {
		old := from.Fragment(uint32(fragment.Id))
		if old == nil {
			d.addFragment(fragment, false)
			continue
		}
		d.deletions(fragment)
		d.files(fragment, to.Manifest.Fields)
		if !slices.EqualFunc(old.Overlays, fragment.Overlays, equal[*pb.DataOverlayFile]) {
			both := slices.Concat(old.Overlays, fragment.Overlays)
			d.emit(&pb.AddOverlays{Fragment: Committed(fragment.Id), Overlays: both})
		}
		if !slices.Equal(old.GetInlineLastUpdatedAtVersions(), fragment.GetInlineLastUpdatedAtVersions()) {
			d.restamp(fragment.Id, nil)
		}
	}
	d.emit(&pb.ConfigUpdate{
		Config:         mapDiff(from.Manifest.Config, to.Manifest.Config),
		TableMetadata:  mapDiff(from.Manifest.TableMetadata, to.Manifest.TableMetadata),
		SchemaMetadata: mapDiff(from.Manifest.SchemaMetadata, to.Manifest.SchemaMetadata),
	})
	err := d.segments(missingFrom(from.Indices, to.Indices), missingFrom(to.Indices, from.Indices))
	return d.operation(), err
}

// restamp marks rows as updated, all of them for nil offsets.
func (d *differ) restamp(fragment uint64, offsets []byte) {
	if !d.from.StableRowIDs() {
		return
	}
	rows := &pb.RowSelection{FragmentId: uint32(fragment), Coverage: &pb.RowSelection_Full{Full: &pb.Empty{}}}
	if offsets != nil {
		rows.Coverage = &pb.RowSelection_Bitmap{Bitmap: offsets}
	}
	d.emit(&pb.RefreshRowVersionMetadata{Rows: []*pb.RowSelection{rows}})
}
