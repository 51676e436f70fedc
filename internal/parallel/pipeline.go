package parallel

import "sync"

// Pipeline passes buffers from a producer through stages, each on a goroutine of its own.
//
// Produce gets the first buffer, and a function that sends a filled one and returns an
// empty one. After a stage fails, no later buffer reaches it or the stages behind it. The
// error is the one that running all steps in turn would have given.
func Pipeline[T any](
	buffers [][]T, produce func(first []T, swap func([]T) ([]T, error)) error, stages ...func([]T) error,
) error {
	type item struct {
		values []T
		err    error
	}
	var group sync.WaitGroup
	entry := make(chan item, len(buffers))
	exit := entry
	for _, stage := range stages {
		in, out := exit, make(chan item, len(buffers))
		group.Go(func() {
			defer close(out)
			var failure error
			for next := range in {
				if failure == nil {
					failure = next.err
				}
				if failure == nil {
					failure = stage(next.values)
				}
				out <- item{next.values, failure}
			}
		})
		exit = out
	}
	unused := buffers[1:]
	var failure error
	err := produce(buffers[0], func(filled []T) (empty []T, _ error) {
		entry <- item{values: filled}
		if len(unused) > 0 {
			empty, unused = unused[0], unused[1:]
			return empty, nil
		}
		done := <-exit
		failure = done.err
		return done.values[:cap(done.values)], failure
	})
	close(entry)
	group.Wait()
	for done := range exit {
		failure = done.err
	}
	if failure != nil {
		return failure
	}
	return err
}
