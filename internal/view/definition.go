// Package view keeps aggregate views of a table. A view's definition lies in the table's
// metadata, and its partial state, for each fragment, in other Lance tables: its targets.
//
// State is found by an identity that follows from what it was computed from, so it is
// never out of date, only missing. What is missing is scanned.
package view

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/view/aggregate"
)

const (
	// Format is the version of definitions, of identities and of what targets hold.
	Format = 1
	// KeyPrefix and a view's name make its key in the table metadata.
	KeyPrefix = table.OwnKeyPrefix + "view."
	// Dir holds the targets that lie within their table.
	Dir = table.OwnDir + "/views"
)

// The limits.
const (
	maxNameBytes  = 64
	maxKeys       = 64
	maxAggregates = 1024
	maxTargets    = 16
	maxViews      = 256
)

// Definition is a view as its table records it.
type Definition struct {
	Format  int      `json:"format"`
	Name    string   `json:"-"`
	Columns []Column `json:"columns"`
	// Keys are positions in Columns, as are the inputs of the aggregates.
	Keys       []int       `json:"keys"`
	Aggregates []Aggregate `json:"aggregates"`
	Targets    []Target    `json:"targets"`
	// Seen is a version in which the columns had their Field and their current name.
	Seen uint64 `json:"seen"`
}

// Column is one that a view reads.
type Column struct {
	// Name is the one that the view was created with, and Renamed the current one if that differs.
	Name    string `json:"name"`
	Renamed string `json:"renamed,omitempty"`
	Type    string `json:"type"`
	Field   int32  `json:"field"`
}

// Aggregate is a column of the answer.
type Aggregate struct {
	aggregate.Aggregate
	As string `json:"as,omitempty"`
}

// Target is a table that holds a view's state.
type Target struct {
	// Location is absolute, or lies in Dir and is relative to the table.
	Location string `json:"location"`
	// Watermark is a version of the target that had all state that was shipped for the table's commits so far.
	Watermark uint64 `json:"watermark"`
}

func (t Target) isWithin() bool { return path.Dir(t.Location) == Dir }

// In returns where the target of a table is.
func (t Target) In(source *table.Table) string {
	if t.isWithin() {
		return source.Path(t.Location)
	}
	return t.Location
}

// checkName keeps names fit for a path.
func checkName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if name == "" || len(name) > maxNameBytes || name[0] == '-' || strings.Trim(name, allowed) != "" {
		return errs.Usage("%.80q cannot name a view: use up to %d letters, digits, _ and -", name, maxNameBytes)
	}
	return nil
}

// digest stands for all that the state and its columns depend on.
func (d *Definition) digest() string {
	parts := []any{d.Format, d.Name, append([]int{}, d.Keys...)}
	for _, c := range d.Columns {
		parts = append(parts, c.Name, c.Type)
	}
	for _, a := range d.Aggregates {
		parts = append(parts, a.Function, a.Input)
	}
	sum := sha256.Sum256([]byte(*encode(parts)))
	return hex.EncodeToString(sum[:16])
}

func encode(value any) *string {
	encoded, _ := json.Marshal(value) // only plain values are given
	return new(string(encoded))
}

// decode refuses a newer format before it looks at the rest.
func decode(text string, value any) error {
	var versioned struct{ Format int }
	if err := json.Unmarshal([]byte(text), &versioned); err == nil && versioned.Format > Format {
		return errs.Unsupported("it has format %d, which a newer version of remap wrote", versioned.Format)
	} else if err != nil || versioned.Format != Format || json.Unmarshal([]byte(text), value) != nil {
		return errs.Corrupt("it is damaged: %.80q", text)
	}
	return nil
}

func parseDefinition(name, text string) (*Definition, error) {
	d := &Definition{Name: name}
	if err := decode(text, d); err != nil {
		return nil, err
	}
	isColumn := func(position int) bool { return position >= 0 && position < len(d.Columns) }
	sound := checkName(name) == nil && len(d.Keys) <= maxKeys && len(d.Columns) <= maxKeys+maxAggregates &&
		len(d.Aggregates) > 0 && len(d.Aggregates) <= maxAggregates &&
		len(d.Targets) > 0 && len(d.Targets) <= maxTargets
	for _, key := range d.Keys {
		sound = sound && isColumn(key)
	}
	for _, a := range d.Aggregates {
		countsRows := a.Input == aggregate.AllRows && a.Function == aggregate.Count
		sound = sound && slices.Contains(aggregate.Functions, a.Function) && (isColumn(a.Input) || countsRows)
	}
	for _, t := range d.Targets {
		sound = sound && (t.isWithin() && strings.HasSuffix(t.Location, ".lance") || isAbsolute(t.Location))
	}
	if !sound {
		return nil, errs.Corrupt("it is damaged: %.80q", text)
	}
	return d, nil
}

// Names returns those of a snapshot's views, in order.
func Names(s *table.Snapshot) (names []string) {
	for key := range maps.Keys(s.Manifest.TableMetadata) {
		if name, ok := strings.CutPrefix(key, KeyPrefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Has reports whether a snapshot has a view of that name, readable or not.
func Has(s *table.Snapshot, name string) bool {
	_, has := s.Manifest.TableMetadata[KeyPrefix+name]
	return has
}

// Find fails if the snapshot has no such view.
func Find(s *table.Snapshot, name string) (*Definition, error) {
	if names := Names(s); len(names) == 0 {
		return nil, errs.Invalid("%s has no view %.80q, nor any other", s.Root, name)
	} else if !Has(s, name) {
		return nil, errs.Invalid("%s has no view %.80q; it has %q", s.Root, name, names)
	}
	d, err := parseDefinition(name, s.Manifest.TableMetadata[KeyPrefix+name])
	return d, errs.At(err, "the definition of view %.80q in %s", name, s)
}
