package labels

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sort"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/rowmap"
)

// Fit is a spool matched with its sources.
type Fit struct {
	spool *Spool
	// Sources are those given, or else fragment 0 with a row per label.
	Sources []rowmap.Source
	// PerLiveRow says that the input has no entries for deleted rows.
	PerLiveRow bool

	blanksAsNulls uint64
}

// Fit works out what the entries stand for. Sources may be nil. If their
// deletions are known, labels may come one per live row.
func (s *Spool) Fit(sources []rowmap.Source, deletionsKnown bool) (*Fit, error) {
	given := s.entries - s.blanks
	if sources == nil {
		if given > math.MaxUint32 {
			return nil, errs.Invalid("%s: %d labels are more than one fragment can hold; give --table or --sources",
				s.name, given)
		}
		if s.blanks > 0 && s.badCause == nil {
			return nil, s.ambiguous()
		}
		sources = []rowmap.Source{{Rows: uint32(given)}}
	}
	physical, err := rowmap.CheckSources(sources)
	if err != nil {
		return nil, err
	}
	f := &Fit{spool: s, Sources: sources}
	live := physical
	if deletionsKnown {
		live = 0
		for _, source := range sources {
			live += uint64(source.LiveRows())
		}
	}
	err = f.settle(given, live, physical, deletionsKnown)
	if err != nil {
		// A bad value is the more telling fault, though its row cannot be named.
		return nil, cmp.Or(s.badCause, err)
	}
	if s.badCause != nil {
		return nil, fmt.Errorf("%w; it is for %s", s.badCause, f.describe(f.index(s.firstBad)))
	}
	if f.PerLiveRow && s.nulls > 0 {
		return nil, errs.Invalid("%s: %s is live, but its label is null", s.name, f.describe(f.index(s.firstNull)))
	}
	return f, nil
}

// settle decides from the counts whether deleted rows have entries, and which empty lines are nulls.
func (f *Fit) settle(given, live, physical uint64, deletionsKnown bool) error {
	s := f.spool
	inner := s.blanks - s.trailingBlanks
	missing := physical - min(given, physical)
	// Empty lines at the end are all alike. For others, only known deletions can
	// confirm that those ahead of the end are the nulls.
	nullsAreClear := missing == s.blanks || inner == 0 || deletionsKnown && missing >= inner
	switch {
	case given == physical:
	case given == live && inner == 0:
		f.PerLiveRow = true
	case 0 < missing && missing <= s.blanks && nullsAreClear:
		f.blanksAsNulls = missing
	case given == live:
		f.PerLiveRow = true
	case 0 < missing && missing < s.blanks:
		return s.ambiguous()
	default:
		return f.miscounted(given, live, physical)
	}
	return nil
}

func (s *Spool) ambiguous() error {
	return errs.Invalid("%s: line %d is empty and the row counts do not tell what it means: %s",
		s.name, s.firstBlankLine, numfile.AmbiguousBlank)
}

func (f *Fit) miscounted(given, live, physical uint64) error {
	s := f.spool
	found := fmt.Sprintf("%d labels", given)
	expected := fmt.Sprintf("%d rows", physical)
	if s.blanks > 0 {
		found += fmt.Sprintf(" and %d empty lines", s.blanks)
	}
	if live != physical {
		expected = fmt.Sprintf("%d live rows and %d physical rows", live, physical)
	}
	// The nearer of the two counts is the one that was meant.
	target := physical
	f.PerLiveRow = s.nulls == 0 && 2*given < live+physical
	if f.PerLiveRow {
		target = live
	}
	switch {
	case given < target:
		return errs.Invalid("%s: too few labels: %s for %s; they end before %s",
			s.name, found, expected, f.describe(given))
	case target == 0:
		return errs.Invalid("%s: too many labels: %s for %s", s.name, found, expected)
	}
	return errs.Invalid("%s: too many labels: %s for %s; the last row is %s",
		s.name, found, expected, f.describe(target-1))
}

// index returns an entry's place once stray lines are dropped.
func (f *Fit) index(p position) uint64 { return p.entries - p.blanks + min(p.blanks, f.blanksAsNulls) }

// describe names the row that the index-th label is for.
func (f *Fit) describe(index uint64) string {
	for _, source := range f.Sources {
		rows := uint64(source.Rows)
		if f.PerLiveRow {
			rows = uint64(source.LiveRows())
		}
		if index >= rows {
			index -= rows
			continue
		}
		offset := int(index)
		if f.PerLiveRow && source.Deleted != nil {
			offset = sort.Search(int(source.Rows), func(i int) bool {
				liveSoFar := uint64(i+1) - source.Deleted.Rank(uint32(i))
				return liveSoFar > index
			})
		}
		return fmt.Sprintf("row %d of fragment %d", offset, source.ID)
	}
	return "no row"
}

// Destinations is the highest label plus one.
func (f *Fit) Destinations() int { return f.spool.Destinations() }

// WriteTo gives all labels to a writer that was made for f.Sources.
func (f *Fit) WriteTo(ctx context.Context, w *rowmap.Writer) error {
	return f.spool.replay(ctx, f.blanksAsNulls, func(labels []uint16, null []bool) error {
		if f.PerLiveRow {
			return w.Write(labels)
		}
		return w.WritePhysical(labels, null)
	})
}
