package index

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// A LABEL_LIST has, for each label, the set of the rows whose list has it. Its file is that of a BITMAP.
var labelListType = &Type{
	Name:             "LABEL_LIST",
	details:          "LabelListIndexDetails",
	newestVersion:    2,
	holdsAddresses:   fromVersion(2),
	needsAddressFlag: fromVersion(2),
	Translated:       true,
	anyOffsets:       true,
	valueColumns:     []string{"keys"},

	check:       bitmapSets.check,
	keyType:     bitmapSets.keyType,
	rewrite:     bitmapSets.rewrite,
	scan:        bitmapSets.scan,
	split:       bitmapSets.splitter(),
	leastMemory: bitmapSets.leastMemory,
	occurrences: oncePerLabel,

	checkBuild: checkLabelListBuild,
	build:      bitmapSets.buildOfLists,
}

func checkLabelListBuild(ctx context.Context, model *Segment, lists *array.Type) (mem.Budget, error) {
	if !lists.Is(arrow.LIST, arrow.LARGE_LIST) {
		return 0, errs.Unsupported("its column is of type %s, and not a list", lists.Arrow)
	}
	return bitmapSets.checkBuild(ctx, model, lists.Children[0])
}

// oncePerLabel counts a null label as one, and a null list at least once from index version 1 on.
func oncePerLabel(_ context.Context, s *Segment) (Occurrences, error) {
	var labels []int
	return func(values *array.Array, row int) (least, most int) {
		if values.IsNull(row) {
			// Format 2.0 keeps the items that a null list had behind it in Arrow, and Lance indexes those too.
			return int(min(s.Entry.GetIndexVersion(), 1)), math.MaxInt
		}
		if values.Kind != array.List || !values.Items[0].IsScalar() {
			return 0, math.MaxInt
		}
		const fewLabels = 12
		if start, end := values.Offsets[row], values.Offsets[row+1]; end-start <= fewLabels {
			distinct := countDistinct(values.Items[0], start, end)
			return distinct, distinct
		}
		labels = labels[:0]
		for item := values.Offsets[row]; item < values.Offsets[row+1]; item++ {
			labels = append(labels, item)
		}
		byLabel := func(i, k int) int { return array.Compare(values.Items[0], i, values.Items[0], k) }
		slices.SortFunc(labels, byLabel)
		distinct := len(slices.CompactFunc(labels, func(i, k int) bool { return byLabel(i, k) == 0 }))
		return distinct, distinct
	}, nil
}

// countDistinct compares each of a few labels with those before it.
func countDistinct(labels *array.Array, start, end int) int {
	distinct := end - start
	for item := start + 1; item < end; item++ {
		label := labels.Value(item)
		for earlier := start; earlier < item; earlier++ {
			if bytes.Equal(label, labels.Value(earlier)) && labels.IsNull(item) == labels.IsNull(earlier) {
				distinct--
				break
			}
		}
	}
	return distinct
}
