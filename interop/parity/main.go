// Command parity prints two manifests as JSON: the one that a version has, and
// the one that its transaction, translated into actions, gives on the version before.
//
// Usage: parity TABLE VERSION
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: parity TABLE VERSION")
	}
	version := testkit.Must(strconv.ParseUint(os.Args[2], 10, 64))
	ctx := context.Background()
	stock := testkit.Must(table.Open(ctx, store.Local{}, os.Args[1], version))
	previous := testkit.Must(stock.At(ctx, version-1))
	record := testkit.Must(stock.Transaction(ctx))

	var manifest *pb.Manifest
	var indices []*pb.IndexMetadata
	if restore := record.GetRestore(); restore != nil {
		old := testkit.Must(stock.At(ctx, restore.Version))
		manifest, indices = testkit.Must(txn.Restored(old, previous)), old.Indices
	} else {
		base := txn.Base{Read: previous, Head: previous, Indexes: testkit.Must(previous.Indexes(ctx))}
		base.Lineage = func(fragment *pb.DataFragment, kind rowids.Kind) (rowids.Sequence, error) {
			return previous.Lineage(ctx, fragment, kind)
		}
		result := testkit.Must(txn.Apply(testkit.Must(txn.ActionsOf(record, previous)), base))
		manifest, indices = result.Manifest, result.Indices
	}
	// Lance 15 always asks whether bit 18 is needed. We do so only on a table that has it.
	if strings.HasPrefix(stock.Manifest.WriterVersion.GetVersion(), "15.") {
		manifest.WriterFeatureFlags |= table.FlagAddressIndexes
	}
	txn.SetFlags(manifest, indices, previous.Manifest, txn.KeepGuard)
	testkit.Check(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"operation": txn.OperationName(record),
		"ours":      normalized(manifest, indices, record),
		"stock":     normalized(stock.Manifest, stock.Indices, record),
	}))
}

// normalized leaves out the stamps of the commit, and spells out what has several encodings.
func normalized(manifest *pb.Manifest, indices []*pb.IndexMetadata, record *pb.Transaction) map[string]any {
	manifest = proto.CloneOf(manifest)
	manifest.Timestamp, manifest.WriterVersion, manifest.TransactionFile = nil, nil, ""
	manifest.IndexSection, manifest.OldTransactionSection, manifest.TransactionSection = nil, nil, nil
	delete(manifest.TableMetadata, table.FieldCounterKey)
	slices.SortFunc(manifest.BasePaths, func(a, b *pb.BasePath) int { return cmp.Compare(a.Id, b.Id) })
	// An overwrite by stock Lance starts field ids again, which a reset never does.
	if record.GetOverwrite() != nil {
		renumberFields(manifest)
	}
	lineage, segments := map[uint64][]rowids.Sequence{}, map[string]any{}
	for _, f := range manifest.Fragments {
		// A file swapped in place and one added anew differ only in their order.
		slices.SortFunc(f.Files, func(a, b *pb.DataFile) int { return cmp.Compare(a.Path, b.Path) })
		if f.RowIds != nil {
			lineage[f.Id] = []rowids.Sequence{
				testkit.Must(rowids.IDs(f)),
				testkit.Must(rowids.ParseVersions(f.GetInlineCreatedAtVersions(), f.PhysicalRows)),
				testkit.Must(rowids.ParseVersions(f.GetInlineLastUpdatedAtVersions(), f.PhysicalRows)),
			}
			f.RowIds, f.CreatedVersions, f.UpdatedVersions = nil, nil, nil
		}
	}
	for _, entry := range indices {
		entry := proto.CloneOf(entry)
		key := table.UUIDText(entry.Uuid)
		stored := fmt.Sprint(testkit.Must(table.StoredCoverage(entry)))
		entry.FragmentBitmap = nil
		if table.IsSystemIndex(entry.Name) {
			key, entry.Uuid, entry.CreatedAt = entry.Name, nil, nil
		}
		segments[key] = []any{stored, asJSON(entry)}
	}
	return map[string]any{"manifest": asJSON(manifest), "lineage": lineage, "segments": segments}
}

func renumberFields(manifest *pb.Manifest) {
	positions := map[int32]int32{-1: -1}
	for i, field := range manifest.Fields {
		positions[field.Id] = int32(i)
		field.Id, field.ParentId = int32(i), positions[field.ParentId]
	}
	for _, fragment := range manifest.Fragments {
		for _, file := range fragment.Files {
			for i, id := range file.Fields {
				file.Fields[i] = positions[id]
			}
		}
	}
}

func asJSON(message proto.Message) json.RawMessage { return testkit.Must(protojson.Marshal(message)) }
