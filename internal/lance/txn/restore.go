package txn

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Restored returns the manifest that brings an old version back after the head.
// Counters keep their values, so that no id ever names two things.
func Restored(old, head *table.Snapshot) (*pb.Manifest, error) {
	if old.StableRowIDs() != head.StableRowIDs() {
		return nil, errs.Unsupported("stable row ids were switched on or off after version %d", old.Version())
	}
	manifest := proto.CloneOf(old.Manifest)
	manifest.Version = head.Version() + 1
	manifest.NextRowId = max(manifest.NextRowId, head.Manifest.NextRowId)
	if next := max(old.NextFragmentID(), head.NextFragmentID()); next > 0 {
		manifest.MaxFragmentId = new(uint32(next - 1))
	}
	highest := max(highestFieldID(old.Manifest), highestFieldID(head.Manifest))
	if head.Manifest.MaxAllocatedFieldId != nil && manifest.MaxAllocatedFieldId == nil {
		if field := firstChangedField(old.Manifest.Fields, head.Manifest.Fields); field != nil {
			return nil, errs.Unsupported(
				"field ids became non-reusable after version %d, "+
					"and id %d of its field %q may since have named another",
				old.Version(), field.Id, field.Name)
		}
		manifest.MaxAllocatedFieldId = &highest
	}
	keepFieldCounter(manifest, highest)
	if err := keepClusterings(manifest, head.Manifest); err != nil {
		return nil, errs.At(err, "%s", old)
	}
	return manifest, nil
}

// firstChangedField returns nil if each old field is still there under its id.
func firstChangedField(old, current []*pb.Field) *pb.Field {
	for _, field := range old {
		now := fieldByID(current, field.Id)
		if now == nil {
			return field
		}
		if now.Name != field.Name || now.ParentId != field.ParentId || now.LogicalType != field.LogicalType {
			return field
		}
	}
	return nil
}

// keepClusterings adds the head's clustering definitions to those of a restored manifest, as stock Lance does.
func keepClusterings(manifest, head *pb.Manifest) error {
	manifest.MaxClusteringId = max(manifest.MaxClusteringId, head.MaxClusteringId)
	for _, current := range head.Clustering {
		at := slices.IndexFunc(manifest.Clustering, func(old *pb.Clustering) bool { return old.Id == current.Id })
		if at < 0 {
			manifest.Clustering = append(manifest.Clustering, proto.CloneOf(current))
		} else if !equal(manifest.Clustering[at], current) {
			return errs.Corrupt("clustering definition %d differs from that of version %d", current.Id, head.Version)
		}
	}
	slices.SortFunc(manifest.Clustering, func(a, b *pb.Clustering) int { return cmp.Compare(a.Id, b.Id) })
	return nil
}
