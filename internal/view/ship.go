package view

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// Shipper keeps the guarantee for one change to a table: before an attempt at its commit
// is written, each target of each view has the state of the fragments that it makes.
type Shipper struct {
	Resources
	// Fill names views whose targets are to get the state of all fragments, and to be created if need be.
	Fill []string
	// Handoffs have state that tasks have computed.
	Handoffs []Handoff

	spill aggregate.Spill
	// progress is by the key of a view, and warned has what has been said.
	progress map[string]*progress
	warned   map[string]bool
}

// progress is what one attempt leaves for the next.
type progress struct {
	held     *held
	compared bool
	// inherited has, by location, whether a target is only the original's. It is nil before the first attempt.
	inherited map[string]bool
	// filled is the version all of whose fragments are being shipped.
	filled *table.Snapshot
	// sound has the states, by target and file, that have been read back, and added the rows shipped to each target.
	sound sync.Map
	added map[string]int64
}

// Close frees what was computed.
func (s *Shipper) Close() { s.spill.Close() }

func (s *Shipper) warnOnce(message string) {
	if !s.warned[message] {
		s.warned[message] = true
		s.Warn(message)
	}
}

// Finish is the hook of the commit.
func (s *Shipper) Finish(ctx context.Context, o commit.Options, d *commit.Draft, keys map[string]*string) error {
	if s.progress == nil {
		s.progress = map[string]*progress{}
		s.warned = map[string]bool{}
		s.spill.Memory = s.Memory.For(mem.ViewSpill)
	}
	defining, restores := d.After, d.Applied == nil
	if restores {
		// Views are not rows: a restore neither drops one nor brings one back.
		for _, name := range Names(d.After) {
			keys[KeyPrefix+name] = nil
		}
		defining = d.Before
	}
	names := Names(defining)
	if len(names) == 0 {
		return nil
	}
	changed := slices.DeleteFunc(slices.Clone(d.After.Manifest.Fragments), func(f *pb.DataFragment) bool {
		return proto.Equal(f, d.Before.Fragment(uint32(f.Id)))
	})
	for _, name := range names {
		if restores {
			keys[KeyPrefix+name] = new(defining.Manifest.TableMetadata[KeyPrefix+name])
		}
		fills := slices.Contains(s.Fill, name)
		if !fills && len(changed) == 0 {
			continue
		}
		err := s.finishView(ctx, o, d, defining, name, changed, keys)
		// A restore is the way out of trouble, so no target may stand in its way.
		if err != nil && ctx.Err() == nil && (restores || !fills && errors.Is(err, errUnfit)) {
			s.warnOnce(fmt.Sprintf("no state was shipped: %v", err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Shipper) finishView(
	ctx context.Context, o commit.Options, d *commit.Draft, defining *table.Snapshot, name string,
	changed []*pb.DataFragment, keys map[string]*string,
) error {
	stored, err := Find(defining, name)
	if err != nil {
		return err
	}
	v, err := stored.Bind(ctx, d.After)
	if err != nil {
		return err
	}
	if s.progress[v.key] == nil {
		s.progress[v.key] = &progress{held: v.newHeld(&s.spill), added: map[string]int64{}}
		v.takeHandoffs(ctx, s.progress[v.key].held, s.Handoffs, s.warnOnce)
	}
	sh := &shipment{View: v, progress: s.progress[v.key], Resources: s.Resources, options: o}
	sh.Warn = s.warnOnce
	if err := sh.replaceInherited(ctx); err != nil {
		return err
	}
	err = sh.shipFragments(ctx, d, changed, slices.Contains(s.Fill, name))
	// Also after an error, since the commit may go on in spite of it.
	if *encode(v.Definition) != *encode(stored) {
		v.Seen = d.After.Version()
		keys[KeyPrefix+name] = encode(v.Definition)
	}
	return err
}

// shipFragments ships the state of some fragments, or with fill that of all, for which it creates missing targets.
func (sh *shipment) shipFragments(ctx context.Context, d *commit.Draft, fragments []*pb.DataFragment, fill bool) error {
	var err error
	if fill {
		if fragments, err = sh.toFill(ctx, d.Before); err != nil {
			return err
		}
		if sh.absent, err = sh.prepareTargets(ctx, sh.options); err != nil {
			return err
		}
	}
	if sh.parts, err = sh.partsOf(ctx, fragments, d.UnwrittenDeletions); err != nil {
		return err
	}
	return sh.run(ctx, d)
}

// toFill returns all fragments. After a lost attempt it leaves out what stock writers have added
// since, which would be missing just as well if they had come later. So they cannot starve it.
func (sh *shipment) toFill(ctx context.Context, head *table.Snapshot) ([]*pb.DataFragment, error) {
	for version := head.Version(); sh.filled != nil && version >= sh.filled.Version(); version-- {
		if version == sh.filled.Version() {
			changedSince := func(f *pb.DataFragment) bool { return !proto.Equal(f, sh.filled.Fragment(uint32(f.Id))) }
			return slices.DeleteFunc(slices.Clone(head.Manifest.Fragments), changedSince), nil
		}
		between, err := head.At(ctx, version)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		} else if err != nil || between.Manifest.WriterVersion.GetLibrary() == "remap" {
			break
		}
	}
	sh.filled = head
	return head.Manifest.Fragments, nil
}

// failed gives no class to what went wrong with a target: the table itself has had no conflict, and has not committed.
func (v *View) failed(which Target, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("view %q: target %s: %s", v.Name, which.In(v.source.Table), err.Error())
}

// Create commits a view with full targets. One that is there with the same keys and aggregates
// gets the definition's names for them and, unless keepTargets is set, its targets.
func Create(
	ctx context.Context, latest *table.Snapshot, o commit.Options, d *Definition, keepTargets bool, r Resources,
) (*commit.Outcome, error) {
	s := &Shipper{Resources: r, Fill: []string{d.Name}}
	defer s.Close()
	o.Finish = s.Finish
	return o.Amend(ctx, latest, func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
		if !Has(head, d.Name) {
			keys[KeyPrefix+d.Name] = encode(d)
			if len(Names(head)) >= maxViews {
				return errs.Unsupported("%s has %d views, which is the limit", head.Root, maxViews)
			}
			return nil
		}
		old, err := Find(head, d.Name)
		if err != nil {
			return err
		}
		if !old.isEquivalent(ctx, head, d) {
			return errs.Unsupported("%s has a view %q with another definition; remap view drop removes it",
				head.Root, d.Name)
		}
		next := *old
		next.Aggregates = d.Aggregates
		if !keepTargets {
			next.Targets = nil
			for _, which := range d.Targets {
				sameLocation := func(t Target) bool { return t.Location == which.Location }
				if at := slices.IndexFunc(old.Targets, sameLocation); at >= 0 {
					which = old.Targets[at]
				}
				next.Targets = append(next.Targets, which)
			}
		}
		keys[KeyPrefix+d.Name] = encode(next)
		return nil
	})
}

// Refresh ships all that the targets of some views lack, and mends them.
func Refresh(
	ctx context.Context, latest *table.Snapshot, o commit.Options, names []string, r Resources,
) (*commit.Outcome, error) {
	s := &Shipper{Resources: r, Fill: names}
	defer s.Close()
	o.Finish = s.Finish
	return o.Amend(ctx, latest, func(_ context.Context, head *table.Snapshot, _ map[string]*string) error {
		for _, name := range names {
			if _, err := Find(head, name); err != nil {
				return err
			}
		}
		return nil
	})
}
