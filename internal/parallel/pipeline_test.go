package parallel

import (
	"fmt"
	"slices"
	"testing"
)

// Each of three steps fails at its own batch, or at 9 never.
func TestPipelineActsAsIfStepsTookTurns(t *testing.T) {
	const batches = 6
	for _, buffers := range []int{1, 2, 4} {
		for code := range 4 * 4 * 4 {
			choices := []int{0, 3, 5, 9}
			failAt := []int{choices[code&3], choices[code>>2&3], choices[code>>4]}
			step := func(i, batch int) error {
				if batch == failAt[i] {
					return fmt.Errorf("step %d", i)
				}
				return nil
			}
			var written []int
			produce := func(buffer []int, swap func([]int) ([]int, error)) (err error) {
				for batch := range batches {
					buffer[0] = batch
					if err := step(0, batch); err != nil {
						return err
					}
					if buffer, err = swap(buffer); err != nil {
						return err
					}
				}
				return nil
			}
			change := func(values []int) error {
				values[0] += 100
				return step(1, values[0]-100)
			}
			write := func(values []int) error {
				if err := step(2, values[0]-100); err != nil {
					return err
				}
				written = append(written, values[0])
				return nil
			}
			err := Pipeline(slices.Collect(slices.Chunk(make([]int, buffers), 1)), produce, change, write)
			first := slices.Min(failAt)
			want := step(slices.Index(failAt, first), min(first, batches))
			wantWritten := []int{100, 101, 102, 103, 104, 105}[:min(first, batches)]
			if fmt.Sprint(err) != fmt.Sprint(want) || !slices.Equal(written, wantWritten) {
				t.Errorf("%d buffers, failures at %v: wrote %v, with %v", buffers, failAt, written, err)
			}
		}
	}
}
