package maintain

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// DefaultTargetBytes keeps the fragments of wide rows small enough to be rewritten one at a time.
const DefaultTargetBytes = 512 << 20

// stockLeastBytes is the size from which Lance 15 is to leave a fragment alone. It would otherwise join a small run
// with each append, and all of it would have to be sorted again. It still joins tiny fragments.
const stockLeastBytes = 1 << 20

// Sizes are those that a policy comes to on one version.
type Sizes struct {
	// Rows and Bytes bound what is written. Hard says that the user asked that no file exceed Bytes.
	Rows, Bytes int64
	Hard        bool
	// ByBudget says that Bytes has been lowered to fit the budget.
	ByBudget bool
	// askedBytes is the user's target, or 0. Only that makes a fragment too large.
	askedBytes int64
	// stockBytes is the limit for stock compaction.
	stockBytes int64
	// rowBytes and indexRowBytes are what an average row takes in data files and in all indexes, or 0 if unknown.
	rowBytes, indexRowBytes float64
}

// owns reports whether a key of the config has the value that remap gave it.
func (p Policy) owns(s *table.Snapshot, key string) bool {
	value, set := s.Manifest.Config[key]
	return set && value == p.Config[key]
}

func (p Policy) isUsers(s *table.Snapshot, key string) bool {
	_, set := s.Manifest.Config[key]
	return set && !p.owns(s, key)
}

func (p Policy) sizes(s *table.Snapshot) (Sizes, error) {
	rows, err := p.asked(s, p.TargetRows, recluster.TargetRowsKey, recluster.ConfiguredRows)
	if err != nil {
		return Sizes{}, err
	}
	bytes, err := p.asked(s, p.TargetBytes, recluster.TargetBytesKey, recluster.ConfiguredBytes)
	if err != nil {
		return Sizes{}, err
	}
	sizes := Sizes{
		Rows: cmp.Or(rows, recluster.DefaultTargetRows), Bytes: cmp.Or(bytes, DefaultTargetBytes),
		Hard: p.TargetBytes > 0, askedBytes: bytes,
	}
	sizes.rowBytes, sizes.indexRowBytes = averageRow(s)
	sizes.stockBytes = sizes.Bytes
	if lowered := sizes.budgetBytes(s, p.Budget); lowered < sizes.Bytes {
		sizes.Bytes = lowered
		sizes.ByBudget = true
		sizes.Hard = sizes.Hard && sizes.Bytes > p.TargetBytes/2
		// A budget that cannot move the table's fragments may be a slip, which must not have stock Lance shred them.
		isAbove := func(fragment *pb.DataFragment) bool { return fileBytes(fragment) > uint64(p.Budget) }
		if !slices.ContainsFunc(s.Manifest.Fragments, isAbove) {
			sizes.stockBytes = sizes.Bytes
		}
	}
	return sizes, nil
}

// asked returns the policy's target, or else the user's own in the config, or else 0.
func (p Policy) asked(
	s *table.Snapshot, target int64, key string, configured func(*table.Snapshot) (int64, error),
) (int64, error) {
	if target > 0 || p.owns(s, key) {
		return target, nil
	}
	return configured(s)
}

// budgetBytes is the size of a data file of which a budget has room for several, with their index entries.
// It goes in steps, so that it seldom changes, and in only two, since some indexes grow as fragments shrink.
func (z Sizes) budgetBytes(s *table.Snapshot, budget int64) int64 {
	if budget == 0 {
		return z.Bytes
	}
	bytes := budget / pick.FragmentsPerBudget
	if z.indexRowBytes > z.rowBytes {
		bytes /= 2
	}
	if z.indexRowBytes > 3*z.rowBytes {
		bytes /= 2
	}
	// Files that are smaller than their zones would only add to what a move writes.
	zoneBytes := int64(1) << (bits.Len64(uint64(max(reindex.FragmentBytes(s), 1))) - 1)
	return max(bytes, zoneBytes)
}

// averageRow goes by the sizes in the manifest, which early releases of Lance left out.
func averageRow(s *table.Snapshot) (dataBytes, indexBytes float64) {
	var rows, bytes uint64
	for _, fragment := range s.Manifest.Fragments {
		rows += fragment.PhysicalRows
		bytes += fileBytes(fragment)
	}
	if rows == 0 {
		return 0, 0
	}
	return float64(bytes) / float64(rows), reindex.RowBytes(s)
}

func fileBytes(fragment *pb.DataFragment) (bytes uint64) {
	for _, file := range fragment.Files {
		bytes += file.FileSizeBytes
	}
	return bytes
}

// withConfig gives a policy the sizes for stock compaction that the user has not set, and returns the entries that
// change. Unless it is being changed anyway, it only follows the width of the rows.
func (p Policy) withConfig(s *table.Snapshot, z Sizes, isChanged bool) (Policy, map[string]*string) {
	wanted := map[string]int64{
		recluster.TargetRowsKey:  z.stockRows(s, !isChanged && p.owns(s, recluster.TargetRowsKey)),
		recluster.TargetBytesKey: z.stockBytes,
		recluster.LeastBytesKey:  max(min(stockLeastBytes, z.stockBytes/2), 1),
	}
	// Stock compaction refuses a least size above the limit, so the two come from one hand.
	if p.isUsers(s, recluster.TargetBytesKey) || p.isUsers(s, recluster.LeastBytesKey) {
		delete(wanted, recluster.TargetBytesKey)
		delete(wanted, recluster.LeastBytesKey)
	}
	config := map[string]string{}
	entries := map[string]*string{}
	for _, key := range []string{recluster.TargetRowsKey, recluster.TargetBytesKey, recluster.LeastBytesKey} {
		now, set := s.Manifest.Config[key]
		value, isWanted := wanted[key]
		switch {
		case !p.owns(s, key) && (set || !isChanged || !isWanted):
		case !isWanted:
			entries[key] = nil
		default:
			config[key] = strconv.FormatInt(value, 10)
			if config[key] != now {
				entries[key] = new(config[key])
			}
		}
	}
	if isChanged || len(entries) > 0 {
		p.Config = config
	}
	return p, entries
}

// stockRows returns a target at which stock compaction leaves full destinations alone, since Lance before 15 goes by
// rows only. With mayStay, it is the present one while that is near enough.
func (z Sizes) stockRows(s *table.Snapshot, mayStay bool) int64 {
	fullRows := float64(z.Rows)
	if z.rowBytes > 0 {
		const planned = 7.0 / 8
		fullRows = max(min(fullRows, planned*float64(z.stockBytes)/z.rowBytes), 1)
	}
	now, err := recluster.ConfiguredRows(s)
	if mayStay && err == nil && float64(now) <= fullRows && float64(now) >= fullRows/4 {
		return now
	}
	if int64(fullRows) == z.Rows {
		return z.Rows
	}
	// Rows differ in width, and compress otherwise once they are sorted.
	return max(int64(fullRows/2), 1)
}
