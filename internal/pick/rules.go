package pick

import "slices"

// Why a fragment moves. The words fit one fragment as well as many.
const (
	hasDeletions = "some rows are deleted"
	tooSmall     = "under half of the target size"
	tooLarge     = "over twice the target size"
	inManyFiles  = "the columns lie in several files"
	notClustered = "not yet clustered this way"
	mayOverlap   = "clustered this way, but may overlap other fragments of the group"
	labelled     = "the labels say where the rows go"
)

// Why a fragment stays.
const (
	inGoodShape  = "of a good size, in one file and without deleted rows"
	asFullAsCan  = "small, but as full as stock Lance can read"
	hasNoPartner = "small, but no other fragment with the same indexes, pins and base needs compacting"
	clustered    = "already clustered this way"
	alreadyMoved = "already moved by these labels"
	notInIndex   = "not covered by the index"
)

func (p *picker) move(why string, fragments ...Fragment) { p.explain(true, why, fragments) }
func (p *picker) stay(why string, fragments ...Fragment) { p.explain(false, why, fragments) }

func isUnclustered(f Fragment) bool { return f.Cluster == "" }

// eligible applies the rules that do not depend on a fragment's group.
func (p *picker) eligible(fragments []Fragment) []Fragment {
	// Labels are for all rows at once, so either all fragments move or none does.
	if p.Goal == ByLabels && !slices.ContainsFunc(fragments, isUnclustered) {
		p.stay(alreadyMoved, fragments...)
		return nil
	}
	var eligible []Fragment
	for _, f := range fragments {
		if f.Uncovered {
			p.stay(notInIndex, f)
		} else {
			eligible = append(eligible, f)
		}
	}
	return eligible
}

// worthMoving takes fragments that may move together, and returns those that the job would improve.
func (p *picker) worthMoving(candidates []Fragment) []Fragment {
	switch p.Goal {
	case Compact:
		return p.worthCompacting(candidates)
	case ByLabels:
		p.move(labelled, candidates...)
		return candidates
	default:
		return p.worthClustering(candidates)
	}
}

// worthClustering takes all or none, since only fragments that were written together are known not to overlap.
func (p *picker) worthClustering(candidates []Fragment) []Fragment {
	isApart := func(f Fragment) bool { return isUnclustered(f) || f.Cluster != candidates[0].Cluster }
	if !slices.ContainsFunc(candidates, isApart) {
		p.stay(clustered, candidates...)
		return nil
	}
	for _, f := range candidates {
		if isUnclustered(f) {
			p.move(notClustered, f)
		} else {
			p.move(mayOverlap, f)
		}
	}
	return candidates
}

func (p *picker) worthCompacting(candidates []Fragment) []Fragment {
	var sources []Fragment
	for _, f := range candidates {
		switch {
		case p.flawOf(f) == "":
			p.stay(inGoodShape, f)
		case p.flawOf(f) == tooSmall && f.Full:
			p.stay(asFullAsCan, f)
		default:
			sources = append(sources, f)
		}
	}
	if len(sources) == 1 && p.flawOf(sources[0]) == tooSmall {
		p.stay(hasNoPartner, sources...)
		return nil
	}
	for _, f := range sources {
		p.move(p.flawOf(f), f)
	}
	return sources
}

// flawOf returns what a compaction would mend, or "". Smallness comes last, as only it needs other fragments.
func (o Options) flawOf(f Fragment) string {
	switch {
	case f.Deleted > 0:
		return hasDeletions
	case f.Rows > 2*o.TargetRows:
		return tooLarge
	case f.Files != 1:
		return inManyFiles
	case 2*f.Rows < o.targetFor(f):
		return tooSmall
	}
	return ""
}
