package job

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// briefStore is a faultyStore that writes each file in one step, which keeps the steps
// few. If its faults land, only commits are steps.
type briefStore struct{ *faultyStore }

func (b briefStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if b.lands {
		draft, err := b.Local.Create(ctx, name, mode)
		return &briefDraft{Draft: faultyDraft{draft, b.faultyStore}, out: draft}, err
	}
	draft, err := b.faultyStore.Create(ctx, name, mode)
	return &briefDraft{Draft: draft, out: draft}, err
}

type briefDraft struct {
	store.Draft
	out  io.Writer
	held []byte
}

func (d *briefDraft) Write(data []byte) (int, error) {
	d.held = append(d.held, data...)
	return len(data), nil
}

func (d *briefDraft) Commit() error {
	if _, err := d.out.Write(d.held); err != nil {
		return err
	}
	return d.Draft.Commit()
}

func TestEveryWriteStepOfALongJobCanFail(t *testing.T) {
	jobs := map[string]func(context.Context, CommitOptions) (*CommitReport, error){
		"indexes": func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
			return Indexes(ctx, IndexesOptions{CommitOptions: o})
		},
		"recluster": func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
			report, err := Recluster(ctx, ReclusterOptions{CommitOptions: o, By: []string{"key"}, Fragments: []uint32{6, 7}, TargetRows: 2000})
			if err != nil {
				return nil, err
			}
			return &report.CommitReport, nil
		},
		"trim": func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
			testkit.Must(Indexes(ctx, IndexesOptions{CommitOptions: CommitOptions{Table: o.Table}}))
			report, err := Trim(ctx, TrimOptions{o, new(-time.Second)})
			if err != nil {
				return nil, err
			}
			return &report.CommitReport, nil
		},
	}
	want := (&scene{T: t, root: tablePath("reuse038")}).content()
	for name, run := range jobs {
		for _, mode := range []string{"fails", "lands", "lands unseen"} {
			t.Run(name+" "+mode, func(t *testing.T) {
				t.Parallel()
				for step, steps := int64(1), int64(1); step <= steps; step++ {
					faulty := &faultyStore{lands: mode != "fails", blind: mode == "lands unseen", failure: errors.New("injected")}
					faulty.failAt.Store(step)
					s := &scene{T: t, root: testkit.CopyTable(t, "reuse038")}
					_, err := run(t.Context(), CommitOptions{Runtime: Runtime{storage: briefStore{faulty}, Threads: 1}, Table: s.root})
					if steps = faulty.steps.Load() + 1; steps <= step && (err != nil || step < 3) {
						t.Fatalf("%d steps without a fault give %v", steps-1, err)
					}
					testkit.Check(s.verifyDeep().Err())
					if again := testkit.Must(run(t.Context(), CommitOptions{Table: s.root})); err == nil && again.Status == "committed" {
						t.Fatalf("step %d: the job claimed success, but had not committed", step)
					}
					if testkit.Check(s.verifyDeep().Err()); !slices.Equal(s.content(), want) || len(testkit.Must(Jobs(t.Context(), JobOptions{CommitOptions: CommitOptions{Table: s.root}})).Jobs) > 0 {
						t.Fatalf("step %d: the rows differ, or a job is left", step)
					}
				}
			})
		}
	}
}
