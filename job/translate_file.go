package job

import (
	"context"
	"errors"
	"io"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/simd"
	"github.com/rowremap/remap/sweep"
)

// TranslateOptions configure [Translate].
type TranslateOptions struct {
	TranslatorOptions
	Input  Input
	Output Output
	// Format is text, pairs, csv, parquet, arrow, arrows or u64. By default the
	// output's extension decides, and else it is text.
	Format string
}

// TranslateReport sums up a translation.
type TranslateReport struct {
	Addresses uint64 `json:"count"`
	// Nulls counts deleted rows and nulls in the input.
	Nulls uint64 `json:"nulls"`
	// Kernels is "avx2", "neon" or "go".
	Kernels string `json:"kernels"`
	Output  string `json:"output"`
}

// Translate turns a file of old addresses into one of new addresses, of the same
// length and order.
func Translate(ctx context.Context, o TranslateOptions) (*TranslateReport, error) {
	in, err := o.Input.open(o.Runtime, numfile.Addresses)
	if err != nil {
		return nil, err
	}
	format, err := numfile.OutputFormat(o.Output.Path, o.Format)
	if err != nil {
		return nil, err
	}
	if err := o.Output.refuseToReplace(o.Map, o.Input.Path); err != nil {
		return nil, err
	}
	memory := o.memory()
	o.Memory = max(memory.For(mem.TranslatedFile).Bytes(), 1)
	t, err := OpenTranslator(ctx, o.TranslatorOptions)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	buffers := t.buffers(memory.For(mem.TranslatedBatches), parallel.Threads(o.Threads))
	report := &TranslateReport{Kernels: simd.Kernels(), Output: o.Output.Path}
	err = o.Output.write(ctx, o.Runtime, func(stream io.Writer) error {
		out, err := numfile.NewWriter(stream, o.Output.Path, format)
		if err != nil {
			return err
		}
		err = parallel.Pipeline(buffers, func(first []uint64, swap func([]uint64) ([]uint64, error)) error {
			return numfile.ReadSwapping(ctx, in, first, swap)
		}, func(addresses []uint64) error {
			err := t.Batch(ctx, addresses, addresses)
			if errors.Is(err, ErrInvalid) {
				return errs.At(err, "%s", in.Name())
			}
			return err
		}, func(addresses []uint64) error {
			report.count(addresses)
			return out.Write(addresses)
		})
		if err != nil {
			return err
		}
		return out.Close()
	})
	if err != nil {
		return nil, err
	}
	return report, nil
}

// buffers returns the batches that are read, translated and written at the same time.
func (t *Translator) buffers(memory mem.Budget, threads int) [][]uint64 {
	const steps, addressBytes, least = 3, 8, 1 << 12
	plan := t.translator.Plan(sweep.Load{})
	if !plan.Tables {
		return [][]uint64{mem.Huge[uint64](plan.Batch)} // which the translator's budget pays for
	}
	size := min(plan.Batch, int(memory.Split(steps).Count(addressBytes)))
	buffers := make([][]uint64, steps)
	if threads == 1 {
		buffers = buffers[:1]
	}
	for i := range buffers {
		buffers[i] = mem.Huge[uint64](max(size, least))
	}
	return buffers
}

func (r *TranslateReport) count(addresses []uint64) {
	var nulls uint64
	for _, address := range addresses {
		if address == sweep.Deleted {
			nulls++
		}
	}
	r.Addresses += uint64(len(addresses))
	r.Nulls += nulls
}
