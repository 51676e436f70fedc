package maintain

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// Judge says what is due on the versions of one table.
type Judge struct {
	Wishes Wishes
	// Base has the resources and the options of jobs that are no part of a policy.
	Base  recluster.Request
	Notes *Notes
	// InOneStep is for a caller that does not do the pieces, and so cannot learn from a small first one.
	InOneStep bool
}

// Verdict is how one version stands against its policy.
type Verdict struct {
	Snapshot *table.Snapshot
	// Change has the policy that holds.
	Change
	// From is one of the constants that say where the policy came from.
	From string
	// IsNewKey says that the table has not been kept in this order so far.
	IsNewKey bool
	Sizes    Sizes
	// Request is that of the policy's jobs, without a piece.
	Request recluster.Request
	Survey  *recluster.Survey
	// Unsortable has the fragments that stay unsorted for their stable row ids, and count as sorted.
	Unsortable []uint32
	// Due is the agenda for a whole budget.
	Due pick.Agenda

	notes     *Notes
	inOneStep bool
	// ordered has the fragments that can be put in order, with their keys.
	ordered []pick.Fragment
}

// Judge reads the keys of the fragments that the notes do not know, and of indexes only what a choice depends on.
func (j *Judge) Judge(ctx context.Context, s *table.Snapshot) (*Verdict, error) {
	v := &Verdict{Snapshot: s, notes: j.Notes, inOneStep: j.InOneStep}
	if err := v.settlePolicy(ctx, j); err != nil {
		return nil, err
	}
	v.Request = j.Base
	v.Request.Spec = v.spec()
	v.Request.Withdraw = j.Base.Withdraw
	v.Request.SpillRowIDs = j.Base.SpillRowIDs
	v.Request.TargetRows = v.Sizes.Rows
	v.Request.TargetBytes = v.Sizes.Bytes
	v.Request.SoftBytes = !v.Sizes.Hard
	v.Request.Centroids = j.Notes.centroidsOf(s)

	var err error
	v.Survey, err = recluster.NewSurvey(ctx, s, v.Request)
	if err != nil {
		return nil, err
	}
	// The files of a renamed key stay noted until the policy has its new name.
	if !v.Differs {
		j.Notes.noteFiles(s, v.Survey.Keys())
	}
	if err := v.findKeys(ctx); err != nil {
		return nil, err
	}
	v.recallGrowth()
	v.pick()
	// Nothing can be due within classes if nothing is without them.
	if v.Due.IsEmpty() {
		return v, nil
	}
	if err := v.Survey.Classify(ctx); err != nil {
		return nil, err
	}
	v.pick()
	return v, nil
}

func (v *Verdict) settlePolicy(ctx context.Context, j *Judge) error {
	s := v.Snapshot
	stored, err := ReadPolicy(s)
	if err != nil {
		return err
	}
	v.Policy, v.From, err = j.resolve(s, stored)
	if err != nil {
		return err
	}
	if v.Curve != "" {
		usable, err := v.Fitted.isUsable(ctx, s, v.By)
		if err != nil {
			return err
		}
		if !usable {
			v.Fitted = FittedCurve{}
		}
	}
	v.IsNewKey = v.HasKey() && (stored == nil || !v.SameKey(*stored))
	if v.IsNewKey {
		// Every row is about to move, so nothing that waited has a claim to go first.
		v.notes.Growth = Growth{}
		v.notes.OnlyIndexesWait = false
		v.notes.MovesWaitBelow = 0
	}
	v.Sizes, err = v.sizes(s)
	if err != nil || stored == nil && !j.Wishes.Any() {
		return err
	}
	isChanged := stored == nil || v.encode() != stored.encode()
	v.Policy, v.Entries = v.withConfig(s, v.Sizes, isChanged)
	v.OnlyConfig = !isChanged
	v.Differs = isChanged || len(v.Entries) > 0 || v.NeedsCurve()
	return nil
}

// centroidsOf returns the notes on the segments of a version, to which a survey adds.
func (n *Notes) centroidsOf(s *table.Snapshot) map[string]uint64 {
	kept := map[string]uint64{}
	for _, entry := range s.Indices {
		id := table.UUIDText(entry.Uuid)
		if digest, known := n.Centroids[id]; known {
			kept[id] = digest
		}
	}
	n.Centroids = kept
	return kept
}

// findKeys gives each fragment of the survey its keys, and leaves notes on those fragments alone.
func (v *Verdict) findKeys(ctx context.Context) error {
	notes := map[uint32]FragmentNote{}
	var unknown []*pick.Fragment
	for i := range v.Survey.Fragments {
		f := &v.Survey.Fragments[i]
		if !v.HasKey() || f.Uncovered {
			continue
		}
		if v.NeedsCurve() {
			f.Keys.High = []byte{1} // no rows are in the order of a curve that is yet to come
			continue
		}
		identity := v.Survey.Identity(f.ID)
		note := v.notes.Fragments[f.ID]
		if note.Identity != identity {
			note = FragmentNote{Identity: identity}
			unknown = append(unknown, f)
		}
		notes[f.ID] = note
		f.Keys = pick.Keys{Sorted: note.Sorted, Low: note.Low, High: note.High}
	}
	if err := v.Survey.ReadKeys(ctx, unknown); err != nil {
		return err
	}
	for _, f := range unknown {
		identity := notes[f.ID].Identity
		notes[f.ID] = FragmentNote{Identity: identity, Sorted: f.Keys.Sorted, Low: f.Keys.Low, High: f.Keys.High}
	}
	v.notes.Fragments = notes
	return nil
}

