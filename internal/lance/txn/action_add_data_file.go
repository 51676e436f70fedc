package txn

import (
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

func init() { register(applyAddDataFile, footprintAddDataFile) }

func applyAddDataFile(s *state, a *pb.AddDataFile) error {
	fragment, err := s.fragment(a.Fragment)
	if err != nil {
		return err
	}
	if a.File == nil || len(a.File.Fields) > 0 || a.File.BaseId != nil || store.CheckRelative(a.File.Path) != nil {
		return errs.Invalid("the file needs a path within its folder, and takes its fields and base from the action")
	}
	if n := len(a.File.ColumnIndices); len(a.FieldIds) == 0 || n > 0 && n != len(a.FieldIds) {
		return errs.Invalid("%s has %d fields and %d column indices", a.File.Path, len(a.FieldIds), n)
	}
	file := proto.CloneOf(a.File)
	if file.BaseId, err = s.baseID(a.Base); err != nil {
		return err
	}
	if err := s.checkFileFormat(file); err != nil {
		return err
	}
	bound := map[int32]bool{}
	for _, other := range fragment.Files {
		for _, id := range other.Fields {
			bound[id] = true
		}
	}
	for _, ref := range a.FieldIds {
		id, err := s.storedFieldID(ref, s.arrived[fragment.Id] == fragment)
		if err != nil {
			return err
		}
		file.Fields = append(file.Fields, id)
		if id == deadField {
			continue
		}
		if bound[id] {
			return errs.Invalid("field %d of fragment %d has data already; tombstone that first", id, fragment.Id)
		}
		at := cell{fragment.Id, id}
		if unchanged, awaited := s.tombstones[at]; awaited && unchanged != a.DataUnchanged {
			return errs.Invalid("the file and the tombstone of field %d disagree on whether its data is unchanged", id)
		} else if !unchanged && s.arrived[fragment.Id] != fragment {
			s.noteNewValues(at) // an index may hold the nulls of a column without data
		}
		bound[id] = true
		delete(s.tombstones, at)
	}
	fragment.Files = append(fragment.Files, file)
	s.pruneFiles(fragment)
	return nil
}

// storedFieldID also allows what only a data file may list.
func (s *state) storedFieldID(ref *pb.FieldRef, inNewFragment bool) (int32, error) {
	switch id := ref.GetCommitted(); {
	case id == deadField || isLineageField(id):
		return id, nil
	case inNewFragment && ref.GetKind() != nil && !isLocalField(ref) && s.DroppedFields[id]:
		return deadField, nil
	}
	field, err := s.field(ref)
	return field.GetId(), err
}

func (s *state) checkFileFormat(file *pb.DataFile) error {
	version, err := lancefile.VersionOf(file.FileMajorVersion, file.FileMinorVersion)
	if err != nil {
		return errs.At(err, "%s", file.Path)
	}
	want := s.Manifest.DataFormat.GetVersion()
	if version.String() == want || s.Manifest.WriterFeatureFlags&table.FlagMixedFileVersions != 0 {
		return nil
	}
	err = errs.Unsupported("it has file format %s, but the table has %s; write it with data_storage_version=%[2]q",
		version, want)
	return errs.At(err, "%s", file.Path)
}

func footprintAddDataFile(f *Footprint, a *pb.AddDataFile) {
	f.writeCells(a.Fragment, committedFields(a.FieldIds...))
}
