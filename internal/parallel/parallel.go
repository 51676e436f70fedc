// Package parallel spreads numbered tasks over goroutines.
package parallel

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// IOConcurrency is how many tasks run at once if they only wait on storage.
const IOConcurrency = 32

// Threads turns a thread option into a count: zero means all cores.
func Threads(option int) int {
	if option > 0 {
		return option
	}
	return runtime.GOMAXPROCS(0)
}

// Do runs task(worker, i) for every i below tasks, with worker below workers.
// Tasks start in order and none starts after a failure, so the error returned
// is that of the lowest failing task, whatever the number of workers.
func Do(ctx context.Context, workers, tasks int, task func(worker, i int) error) error {
	var (
		next     atomic.Int64
		group    sync.WaitGroup
		mu       sync.Mutex
		failedAt = tasks
		failure  error
	)
	run := func(worker, i int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return task(worker, i)
	}
	work := func(worker int) {
		for i := int(next.Add(1) - 1); i < tasks; i = int(next.Add(1) - 1) {
			if err := run(worker, i); err != nil {
				next.Store(int64(tasks))
				mu.Lock()
				if i < failedAt {
					failedAt, failure = i, err
				}
				mu.Unlock()
			}
		}
	}
	for worker := 1; worker < min(workers, tasks); worker++ {
		group.Go(func() { work(worker) })
	}
	work(0)
	group.Wait()
	return failure
}

// All runs a few different tasks that only wait on storage. It returns the error of the first that fails.
func All(ctx context.Context, tasks ...func() error) error {
	return Do(ctx, len(tasks), len(tasks), func(_, i int) error { return tasks[i]() })
}
