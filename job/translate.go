package job

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// TranslatorOptions name either a row map or a table.
type TranslatorOptions struct {
	Runtime

	Map string
	// Sources is needed only for a map that does not note them.
	Sources []rowmap.Source
	// DestinationIDs are the fragment ids in label order.
	DestinationIDs []uint32

	// Table takes addresses through the table's history to its latest version.
	Table string
	// FromVersion, unless zero, is the version that the addresses are from.
	FromVersion uint64
}

// Translator translates addresses. It may be shared between goroutines.
type Translator struct {
	translator *sweep.Translator
	moves      table.Moves
	present    *table.Present // nil for a map alone
	sourceRows uint64
}

// OpenTranslator opens a map, or a table's history. The caller closes the result.
func OpenTranslator(ctx context.Context, o TranslatorOptions) (*Translator, error) {
	o.Sources, o.DestinationIDs = orNil(o.Sources), orNil(o.DestinationIDs)
	t := &Translator{}
	var err error
	switch {
	case (o.Map == "") == (o.Table == ""):
		return nil, errs.Usage("give either a row map or a table")
	case o.Table != "" && (o.Sources != nil || o.DestinationIDs != nil):
		return nil, errs.Usage("sources and destination ids go with a row map, not with a table")
	case o.Map != "" && (o.DestinationIDs == nil || o.FromVersion != 0):
		return nil, errs.Usage("a row map needs destination ids, and takes no version")
	case o.Map != "":
		err = t.openMap(ctx, o)
	default:
		err = t.openTable(ctx, o)
	}
	if err == nil {
		t.translator, err = t.moves.Translator(sweep.Options{Threads: o.Threads, Memory: o.memory().Bytes()})
	}
	if err != nil {
		_ = t.Close()
		return nil, err
	}
	for _, move := range t.moves {
		rows, _ := rowmap.CheckSources(move.Sources)
		t.sourceRows += rows
	}
	return t, nil
}

func (t *Translator) openMap(ctx context.Context, o TranslatorOptions) (err error) {
	t.moves = make(table.Moves, 1)
	move := &t.moves[0]
	if move.Map, err = o.openMap(ctx, o.Map); err != nil {
		return err
	}
	if move.Sources, err = rewrite.SourcesOf(move.Map, o.Sources); err != nil {
		return err
	}
	move.Transition, err = sweep.Partition(move.Map, move.Sources, o.DestinationIDs)
	return err
}

func (t *Translator) openTable(ctx context.Context, o TranslatorOptions) error {
	latest, err := o.openTable(ctx, o.Table, 0)
	if err != nil {
		return err
	}
	var records []table.Record
	if t.present, records, err = latest.Since(ctx, o.FromVersion); err != nil {
		return err
	}
	t.moves, err = latest.OpenMoves(ctx, records...)
	return err
}

// Close closes the row maps.
func (t *Translator) Close() error { return t.moves.Close() }

// Batch is [sweep.Translator.Batch]. With a table, a row that is deleted in the
// latest version gives [sweep.Deleted] too, and an address in a fragment that was
// rewritten without a record is refused.
func (t *Translator) Batch(ctx context.Context, dst, src []uint64) error {
	if err := t.translator.Batch(ctx, dst, src); err != nil || t.present == nil {
		return err
	}
	return t.present.Filter(ctx, dst)
}
