package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/userio/export"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// shipment is one view's part in one attempt at a commit.
type shipment struct {
	*View
	*progress
	Resources
	options commit.Options
	parts   []part
	// absent are the targets that a dry run has not created.
	absent []Target
}

// run sets the watermarks of the view, and adds to the draft's shipments.
func (sh *shipment) run(ctx context.Context, d *commit.Draft) error {
	sh.parts = distinct(sh.parts)
	targets := make([]*target, len(sh.Targets))
	if err := sh.eachTarget(ctx, func(i int) (err error) {
		targets[i], err = sh.open(ctx, i)
		return err
	}); err != nil {
		return err
	}
	if !sh.compared && d.Applied != nil && len(d.Applied.Groups) > 0 {
		if err := sh.compare(ctx, d, targets); err != nil {
			return errs.At(err, "view %q", sh.Name)
		}
		sh.compared = true
	}
	if !sh.options.DryRun {
		if err := sh.deliver(ctx, targets); err != nil {
			return err
		}
	}
	for i, t := range targets {
		present, _ := t.split(sh.parts)
		which, location := &sh.Targets[i], sh.Targets[i].In(d.Before.Table)
		// A refresh that finds all in place has nothing to commit.
		if sh.filled == nil || which.Watermark == 0 || which.Watermark > t.Version() || len(present) < len(sh.parts) ||
			slices.ContainsFunc(present, func(e *entry) bool { return e.version > which.Watermark }) {
			which.Watermark = t.Version() + uint64(min(len(sh.parts)-len(present), 1)) // only a dry run lacks any
		}
		d.Shipments = append(d.Shipments, commit.Shipment{
			View:    sh.Name,
			Target:  location,
			Version: t.Version(),
			Rows:    rowsOf(present),
			Added:   sh.added[which.Location],
		})
	}
	return nil
}

// eachTarget goes on with the others if one fails, so that a rerun has less to do.
func (sh *shipment) eachTarget(ctx context.Context, do func(i int) error) error {
	failures := make([]error, len(sh.Targets))
	err := parallel.Do(ctx, min(sh.Threads, parallel.IOConcurrency), len(failures), func(_, i int) error {
		failures[i] = sh.failed(sh.Targets[i], do(i))
		return nil
	})
	return errors.Join(append(failures, err)...)
}

// open reads back the states of the shipment that the target lists, unless that has been done.
func (sh *shipment) open(ctx context.Context, i int) (*target, error) {
	if slices.Contains(sh.absent, sh.Targets[i]) && sh.options.DryRun {
		return &target{Snapshot: &table.Snapshot{Manifest: &pb.Manifest{Version: 1}}}, nil
	}
	t, err := sh.openTarget(ctx, sh.Targets[i])
	if err != nil {
		return nil, err
	}
	if _, err := sh.readBack(ctx, t); err != nil {
		return nil, err
	}
	return t, nil
}

func (sh *shipment) readBack(ctx context.Context, t *target) (damage, err error) {
	present, _ := t.split(sh.parts)
	name := func(e *entry) string { return t.Path(e.file, e.ID) }
	present = slices.DeleteFunc(present, func(e *entry) bool {
		_, known := sh.sound.Load(name(e))
		return known && t.ours[e.file] != nil
	})
	rows, damage, err := verify(ctx, present, sh.Threads)
	if err != nil {
		return damage, err
	}
	if damage == nil && rows != rowsOf(present) {
		return nil, errs.Corrupt("%d rows were read back, expected %d", rows, rowsOf(present))
	}
	for _, e := range present {
		if !e.bad {
			sh.sound.Store(name(e), true)
		}
	}
	return damage, nil
}

// deliver leaves in targets the versions that have all parts.
func (sh *shipment) deliver(ctx context.Context, targets []*target) error {
	const mostRaces = 100
	for races := 0; ; races++ {
		var lacking []part
		for _, t := range targets {
			_, missing := t.split(sh.parts)
			lacking = append(lacking, missing...)
		}
		if err := sh.obtain(ctx, sh.held, targets, lacking, sh.Resources); err != nil {
			return errs.At(err, "view %q", sh.Name)
		}
		raced, added := make([]bool, len(targets)), make([]int64, len(targets))
		err := sh.eachTarget(ctx, func(i int) (err error) {
			targets[i], added[i], err = sh.send(ctx, targets[i], sh.Targets[i])
			if errors.Is(err, errs.ErrConflict) && races < mostRaces {
				raced[i] = true
				targets[i], err = sh.open(ctx, i)
			}
			return err
		})
		for i, which := range sh.Targets {
			sh.added[which.Location] += added[i]
		}
		if err != nil || !slices.Contains(raced, true) {
			return err
		}
	}
}

