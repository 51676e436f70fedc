package pick

import (
	"cmp"
	"slices"
)

// Why a fragment moves. The words fit one fragment as well as many.
const (
	hasDeletions  = "some rows are deleted"
	tooSmall      = "under half of the target size"
	tooLarge      = "over twice the target size"
	inManyFiles   = "the columns lie in several files"
	notClustered  = "not yet clustered this way"
	mayOverlap    = "clustered this way, but may overlap other fragments of the group"
	tooManyBytes  = "above the target in bytes"
	muchDeleted   = "over a tenth of the rows are deleted"
	notSorted     = "not sorted by the key"
	overlaps      = "sorted, but the range of keys overlaps that of another fragment"
	wouldBeJoined = "stock compaction would otherwise find small fragments side by side, and rewrite them"
	labelled      = "the labels say where the rows go"
)

// Why a fragment stays.
const (
	inGoodShape    = "of a good size, in one file and without deleted rows"
	asFullAsCan    = "small, but as full as stock Lance can read"
	hasNoPartner   = "small, but no other fragment with the same indexes, pins and base needs compacting"
	clustered      = "already clustered this way"
	alreadyMoved   = "already moved by these labels"
	sortedAndApart = "sorted, of a good size, and with a range of keys that overlaps no other"
	sortedTogether = "already sorted, by one job with the same key and targets"
	smallButSorted = "small, but sorted, and no fragment beside it in the order of the key needs to move"
	cutThisWay     = "small, but a job with the same targets cut the rows this way"
	justCompacted  = "small, but stock compaction has left the table so, and no rows have come since"
	onlyCopied     = "alone in its group, so that keeping the order would only copy it"
	notInIndex     = "not covered by the index"
)

func (p *picker) move(why string, fragments ...Fragment) { p.explain(true, why, fragments) }
func (p *picker) stay(why string, fragments ...Fragment) { p.explain(false, why, fragments) }

func isUnclustered(f Fragment) bool { return f.Cluster == "" }

// isOneCluster reports whether one group of an earlier job with the same goal and targets wrote all of them.
func isOneCluster(fragments []Fragment) bool {
	isApart := func(f Fragment) bool { return isUnclustered(f) || f.Cluster != fragments[0].Cluster }
	return !slices.ContainsFunc(fragments, isApart)
}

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

// worthMoving takes fragments that may move together, and returns those that the job would improve, by group.
func (p *picker) worthMoving(candidates []Fragment) [][]Fragment {
	candidates = p.withoutUnfinished(candidates)
	switch {
	case p.Goal == Compact:
		return [][]Fragment{p.worthCompacting(candidates)}
	case p.Goal == ByLabels:
		p.move(labelled, candidates...)
		return [][]Fragment{candidates}
	case p.Sort && p.KeysKnown:
		return p.worthSorting(candidates)
	default:
		return [][]Fragment{p.worthClustering(candidates)}
	}
}

// worthClustering takes all or none, since only fragments that were written together are known not to overlap.
func (p *picker) worthClustering(candidates []Fragment) []Fragment {
	isSorted := p.KeysKnown && len(p.newLayout(candidates).movingGaps()) == 0
	if isSorted || isOneCluster(candidates) {
		p.stay(clustered, candidates...)
		return nil
	}
	isAlone := len(candidates) == 1 && p.destinationsFor(candidates) == 1
	if p.InsteadOfSort && isAlone && !p.needsMore(candidates[0]) {
		p.stay(onlyCopied, candidates...)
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
	flaws := map[uint32]string{}
	for _, f := range candidates {
		if flaw := p.flawOf(f); flaw != tooSmall || !f.Full && !f.Compacted {
			flaws[f.ID] = flaw
		}
	}
	avoidsJoins := p.avoidsJoins(candidates)
	if avoidsJoins {
		for _, f := range p.joinsAfter(candidates, nil).fragments {
			if !f.Full {
				flaws[f.ID] = cmp.Or(flaws[f.ID], wouldBeJoined)
			}
		}
	}
	sources := flawed(candidates, flaws)
	whyNot := p.whyNotCompact(sources)
	if whyNot == "" && avoidsJoins {
		sources = p.addJoined(candidates, flaws)
	}
	if whyNot == "" && slices.ContainsFunc(sources, isCompacted) && !slices.ContainsFunc(sources, p.needsMore) {
		whyNot = justCompacted
	}
	for _, f := range candidates {
		switch {
		case flaws[f.ID] != "":
		case p.flawOf(f) == "":
			p.stay(inGoodShape, f)
		case f.Compacted:
			p.stay(justCompacted, f)
		default:
			p.stay(asFullAsCan, f)
		}
	}
	if whyNot != "" {
		p.stay(whyNot, sources...)
		return nil
	}
	for _, f := range sources {
		p.move(flaws[f.ID], f)
	}
	return sources
}

func flawed(fragments []Fragment, flaws map[uint32]string) []Fragment {
	return slices.DeleteFunc(slices.Clone(fragments), func(f Fragment) bool { return flaws[f.ID] == "" })
}

// whyNotCompact returns "" unless compacting some fragments would only copy them.
func (o Options) whyNotCompact(sources []Fragment) string {
	switch {
	case slices.ContainsFunc(sources, func(f Fragment) bool { return o.flawOf(f) != tooSmall }):
		return ""
	case len(sources) <= 1:
		return hasNoPartner
	case o.TargetBytes > 0 && isOneCluster(sources):
		return cutThisWay // the rows took fewer bytes than planned
	}
	return ""
}

// needsMore reports whether a fragment has a flaw other than being small.
func (o Options) needsMore(f Fragment) bool { return o.flawOf(f) != "" && o.flawOf(f) != tooSmall }

// addJoined gives a flaw to the fragments that stock compaction would join after the job, and returns all sources.
func (o Options) addJoined(candidates []Fragment, flaws map[uint32]string) []Fragment {
	for {
		sources := flawed(candidates, flaws)
		joins := o.joinsAfter(candidates, [][]Fragment{sources})
		more := joins.fragments
		if len(joins.groups) > 0 {
			more = append(more, joins.last)
		}
		more = slices.DeleteFunc(more, func(f Fragment) bool { return f.Full })
		if len(more) == 0 {
			return sources
		}
		for _, f := range more {
			flaws[f.ID] = wouldBeJoined
		}
	}
}

// flawOf returns what a compaction would mend, or "". Smallness comes last, as only it needs other fragments.
func (o Options) flawOf(f Fragment) string {
	switch {
	case f.Deleted > 0:
		return hasDeletions
	case o.excessOf(f) != "":
		return o.excessOf(f)
	case f.Files != 1:
		return inManyFiles
	case o.isSmall(f):
		return tooSmall
	}
	return ""
}
