package txn

import (
	"cmp"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
)

// ActionsOf returns what a committed transaction did to the version before it.
// It refuses one that it cannot translate.
func ActionsOf(transaction *pb.Transaction, previous *table.Snapshot) (*pb.CompositeOperation, error) {
	if operation := transaction.GetCompositeOperation(); operation != nil {
		return operation, checkKnown(operation)
	}
	operation, err := decodeActions(transaction)
	if err != nil {
		return nil, err
	}
	if operation != nil {
		return operation, checkKnown(operation)
	}
	d := newDiffer(previous, OperationName(transaction))
	if err := d.classic(transaction); err != nil {
		return nil, err
	}
	return d.operation(), nil
}

// OperationName is such as "Append".
func OperationName(transaction *pb.Transaction) string {
	if transaction.GetOperation() == nil {
		return "an unknown operation"
	}
	message := transaction.ProtoReflect()
	return string(message.WhichOneof(message.Descriptor().Oneofs().ByName("operation")).Message().Name())
}

func (d *differ) classic(transaction *pb.Transaction) error {
	old := d.from.Manifest
	switch kind := transaction.GetOperation().(type) {
	case *pb.Transaction_Append:
		for _, fragment := range kind.Append.Fragments {
			d.addFragment(fragment, false)
		}
	case *pb.Transaction_Delete:
		d.deleteRows(kind.Delete.UpdatedFragments, kind.Delete.DeletedFragmentIds)
		return d.dropEmptiedSegments(kind.Delete.DeletedFragmentIds)
	case *pb.Transaction_Update:
		return d.update(kind.Update)
	case *pb.Transaction_Overwrite:
		d.overwrite(kind.Overwrite)
	case *pb.Transaction_CreateIndex:
		return d.createIndex(kind.CreateIndex)
	case *pb.Transaction_Rewrite:
		return d.rewrite(kind.Rewrite)
	case *pb.Transaction_Merge:
		d.merge(kind.Merge)
	case *pb.Transaction_Project:
		d.schema(old.Fields, kind.Project.Schema, sameID)
	case *pb.Transaction_ReserveFragments:
		d.emit(&pb.ReserveFragmentIds{Count: kind.ReserveFragments.NumFragments})
	case *pb.Transaction_UpdateConfig:
		d.updateConfig(kind.UpdateConfig)
	case *pb.Transaction_DataReplacement:
		for _, group := range kind.DataReplacement.Replacements {
			live := slices.DeleteFunc(slices.Clone(group.NewFile.GetFields()), func(id int32) bool { return id < 0 })
			d.emit(&pb.TombstoneFieldData{Fragment: Committed(group.FragmentId), FieldIds: CommittedFields(live...)})
			d.emit(addFile(Committed(group.FragmentId), cmp.Or(group.NewFile, &pb.DataFile{}), false, d.fieldRefs))
			d.restamp(group.FragmentId, nil)
		}
	case *pb.Transaction_DataOverlay:
		return d.overlay(kind.DataOverlay)
	case *pb.Transaction_UpdateMemWalState:
		d.emit(&pb.UpdateCompactedSsTables{CompactedSstables: kind.UpdateMemWalState.CompactedSstables})
	case *pb.Transaction_UpdateBases:
		for i, base := range kind.UpdateBases.NewBases {
			d.emit(&pb.AddBase{Local: uint32(i), Base: base})
		}
	default:
		return errs.Unsupported("%s cannot be expressed as actions", OperationName(transaction))
	}
	return nil
}

func (d *differ) deleteRows(updated []*pb.DataFragment, removed []uint64) {
	for _, fragment := range updated {
		d.deletions(fragment)
	}
	for _, id := range removed {
		d.removeFragment(id, false)
	}
}

// dropEmptiedSegments follows stock Lance, which without a tagged history drops a
// segment that covers nothing any more while a sibling still does.
func (d *differ) dropEmptiedSegments(removed []uint64) error {
	live := d.from.Live.Clone()
	for _, id := range removed {
		live.Remove(uint32(id))
	}
	var emptied []*pb.IndexMetadata
	serving := map[string]bool{}
	for _, entry := range d.from.Indices {
		stored, err := table.StoredCoverage(entry)
		switch {
		case err != nil || entry.Name == table.HistoryName && entry.GetIndexVersion() > 0:
			return err
		case stored != nil && stored.Intersects(live):
			serving[entry.Name] = true
		case stored != nil:
			emptied = append(emptied, entry)
		}
	}
	emptied = slices.DeleteFunc(emptied, func(entry *pb.IndexMetadata) bool { return !serving[entry.Name] })
	return d.segments(emptied, nil)
}

