package job

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/userio/labels"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/rowmap"
)

// WriteMapOptions configure [WriteMap].
type WriteMapOptions struct {
	Runtime
	Labels Input
	Output Output
	// Destinations defaults to the highest label plus one.
	Destinations int
	// Compact trades decoding speed for a smaller file.
	Compact bool

	// Table gives the sources and their deletions. Labels then come one per live
	// row, or one per physical row with nulls exactly at the deleted ones.
	Table string
	// Version defaults to the latest, and Fragments to all in scan order.
	Version   uint64
	Fragments []uint32

	// Sources stands in for a table. Labels then come one per physical row, and a
	// null marks a deletion. With neither, there is one source, fragment 0.
	Sources []rowmap.Source
}

// WriteMap writes a row map from a file of labels.
func WriteMap(ctx context.Context, o WriteMapOptions) (*MapReport, error) {
	o.Sources, o.Fragments = orNil(o.Sources), orNil(o.Fragments)
	in, err := o.Labels.open(o.Runtime, numfile.Labels)
	if err != nil {
		return nil, err
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	options := rowmap.Options{Sources: o.Sources, Compact: o.Compact}
	if o.Table != "" {
		snapshot, err := o.openTable(ctx, o.Table, o.Version)
		if err != nil {
			return nil, err
		}
		if o.Fragments == nil {
			o.Fragments = table.FragmentIDs(snapshot.Manifest.Fragments)
		}
		options.Sources, err = snapshot.Sources(ctx, o.Fragments)
		if err != nil {
			return nil, err
		}
		options.TableVersion = snapshot.Version()
	}
	rows, _ := rowmap.CheckSources(options.Sources) // Fit refuses sources that are wrong
	if options.Sources == nil {
		rows = math.MaxUint32
	}
	spool, err := labels.Read(ctx, in, rows)
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	fit, err := spool.Fit(options.Sources, o.Table != "")
	if err != nil {
		return nil, err
	}
	options.Sources = fit.Sources
	options.Destinations = cmp.Or(o.Destinations, fit.Destinations())
	report, err := o.writeMap(ctx, o.Output, options, func(w *rowmap.Writer) error { return fit.WriteTo(ctx, w) })
	if errors.Is(err, ErrInvalid) {
		err = errs.At(err, "%s", in.Name())
	}
	return report, err
}

func (o WriteMapOptions) check() error {
	switch {
	case o.Table != "" && o.Sources != nil:
		return errs.Usage("give a table or sources, not both")
	case o.Table == "" && (o.Version != 0 || o.Fragments != nil):
		return errs.Usage("a version or fragments need a table")
	case o.Destinations < 0 || o.Destinations > counts.MaxDestinations:
		return errs.Usage("%d destinations, expected 1 to %d", o.Destinations, counts.MaxDestinations)
	}
	return o.Output.refuseToReplace(o.Labels.Path)
}

func (r Runtime) writeMap(
	ctx context.Context, out Output, options rowmap.Options, fill func(*rowmap.Writer) error,
) (*MapReport, error) {
	var w *rowmap.Writer
	err := out.write(ctx, r, func(stream io.Writer) (err error) {
		w, err = rowmap.NewWriter(stream, options)
		if err != nil {
			return err
		}
		if err := fill(w); err != nil {
			return err
		}
		return w.Close()
	})
	if err != nil {
		return nil, err
	}
	report := describeMap(w.Size(), w.Counts().Shape(), w.Counts().Totals(), options.Sources)
	report.Path = out.Path
	report.FileFormat = "2.1"
	report.TableVersion = options.TableVersion
	return report, nil
}

// SyntheticMapOptions configure [WriteSyntheticMap].
type SyntheticMapOptions struct {
	Runtime
	Output Output
	// Kind is "uniform", "locality" (16 labels per block), "runs" (of about 1,000
	// rows), "short-runs" (of about 8) or "skewed" (Zipf).
	Kind         string
	Rows         uint64
	Destinations int
	// Deleted is the chance that a row is deleted.
	Deleted float64
	Seed    uint64
	Compact bool
}

// WriteSyntheticMap writes a row map of seeded random labels. Its source is
// fragment 0, followed by 1 and so on if the rows are more than 2^32-1.
func WriteSyntheticMap(ctx context.Context, o SyntheticMapOptions) (*MapReport, error) {
	workload := synthetic.Workload{
		Kind: o.Kind, Rows: o.Rows, Destinations: o.Destinations, Deleted: o.Deleted, Seed: o.Seed,
	}
	if err := workload.Check(); err != nil {
		return nil, err
	}
	options := rowmap.Options{Sources: workload.Sources(1<<32 - 1), Destinations: o.Destinations, Compact: o.Compact}
	progress := o.progress("writing")
	var done int64
	return o.writeMap(ctx, o.Output, options, func(w *rowmap.Writer) error {
		return workload.Each(func(labels []uint16, deleted []bool) error {
			done += int64(len(labels))
			progress(done, int64(o.Rows))
			if err := ctx.Err(); err != nil {
				return err
			}
			return w.WritePhysical(labels, deleted)
		})
	})
}
