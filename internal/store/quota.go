package store

import (
	"errors"
	"io"
	"sync"
)

// ErrQuota is that of a write for which a [Quota] has no room.
var ErrQuota = errors.New("the budget is spent")

// Quota bounds the bytes of the files that several goroutines write. A nil one has room for all.
type Quota struct {
	mu          sync.Mutex
	limit, used int64
}

// NewQuota returns one of that many bytes. With 0 it only counts.
func NewQuota(limit int64) *Quota { return &Quota{limit: limit} }

// Take counts bytes that are about to be written, or fails with [ErrQuota] and counts none.
func (q *Quota) Take(bytes int64) error {
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limit > 0 && bytes > q.limit-q.used {
		return ErrQuota
	}
	q.used += bytes
	return nil
}

// GiveBack is for a file that has turned out to be only a step on the way to others.
func (q *Quota) GiveBack(bytes int64) {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used -= bytes
}

// Used returns the count so far.
func (q *Quota) Used() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used
}

// Writer returns one that takes from the quota what it passes on.
func (q *Quota) Writer(out io.Writer) io.Writer { return quotaWriter{q, out} }

type quotaWriter struct {
	quota *Quota
	out   io.Writer
}

func (w quotaWriter) Write(data []byte) (int, error) {
	if err := w.quota.Take(int64(len(data))); err != nil {
		return 0, err
	}
	return w.out.Write(data)
}
