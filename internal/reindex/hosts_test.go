package reindex

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

func gapOfIntegers(fragments ...uint32) Gap {
	return Gap{Fragments: roaring.BitmapOf(fragments...), least: 4 << 20, entryBytes: 40}
}

func TestTasksHostOnlyWhereThatPays(t *testing.T) {
	for name, c := range map[string]struct {
		tasks, rowsEach int64
		buildMemory     mem.Budget
		segments        int
	}{
		"one task":                     {1, 1000, 80 << 20, 1},
		"a few small ones":             {8, 1000, 1 << 20, 8},
		"many small ones":              {9, 70_000, 80 << 20, 0},
		"many large ones":              {40, 1 << 20, 80 << 20, 40},
		"too many to merge":            {65, 1 << 20, 80 << 20, 0},
		"entries beyond the memory":    {1, 4 << 20, 80 << 20, 3},
		"entries far beyond it":        {8, 100 << 20, 80 << 20, 64},
		"entries beyond little memory": {8, 500_000, 5 << 20, 0},
	} {
		hosting := Hosting{Memory: 1 << 30, BuildMemory: c.buildMemory}
		for task := range c.tasks {
			rows := Stretch{&pb.DataFragment{}, task * c.rowsEach, (task + 1) * c.rowsEach}
			hosting.Tasks = append(hosting.Tasks, TaskRows{fmt.Sprint(task), []Stretch{rows}})
		}
		if got := len(gapOfIntegers(0).hostedBy(hosting).Hosts); got != c.segments {
			t.Errorf("%s: %d segments are hosted, expected %d", name, got, c.segments)
		}
	}
}

func TestTheSegmentsOfAHostShareOutItsNewRows(t *testing.T) {
	task := TaskRows{"write", []Stretch{
		{&pb.DataFragment{Id: 7}, 100_000, 300_000},
		{&pb.DataFragment{Id: 2}, 0, 500_000},
		{&pb.DataFragment{Id: 3}, 0, 400_000},
		{&pb.DataFragment{Id: 4}, 0, 299_999},
	}}
	got := gapOfIntegers(3, 4, 7).hostedBy(Hosting{[]TaskRows{task}, 1 << 30, 16 << 20})
	want := Choice{
		Covers: [][]uint32{{7, 3}, {3}, {4}},
		Hosts:  []Host{{"write", 100_000, 100_000}, {"write", 100_000, 400_000}, {"write", 0, 299_999}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