func (d *differ) update(update *pb.Update) error {
	d.deleteRows(update.UpdatedFragments, update.RemovedFragmentIds)
	for _, fragment := range update.UpdatedFragments {
		d.files(fragment, d.from.Manifest.Fields)
		offsets := update.UpdatedFragmentOffsetBitmaps[fragment.Id]
		if listed := update.UpdatedFragmentOffsets[fragment.Id].GetValues(); len(listed) > 0 {
			offsets = rowset.AppendSorted(nil, slices.Compact(slices.Sorted(slices.Values(listed))))
		}
		if update.UpdateMode == pb.Update_REWRITE_COLUMNS && offsets != nil {
			d.restamp(fragment.Id, offsets)
		}
	}
	for _, fragment := range update.NewFragments {
		d.addFragment(fragment, false)
	}
	if filter := update.InsertedRows; filter != nil {
		d.emit(&pb.AssertUniqueKeys{
			KeyFields: CommittedFields(filter.FieldIds...),
			Filter:    &pb.KeyExistenceFilter{Data: filter.Data},
		})
	}
	if len(update.CompactedSstables) > 0 {
		d.emit(&pb.UpdateCompactedSsTables{CompactedSstables: update.CompactedSstables})
	}
	return d.dropEmptiedSegments(update.RemovedFragmentIds)
}

func (d *differ) overwrite(overwrite *pb.Overwrite) {
	d.emit(&pb.ResetTable{})
	d.schema(nil, overwrite.Schema, sameID)
	d.schemaMetadata(nil, overwrite.SchemaMetadata)
	if update := mapDiff(nil, overwrite.ConfigUpsertValues); update != nil {
		d.emit(&pb.ConfigUpdate{Config: update})
	}
	for _, fragment := range overwrite.Fragments {
		fresh := proto.CloneOf(fragment)
		fresh.Id = 0
		d.addFragment(fresh, false)
	}
}

func (d *differ) createIndex(create *pb.CreateIndex) error {
	if slices.ContainsFunc(create.RemovedIndices, isHistory) {
		d.emit(&pb.TrimFragReuse{})
	}
	return d.segments(create.RemovedIndices, create.NewIndices)
}

func (d *differ) merge(merge *pb.Merge) {
	d.schema(d.from.Manifest.Fields, merge.Schema, sameID)
	d.schemaMetadata(d.from.Manifest.SchemaMetadata, merge.SchemaMetadata)
	left := d.from.Live.Clone()
	for _, fragment := range merge.Fragments {
		if !left.CheckedRemove(uint32(fragment.Id)) {
			d.addFragment(fragment, false)
			continue
		}
		d.deletions(fragment)
		if changed := d.files(fragment, merge.Schema); changed {
			d.restamp(fragment.Id, nil)
		}
	}
	for id := range roaring.Values(left) {
		d.removeFragment(uint64(id), false)
	}
}

func (d *differ) updateConfig(update *pb.UpdateConfig) {
	action := &pb.ConfigUpdate{
		Config:         update.ConfigUpdates,
		TableMetadata:  update.TableMetadataUpdates,
		SchemaMetadata: update.SchemaMetadataUpdates,
	}
	replacing := func(values map[string]string) *pb.UpdateMap {
		return &pb.UpdateMap{Replace: true, UpdateEntries: mapDiff(nil, values).GetUpdateEntries()}
	}
	// Older writers use other fields for the same.
	if len(update.UpsertValues)+len(update.DeleteKeys) > 0 {
		action.Config = &pb.UpdateMap{UpdateEntries: mapDiff(nil, update.UpsertValues).GetUpdateEntries()}
		for _, key := range update.DeleteKeys {
			action.Config.UpdateEntries = append(action.Config.UpdateEntries, &pb.UpdateMap_Entry{Key: key})
		}
	}
	if len(update.SchemaMetadata) > 0 {
		action.SchemaMetadata = replacing(update.SchemaMetadata)
	}
	for id, old := range update.FieldMetadata {
		action.FieldMetadata = append(action.FieldMetadata, &pb.ConfigUpdate_FieldMetadata{
			Field:   CommittedFields(int32(id))[0],
			Updates: replacing(old.GetMetadata()),
		})
	}
	for _, id := range slices.Sorted(maps.Keys(update.FieldMetadataUpdates)) {
		action.FieldMetadata = append(action.FieldMetadata, &pb.ConfigUpdate_FieldMetadata{
			Field:   CommittedFields(id)[0],
			Updates: update.FieldMetadataUpdates[id],
		})
	}
	d.emit(action)
}

