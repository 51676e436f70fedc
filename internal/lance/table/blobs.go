package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/bits"
	"path"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/parallel"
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

// baseRoot returns what the URIs of managed blobs in a base are relative to, and the data folder within that.
func (s *Snapshot) baseRoot(id *uint32) (root, dataDir string, err error) {
	if id == nil {
		return s.Root, DataDir, nil
	}
	at := slices.IndexFunc(s.Manifest.BasePaths, func(base *pb.BasePath) bool { return base.Id == *id })
	if at < 0 {
		return "", "", errs.Corrupt("%s does not list base %d", s, *id)
	}
	base := s.Manifest.BasePaths[at]
	if base.IsDatasetRoot {
		return base.Path, DataDir, nil
	}
	return base.Path, "", nil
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

// BlobColumn is a blob field, with only what leads to it in its column.
type BlobColumn struct{ Column, Field *array.Type }

// BlobColumns returns all blob fields of the schema, to be read as descriptors.
func (s *Snapshot) BlobColumns() (found []BlobColumn, err error) {
	// Most tables have none, and a schema that cannot be parsed is then no obstacle.
	if !slices.ContainsFunc(s.Manifest.Fields, lancefile.IsBlobField) {
		return nil, nil
	}
	columns, err := s.Columns()
	if err != nil {
		return nil, err
	}
	for _, column := range columns {
		described := []*array.Type{lancefile.WithBlobs(column, array.BlobDescriptors)}
		for _, field := range lancefile.BlobFields(described...) {
			found = append(found, BlobColumn{FindField(described, field.Field.Id).Column, field})
		}
	}
	return found, nil
}

// BlobScan is some rows of one blob field of a fragment.
type BlobScan struct {
	BlobColumn
	Fragment *pb.DataFragment
	// Rows are ranges of offsets, each as its first and its end. Nil stands for all.
	Rows [][2]int64
	// Deleted, unless nil, are passed over. Stock cleanup removes the managed blobs of deleted rows.
	Deleted *roaring.Bitmap
}

const blobBatchBytes = 256 << 10

// EachBlobs hands visit the blobs that are not null, in batches, with their data file.
func (s *Snapshot) EachBlobs(
	ctx context.Context, scan BlobScan, visit func(*pb.DataFile, []lancefile.Blob) error,
) error {
	file := BlobFile(scan.Fragment, scan.Field)
	if file == nil {
		return nil
	}
	reader, err := s.OpenFragment(ctx, scan.Fragment, scan.Column)
	if err != nil {
		return err
	}
	defer reader.Close()
	if scan.Rows == nil {
		scan.Rows = [][2]int64{{0, int64(scan.Fragment.PhysicalRows)}}
	}
	for _, rows := range scan.Rows {
		scanner := reader.Scanner(rows[0], rows[1], blobBatchBytes)
		err := scanner.Each(ctx, func() error {
			batch := scanner.Batch[0]
			if scan.Deleted != nil {
				batch = nullDeleted(batch, scan.Deleted, scanner.First)
			}
			values := lancefile.BlobArrays(batch)[0]
			blobs, err := lancefile.BlobsIn(values, 0, values.Len)
			if err != nil {
				return err
			}
			return visit(file, blobs)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// BlobBytes has the size of some payloads, by their kind.
type BlobBytes [lancefile.ManagedBaseBlob + 1]int64

// CheckBlobs fails unless each blob of a fragment's live rows lies within a file that is there.
// It does not look for external ones.
func (s *Snapshot) CheckBlobs(ctx context.Context, fragment *pb.DataFragment) (bytes BlobBytes, err error) {
	columns, err := s.BlobColumns()
	if err != nil || len(columns) == 0 {
		return bytes, err
	}
	deleted, err := s.Deletions(ctx, fragment)
	if err != nil {
		return bytes, err
	}
	for _, column := range columns {
		scan := BlobScan{BlobColumn: column, Fragment: fragment, Deleted: deleted}
		err := s.EachBlobs(ctx, scan, func(file *pb.DataFile, blobs []lancefile.Blob) error {
			for _, blob := range blobs {
				bytes[blob.Kind] += int64(blob.Size)
			}
			return s.checkPresent(ctx, file, blobs)
		})
		if err != nil {
			return bytes, errs.At(err, "blob field %q", column.Field.Name())
		}
	}
	return bytes, nil
}

func (s *Snapshot) checkPresent(ctx context.Context, file *pb.DataFile, blobs []lancefile.Blob) error {
	ends := map[string]int64{}
	for _, blob := range blobs {
		if blob.Kind == lancefile.ExternalBlob || blob.Size == 0 {
			continue
		}
		payload, err := s.Locate(file, blob)
		if err != nil {
			return err
		}
		ends[payload.Path] = max(ends[payload.Path], payload.Offset+payload.Size)
	}
	paths := slices.Sorted(maps.Keys(ends))
	return parallel.Do(ctx, parallel.IOConcurrency, len(paths), func(_, i int) error {
		size, err := s.Store.Size(ctx, paths[i])
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Corrupt("%s is missing", paths[i])
		}
		if err != nil {
			return err
		}
		return checkBlobEnd(paths[i], size, ends[paths[i]])
	})
}

func checkBlobEnd(location string, size, end int64) error {
	if end > size {
		return errs.Corrupt("%s has %d bytes, but a blob in it ends at %d", location, size, end)
	}
	return nil
}
