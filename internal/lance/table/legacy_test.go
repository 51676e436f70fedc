package table

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestCompleteFormat(t *testing.T) {
	legacy, early := &pb.DataFile{FileMinorVersion: 2}, &pb.DataFile{FileMinorVersion: 3}
	for _, c := range []struct {
		recorded string
		flags    uint64
		files    []*pb.DataFile
		want     string
	}{
		{"", 0, nil, "0.1"},
		{"", flagFormatV2, nil, "2.2"},
		{"", flagFormatV2, []*pb.DataFile{early}, "2.0"},
		{"", 0, []*pb.DataFile{legacy}, "0.1"},
		{"0.1", 0, []*pb.DataFile{early, {FileMajorVersion: 2}}, "2.0"},
		{"0.1", 0, []*pb.DataFile{early, legacy}, "0.1"},
		{"2.1", 0, []*pb.DataFile{early}, "2.1"},
	} {
		manifest := &pb.Manifest{WriterFeatureFlags: c.flags, Fragments: []*pb.DataFragment{{Files: c.files}}}
		if c.recorded != "" {
			manifest.DataFormat = &pb.DataStorageFormat{Version: c.recorded}
		}
		completeFormat(manifest)
		if got := manifest.DataFormat.Version; got != c.want {
			t.Errorf("%+v: got format %s", c, got)
		}
	}
}

// legacyFile has only the metadata and the footer of a file in format 0.1.
func legacyFile(batchOffsets ...int32) []byte {
	metadata := testkit.Must(proto.Marshal(&pb.LegacyFileMetadata{BatchOffsets: batchOffsets}))
	file := append(binary.LittleEndian.AppendUint32(nil, uint32(len(metadata))), metadata...)
	return append(file, "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00LANC"...)
}

func legacyRowsOf(t *testing.T, content []byte) (uint64, error) {
	path := filepath.Join(t.TempDir(), "old.lance")
	testkit.Check(os.WriteFile(path, content, 0o644))
	return legacyRowsAt(t.Context(), store.Local{}, path)
}

func TestLegacyRows(t *testing.T) {
	whole := legacyFile(0, 1024, 1500)
	if rows := testkit.Must(legacyRowsOf(t, whole)); rows != 1500 {
		t.Errorf("got %d rows", rows)
	}
	for _, damaged := range [][]byte{nil, whole[:len(whole)-1], whole[2:], legacyFile(0, -1)} {
		_, err := legacyRowsOf(t, damaged)
		testkit.WantError(t, err, errs.ErrCorrupt, "old.lance")
	}
}

func FuzzLegacyRows(f *testing.F) {
	f.Add(legacyFile(0, 100))
	f.Fuzz(func(t *testing.T, content []byte) {
		if rows, err := legacyRowsOf(t, content); err == nil && rows >= 1<<31 {
			t.Errorf("got %d rows", rows)
		}
	})
}
