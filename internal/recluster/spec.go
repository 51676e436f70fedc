// Package recluster rewrites a table's rows into new fragments, as a job of tasks
// that may run anywhere, more than once, and after a crash.
//
// A plan splits the sources into groups. What each stage does for a group depends on its size:
//
//	group                     label             scatter                 write
//	small                     the row map       nothing                 reads the sources
//	with many destinations    the row map       spills rows             reads the spills
//	large, by a key           samples a part    labels it, spills it    reads the spills
//	large, with given labels  labels a part     spills it               reads the spills
//	large, a compaction       labels a part     nothing                 reads some sources
//
// The tasks that read the sources also build segments for the rows that an index lacks. Index tasks come last,
// and beside them the parts of a row map are joined.
package recluster

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/store"
)

// Spec is what a job is to do.
type Spec struct {
	// At most one of By, ByIndex and Labels is set. With none, the job is a compaction.
	By      []string `json:"by,omitempty"`
	Curve   string   `json:"curve,omitempty"`
	ByIndex string   `json:"by_index,omitempty"`
	// CurveFile, unless empty, is the path within the table of a curve from [keystats.Reader.FitCurve]. The job goes
	// by that one and fits none of its own. Its name stands for the order, so its content must never change.
	CurveFile string `json:"curve_file,omitempty"`
	// Labels is a digest of the user's own.
	Labels     string `json:"labels,omitempty"`
	TargetRows int64  `json:"target_rows"`
	// TargetBytes is the most that a destination's data file may take, or 0 if that is no limit.
	TargetBytes int64 `json:"target_bytes,omitempty"`
	// SoftBytes says that TargetBytes is the table's, which stock compaction lets a file exceed.
	SoftBytes bool `json:"soft_bytes,omitempty"`
	// Sort orders the rows by By or ByIndex within and across destinations. Without it, the rows of each
	// destination keep the order that they had.
	Sort bool `json:"sort,omitempty"`

	Fragments []uint32 `json:"fragments,omitempty"`
	Defer     bool     `json:"defer,omitempty"`
	Withdraw  []string `json:"withdraw,omitempty"`
	// IndexKey adds a zone map on each column of By that has no index.
	IndexKey bool `json:"index_key,omitempty"`
	// SpillRowIDs opts the table in to row ids and versions in data files.
	SpillRowIDs bool `json:"spill_row_ids,omitempty"`
	// Maintains says that the job is a piece of a table's maintenance, which a later run finishes or removes.
	Maintains bool `json:"maintains,omitempty"`
}

// MostTargetRows leaves a destination room to be larger than its target.
const MostTargetRows = 1 << 30

// Check refuses options that contradict each other.
func (s Spec) Check() error {
	switch {
	case min(len(s.By), 1)+min(len(s.ByIndex), 1)+min(len(s.Labels), 1) > 1:
		return errs.Usage("give only one of key columns, an index and labels")
	case s.Curve != "" && s.Curve != "hilbert":
		return errs.Usage("the curve %q is not known; there is only hilbert", s.Curve)
	case s.Curve != "" && (len(s.By) < 2 || len(s.By) > keyrange.MostCurveColumns):
		return errs.Usage("a curve takes 2 to %d key columns", keyrange.MostCurveColumns)
	case s.CurveFile != "" && s.Curve == "":
		return errs.Usage("the file %q is given for a curve, but the key has none", s.CurveFile)
	case s.TargetRows < 1 || s.TargetRows > MostTargetRows:
		return errs.Usage("%d target rows, expected 1 to %d", s.TargetRows, MostTargetRows)
	case s.TargetBytes < 0:
		return errs.Usage("a target of %d bytes, expected more than 0", s.TargetBytes)
	case s.IndexKey && len(s.By) == 0:
		return errs.Usage("--index-key needs key columns")
	case s.IndexKey && s.Defer:
		return errs.Usage("--index-key does not go with --defer, which writes no index files")
	case s.Sort && (s.Defer || len(s.By) == 0 && s.ByIndex == ""):
		return errs.Usage("a sort needs key columns or an index, and cannot be deferred")
	case s.CurveFile != "":
		return store.CheckRelative(s.CurveFile)
	}
	return nil
}

func (s Spec) goal() pick.Goal {
	switch {
	case len(s.By) > 0:
		return pick.ByKey
	case s.ByIndex != "":
		return pick.ByIndex
	case s.Labels != "":
		return pick.ByLabels
	}
	return pick.Compact
}

func (s Spec) isCompaction() bool { return s.goal() == pick.Compact }

func digest(value any) string {
	encoded, _ := json.Marshal(value) // only plain values are given
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:4])
}

// A data file is named RANDOM-ORDER-GROUP-MARK.lance. ORDER stands for what its rows are
// clustered by, so that a later job can tell from the manifest what is left to do.
// MARK is in the name of all that one job writes.

// clusterOf returns the same for the fragments that one group became, and "" unless they are in the given order.
func clusterOf(fragment *pb.DataFragment, order string, keys []*table.FieldColumn) string {
	for _, file := range fragment.Files {
		_, cluster, ours := strings.Cut(file.Path, "-"+order+"-")
		isRewritten := func(key *table.FieldColumn) bool {
			return !table.FileHasData(file, key.Column) && table.HasData(fragment, key.Column)
		}
		if ours && !slices.ContainsFunc(keys, isRewritten) {
			return cluster
		}
	}
	return ""
}

// HasColumn takes a name as FindKeys does.
func HasColumn(columns []*array.Type, name string) bool { return findPath(columns, name) != nil }

// FindKeys takes the names of columns, or paths to members of structs such as "a.b".
func FindKeys(s *table.Snapshot, names []string) (keys []*table.FieldColumn, err error) {
	columns, err := s.Columns()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		t := findPath(columns, name)
		if t == nil {
			return nil, noSuchKey(s, columns, name)
		}
		key := table.FindField(columns, t.Field.Id)
		if lancefile.IsBlobField(t.Field) || t.IsScalar() && lancefile.HasBlobs(key.Column) {
			return nil, errs.Invalid("column %q is a blob or part of one, which has no order", name)
		}
		if t.Kind == array.Struct && len(t.Children) > 0 {
			return nil, errs.Invalid("column %q is a struct, which has no order; name its members, such as %q",
				name, name+"."+t.Children[0].Name())
		}
		if !t.IsScalar() || t.Is(arrow.NULL) {
			return nil, errs.Invalid("column %q is of type %s, which has no order; for vectors there is --by-index",
				name, t.Arrow)
		}
		if slices.ContainsFunc(keys, func(other *table.FieldColumn) bool { return other.Field == t }) {
			return nil, errs.Usage("the key column %q is given twice", name)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

var descending = regexp.MustCompile(`^-|(?i)[ :]desc(ending)?$`)

func noSuchKey(s *table.Snapshot, columns []*array.Type, name string) error {
	if findPath(columns, descending.ReplaceAllString(name, "")) != nil {
		return errs.Invalid("%s has no column %q; keys can be sorted only in ascending order", s, name)
	}
	var all []string
	for _, column := range columns[:min(len(columns), 30)] {
		all = append(all, strconv.Quote(column.Name()))
	}
	return errs.Invalid("%s has no column %q; it has %s", s, name, strings.Join(all, ", "))
}

// findPath prefers a name with a dot in it to a member.
func findPath(columns []*array.Type, path string) (found *array.Type) {
	for _, t := range columns {
		if t.Name() == path {
			return t
		}
		rest, within := strings.CutPrefix(path, t.Name()+".")
		if within && t.Kind == array.Struct && found == nil {
			found = findPath(t.Children, rest)
		}
	}
	return found
}
