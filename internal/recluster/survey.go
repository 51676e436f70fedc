package recluster

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/pin"
)

// Survey is what the picker needs to know of a whole table, found in steps so that a caller with nothing to do
// pays only for the first.
type Survey struct {
	// Fragments have no Keys, and are all of one class until [Survey.Classify].
	Fragments []pick.Fragment
	planner   *planner
}

// NewSurvey goes by the manifest, and opens no data file.
func NewSurvey(ctx context.Context, s *table.Snapshot, r Request) (*Survey, error) {
	p := &planner{Request: r, Snapshot: s, plan: &Plan{}}
	p.Warn = func(string) {} // what keeps rows apart is for WhyApart to tell
	if err := p.readOrder(ctx); err != nil {
		return nil, err
	}
	fragments := make([]pick.Fragment, len(p.selected))
	unsortedOrder := p.orderDigest(false)
	err := parallel.Do(ctx, parallel.IOConcurrency, len(fragments), func(_, i int) (err error) {
		fragment := p.Fragment(p.selected[i])
		f := p.describe(fragment)
		f.Cluster = cmp.Or(f.Cluster, clusterOf(fragment, unsortedOrder, p.keys))
		f.Bytes, err = p.storedBytes(ctx, fragment)
		fragments[i] = f
		return err
	})
	return &Survey{Fragments: fragments, planner: p}, err
}

// Keys returns the columns of the key, if it has any.
func (s *Survey) Keys() []*table.FieldColumn { return s.planner.keys }

// Indexes returns those of the surveyed version.
func (s *Survey) Indexes() *table.Indexes { return s.planner.indexes }

// Classify reads the metadata of indexes, to find out which fragments may move together.
func (s *Survey) Classify(ctx context.Context) error { return s.planner.classify(ctx, s.Fragments) }

// WhyApart says, once the fragments are classified, what keeps some of them from moving together.
func (s *Survey) WhyApart() (reasons []string) {
	p := *s.planner
	p.Warn = func(reason string) { reasons = append(reasons, reason) }
	p.warnOfSegments()
	if pins, err := pin.List(p.Snapshot); err == nil && len(pins) > 0 {
		reasons = append(reasons, "the rows of a pinned version are kept apart from later ones; see remap pin list")
	}
	bases := map[int64]bool{}
	for _, f := range s.Fragments {
		bases[f.Base] = true
	}
	if len(bases) > 1 {
		reasons = append(reasons, fmt.Sprintf("the rows lie in %d data bases, and each stays in its own", len(bases)))
	}
	return reasons
}

// Identity is the same for as long as a fragment has the same keys in the same rows, under the same order.
// Deletions do not change it.
func (s *Survey) Identity(id uint32) string {
	p := s.planner
	fragment := p.Fragment(id)
	parts := []any{p.CurveFile, p.centroidsOf[id], fragment.PhysicalRows}
	for _, key := range p.keys {
		parts = append(parts, key.Field.Field.Id)
	}
	for _, file := range fragment.Files {
		if p.ByIndex != "" || hasAnyKey(file, p.keys) {
			parts = append(parts, file.Path)
		}
	}
	for _, overlay := range fragment.Overlays {
		parts = append(parts, overlay.DataFile.GetPath())
	}
	return digest(parts)
}

func hasAnyKey(file *pb.DataFile, keys []*table.FieldColumn) bool {
	for _, key := range keys {
		if table.FileHasData(file, key.Column) {
			return true
		}
	}
	return false
}

// ReadKeys finds the bounds and the order of some fragments. Deleted rows count too, so that the result holds
// whatever is deleted or restored later.
func (s *Survey) ReadKeys(ctx context.Context, fragments []*pick.Fragment) error {
	p := s.planner
	if p.ByIndex != "" {
		return p.fillKeys(fragments, func(r keystats.Reader, stored []*pb.DataFragment) ([]keystats.Bounds, error) {
			return r.PartitionBounds(ctx, p.ByIndex, stored)
		})
	}
	asked := map[keystats.Question][]*pick.Fragment{}
	for _, f := range fragments {
		question := keystats.Whole
		if p.isSortedByName(*f) {
			question = keystats.Ends
		}
		asked[question] = append(asked[question], f)
	}
	for question, some := range asked {
		err := p.fillKeys(some, func(r keystats.Reader, stored []*pb.DataFragment) ([]keystats.Bounds, error) {
			return r.Read(ctx, withDeletedRows(stored), question)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func withDeletedRows(fragments []*pb.DataFragment) []*pb.DataFragment {
	whole := make([]*pb.DataFragment, len(fragments))
	for i, fragment := range fragments {
		whole[i] = proto.CloneOf(fragment)
		whole[i].DeletionFile = nil
	}
	return whole
}
