// Package maintain has what lets a table be maintained run after run: its stored policy, the notes on its
// fragments, and the judgement of what is due. Package job does the work.
package maintain

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
)

// PolicyKey is that of the policy in the table metadata.
const PolicyKey = table.OwnKeyPrefix + "policy"

const policyFormat = 1

// DefaultMaxDepth writes a row about 4 times over 100 appends, and 8 times over 1,000.
const DefaultMaxDepth = 4

// Policy is the shape in which a table is kept. Its zero value only compacts.
type Policy struct {
	Format int `json:"format"`
	// At most one of By and ByIndex is set.
	By      []Column `json:"by,omitempty"`
	Curve   string   `json:"curve,omitempty"`
	ByIndex string   `json:"by_index,omitempty"`
	// Fitted is set once there is a file with the Curve.
	Fitted FittedCurve `json:"fitted,omitzero"`
	// These are 0 where the user has given none.
	MaxDepth    int   `json:"max_depth,omitempty"`
	TargetRows  int64 `json:"target_rows,omitempty"`
	TargetBytes int64 `json:"target_bytes,omitempty"`
	Budget      int64 `json:"budget,omitempty"`
	// Config has what remap has set in the table's config. Any other value there is the user's.
	Config map[string]string `json:"config,omitempty"`
}

// ReadPolicy returns nil for a version that has none.
func ReadPolicy(s *table.Snapshot) (*Policy, error) {
	text, stored := s.Manifest.TableMetadata[PolicyKey]
	if !stored {
		return nil, nil
	}
	p, err := decodePolicy([]byte(text))
	return p, errs.At(err, "%s: the table metadata %q, which remap maintain --forget removes", s, PolicyKey)
}

func decodePolicy(text []byte) (*Policy, error) {
	p := &Policy{}
	err := json.Unmarshal(text, p)
	if p.Format > policyFormat {
		return nil, errs.Unsupported("it has format %d; a newer version of remap reads it", p.Format)
	}
	if err != nil {
		return nil, errs.Corrupt("it is damaged: %w", err)
	}
	if p.Format != policyFormat {
		return nil, errs.Corrupt("it has format %d, expected %d", p.Format, policyFormat)
	}
	if err := p.Check(); err != nil {
		return nil, errs.Corrupt("it is damaged: %s", err.Error())
	}
	return p, nil
}

// Check refuses values that are out of range, or contradict each other.
func (p Policy) Check() error {
	if p.MaxDepth < 0 || p.MaxDepth > pick.MostDepth {
		return errs.Usage("a depth of %d, expected 1 to %d", p.MaxDepth, pick.MostDepth)
	}
	if p.Budget < 0 {
		return errs.Usage("a budget of %d bytes, expected more than 0", p.Budget)
	}
	if len(p.By) > 0 && p.ByIndex != "" {
		return errs.Usage("give either key columns or an index")
	}
	if p.Fitted.File != "" && !isCurveFile(p.Fitted.File) {
		return errs.Usage("%.60q is not the name of a curve", p.Fitted.File)
	}
	spec := p.spec()
	spec.TargetRows = cmp.Or(p.TargetRows, 1)
	spec.TargetBytes = p.TargetBytes
	return spec.Check()
}

// HasKey reports whether the rows are kept in any order.
func (p Policy) HasKey() bool { return len(p.By) > 0 || p.ByIndex != "" }

// Depth is the most ranges of keys that may overlap.
func (p Policy) Depth() int { return cmp.Or(p.MaxDepth, DefaultMaxDepth) }

// MostSegments is how many an index may have: one for each run, and one for rows that have yet to be sorted.
func (p Policy) MostSegments() int { return p.Depth() + 1 }

// SameKey reports whether two policies order the rows by the same columns, or the same index.
func (p Policy) SameKey(other Policy) bool {
	sameField := func(a, b Column) bool { return a.ID == b.ID }
	return slices.EqualFunc(p.By, other.By, sameField) && p.Curve == other.Curve && p.ByIndex == other.ByIndex
}

// HasOrderOf reports whether a job leaves rows in the policy's order.
func (p Policy) HasOrderOf(job recluster.Spec) bool {
	own := p.spec()
	sameCurve := job.Curve == own.Curve && job.CurveFile == own.CurveFile
	return slices.Equal(job.By, own.By) && sameCurve && job.ByIndex == own.ByIndex
}

// spec has the order of a job, and no sizes.
func (p Policy) spec() recluster.Spec {
	return recluster.Spec{
		By: Names(p.By), Curve: p.Curve, CurveFile: p.Fitted.path(), ByIndex: p.ByIndex, Sort: p.HasKey(),
		Maintains: true,
	}
}

func (p Policy) encode() string {
	p.Format = policyFormat
	text, _ := json.Marshal(p) // it has only plain values
	return string(text)
}

// Change is a policy, and what storing it does to the table.
type Change struct {
	Policy
	// Entries has the keys of the config that change, with nil for those that go.
	Entries map[string]*string
	// Differs says that the table does not have this policy and config yet.
	Differs bool
	// OnlyConfig says that the rest is as it is stored.
	OnlyConfig bool
}

// IsStored reports whether the table has the policy, if perhaps not its config.
func (c Change) IsStored() bool { return !c.Differs || c.OnlyConfig }

// Step returns what stores the policy, or with forget removes it.
func (c Change) Step(forget bool) *pb.UserStep {
	policy := &pb.UpdateMap_Entry{Key: PolicyKey}
	if !forget {
		policy.Value = new(c.encode())
	}
	update := &pb.ConfigUpdate{TableMetadata: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{policy}}}
	if len(c.Entries) > 0 {
		update.Config = &pb.UpdateMap{}
	}
	for _, key := range slices.Sorted(maps.Keys(c.Entries)) {
		entry := &pb.UpdateMap_Entry{Key: key, Value: c.Entries[key]}
		update.Config.UpdateEntries = append(update.Config.UpdateEntries, entry)
	}
	return txn.Step("keep the policy of remap maintain", update)
}

// Forget returns the change that removes a table's policy, and the config that came with it.
// A policy that cannot be read goes too, but its config stays.
func Forget(s *table.Snapshot) Change {
	_, stored := s.Manifest.TableMetadata[PolicyKey]
	change := Change{Entries: map[string]*string{}, Differs: stored}
	policy, err := ReadPolicy(s)
	if err != nil || policy == nil {
		return change
	}
	for key := range policy.Config {
		if policy.owns(s, key) {
			change.Entries[key] = nil
		}
	}
	return change
}
