package pin

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func failing(t *testing.T) func(string) { return func(warning string) { t.Error(warning) } }

func TestOnlyOneOfManyHoldsALock(t *testing.T) {
	locked := &table.Table{Store: store.Local{}, Root: t.TempDir()}
	var holding, held atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			lock, err := Lock(t.Context(), locked, ForMaintenance, 5*time.Second, failing(t))
			if errors.Is(err, ErrLocked) {
				return
			}
			testkit.Check(err)
			held.Add(1)
			if holding.Add(1) > 1 {
				t.Error("two hold the lock")
			}
			time.Sleep(20 * time.Millisecond)
			holding.Add(-1)
			lock.Release(t.Context())
		})
	}
	group.Wait()
	if held.Load() == 0 {
		t.Error("nobody got the lock")
	}
}

func TestTheLockOfADeadProcessRunsOut(t *testing.T) {
	locked := &table.Table{Store: store.Local{}, Root: t.TempDir()}
	testkit.Check(Lease{Kind: ForMaintenance, ID: uuid.New()}.Write(t.Context(), locked, 200*time.Millisecond))
	dead := testkit.Must(Leases(t.Context(), locked, ForMaintenance))[0]
	lock := testkit.Must(Lock(t.Context(), locked, ForMaintenance, time.Second, failing(t)))
	defer lock.Release(t.Context())
	if !dead.Expired() {
		t.Error("the lock was taken before it ran out")
	}
}
