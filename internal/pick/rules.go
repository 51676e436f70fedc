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
	besideDeleted = "clustered this way, but together with a fragment that moves for its deleted rows"
	notSorted     = "not sorted by the key"
	overlaps      = "sorted, but the range of keys overlaps that of another fragment"
	wouldBeJoined = "stock compaction would otherwise find small fragments side by side, and rewrite them"
	labelled      = "the labels say where the rows go"
)

// Why a fragment stays.
const (
	inGoodShape    = "of a good size, in one file and without deleted rows"
	fewDeleted     = "at most a tenth of the rows are deleted; to drop them, compact with --fragments"
	asFullAsCan    = "small, but as full as stock Lance can read"
	hasNoPartner   = "small, but no other fragment with the same indexes, pins and base needs compacting"
	wouldUnsort    = "small, but joining it with another would undo the order that remap maintain keeps"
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
		return p.worthClustering(candidates)
	}
}

// worthClustering takes all or none, since only fragments that were written together are known not to overlap.
// The exception is deleted rows among sorted fragments, whose keys tell which others must move along.
func (p *picker) worthClustering(candidates []Fragment) [][]Fragment {
	if p.KeysKnown {
		groups := p.newLayout(candidates).unclusteredGaps()
		staying := without(candidates, slices.Concat(groups...))
		// The next job looks at the keys only if it finds a fragment that a sort wrote.
		staysKnown := slices.ContainsFunc(staying, func(f Fragment) bool { return f.FromSort })
		if len(groups) == 0 || staysKnown && !slices.ContainsFunc(groups, hasFewDeleted) {
			p.stay(clustered, staying...)
			for _, sources := range groups {
				p.moveToCluster(sources)
			}
			return groups
		}
	}
	if isWellClustered(candidates) {
		p.stay(clustered, candidates...)
		return nil
	}
	isAlone := len(candidates) == 1 && p.destinationsFor(candidates) == 1
	if p.InsteadOfSort && isAlone && !p.needsMore(candidates[0]) {
		p.stay(onlyCopied, candidates...)
		return nil
	}
	p.moveToCluster(candidates)
	return [][]Fragment{candidates}
}

// hasFewDeleted reports whether no fragment is worth moving for its deleted rows.
func hasFewDeleted(fragments []Fragment) bool { return !slices.ContainsFunc(fragments, isMuchDeleted) }

func isWellClustered(fragments []Fragment) bool {
	return isOneCluster(fragments) && hasFewDeleted(fragments)
}

func without(fragments, others []Fragment) []Fragment {
	ids := map[uint32]bool{}
	for _, f := range others {
		ids[f.ID] = true
	}
	return slices.DeleteFunc(slices.Clone(fragments), func(f Fragment) bool { return ids[f.ID] })
}

// moveToCluster says why each source of a group moves.
func (p *picker) moveToCluster(sources []Fragment) {
	wereTogether := isOneCluster(sources)
	for _, f := range sources {
		switch {
		case isUnclustered(f):
			p.move(notClustered, f)
		case isMuchDeleted(f):
			p.move(muchDeleted, f)
		case wereTogether:
			p.move(besideDeleted, f)
		default:
			p.move(mayOverlap, f)
		}
	}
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
			p.stayUncompacted(inGoodShape, f)
		case f.Compacted:
			p.stayUncompacted(justCompacted, f)
		default:
			p.stayUncompacted(asFullAsCan, f)
		}
	}
	if whyNot != "" {
		p.stayUncompacted(whyNot, sources...)
		return nil
	}
	for _, f := range sources {
		p.move(flaws[f.ID], f)
	}
	return sources
}

// stayUncompacted puts deleted rows before any other reason, since the user may count on their being dropped.
func (p *picker) stayUncompacted(why string, fragments ...Fragment) {
	for _, f := range fragments {
		if f.Deleted > 0 {
			p.stay(fewDeleted, f)
		} else {
			p.stay(why, f)
		}
	}
}

func flawed(fragments []Fragment, flaws map[uint32]string) []Fragment {
	return slices.DeleteFunc(slices.Clone(fragments), func(f Fragment) bool { return flaws[f.ID] == "" })
}

// whyNotCompact returns "" unless compacting some fragments would only copy them.
func (o Options) whyNotCompact(sources []Fragment) string {
	switch {
	case slices.ContainsFunc(sources, func(f Fragment) bool { return o.flawOf(f) != tooSmall }):
		return ""
	case len(sources) <= 1 && o.InOrder:
		return wouldUnsort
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
	case isMuchDeleted(f):
		return muchDeleted
	case o.Named && f.Deleted > 0:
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
