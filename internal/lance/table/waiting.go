package table

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// A waiting segment's key in the table metadata is WaitingKeyPrefix and its id, and its
// JSON is the value. Its files are in _remap/waiting/ID.
const (
	WaitingKeyPrefix = OwnKeyPrefix + "waiting."
	WaitingDir       = "waiting"
	WaitingFormat    = 1
	// WaitingValues is the last of them to be written.
	WaitingValues = "values.u64"
)

// Waiting is an adopted segment that has some of the rows of a fragment, and waits for one with the others.
type Waiting struct {
	Format int       `json:"format"`
	ID     uuid.UUID `json:"-"`
	Made   time.Time `json:"made"`
	// Built is the uuid that its builder gave it.
	Built uuid.UUID `json:"built"`
	// The rest is as in the builder's index metadata.
	Index        string   `json:"index"`
	Fields       []int32  `json:"fields"`
	Version      uint64   `json:"version"`
	Fragments    []uint32 `json:"fragments"`
	IndexVersion int32    `json:"index_version"`
	DetailsType  string   `json:"details_type"`
	Details      []byte   `json:"details"`
}

// Key is that of the table metadata.
func (w Waiting) Key() string { return WaitingKeyPrefix + w.ID.String() }

// WaitingPath returns the location of a waiting segment's folder, or of something in it.
func (t *Table) WaitingPath(id string, parts ...string) string {
	return t.Path(append([]string{OwnDir, WaitingDir, id}, parts...)...)
}

// Entry describes the segment, without its files and its coverage.
func (w Waiting) Entry() *pb.IndexMetadata {
	return &pb.IndexMetadata{
		Uuid: &pb.UUID{Uuid: w.Built[:]}, Name: w.Index, Fields: w.Fields, DatasetVersion: w.Version,
		IndexVersion: &w.IndexVersion, IndexDetails: &pb.Any{TypeUrl: w.DetailsType, Value: w.Details},
	}
}

// Waiting lists the segments that wait, the oldest first.
func (s *Snapshot) Waiting() (all []Waiting, err error) {
	for _, key := range slices.Sorted(maps.Keys(s.Manifest.TableMetadata)) {
		id, ours := strings.CutPrefix(key, WaitingKeyPrefix)
		if !ours {
			continue
		}
		var w Waiting
		jsonErr := json.Unmarshal([]byte(s.Manifest.TableMetadata[key]), &w)
		w.ID, err = uuid.Parse(id)
		if w.Format > WaitingFormat {
			return nil, errs.Unsupported("%s: %s has format %d; a newer version of remap reads it", s, key, w.Format)
		}
		if err != nil || jsonErr != nil || w.Format != WaitingFormat || w.ID.String() != id || len(w.Fields) == 0 {
			return nil, errs.Corrupt("%s: the table metadata %.60q does not describe a waiting segment", s, key)
		}
		all = append(all, w)
	}
	slices.SortStableFunc(all, func(a, b Waiting) int { return a.Made.Compare(b.Made) })
	return all, nil
}
