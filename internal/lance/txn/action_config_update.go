package txn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyConfigUpdate, footprintConfigUpdate) }

func applyConfigUpdate(s *state, a *pb.ConfigUpdate) error {
	for _, entry := range a.TableMetadata.GetUpdateEntries() {
		setsMove := strings.HasPrefix(entry.Key, table.MoveKeyPrefix) && entry.Value != nil
		if entry.Key == table.GuardKey || entry.Key == table.FieldCounterKey || setsMove {
			return errs.Invalid("the table metadata %q is remap's own to keep", entry.Key)
		}
	}
	updateMap(&s.Manifest.Config, a.Config)
	before := s.Manifest.TableMetadata
	updateMap(&s.Manifest.TableMetadata, a.TableMetadata)
	for key, value := range before {
		if a.TableMetadata.GetReplace() && strings.HasPrefix(key, table.OwnKeyPrefix) {
			setKey(&s.Manifest.TableMetadata, key, value)
		}
	}
	updateMap(&s.Manifest.SchemaMetadata, a.SchemaMetadata)
	for _, update := range a.FieldMetadata {
		field, err := s.field(update.Field)
		if err != nil {
			return err
		}
		before := maps.Clone(field.Metadata)
		updateMap(&field.Metadata, update.Updates)
		for _, key := range keyMarkers {
			if !slices.Equal(before[key], field.Metadata[key]) {
				return errs.Unsupported(
					"changing the field metadata %q is not supported: Lance derives the table's keys from it", key)
			}
		}
	}
	return nil
}

var keyMarkers = []string{
	"lance-schema:unenforced-primary-key",
	"lance-schema:unenforced-primary-key:position",
	"lance-schema:unenforced-clustering-key:position",
}

func updateMap[V string | []byte](target *map[string]V, update *pb.UpdateMap) {
	if update.GetReplace() {
		*target = nil
	}
	for _, entry := range update.GetUpdateEntries() {
		if entry.Value == nil {
			delete(*target, entry.Key)
		} else {
			setKey(target, entry.Key, V(*entry.Value))
		}
	}
}

func footprintConfigUpdate(f *Footprint, a *pb.ConfigUpdate) {
	touch := func(name string, update *pb.UpdateMap) {
		if update.GetReplace() {
			f.write(named("%s", name))
		}
		for _, entry := range update.GetUpdateEntries() {
			f.read(named("%s", name))
			f.write(named("the key %q of %s", entry.Key, name))
		}
	}
	touch("the config", a.Config)
	touch("the table metadata", a.TableMetadata)
	touch("the schema metadata", a.SchemaMetadata)
	for _, update := range a.FieldMetadata {
		for _, id := range committedFields(update.Field) {
			f.readFields([]int32{id})
			touch(fmt.Sprint("the metadata of field ", id), update.Updates)
		}
	}
}
