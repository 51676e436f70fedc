package maintain

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

const (
	notesFile   = "notes.json.gz"
	notesFormat = 1
	// mostNotesBytes is what some millions of fragments take.
	mostNotesBytes = 1 << 30
)

// Notes spare a run what earlier ones have found out. Each is checked against the table before it is used, or is
// only an estimate, so losing them, or finding old ones, never harms the table.
type Notes struct {
	Format    int                     `json:"format"`
	Fragments map[uint32]FragmentNote `json:"fragments,omitempty"`
	// Centroids has a digest of those of each vector segment, by its uuid.
	Centroids map[string]uint64 `json:"centroids,omitempty"`
	// IndexesChecked is a digest of the segments and fragments in which a run last found no work on indexes.
	IndexesChecked string `json:"indexes_checked,omitempty"`
	// IndexesWait says that work on segments did not fit the last run's budget, and so goes first in the next.
	// CoverWaits says so of covering updated rows.
	IndexesWait bool `json:"indexes_wait,omitempty"`
	CoverWaits  bool `json:"cover_waits,omitempty"`
	// OnlyIndexesWait says that no moves were due then, so that new rows are no reason to put that work off.
	OnlyIndexesWait bool `json:"only_indexes_wait,omitempty"`
	// MovesWaitBelow, unless 0, says that the last run had no room left for a move of fragments with lower ids.
	MovesWaitBelow uint32 `json:"moves_wait_below,omitempty"`
	// Unextended has, by name, the indexes that this check found it could not extend.
	Unextended map[string]Obstacle `json:"unextended,omitempty"`
	Growth     Growth              `json:"growth,omitzero"`
	// Files are some of those that hold the key. While one has a field's id, that stands for the same column.
	Files []string `json:"files,omitempty"`
	// Cleaned is when litter was last looked for, and Littered says that some may have come or been spared since.
	Cleaned  time.Time `json:"cleaned,omitzero"`
	Littered bool      `json:"littered,omitempty"`
	// LitterLikely says that this look spared files, or that a step has failed since.
	LitterLikely bool `json:"litter_likely,omitempty"`
	// VersionsGone is how many versions had been removed before this look.
	VersionsGone uint64 `json:"versions_gone,omitempty"`

	// stored is the JSON that the file has.
	stored []byte
}

// FragmentNote is what is known of the keys of one, deleted rows included.
type FragmentNote struct {
	Identity string `json:"identity"`
	Sorted   bool   `json:"sorted,omitempty"`
	Low      []byte `json:"low,omitempty"`
	High     []byte `json:"high,omitempty"`
	// Unsortable says that sorting it would add too many stable row ids to the manifest.
	Unsortable bool `json:"unsortable,omitempty"`
}

// Obstacle is why an index was not extended, and the pylance call that would do it, if any.
type Obstacle struct {
	Reason  string `json:"reason"`
	Pylance string `json:"pylance,omitempty"`
}

// noteFiles takes some for each column from all over a version, so that a compaction seldom replaces them all.
func (n *Notes) noteFiles(s *table.Snapshot, key []*table.FieldColumn) {
	const most = 16
	n.Files = nil
	for _, column := range key {
		paths := filesWith(s, column)
		for i := 0; i < len(paths); i += len(paths)/most + 1 {
			n.Files = append(n.Files, paths[i])
		}
	}
}

// isSameField is false once Lance has given a field's id out again, after an overwrite or a drop.
func (n *Notes) isSameField(s *table.Snapshot, field *table.FieldColumn) bool {
	return slices.ContainsFunc(filesWith(s, field), func(path string) bool { return slices.Contains(n.Files, path) })
}

func filesWith(s *table.Snapshot, field *table.FieldColumn) (paths []string) {
	for _, fragment := range s.Manifest.Fragments {
		for _, file := range fragment.Files {
			if table.FileHasData(file, field.Column) {
				paths = append(paths, file.Path)
			}
		}
	}
	return paths
}

func notesPath(t *table.Table) string { return t.Path(table.OwnDir, table.MaintainDir, notesFile) }

// ReadNotes returns empty ones in place of those that are missing or cannot be understood.
func ReadNotes(ctx context.Context, t *table.Table, warn func(string)) (*Notes, error) {
	compressed, err := store.ReadAll(ctx, t.Store, notesPath(t), mostNotesBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return &Notes{}, nil
	}
	if err != nil {
		return nil, err
	}
	notes, err := decodeNotes(compressed)
	if err != nil {
		warn(fmt.Sprintf("%s is made anew from the keys, since %v", notesPath(t), err))
		return &Notes{}, nil
	}
	return notes, nil
}

func decodeNotes(compressed []byte) (*Notes, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, errs.Corrupt("it is damaged: %w", err)
	}
	notes := &Notes{}
	notes.stored, err = io.ReadAll(io.LimitReader(reader, mostNotesBytes))
	if err != nil {
		return nil, errs.Corrupt("it is damaged: %w", err)
	}
	if err := json.Unmarshal(notes.stored, notes); err != nil {
		return nil, errs.Corrupt("it is damaged: %w", err)
	}
	if notes.Format != notesFormat {
		return nil, errs.Unsupported("it has format %d, expected %d", notes.Format, notesFormat)
	}
	for id, note := range notes.Fragments {
		if bytes.Compare(note.Low, note.High) > 0 {
			return nil, errs.Corrupt("the bounds of fragment %d are out of order", id)
		}
	}
	return notes, nil
}

// Save writes the notes if they have changed.
func (n *Notes) Save(ctx context.Context, t *table.Table) error {
	n.Format = notesFormat
	text, err := json.Marshal(n)
	if err != nil || bytes.Equal(text, n.stored) {
		return err
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if _, err := writer.Write(text); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	if err := store.WriteAll(ctx, t.Store, notesPath(t), store.Replace, compressed.Bytes()); err != nil {
		return err
	}
	n.stored = text
	return nil
}
