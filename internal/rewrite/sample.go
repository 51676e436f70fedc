package rewrite

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/sweep"
)

// samplesPerDestination catch a destination in another order all but surely, even if many of its rows are alike.
const samplesPerDestination = 16

// Translator gives each row its label as the fragment id of its address.
func (m *Move) Translator(threads int) (*sweep.Translator, error) {
	labels := make([]uint32, m.Map.Shape().Destinations)
	for label := range labels {
		labels[label] = uint32(label)
	}
	transition, err := sweep.Partition(m.Map, table.MapSources(m.Sources), labels)
	if err != nil {
		return nil, err
	}
	return sweep.New(sweep.Options{Threads: threads}, transition)
}

// CompareSample reads some rows at their old and at their new addresses. It returns
// the columns that it could not compare, with the reason.
func (m *Move) CompareSample(ctx context.Context, read *table.Snapshot, threads int) (skipped []string, err error) {
	columns, err := read.Columns()
	if err != nil {
		return []string{err.Error()}, nil
	}
	var sources []*pb.DataFragment
	for _, source := range m.Sources {
		sources = append(sources, read.Fragment(source.ID))
	}
	columns, skipped = comparableColumns(columns, slices.Concat(sources, m.Destinations))
	from, to, err := m.sample(ctx)
	if err != nil {
		return nil, err
	}
	old, err := hashRows(ctx, read, sources, columns, from, threads)
	if err != nil {
		return nil, err
	}
	moved, err := hashRows(ctx, read, m.Destinations, columns, to, threads)
	if err != nil {
		return nil, err
	}
	for i := range old {
		if old[i] == moved[i] {
			continue
		}
		source, offset := sweep.Split(from[i/len(columns)])
		label, newOffset := sweep.Split(to[i/len(columns)])
		return nil, errs.Invalid("row %d of the fragment for label %d should be row %d of fragment %d, "+
			"but they differ in column %q; each destination must have its rows in source order",
			newOffset, label, offset, m.Sources[source].ID, columns[i%len(columns)].Name())
	}
	return skipped, nil
}

// comparableColumns returns those that must be alike in sources and destinations, and why any cannot be read.
func comparableColumns(all []*array.Type, fragments []*pb.DataFragment) (columns []*array.Type, unreadable []string) {
	for _, column := range all {
		if err := checkReadable(fragments, column); err != nil {
			unreadable = append(unreadable, err.Error())
			continue
		}
		// An engine may store the same JSON in other bytes, and format 2.0 turns a null struct into one of nulls.
		isJSON := func(field *pb.Field) bool { return field.LogicalType == "json" }
		lacksData := func(f *pb.DataFragment) bool { return f.PhysicalRows > 0 && !table.HasData(f, column) }
		if !slices.ContainsFunc(array.Fields(column), isJSON) && !slices.ContainsFunc(fragments, lacksData) {
			columns = append(columns, column)
		}
	}
	return columns, slices.Compact(unreadable)
}

func checkReadable(fragments []*pb.DataFragment, column *array.Type) error {
	for _, fragment := range fragments {
		if err := table.CheckReadable(fragment, column); err != nil {
			return err
		}
	}
	return nil
}

// sample returns addresses whose fragment ids are positions among the sources and among the destinations.
func (m *Move) sample(ctx context.Context) (from, to []uint64, err error) {
	translator, err := m.Translator(1)
	if err != nil {
		return nil, nil, err
	}
	totals := m.Map.Totals()
	// By label, taken counts the samples so far, and next is the offset of the next one.
	taken := make([]uint64, len(totals))
	next := make([]uint32, len(totals))
	buffer := make([]uint64, 1<<16)
	for i, source := range m.Sources {
		for first := 0; first < int(source.Rows); first += len(buffer) {
			addresses := buffer[:min(len(buffer), int(source.Rows)-first)]
			if _, err := translator.Sweep(ctx, addresses, sweep.Address(source.ID, uint32(first))); err != nil {
				return nil, nil, err
			}
			for row, address := range addresses {
				label, offset := sweep.Split(address)
				if address == sweep.Deleted || offset < next[label] {
					continue
				}
				from = append(from, sweep.Address(uint32(i), uint32(first+row)))
				to = append(to, address)
				taken[label]++
				next[label] = uint32(taken[label] * uint64(totals[label]-1) / (samplesPerDestination - 1))
			}
		}
	}
	return from, to, nil
}

// hashRows returns a hash for each address and column.
func hashRows(
	ctx context.Context, s *table.Snapshot, fragments []*pb.DataFragment, columns []*array.Type,
	addresses []uint64, threads int,
) ([]uint64, error) {
	hashes := make([]uint64, len(addresses)*len(columns))
	wanted := make([][]int, len(fragments))
	for i, address := range addresses {
		wanted[address>>32] = append(wanted[address>>32], i)
	}
	return hashes, parallel.Do(ctx, parallel.Threads(threads), len(fragments), func(_, f int) error {
		if wanted[f] == nil {
			return nil
		}
		reader, err := s.OpenFragment(ctx, fragments[f], columns...)
		if err != nil {
			return err
		}
		defer reader.Close()
		for c, source := range reader.Sources {
			row := array.New(columns[c])
			for _, i := range wanted[f] {
				if err := source.Read(ctx, row.Reset(), int64(uint32(addresses[i])), 1); err != nil {
					return err
				}
				row.Hashes(hashes[i*len(columns)+c:])
			}
		}
		return nil
	})
}
