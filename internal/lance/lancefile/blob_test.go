package lancefile_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/testkit"
)

// blobsInStruct returns a struct with a blob of the version that is usual in a format.
func blobsInStruct(version lancefile.Version) *array.Array {
	blob := &pb.Field{Id: 1, Name: "b", LogicalType: "large_binary", Nullable: true}
	blob.Metadata = map[string][]byte{"lance-encoding:blob": []byte("true")}
	if version.HasBlobStructs() {
		blob.LogicalType = "struct"
		blob.Metadata = map[string][]byte{"ARROW:extension:name": []byte("lance.blob.v2")}
	}
	fields := []*pb.Field{{ParentId: -1, Name: "s", LogicalType: "struct", Nullable: true}, blob}
	rows := array.New(lancefile.WithBlobs(testkit.Must(array.Parse(fields))[0], array.BlobDescriptors))
	for row := range uint64(12) {
		if row%4 == 3 && version.HasNullStructs() {
			rows.AppendNulls(1)
			continue
		}
		rows.Len++
		switch {
		case row%4 == 1:
			rows.Items[0].AppendNulls(1)
		case row%4 == 2 && version.HasBlobStructs():
			lancefile.Blob{Kind: lancefile.ManagedBaseBlob, Size: row, ID: 7, URI: "a/b.blob"}.AppendTo(rows.Items[0])
		default:
			lancefile.Blob{Position: row << 32, Size: row}.AppendTo(rows.Items[0])
		}
	}
	return rows
}

func readBlobs(t *testing.T, data []byte, column *array.Type) (*array.Array, error) {
	file, err := openFile(t, data)
	if err != nil {
		return nil, err
	}
	stored := map[int32]int{}
	for at, id := range lancefile.StoredFields(file.Version, column) {
		stored[id] = at
	}
	opened, err := file.OpenStored(t.Context(), column, stored)
	if err != nil {
		return nil, err
	}
	opened.Limit = 1 << 18
	rows := array.New(column)
	for first := int64(0); first < min(file.Rows, 100); first += 5 {
		if err := opened.Read(t.Context(), rows, first, int(min(5, file.Rows-first))); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func TestBlobDescriptorsAreReadAsWritten(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		rows := blobsInStruct(version)
		data := testkit.Must(writeColumn(new(lancefile.Encoder), version, rows.Slice(0, 7), rows.Slice(7, 12)))
		if back := testkit.Must(readBlobs(t, data, rows.Type)); !slices.Equal(back.Hashes(nil), rows.Hashes(nil)) {
			t.Errorf("got %v", testkit.Must(lancefile.BlobsIn(back.Items[0], 0, back.Len)))
		}
		// Most of a fuzzer's changes shift the bytes, and so end at the footer.
		for at := range data {
			for _, change := range []byte{1, 0x80} {
				damaged := slices.Clone(data)
				damaged[at] ^= change
				checkDamagedBlobs(t, damaged, rows.Type)
			}
		}
	})
}

func FuzzBlobDescriptors(f *testing.F) {
	for version := range lancefile.Newest + 1 {
		f.Add(testkit.Must(writeColumn(new(lancefile.Encoder), version, blobsInStruct(version))))
	}
	column := blobsInStruct(lancefile.Newest).Type
	f.Fuzz(func(t *testing.T, data []byte) { checkDamagedBlobs(t, data, column) })
}

func checkDamagedBlobs(t *testing.T, data []byte, column *array.Type) {
	rows, err := readBlobs(t, data, column)
	if err == nil {
		testkit.Must(lancefile.BlobsIn(rows.Items[0], 0, rows.Len))
	} else if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrUnsupported) {
		t.Fatalf("an error of no class: %v", err)
	}
}
