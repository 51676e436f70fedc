package commit

import (
	"cmp"
	"context"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// A job's id starts as that of its transaction does, and so leads to the commit when the plan is gone.
const (
	sharedIDBytes = 6
	// sharedIDLetters is the same as text, with a dash.
	sharedIDLetters = 2*sharedIDBytes + 1
)

// NewJobID returns an id with a random mark, for a job that is to commit a given transaction.
func NewJobID(transaction uuid.UUID) uuid.UUID {
	id := uuid.New()
	copy(id[:sharedIDBytes], transaction[:])
	return id
}

// JobLanded is [Landed] for a job of which only the id is known.
func JobLanded(ctx context.Context, t *table.Table, job uuid.UUID) (uint64, error) {
	var alike uint64
	same, err := findTransaction(ctx, t, 0, job.String(), func(s *table.Snapshot, record *pb.Transaction) {
		if strings.HasPrefix(record.GetUuid(), job.String()[:sharedIDLetters]) {
			alike = s.Version()
		}
	})
	if err != nil {
		return 0, err
	}
	return cmp.Or(same, alike), nil
}
