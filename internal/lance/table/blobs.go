package table

import (
	"fmt"
	"math"
	"math/bits"
	"path"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

// managedBlobsKey is the schema metadata with which a table opts in to managed blobs.
const managedBlobsKey = "lance.blob.managed"

// HasManagedBlobs reports whether descriptors may refer to files that are not their own data file's.
func (s *Snapshot) HasManagedBlobs() bool { return s.Manifest.ReaderFeatureFlags&FlagManagedBlobs != 0 }

// AdoptsSidecars reports whether a rewrite refers to the sidecars of its sources, and copies none.
// The flag is what makes stock cleanup follow such references.
func (s *Snapshot) AdoptsSidecars() bool {
	return s.HasManagedBlobs() && string(s.Manifest.SchemaMetadata[managedBlobsKey]) == "true"
}

// SidecarFolder takes the name of a data file, and returns that of the folder beside it that has its sidecars.
func SidecarFolder(dataFile string) string { return strings.TrimSuffix(path.Base(dataFile), ".lance") }

// SidecarPath is relative to the folder of the data files.
func SidecarPath(dataFile string, id uint32) string {
	return fmt.Sprintf("%s/%032b.blob", SidecarFolder(dataFile), bits.Reverse32(id))
}

// DataFileOfSidecar takes the path of any file, and gives that of the data file if it is a sidecar's.
func DataFileOfSidecar(file string) (dataFile string, isSidecar bool) {
	return path.Dir(file) + ".lance", path.Ext(file) == ".blob"
}

// BlobFile returns the data file of a fragment that has a blob field, or nil.
func BlobFile(fragment *pb.DataFragment, field *array.Type) *pb.DataFile {
	at := slices.IndexFunc(fragment.GetFiles(), func(file *pb.DataFile) bool { return FileHasData(file, field) })
	if at < 0 {
		return nil
	}
	return fragment.Files[at]
}

// Payload is where the bytes of a blob lie.
type Payload struct {
	Path         string
	Offset, Size int64
}

// AsManaged returns a blob of a data file that is neither inline nor external, as one that no longer depends on
// that file. It is of the kind ManagedBlob only if it lies in the table's root.
func (s *Snapshot) AsManaged(file *pb.DataFile, blob lancefile.Blob) (lancefile.Blob, error) {
	if blob.Kind == lancefile.ManagedBaseBlob {
		return blob, nil
	}
	if blob.Kind != lancefile.ManagedBlob {
		_, dataDir, err := s.baseRoot(file.BaseId)
		if err != nil {
			return blob, err
		}
		blob.URI = path.Join(dataDir, SidecarPath(file.Path, blob.ID))
	}
	if blob.Kind == lancefile.DedicatedBlob {
		blob.Position = 0
	}
	blob.Kind = lancefile.ManagedBlob
	blob.ID = 0
	if file.BaseId != nil {
		blob.Kind = lancefile.ManagedBaseBlob
		blob.ID = *file.BaseId
	}
	return blob, nil
}

// Locate takes a blob of a data file that is not external.
func (s *Snapshot) Locate(file *pb.DataFile, blob lancefile.Blob) (Payload, error) {
	if blob.Position > math.MaxInt64 || blob.Size > math.MaxInt64-blob.Position {
		return Payload{}, errs.Corrupt("%s has a blob of %d bytes at position %d", file.Path, blob.Size, blob.Position)
	}
	if blob.Kind == lancefile.InlineBlob {
		location, err := s.DataPath(file)
		return Payload{location, int64(blob.Position), int64(blob.Size)}, err
	}
	blob, err := s.AsManaged(file, blob)
	if err != nil {
		return Payload{}, err
	}
	var base *uint32
	if blob.Kind == lancefile.ManagedBaseBlob {
		base = &blob.ID
	}
	root, _, err := s.baseRoot(base)
	if err != nil {
		return Payload{}, err
	}
	if err := store.CheckRelative(blob.URI); err != nil {
		return Payload{}, errs.At(err, "a blob of %s", file.Path)
	}
	return Payload{store.Join(root, blob.URI), int64(blob.Position), int64(blob.Size)}, nil
}