// pick fills in ordered, Unsortable and Due.
func (v *Verdict) pick() {
	canSort := v.Request.SpillRowIDs || v.Snapshot.SpillsLineage()
	v.Unsortable = nil
	ordered := slices.DeleteFunc(slices.Clone(v.Survey.Fragments), func(f pick.Fragment) bool { return f.Uncovered })
	for i, f := range ordered {
		if v.notes.Fragments[f.ID].Unsortable && !canSort {
			ordered[i].Keys.Sorted = true
			v.Unsortable = append(v.Unsortable, f.ID)
		}
	}
	v.ordered = ordered
	v.Due = v.Agenda(v.Budget, nil)
}

// GiveUpSorting notes that the unsorted sources of a piece are to stay so, and reports whether there were any.
func (v *Verdict) GiveUpSorting(piece pick.Piece) (noted bool) {
	for _, id := range slices.Concat(piece.Groups...) {
		note := v.notes.Fragments[id]
		if !note.Sorted && !note.Unsortable {
			note.Unsortable = true
			v.notes.Fragments[id] = note
			noted = true
		}
	}
	v.pick()
	return noted
}

// RequestFor returns that of the job that does a piece.
func (v *Verdict) RequestFor(piece pick.Piece) recluster.Request {
	request := v.Request
	request.Piece = piece
	request.Fragments = piece.Sources()
	return request
}

// IndexesDigest changes with all that decides what is due for the indexes.
func (v *Verdict) IndexesDigest() string {
	hash := sha256.New()
	fmt.Fprintln(hash, *v.Upkeep(), v.Request.Withdraw, v.Request.Memory, v.Snapshot.Live.ToArray())
	fmt.Fprintln(hash, len(v.Survey.Indexes().History.Records))
	// Each commit of stock Lance encodes the bitmaps anew, so their bytes would not do.
	for _, segment := range v.Survey.Indexes().Segments {
		fmt.Fprintln(hash, segment.UUID, cmp.Or(segment.Stored, roaring.New()).ToArray())
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// IndexShare is how much of a budget the merges of segments are chosen for. A merged segment can be larger than its
// parts, since its addresses come from more fragments.
const IndexShare = 0.7

// Upkeep returns what the segments are held to. While rows are due to move, most work on them would be done again.
// But new rows come each night, so they do not put off what was waiting before them.
func (v *Verdict) Upkeep() *reindex.Upkeep {
	upkeep := &reindex.Upkeep{MostSegments: v.MostSegments()}
	if v.Budget > 0 {
		upkeep.MostBytes = max(int64(IndexShare*float64(v.Budget)), 1)
		upkeep.LeastBytes = v.notes.Growth.Segments
	}
	if v.Budget > 0 && v.Due.DueBytes > 0 && !v.notes.OnlyIndexesWait {
		const leeway = 4
		upkeep.MostSegments *= leeway
		upkeep.KeepsDead = true
	}
	return upkeep
}

// plannedShare is how much of a budget pieces are chosen for, since their bytes are only estimated.
const plannedShare = 0.9

// Agenda returns what is due. Its pieces fit what is left of the budget, if there is one. Skipped may be nil.
func (v *Verdict) Agenda(left int64, skipped *roaring.Bitmap) pick.Agenda {
	return v.agendaOf(v.ordered, left, skipped)
}

// WaitingPieces returns those that the last run had no room left for. They go first, since each night's new rows
// would otherwise leave too little room again.
func (v *Verdict) WaitingPieces(left int64, skipped *roaring.Bitmap) []pick.Piece {
	if v.Budget == 0 || v.notes.MovesWaitBelow == 0 {
		return nil
	}
	isNew := func(f pick.Fragment) bool { return f.ID >= v.notes.MovesWaitBelow }
	return v.agendaOf(slices.DeleteFunc(slices.Clone(v.ordered), isNew), left, skipped).Pieces
}

// NoteWaitingPieces takes what a run's moves have left of the budget. One that has used most of it has got on well.
func (v *Verdict) NoteWaitingPieces(left int64) {
	v.notes.MovesWaitBelow = 0
	if len(v.Due.Pieces) > 0 && left > v.Budget/2 {
		v.notes.MovesWaitBelow = v.Snapshot.Live.Maximum() + 1
	}
}

func (v *Verdict) agendaOf(fragments []pick.Fragment, left int64, skipped *roaring.Bitmap) pick.Agenda {
	policy := pick.Policy{
		Options: v.Request.PickOptions(v.Snapshot), MaxDepth: v.Depth(), IndexRowBytes: v.Sizes.indexRowBytes,
		Skipped: skipped,
	}
	policy.Limits = pick.Options{TargetRows: v.Sizes.Rows, TargetBytes: v.Sizes.askedBytes}
	if v.TargetBytes == 0 {
		policy.Limits.StockBytes = v.Sizes.askedBytes
	}
	growth := v.notes.Growth
	if v.Budget > 0 {
		policy.Budget = max(int64(plannedShare*float64(v.Budget)), 1)
		policy.Growth = growth.Factor * growth.caution()
		policy.GrownRowBytes = growth.RowBytes * growth.caution()
		if v.HasKey() && !v.inOneStep {
			policy.MostPiece = growth.mostPiece(v.Budget)
		}
	}
	agenda := pick.Due(fragments, policy, int64(plannedShare*float64(left)))
	if agenda.LeastBudget > 0 {
		agenda.LeastBudget = int64(float64(agenda.LeastBudget)/plannedShare) + 2
	}
	return agenda
}
