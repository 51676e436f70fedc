package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/view"
)

// faultCase prepares a table, and returns a job to run on copies of it.
type faultCase struct {
	prepare func(*scene) func(context.Context, CommitOptions) error
	// done tells the table after the job from that before.
	done func(*scene) bool
}

func ignoring[R any](_ R, err error) error { return err }

func (s *scene) options() CommitOptions { return CommitOptions{Table: s.root} }

func (s *scene) reclusterTiny(deferred bool) {
	options := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, TargetRows: 60, Defer: deferred}
	testkit.Must(Recluster(s.Context(), options))
}

func (s *scene) cleanup() *CleanupReport {
	return testkit.Must(Cleanup(s.Context(), deletingAll(s.options())))
}

func deletingAll(o CommitOptions) CleanupOptions {
	return CleanupOptions{CommitOptions: o, Delete: true, OlderThan: new(time.Duration(0))}
}

func hasMoved(s *scene) bool { return s.head().Fragment(2) == nil }

func hasNoHistory(s *scene) bool { return len(s.head().Indices) == 1 }

func hasKey(s *scene, prefix string) bool {
	for key := range s.head().Manifest.TableMetadata {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

func publishCase(deferred bool) faultCase {
	return faultCase{func(s *scene) func(context.Context, CommitOptions) error {
		s.prepareRewrite()
		s.deleteFromSource(1)
		return func(ctx context.Context, o CommitOptions) error {
			publish := s.publish
			publish.CommitOptions, publish.Defer = o, deferred
			return ignoring(Publish(ctx, publish))
		}
	}, hasMoved}
}

func partOfTiny(o CommitOptions) ReclusterOptions {
	return ReclusterOptions{CommitOptions: o, By: []string{"key"}, TargetRows: 60, Fragments: []uint32{0, 2}}
}

func keepingOrder(o CommitOptions) ReclusterOptions {
	options := partOfTiny(o)
	options.KeepOrder = true
	return options
}

func inPartsCase(options func(CommitOptions) ReclusterOptions) faultCase {
	run := func(ctx context.Context, o CommitOptions) error { return reclusterStageByStage(ctx, options(o)) }
	return faultCase{func(*scene) command { return run }, hasMoved}
}

// reclusterStageByStage cuts the sources in parts, and runs the job as a batch script does.
func reclusterStageByStage(ctx context.Context, options ReclusterOptions) error {
	options.TaskBytes = 1 << 10
	options.blockRows = 64
	if !options.KeepOrder {
		// Several tasks then share the permutation, and its copy in the join stage.
		options.TaskBytes = 400
		options.blockRows = 16
	}
	planned, err := PlanJob(ctx, options)
	if err != nil || len(planned.Jobs) == 0 {
		return err
	}
	wanted := "join-map-0-1"
	if options.KeepOrder {
		wanted = "label-0-1"
	}
	if !slices.ContainsFunc(planned.Jobs[0].Tasks, func(task TaskReport) bool { return task.Name == wanted }) {
		return fmt.Errorf("the job is not in parts: %v", planned.Jobs[0].Tasks)
	}
	job := JobOptions{CommitOptions: options.CommitOptions, Job: planned.Jobs[0].ID}
	for _, stage := range engine.Stages {
		work := job
		work.Stage = string(stage)
		_, err := WorkJob(ctx, work)
		if errors.Is(err, ErrConflict) {
			break // the commit tells whether the job has landed already
		}
		if err != nil {
			return err
		}
	}
	return ignoring(CommitJob(ctx, job))
}

// resumingCases are the commands that must go on from the segments of a run that failed.
var resumingCases = []string{"indexes", "publish", "sorted_publish", "adopt", "match", "extend"}

var faultCases = map[string]faultCase{
	"recluster": {func(*scene) func(context.Context, CommitOptions) error {
		return func(ctx context.Context, o CommitOptions) error {
			o.Pin = true
			return ignoring(Recluster(ctx, partOfTiny(o)))
		}
	}, hasMoved},
	"recluster in parts": inPartsCase(partOfTiny),
	"recluster that keeps the order": {func(*scene) command {
		return func(ctx context.Context, o CommitOptions) error { return ignoring(Recluster(ctx, keepingOrder(o))) }
	}, hasMoved},
	"recluster in parts that keeps the order": inPartsCase(keepingOrder),
	"adopt": {func(s *scene) command {
		testkit.Check(os.CopyFS(s.root, os.DirFS(testkit.Data("formats", "pins_v1"))))
		id := s.pins()[0]
		return func(ctx context.Context, o CommitOptions) error {
			options := IndexesOptions{CommitOptions: o, Adopt: o.Table + "/second.json", Release: id}
			return ignoring(Indexes(ctx, options))
		}
	}, func(s *scene) bool { return !hasKey(s, pin.KeyPrefix) }},
	"extend":                extendCase,
	"maintain":              maintainCase,
	"recluster that splits": splitCase,
	"match":                 matchCase,
	"view create":           viewCreateCase,
	"recluster with a view": viewReclusterCase,
	"view cleanup":          viewCleanupCase,
	"publish":               publishCase(false),
	"deferred publish":      publishCase(true),
	"sorted_publish":        sortedPublishCase,
	"indexes": {func(s *scene) func(context.Context, CommitOptions) error {
		s.reclusterTiny(true)
		return func(ctx context.Context, o CommitOptions) error {
			return ignoring(Indexes(ctx, IndexesOptions{CommitOptions: o}))
		}
	}, hasNoHistory},
	"index job": {func(s *scene) func(context.Context, CommitOptions) error {
		s.reclusterTiny(true)
		return func(ctx context.Context, o CommitOptions) error { return ignoring(runIndexJob(ctx, o)) }
	}, hasNoHistory},
	"trim": {func(s *scene) func(context.Context, CommitOptions) error {
		s.reclusterTiny(false)
		return func(ctx context.Context, o CommitOptions) error {
			return ignoring(Trim(ctx, TrimOptions{o, new(-time.Second)}))
		}
	}, func(s *scene) bool { return !hasKey(s, table.MoveKeyPrefix) }},
	"cleanup": {func(s *scene) func(context.Context, CommitOptions) error {
		s.reclusterTiny(true)
		dead := ReclusterOptions{CommitOptions: s.options(), By: []string{"id"}, Defer: true}
		dead.Pin, dead.Lease = true, time.Nanosecond
		testkit.Must(PlanJob(s.Context(), dead))
		dying := CommitOptions{Table: s.root, Lease: time.Nanosecond}
		testkit.Must(WorkJob(s.Context(), JobOptions{CommitOptions: dying}))
		return func(ctx context.Context, o CommitOptions) error {
			return ignoring(Cleanup(ctx, deletingAll(o)))
		}
	}, func(s *scene) bool { return !hasKey(s, "remap.pin.") }},
	"apply": {func(s *scene) func(context.Context, CommitOptions) error {
		plan := s.plan(&pb.ReserveFragmentIds{Count: 1}).Plan
		return func(ctx context.Context, o CommitOptions) error {
			return ignoring(Apply(ctx, ApplyOptions{CommitOptions: o, Plan: plan}))
		}
	}, func(s *scene) bool { return s.head().NextFragmentID() == 4 }},
	"restore": {func(s *scene) func(context.Context, CommitOptions) error {
		version := s.head().Version()
		s.reclusterTiny(false)
		return func(ctx context.Context, o CommitOptions) error {
			return ignoring(Restore(ctx, RestoreOptions{o, version}))
		}
	}, func(s *scene) bool { return !hasMoved(s) }},
}

func TestEveryStorageStepCanFail(t *testing.T) {
	for name, c := range faultCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sweep := newFaultSweep(t, c)
			for _, kind := range faultKinds {
				steps, stride := 0, strideOf(name, kind)
				for sweep.try(&faultyStore{kind: kind, at: steps*stride + 1}) {
					steps++
				}
				t.Logf("%s at %d steps, %d apart", kind, steps, stride)
				if steps < 3 && !testing.Short() {
					t.Error("too few steps")
				}
			}
			t.Logf("%d reruns went on from finished segments", sweep.resumed)
			if slices.Contains(resumingCases, name) && sweep.resumed == 0 && !testing.Short() {
				t.Error("that is too few")
			}
		})
	}
}

