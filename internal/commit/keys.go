package commit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
)

// Amend commits one edit alone, on whichever version is the newest.
func (o Options) Amend(ctx context.Context, latest *table.Snapshot, edit Edit) (*Outcome, error) {
	o.Edits = []Edit{edit}
	return o.Apply(ctx, latest, Plan{Transaction: txn.NewPlan(latest.Version())})
}

// editKeys returns the changes to our own keys on a head, and what a trim must keep after them.
// Besides the caller's edits, a commit removes the pins that have expired, and those of its own job.
func (c *planChange) editKeys(
	ctx context.Context, head *table.Snapshot,
) (keys map[string]*string, held pin.Held, err error) {
	keys = map[string]*string{}
	for _, edit := range c.Edits {
		if err := edit(ctx, head, keys); err != nil {
			return nil, held, err
		}
	}
	pins, err := pin.List(edited(head, keys))
	if err != nil {
		return nil, held, err
	}
	for _, p := range pins {
		if _, set := keys[p.Key()]; !set && (p.Expired() || naming.MarkOf(p.ID) == c.mark) {
			keys[p.Key()] = nil
		}
	}
	if !c.trims() {
		return keys, held, nil
	}
	waiting, err := head.Waiting()
	if err != nil {
		return nil, held, err
	}
	for _, w := range waiting {
		if w.Made.Before(c.KeepMovesFrom) {
			keys[w.Key()] = nil
		}
	}
	held, err = pin.HeldIn(ctx, edited(head, keys), c.mark)
	if err != nil {
		return nil, held, err
	}
	return keys, held, c.expireMoves(ctx, head, held, keys)
}

// trims reports whether the plan removes transitions from the history.
func (c *planChange) trims() bool { return len(txn.Actions[*pb.TrimFragReuse](c.operation)) > 0 }

// expireMoves removes the keys of our own records that are too old, unless they are held.
func (c *planChange) expireMoves(
	ctx context.Context, head *table.Snapshot, held pin.Held, keys map[string]*string,
) error {
	if c.KeepMovesFrom.IsZero() {
		return nil
	}
	all, err := head.MoveKeys()
	if err != nil {
		return err
	}
	for _, move := range all {
		if key, _ := move.Entry(); move.Made.Before(c.KeepMovesFrom) {
			keys[key] = nil
		}
	}
	if held.Fragments.IsEmpty() {
		return nil
	}
	records, _, err := head.OwnRecords(ctx)
	if err != nil {
		return err
	}
	for _, record := range records {
		if key, _ := record.Key.Entry(); held.Keeps(record) {
			delete(keys, key)
		}
	}
	return nil
}

// edited returns a copy of a snapshot with other table metadata. Its manifest has no fragments, but Live is set.
func edited(s *table.Snapshot, keys map[string]*string) *table.Snapshot {
	if len(keys) == 0 {
		return s
	}
	metadata := map[string]string{}
	maps.Copy(metadata, s.Manifest.TableMetadata)
	for key, value := range keys {
		if value == nil {
			delete(metadata, key)
		} else {
			metadata[key] = *value
		}
	}
	copied := *s
	copied.Manifest = &pb.Manifest{
		Version: s.Version(), MaxFragmentId: s.Manifest.MaxFragmentId, BasePaths: s.Manifest.BasePaths,
		TableMetadata: metadata,
	}
	return &copied
}

func keysStep(keys map[string]*string) *pb.UserStep {
	update := &pb.UpdateMap{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		update.UpdateEntries = append(update.UpdateEntries, &pb.UpdateMap_Entry{Key: key, Value: keys[key]})
	}
	return txn.Step("keep remap's own state", &pb.ConfigUpdate{TableMetadata: update})
}

// withPinsOf gives old table metadata the pins of head that have not expired, in place of its own.
func withPinsOf(head *table.Snapshot, old map[string]string) (map[string]string, error) {
	metadata := map[string]string{}
	maps.Copy(metadata, old)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, pin.KeyPrefix) })
	pins, err := pin.List(head)
	if err != nil {
		return nil, err
	}
	for _, p := range pins {
		if !p.Expired() {
			metadata[p.Key()] = head.Manifest.TableMetadata[p.Key()]
		}
	}
	return metadata, nil
}

// keysOnlyIn returns, without a prefix, the keys that have it in one snapshot and are not in the other.
func keysOnlyIn(one, other *table.Snapshot, prefix string) (ids []string) {
	for key := range one.Manifest.TableMetadata {
		_, shared := other.Manifest.TableMetadata[key]
		if id, ok := strings.CutPrefix(key, prefix); ok && !shared {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// RemovedPins returns the ids of those that were released or had expired.
func (d *Draft) RemovedPins() []string { return keysOnlyIn(d.Before, d.After, pin.KeyPrefix) }

// ExpiredMoves counts the records of our own that were dropped.
func (d *Draft) ExpiredMoves() int { return len(keysOnlyIn(d.Before, d.After, table.MoveKeyPrefix)) }

// alsoNeeded lists the files that new keys rely on.
func (d *Draft) alsoNeeded() (files []table.StoredFile) {
	for _, id := range keysOnlyIn(d.After, d.Before, pin.KeyPrefix) {
		files = append(files, table.StoredFile{Path: pin.TagOf(d.After, id)})
	}
	for _, id := range keysOnlyIn(d.After, d.Before, table.WaitingKeyPrefix) {
		files = append(files, table.StoredFile{Path: d.After.WaitingPath(id, table.WaitingValues)})
	}
	return files
}

func (d *Draft) removeTags(ctx context.Context) {
	for _, id := range d.RemovedPins() {
		if err := pin.Untag(ctx, d.After, id); err != nil {
			d.warn(fmt.Sprintf("the tag of pin %s was not removed (%v); remap cleanup removes it", id, err))
		}
	}
}
