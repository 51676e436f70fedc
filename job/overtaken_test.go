package job

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/view"
)

type command = func(context.Context, CommitOptions) error

func hasNoJob(s *scene) bool {
	return len(testkit.Must(Jobs(s.Context(), JobOptions{CommitOptions: s.options()})).Jobs) == 0
}

// committedJob leaves a job whose process was killed right after its commit, with an attempt that did not count.
func (s *scene) committedJob() JobOptions {
	job := s.workedJob()
	j, _, err := job.open(s.Context())
	testkit.Check(err)
	killed := job
	killed.storage = keepingStore{}
	testkit.Must(CommitJob(s.Context(), killed))
	s.write("data/" + naming.MarkOf(j.ID).DataFile("0123abcd", 0))
	s.endLeases()
	job.Job = j.ID.String()
	return job
}

// keepingStore deletes nothing.
type keepingStore struct{ store.Local }

func (keepingStore) Delete(context.Context, string) error { return nil }

func pinCase(run func(context.Context, PinOptions) error, done func(*scene) bool) faultCase {
	return faultCase{func(s *scene) command {
		id := s.pin(0, time.Hour)
		return func(ctx context.Context, o CommitOptions) error {
			return run(ctx, PinOptions{CommitOptions: o, ID: id, TTL: 48 * time.Hour})
		}
	}, done}
}

// overtakenCases are faultCases, and the other commands that write or delete.
func overtakenCases() map[string]faultCase {
	cases := map[string]faultCase{
		"unpinned recluster": {func(*scene) command {
			return func(ctx context.Context, o CommitOptions) error {
				options := ReclusterOptions{CommitOptions: o, By: []string{"key"}, TargetRows: 60}
				return ignoring(Recluster(ctx, options))
			}
		}, hasMoved},
		"job abort": {func(s *scene) command {
			s.workedJob()
			testkit.Check(os.WriteFile(s.only("_remap/jobs/*")+"/committing", nil, 0o666))
			return func(ctx context.Context, o CommitOptions) error {
				return ignoring(AbortJob(ctx, JobOptions{CommitOptions: o}))
			}
		}, hasNoJob},
		"job commit, again": {func(s *scene) command {
			id := s.committedJob().Job
			return func(ctx context.Context, o CommitOptions) error {
				return ignoring(CommitJob(ctx, JobOptions{CommitOptions: o, Job: id}))
			}
		}, hasNoJob},
		"pin add": {func(*scene) command {
			return func(ctx context.Context, o CommitOptions) error {
				return ignoring(AddPin(ctx, PinOptions{CommitOptions: o, TTL: time.Hour}))
			}
		}, func(s *scene) bool { return len(s.pins()) == 1 }},
		"pin renew": pinCase(
			func(ctx context.Context, o PinOptions) error { return ignoring(RenewPin(ctx, o)) },
			func(s *scene) bool { return time.Until(testkit.Must(pin.List(s.head()))[0].Expires) > 24*time.Hour }),
		"pin release": pinCase(
			func(ctx context.Context, o PinOptions) error { return ignoring(ReleasePin(ctx, o)) },
			func(s *scene) bool { return len(s.pins()) == 0 }),
		"view refresh": {func(s *scene) command {
			testkit.Check(createTinyView(s.Context(), s.options()))
			testkit.Check(os.RemoveAll(s.targetsWithin()[1].root))
			return func(ctx context.Context, o CommitOptions) error {
				return ignoring(RefreshViews(ctx, ViewOptions{o, "v"}))
			}
		}, func(s *scene) bool { return len(s.targetsWithin()) == 2 && shipped(s, s.root) == nil }},
		"view drop": {func(s *scene) command {
			testkit.Check(createTinyView(s.Context(), s.options()))
			return func(ctx context.Context, o CommitOptions) error {
				return ignoring(DropView(ctx, ViewOptions{o, "v"}))
			}
		}, func(s *scene) bool { return !hasKey(s, view.KeyPrefix) }},
	}
	maps.Copy(cases, faultCases)
	return cases
}

func TestRivalAndStockCleanupAtEveryStorageStep(t *testing.T) {
	for name, c := range overtakenCases() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sweep := newFaultSweep(t, c)
			step, stride := 1, 1
			if testing.Short() {
				stride = shortStride
			}
			for sweep.overtake(step) {
				step += stride
			}
			t.Logf("%d steps", step)
			if step < 5 {
				t.Error("too few steps")
			}
		})
	}
}

// overtake reports whether the command came as far as the step.
func (w *faultSweep) overtake(step int) bool {
	s := w.copy()
	defer func() { testkit.Check(os.RemoveAll(s.root)) }()
	want := func(holds bool, what string, args ...any) {
		if !holds {
			s.Errorf("at step %d: "+what, append([]any{step}, args...)...)
		}
	}
	faults := &faultyStore{kind: overtaken, at: step, overtake: func() {
		s.rivalCommits()
		s.stockCleanup()
	}}
	err := w.run(s.Context(), CommitOptions{Runtime: Runtime{storage: faults, Threads: 1}, Table: s.root})
	if err == nil {
		// A cleanup rightly keeps the state that a version needed when it looked.
		want(w.done(s) || strings.HasSuffix(s.Name(), "view_cleanup"), "the table lacks what the command claims")
	} else {
		// It may give up since a version that it needs is gone, but must say so. A restore names the missing file.
		explained := errors.Is(err, ErrConflict) || strings.Contains(err.Error(), "cleaned up")
		want(explained || strings.HasSuffix(s.Name(), "restore"), "it fails with %v", err)
		want(!w.done(s), "the command landed, but says %v", err)
	}
	// Nothing puts a file back, so what is intact after our own cleanup was so before it.
	s.endLeases()
	s.cleanup()
	damage := s.verifyDeep().Err()
	want(damage == nil && slices.Equal(s.content(), w.rows), "the table is damaged: %v", damage)
	litter := slices.DeleteFunc(w.litter(s), func(file string) bool {
		return strings.HasPrefix(file, pin.TagsDir) && len(s.pins()) > 0
	})
	want(len(litter) == 0, "cleanup leaves %v", litter)
	if !strings.Contains(s.Name(), "refresh") || err == nil {
		err = w.checkView(s, false)
		want(err == nil, "%v", err)
	}
	return faults.steps >= step
}

func TestAbortOfACommittedJobDeletesNothingAtAnyStep(t *testing.T) {
	sweep := newFaultSweep(t, faultCase{func(s *scene) command {
		s.committedJob()
		return nil
	}, hasNoJob})
	for step, reached := 1, true; reached; step++ {
		s := sweep.copy()
		faults := &faultyStore{kind: overtaken, at: step, overtake: func() {
			s.rivalCommits()
			s.stockCleanup()
		}}
		job := JobOptions{CommitOptions: s.options()}
		job.storage = faults
		_, err := AbortJob(t.Context(), job)
		if damage := s.verifyDeep().Err(); damage != nil || !errors.Is(err, ErrUnsupported) {
			t.Fatalf("at step %d it gives %v, and leaves %v", step, err, damage)
		}
		reached = faults.steps >= step
		testkit.Check(os.RemoveAll(s.root))
	}
}
