package job

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/testkit"
)

// withEmptyLists returns options in which each nil slice, at any depth, is an empty one.
func withEmptyLists[O any](options O) O {
	var fill func(reflect.Value)
	fill = func(value reflect.Value) {
		switch {
		case !value.CanSet():
		case value.Kind() == reflect.Slice && value.IsNil():
			value.Set(reflect.MakeSlice(value.Type(), 0, 0))
		case value.Kind() == reflect.Struct:
			for i := range value.NumField() {
				fill(value.Field(i))
			}
		}
	}
	fill(reflect.ValueOf(&options).Elem())
	return options
}

func TestAnEmptyListIsTheSameAsNone(t *testing.T) {
	s := newScene(t)
	ctx := t.Context()
	compaction := ReclusterOptions{CommitOptions: s.options(), Defer: true, Fragments: []uint32{0, 1, 2}}
	planned := testkit.Must(PlanJob(ctx, withEmptyLists(compaction))).Jobs
	if len(planned) != 1 || testkit.Must(PlanJob(ctx, compaction)).Jobs[0].ID != planned[0].ID {
		t.Fatalf("it planned %v, which is not the job of the same options without lists", planned)
	}
	testkit.Must(Coverage(ctx, withEmptyLists(CoverageOptions{Table: s.root, Map: s.publish.Map})))
	whole := CoverageOptions{Table: s.root, Map: s.publish.Map, NewFragments: s.publish.NewFragments}
	testkit.Must(Coverage(ctx, withEmptyLists(whole)))
	testkit.Check(testkit.Must(OpenTranslator(ctx, withEmptyLists(TranslatorOptions{Table: s.root}))).Close())
	_, err := OpenTranslator(ctx, withEmptyLists(TranslatorOptions{Map: s.publish.Map}))
	testkit.WantError(t, err, ErrUsage, "destination ids")
	testkit.Must(WriteMap(ctx, withEmptyLists(WriteMapOptions{
		Labels: Input{Path: "-", Stream: strings.NewReader("0\n1\n")},
		Output: Output{Path: filepath.Join(t.TempDir(), "m")},
	})))
	s.publish.DryRun = true
	testkit.Must(Publish(ctx, withEmptyLists(s.publish)))
	work := testkit.Must(WorkJob(ctx, withEmptyLists(JobOptions{CommitOptions: s.options(), Stage: "label"})))
	if report := testkit.Must(Recluster(ctx, withEmptyLists(compaction))); report.ResumedTasks != work.Ran {
		t.Errorf("got %+v after %+v", report, work)
	}
}

// A caller who works out which fragments or tasks are due may find none.
func TestAnEmptySelectionDoesNothing(t *testing.T) {
	s := newScene(t)
	o := s.byKey()
	testkit.Must(PlanJob(t.Context(), o))
	work := testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions, Tasks: []string{}}))
	if work.Ran != 0 {
		t.Errorf("got %+v", work)
	}
	o.Fragments = []uint32{}
	if report := testkit.Must(Recluster(t.Context(), o)); report.Status != "nothing_to_do" {
		t.Errorf("got %+v", report)
	}
}