func (d *differ) overlay(overlay *pb.DataOverlay) error {
	for _, group := range overlay.Groups {
		d.emit(&pb.AddOverlays{Fragment: Committed(group.FragmentId), Overlays: group.Overlays})
		rows, err := overlaidRows(group.Overlays...)
		if err != nil {
			return err
		}
		if !rows.IsEmpty() {
			d.restamp(group.FragmentId, rowset.AppendSorted(nil, rows.ToArray()))
		}
	}
	return nil
}

// rewrite leaves out the history, which a Rewrite's record does not mention.
func (d *differ) rewrite(rewrite *pb.Rewrite) error {
	groups := rewrite.Groups
	if len(groups) == 0 {
		groups = []*pb.Rewrite_Group{{OldFragments: rewrite.OldFragments, NewFragments: rewrite.NewFragments}}
	}
	destinations := make([][]*pb.Ref, len(groups))
	for i, group := range groups {
		d.nextStep("rewrite a group of fragments")
		for _, fragment := range group.OldFragments {
			d.removeFragment(fragment.Id, true)
		}
		for _, fragment := range group.NewFragments {
			destinations[i] = append(destinations[i], d.addFragment(fragment, true))
		}
	}
	d.nextStep("carry the indexes")
	for _, entry := range d.from.Indices {
		segment, err := table.DescribeSegment(entry, d.from.StableRowIDs())
		if err != nil {
			return err
		}
		if segment.Stored == nil || table.IsSystemIndex(entry.Name) {
			continue
		}
		adjust := EmptyAdjustment(entry)
		for i, group := range groups {
			sources := roaring.BitmapOf(table.FragmentIDs(group.OldFragments)...)
			if roaring.AndNot(sources, segment.Stored).IsEmpty() {
				adjust.AddFragments = append(adjust.AddFragments, destinations[i]...)
			}
			for id := range roaring.Values(roaring.And(sources, segment.Stored)) {
				adjust.RemoveFragments = append(adjust.RemoveFragments, uint64(id))
			}
		}
		d.carry(segment, adjust, rewrite.RewrittenIndices)
	}
	return nil
}

func (d *differ) carry(segment table.Segment, adjust *pb.AdjustIndexCoverage, rewritten []*pb.Rewrite_Index) {
	isSuccessor := func(index *pb.Rewrite_Index) bool { return equal(index.OldId, segment.Entry.Uuid) }
	at := slices.IndexFunc(rewritten, isSuccessor)
	switch {
	case len(adjust.RemoveFragments) == 0:
	case at >= 0:
		entry, index := proto.CloneOf(segment.Entry), rewritten[at]
		entry.Uuid = index.NewId
		entry.IndexDetails = index.NewIndexDetails
		entry.IndexVersion = new(int32(index.NewIndexVersion))
		entry.Files = index.NewIndexFiles
		entry.BaseId = nil
		covered := append([]*pb.Ref{}, adjust.AddFragments...)
		for id := range roaring.Values(segment.Stored) {
			if !slices.Contains(adjust.RemoveFragments, uint64(id)) {
				covered = append(covered, Committed(uint64(id)))
			}
		}
		d.emit(&pb.RemoveIndexSegment{Uuid: segment.Entry.Uuid, Name: entry.Name, DataUnchanged: true})
		d.addSegment(entry, covered)
	case segment.HoldsRowIDs:
		d.emit(adjust)
	case d.from.StableRowIDs():
		adjust.AddFragments = nil
		d.emit(adjust)
	}
}
