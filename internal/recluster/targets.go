package recluster

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
)

// The keys of a table's config that stock compaction takes its sizes from.
const (
	TargetRowsKey  = "lance.compaction.target_rows_per_fragment"
	TargetBytesKey = "lance.compaction.max_bytes_per_file"
	LeastBytesKey  = "lance.compaction.min_bytes_per_file"
)

// DefaultTargetRows is stock compaction's too.
const DefaultTargetRows = 1 << 20

// mostTargetBytes leaves room for margins.
const mostTargetBytes = math.MaxInt64 / 4

// ConfiguredRows returns the table's target for the rows of a fragment, or 0 if it has none.
func ConfiguredRows(s *table.Snapshot) (int64, error) {
	return configured(s, TargetRowsKey, MostTargetRows, "--target-rows")
}

// ConfiguredBytes returns the table's limit on the bytes of a data file, or 0 if it has none.
func ConfiguredBytes(s *table.Snapshot) (int64, error) {
	return configured(s, TargetBytesKey, mostTargetBytes, "--target-size")
}

// configured lowers a value that is too high, which is how a table says that it wants no limit.
func configured(s *table.Snapshot, key string, most uint64, flag string) (int64, error) {
	text, set := s.Manifest.Config[key]
	if !set {
		return 0, nil
	}
	value, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 64)
	if err != nil || value == 0 {
		return 0, errs.Invalid("%s: its config has %s=%.50q, expected a whole number above 0; change that, or pass %s",
			s, key, text, flag)
	}
	return int64(min(value, most)), nil
}

// stockRows returns the rows below which stock compaction joins fragments, or 0 if it joins none.
func stockRows(s *table.Snapshot) int64 {
	rows, err := ConfiguredRows(s)
	if err != nil {
		return 0 // it refuses the value, or takes 0 to mean that no fragment is small
	}
	if rows == 0 {
		return DefaultTargetRows
	}
	return rows
}

// isTooLarge reports whether a data file is to be cut. Stock compaction would join the pieces of one that is
// a little above the table's target, and make a larger one.
func (s Spec) isTooLarge(bytes int64) bool {
	excess := bytes - s.TargetBytes
	if s.SoftBytes {
		excess -= s.TargetBytes / 4
	}
	return s.TargetBytes > 0 && excess > 0
}

// pieceBytes returns how many of a file's bytes in memory each piece gets when the file is cut.
func (s Spec) pieceBytes(inMemory, stored int64) int64 {
	if s.SoftBytes {
		// Stock compaction would join equal pieces, but leaves full ones and a rest.
		return int64(float64(inMemory)*float64(s.TargetBytes)/float64(stored)) + 1
	}
	// Some rows compress less than others, and each piece has a footer.
	pieces := stored/max(s.TargetBytes/8*7, 1) + 1
	return inMemory/pieces + 1
}

// stockBytes returns the size from which the compaction of Lance 15 takes a fragment for full.
func stockBytes(s *table.Snapshot, limit int64) int64 {
	least, err := configured(s, LeastBytesKey, mostTargetBytes, "")
	if err != nil || least == 0 || least > limit {
		return limit - limit/20
	}
	return least
}

// allowForStock keeps a job that has the table's own targets from rewriting what stock compaction wrote.
func (p *planner) allowForStock(ctx context.Context, fragments []pick.Fragment, options pick.Options) error {
	hasOwnTargets := p.TargetRows != options.StockRows || p.TargetBytes > 0 && !p.SoftBytes
	if hasOwnTargets || len(p.Fragments) > 0 || len(fragments) < 2 && !p.SoftBytes {
		return nil
	}
	compacted, err := p.JustCompacted(ctx)
	if err != nil {
		return err
	}
	for i := range fragments {
		fragments[i].Compacted = compacted.Contains(fragments[i].ID)
	}
	return nil
}

// warnOfJoins tells of a target in bytes that stock compaction does not know, and so would undo on each run.
func (p *planner) warnOfJoins() {
	if p.TargetBytes == 0 || p.SoftBytes {
		return
	}
	limit, err := ConfiguredBytes(p.Snapshot)
	if err == nil && limit > 0 && stockBytes(p.Snapshot, limit) <= p.TargetBytes/8*7 {
		return
	}
	fullRows := min(p.TargetRows, stockRows(p.Snapshot))
	isCutByBytes := func(g Group) bool { return g.DestinationRows > 0 && g.DestinationRows < min(fullRows, g.LiveRows) }
	if slices.ContainsFunc(p.plan.Groups, isCutByBytes) {
		p.Warn(fmt.Sprintf("stock compaction does not know --target-size, and would join the new fragments again. "+
			"If it runs on this table, set %s in the table's config instead", TargetBytesKey))
	}
}