// send commits what a target lacks, and returns its latest version once all has been read back from that.
func (sh *shipment) send(ctx context.Context, t *target, which Target) (_ *target, added int64, err error) {
	_, missing := t.split(sh.parts)
	untidy := t.untidy()
	if len(missing)+len(untidy)+len(t.foreign) == 0 {
		return t, 0, nil
	}
	c, err := t.retiring(ctx, untidy, func(*entry) bool { return true }, sh.Threads)
	if err != nil {
		return nil, 0, err
	}
	c.held = sh.held
	for _, p := range missing {
		c.add = append(c.add, p.id)
		added += sh.held.find(p.id).Rows
	}
	// A table that has moved takes its targets along.
	if owner, err := sh.otherOwner(ctx, t, which); owner == "" && err == nil {
		c.marker, _ = sh.markerFor(which)
	}
	if err := t.commit(ctx, sh.options, c); err != nil {
		return nil, 0, err
	}
	if t, err = sh.openTarget(ctx, which); err != nil {
		return nil, 0, err
	}
	damage, err := sh.readBack(ctx, t)
	if err != nil {
		return t, added, err
	}
	_, missing = t.split(sh.parts)
	if len(missing) == 0 {
		return t, added, nil
	}
	if t.states[missing[0].id] != nil {
		return t, added, errors.Join(errs.Corrupt("%s miscounts state %s", t, missing[0].id), damage)
	}
	return t, added, errs.Conflict("%s lacks %d of the %d states that were shipped", t, len(missing), len(sh.parts))
}

// compare folds the state of a rewrite's sources and that of its destinations. The first comes
// from the targets or from the old files, and the second from the new files as they are stored.
func (sh *shipment) compare(ctx context.Context, d *commit.Draft, targets []*target) error {
	var sources, destinations []*pb.DataFragment
	for _, group := range d.Applied.Groups {
		// Both sides are taken without the rows' deletions since the plan.
		for _, source := range group.Sources {
			planned := proto.CloneOf(cmp.Or(d.Before.Fragment(uint32(source.Id)), source))
			planned.DeletionFile = source.DeletionFile
			sources = append(sources, planned)
		}
		for _, destination := range group.Destinations {
			destinations = append(destinations, &pb.DataFragment{
				Id:           destination.Id,
				Files:        destination.Files,
				PhysicalRows: destination.PhysicalRows,
			})
		}
	}
	before, err := sh.partsOf(ctx, sources, nil)
	if err != nil {
		return err
	}
	after, err := sh.partsOf(ctx, destinations, nil)
	if err != nil {
		return err
	}
	return sh.compareParts(ctx, before, after, targets)
}

func (sh *shipment) compareParts(ctx context.Context, before, after []part, targets []*target) error {
	if err := sh.obtain(ctx, sh.held, targets, after, sh.Resources); err != nil {
		return err
	}
	half := sh.Resources
	half.Memory = half.Memory.For(mem.ShipmentSide)
	oldFold, _, err := sh.fold(ctx, &supply{held: sh.held, targets: targets}, before, half)
	if err != nil {
		return err
	}
	defer oldFold.Close()
	newFold, _, err := sh.fold(ctx, &supply{held: sh.held, targets: targets}, after, half)
	if err != nil {
		return err
	}
	defer newFold.Close()
	difference, err := aggregate.Compare(ctx, oldFold, newFold)
	if err != nil || difference == nil {
		return err
	}
	var keys []string
	for i, key := range difference.Keys {
		keys = append(keys, fmt.Sprintf("%s = %.80s", sh.AnswerNames()[i], export.AppendCell(nil, key, 0)))
	}
	return errs.Corrupt(
		"the rewrite would change the answer: %s differs between the old and the new fragments in the group (%s)",
		difference.Column, strings.Join(keys, ", "))
}
