package rewrite

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/store"
)

// The properties through which a saved plan tells apply what it needs.
const (
	// MapProperty, followed by a map's id, holds where that map lay at planning.
	MapProperty = table.OwnKeyPrefix + "map."
	// WithdrawProperty, followed by an index's name, lets the rewrite cost it coverage.
	WithdrawProperty = table.OwnKeyPrefix + "withdraw."
)

// namespace makes ids from content, so that the same job run again has the same ones.
var namespace = uuid.MustParse("6f0f6a3e-5f55-4b0c-9a53-72656d617001")

func transactionID(readVersion uint64, fragments []*pb.DataFragment, mapDigest []byte) uuid.UUID {
	name := fmt.Appendf(nil, "%d %x", readVersion, mapDigest)
	for _, fragment := range fragments {
		for _, file := range fragment.Files {
			name = fmt.Appendf(name, " %q", file.Path)
		}
	}
	return uuid.NewSHA1(namespace, name)
}

// Digest hashes a row map's file.
func Digest(ctx context.Context, file store.File) ([]byte, error) {
	hash := sha256.New()
	err := store.Copy(ctx, hash, file)
	return hash.Sum(nil), err
}

// MapID names a map's content within one transaction.
func MapID(transaction string, digest []byte) string {
	id, _ := uuid.Parse(transaction) // the commit refuses one that is no uuid
	return naming.MarkOf(id).IDOf(append([]byte(transaction), digest...)).String()
}
