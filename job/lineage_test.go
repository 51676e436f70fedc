package job

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/sweep"
)

// newSpillingScene has stable row ids, and options that move all lineage into data files.
func newSpillingScene(t *testing.T) (*scene, ReclusterOptions) {
	s := &scene{T: t, root: testkit.CopyTable(t, "stable13")}
	limit := &pb.UpdateMap_Entry{Key: table.InlineLineageKey, Value: new("0")}
	update := &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{limit}}}
	testkit.Must(Apply(t.Context(), s.plan(update)))
	return s, ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, TargetRows: 400, SpillRowIDs: true}
}

// tracedRow is a hash of a row's columns, and its versions.
type tracedRow struct{ hash, created, updated uint64 }

func (s *scene) rowsByID() map[uint64]tracedRow {
	head, rows := s.head(), map[uint64]tracedRow{}
	hashes := liveRows(s, head)
	for _, fragment := range head.Manifest.Fragments {
		created := testkit.Must(head.Lineage(s.Context(), fragment, rowids.CreatedAt)).Cursor()
		updated := testkit.Must(head.Lineage(s.Context(), fragment, rowids.UpdatedAt)).Cursor()
		for offset, id := range testkit.Must(head.RowIDs(s.Context(), fragment)).All() {
			hash, live := hashes[sweep.Address(uint32(fragment.Id), offset)]
			if row := (tracedRow{hash, created.Next(), updated.Next()}); live {
				rows[id] = row
			}
		}
	}
	return rows
}

func (s *scene) lineageFiles() []string {
	return testkit.Must(filepath.Glob(filepath.Join(s.root, "data", "*-00000000-*")))
}

// stopAtLineage runs a job up to the point where its lineage files are recorded.
func (s *scene) stopAtLineage(o ReclusterOptions) {
	ctx, stop := context.WithCancel(s.Context())
	var recorded atomic.Bool
	o.storage = creatingStore{before: func(name string) {
		if recorded.Load() {
			stop()
		}
		if filepath.Base(name) == "lineage-0.json" {
			recorded.Store(true)
		}
	}}
	if _, err := Recluster(ctx, o); err == nil || len(s.lineageFiles()) == 0 {
		s.Fatalf("got %v and the files %v", err, s.lineageFiles())
	}
}

// creatingStore calls a function before it creates a file.
type creatingStore struct {
	store.Local
	before func(name string)
}

func (c creatingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	c.before(name)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return c.Local.Create(ctx, name, mode)
}

func TestLineageFilesSurviveResuming(t *testing.T) {
	for _, lost := range []bool{false, true} {
		s, o := newSpillingScene(t)
		want := s.rowsByID()
		s.stopAtLineage(o)
		written := s.lineageFiles()
		if lost {
			testkit.Check(os.Remove(written[0]))
		}
		testkit.Must(Recluster(t.Context(), o))
		now := s.lineageFiles()
		if len(now) != len(written) || (now[0] != written[0]) != lost {
			t.Errorf("the lineage files were %v, and are %v", written, now)
		}
		if !maps.Equal(s.rowsByID(), want) || !s.head().SpillsLineage() {
			t.Errorf("the rows differ, or the config is %v", s.head().Manifest.Config)
		}
		testkit.Check(s.verifyDeep().Err())
	}
}

func TestCleanupRemovesTheLineageFilesOfADeadJob(t *testing.T) {
	s, o := newSpillingScene(t)
	s.stopAtLineage(o)
	s.endLeases()
	s.cleanup()
	if left := s.lineageFiles(); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

// lineageFlippingStore changes one bit of each lineage file.
type lineageFlippingStore struct{ store.Local }

func (l lineageFlippingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if strings.Contains(name, "-00000000-") {
		return flippingStore{folder: "data"}.Create(ctx, name, mode)
	}
	return l.Local.Create(ctx, name, mode)
}

func TestOneWrongBitOfLineageStopsTheCommit(t *testing.T) {
	s, o := newSpillingScene(t)
	before := s.head().Version()
	// Few destinations have enough rows that the bit is not one of padding.
	o.storage, o.TargetRows = lineageFlippingStore{}, 2500
	_, err := Recluster(t.Context(), o)
	testkit.WantError(t, err, ErrCorrupt, "-00000000-")
	if s.head().Version() != before || len(s.lineageFiles()) > 0 {
		t.Errorf("it committed, or left %v", s.lineageFiles())
	}
}

func TestPlansReadSpilledLineage(t *testing.T) {
	s, o := newSpillingScene(t)
	testkit.Must(Recluster(t.Context(), o))
	want, head := s.rowsByID(), s.head()
	moved, restamped := head.Manifest.Fragments[0], head.Manifest.Fragments[1]
	// An update of all rows of one fragment, which brings their ids alone, and of one row of another in place.
	ids := testkit.Must(head.RowIDs(t.Context(), moved))
	successor := &pb.DataFragment{PhysicalRows: moved.PhysicalRows, Files: moved.Files[:1]}
	rowids.RowID.SetInline(successor, testkit.Must(rowids.EncodeIDs(ids)))
	firstRow := &pb.RowSelection{
		FragmentId: uint32(restamped.Id),
		Coverage:   &pb.RowSelection_Bitmap{Bitmap: rowset.AppendSorted(nil, []uint32{0})},
	}
	actions := []proto.Message{
		&pb.RemoveFragment{Fragment: txn.Committed(moved.Id)},
		&pb.RefreshRowVersionMetadata{Rows: []*pb.RowSelection{firstRow}},
	}
	actions = append(actions, txn.FragmentActions(txn.Local(0), successor, false)...)
	version := testkit.Must(Apply(t.Context(), s.plan(actions...))).Version
	first := testkit.Must(head.RowIDs(t.Context(), restamped))[0].First
	for _, id := range ids.Append(rowids.Run{First: first, Rows: 1, Step: 1}).All() {
		want[id] = tracedRow{want[id].hash, want[id].created, version}
	}
	if !maps.Equal(s.rowsByID(), want) {
		t.Errorf("the rows or their versions differ")
	}
}