// quickFolder is in memory where the system has such a place, since the sweep would mostly wait for the disk to sync.
func quickFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "remap")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { testkit.Check(os.RemoveAll(dir)) })
	return dir
}

type faultSweep struct {
	faultCase
	run      func(context.Context, CommitOptions) error
	template *scene
	rows     []uint64
	files    []string
	// answer is that of the view, once there has been one.
	answer string
	// resumed counts the reruns that had finished segments to go on from.
	resumed int
}

func newFaultSweep(t *testing.T, c faultCase) *faultSweep {
	template := &scene{T: t, root: filepath.Join(quickFolder(t), "tiny14.lance")}
	testkit.Check(os.CopyFS(template.root, os.DirFS(tablePath("tiny14"))))
	run := c.prepare(template)
	if c.done(template) {
		t.Fatal("there is nothing to do")
	}
	return &faultSweep{faultCase: c, run: run, template: template, rows: template.content(), files: template.files()}
}

// files lists the table's, relative to it.
func (s *scene) files() (all []string) {
	testkit.Check(fs.WalkDir(os.DirFS(s.root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all = append(all, path)
		}
		return err
	}))
	return all
}

// copy returns a table that shares the template's files.
func (w *faultSweep) copy() *scene {
	s := &scene{T: w.template.T, root: w.template.root + ".copy"}
	for _, file := range w.files {
		testkit.Check(os.MkdirAll(filepath.Dir(filepath.Join(s.root, file)), 0o777))
		testkit.Check(os.Link(filepath.Join(w.template.root, file), filepath.Join(s.root, file)))
	}
	return s
}

