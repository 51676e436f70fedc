package view

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
)

// Fresh memory is much of the cost of a query, and a larger batch gains nothing.
const stateBatchBytes = 128 << 10

// stretch is states of one target that are read in one go.
type stretch struct {
	entries []*entry
	spans   []span
}

// stretchesOf joins states that lie side by side, as long as that leaves work for all cores.
func stretchesOf(entries []*entry) (stretches []stretch) {
	const mostRows = 1 << 17
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b *entry) int {
		return cmp.Or(strings.Compare(a.file, b.file), cmp.Compare(a.spans[0].first, b.spans[0].first))
	})
	for _, e := range entries {
		if n := len(stretches); n > 0 && len(e.spans) == 1 {
			last := &stretches[n-1]
			tail, next := &last.spans[len(last.spans)-1], e.spans[0]
			if tail.fragment == next.fragment && tail.end == next.first && tail.end-tail.first < mostRows {
				last.entries = append(last.entries, e)
				tail.end = next.end
				continue
			}
		}
		stretches = append(stretches, stretch{[]*entry{e}, slices.Clone(e.spans)})
	}
	return stretches
}

// isDamage tells what is wrong with a target's files from a failure to reach them.
func isDamage(err error) bool {
	return errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported) ||
		errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF)
}

// read hands visit all rows, in arrays that are then reused, and returns how many there were. Only
// then does it know the states that are wrong. With withIDs, it also checks the column that names them.
func (s stretch) read(
	ctx context.Context, withIDs bool, visit func([]*array.Array) error,
) (rows int64, wrong []*entry, err error) {
	t, left, skip := s.entries[0].target, s.entries, 1
	if withIDs {
		skip = 0
	}
	var sum checksum
	misnamed := false
	check := func(batch []*array.Array, n int) {
		for from := 0; from < n && len(left) > 0; {
			to := int(min(int64(n), int64(from)+left[0].Rows-sum.rows))
			for row := from; withIDs && row < to; row++ {
				misnamed = misnamed || string(batch[0].Value(row)) != left[0].ID
			}
			sum.add(batch[1-skip:], from, to)
			if sum.rows == left[0].Rows {
				if sum.value() != left[0].Checksum || misnamed {
					wrong = append(wrong, left[0])
				}
				left, misnamed = left[1:], false
				sum.reset()
			}
			from = to
		}
	}
	for _, part := range s.spans {
		reader, err := t.OpenFragment(ctx, part.fragment, t.columns[skip:]...)
		if err != nil {
			return rows, append(wrong, left...), err
		}
		scanner := reader.Scanner(part.first, part.end, stateBatchBytes)
		err = errors.Join(scanner.Each(ctx, func() error {
			check(scanner.Batch, scanner.Rows)
			rows += int64(scanner.Rows)
			return visit(scanner.Batch[1-skip:])
		}), reader.Close())
		if err != nil {
			return rows, append(wrong, left...), err
		}
	}
	wrong = append(wrong, left...)
	if len(wrong) > 0 {
		err = errs.Corrupt("%s does not have the %d rows that were shipped as state %s", t, wrong[0].Rows, wrong[0].ID)
	}
	return rows, wrong, err
}

// verify reads states back, and marks those that are bad. It returns the rows that it read, and the first damage.
func verify(ctx context.Context, entries []*entry, threads int) (rows int64, damage, err error) {
	stretches := stretchesOf(entries)
	counts, damages := make([]int64, len(stretches)), make([]error, len(stretches))
	err = parallel.Do(ctx, threads, len(stretches), func(_, i int) error {
		read, wrong, err := stretches[i].read(ctx, true, func([]*array.Array) error { return nil })
		counts[i] = read
		if !isDamage(err) {
			return err
		}
		damages[i] = err
		markBad(wrong)
		return nil
	})
	for _, n := range counts {
		rows += n
	}
	return rows, cmp.Or(damages...), err
}

func markBad(entries []*entry) {
	for _, e := range entries {
		e.bad = true
	}
}