// try reports whether the job came as far as the fault.
func (w *faultSweep) try(faults *faultyStore) bool {
	s := w.copy()
	defer func() { testkit.Check(os.RemoveAll(s.root)) }()
	want := func(holds bool, what string, args ...any) {
		if !holds {
			s.Fatalf("%s at step %d: "+what, append([]any{faults.kind, faults.at}, args...)...)
		}
	}
	err := w.run(s.Context(), CommitOptions{Runtime: Runtime{storage: faults, Threads: 1}, Table: s.root})
	faults.loseUnsynced()
	reached := faults.steps >= faults.at
	want(reached || err == nil, "with no fault, %v", err)
	if err != nil && slices.Equal(s.files(), w.files) {
		return true // it wrote nothing
	}
	want(err != nil || w.done(s), "the job claims a success that the table does not have")
	// These go on after their commit, and may fail there.
	goesOn := strings.HasSuffix(s.Name(), "cleanup") || strings.HasSuffix(s.Name(), "maintain")
	mayHaveLanded := err == nil || errors.Is(err, ErrOutcomeUnknown) || goesOn
	want(mayHaveLanded || !w.done(s), "the job landed, but says %v", err)
	want(!errors.Is(err, ErrUsage) && !errors.Is(err, ErrUnsupported), "the fault is taken for the user's: %v", err)
	damage := s.verifyDeep().Err()
	want(damage == nil && slices.Equal(s.content(), w.rows), "the table is damaged: %v", damage)
	err = w.checkView(s, faults.at%4 == 1)
	want(err == nil, "after the fault, %v", err)
	finished := s.finishedSegments()
	if len(finished) > 0 && !w.done(s) {
		w.resumed++
	}
	err = w.run(s.Context(), s.options())
	want(err == nil && w.done(s), "the rerun gives %v", err)
	want(s.hasSegments(finished), "the rerun did not use the finished segments %v", finished)
	s.endLeases()
	s.cleanup()
	damage = s.verifyDeep().Err()
	want(damage == nil && slices.Equal(s.content(), w.rows), "the rerun or the cleanup damaged the table: %v", damage)
	litter := w.litter(s)
	want(len(litter) == 0, "cleanup leaves %v", litter)
	err = w.checkView(s, false)
	want(err == nil, "after the cleanup, %v", err)
	return reached
}

// litter leaves out the files of another engine's that a command is given.
func (w *faultSweep) litter(s *scene) []string {
	hasInputs := strings.HasSuffix(s.Name(), "publish") || strings.HasSuffix(s.Name(), "adopt")
	return slices.DeleteFunc(s.litter(), func(file string) bool { return hasInputs && slices.Contains(w.files, file) })
}

// endLeases stands for the time that they take to expire.
func (s *scene) endLeases() {
	for _, lease := range testkit.Must(filepath.Glob(filepath.Join(s.root, "_remap/leases/*.json"))) {
		testkit.Check(os.Remove(lease)) // it may be linked to that of another table
		testkit.Check(os.WriteFile(lease, []byte(`{"format": 1, "expires": "2020-01-01T00:00:00Z"}`), 0o666))
	}
	for _, target := range s.targetsWithin() {
		target.endLeases()
	}
}

// litter returns the files that no version names.
func (s *scene) litter() []string {
	head, named := s.head(), map[string]bool{"_versions/latest_version_hint.json": true}
	named["_remap/maintain/notes.json.gz"] = true
	for _, version := range testkit.Must(head.Versions(s.Context())) {
		v := testkit.Must(head.At(s.Context(), version))
		paths := []string{v.ManifestPath(version), v.Path(table.TransactionsDir, v.Manifest.TransactionFile)}
		for _, file := range testkit.Must(v.Files(testkit.Must(v.History(s.Context())))) {
			paths = append(paths, file.Path)
		}
		records, _, err := v.OwnRecords(s.Context())
		testkit.Check(err)
		for _, record := range records {
			paths = append(paths, v.MovePath(record.Key.ID), testkit.Must(v.MapPath(record)))
		}
		for _, path := range paths {
			named[v.Relative(path)] = true
		}
	}
	var inTargets []string
	for _, target := range s.targetsWithin() {
		inTargets = append(inTargets, target.litter()...)
	}
	isNeeded := func(file string) bool { return named[file] || strings.HasPrefix(file, view.Dir+"/") }
	return append(inTargets, slices.DeleteFunc(s.files(), isNeeded)...)
}
