package index

import "math"

// repaired returns a survivor's row with new positions. It is valid until the next call.
//
// The length of an edge through a dead node, or of the ring, is not known. Such an edge is
// given that of the row's longest. Searches do not read lengths; later repairs rank by them.
func (g *graphRepair) repaired(old graphRow) graphRow {
	g.turn++
	self := &g.nodes[old.node]
	self.seen, self.slot = g.turn, linkedSlot
	g.row = graphRow{self.position, g.row.neighbours[:0], g.row.distances[:0]}
	longest := g.keepLive(old)
	share := g.perLost * float64(len(g.through))
	g.credit += share
	limit := max(g.degreeLimit, len(old.neighbours)-1)
	for at := self.list; at != 0; at = g.inbound[at].next {
		if g.credit+g.overdraft < 1 || len(g.row.neighbours) >= limit {
			break
		}
		if edge := g.inbound[at]; !g.isLinked(&g.nodes[edge.from]) {
			g.link(edge.from, edge.distance)
			g.credit--
		}
	}
	had := len(g.row.neighbours)
	g.bridge(min(had+int(min(g.credit, math.Ceil(share))), limit), longest)
	g.credit -= float64(len(g.row.neighbours) - had)
	if self.inRing {
		g.linkRing(old.node, longest)
	}
	return g.row
}

// keepLive links the live neighbours, lists the dead ones in through, and returns the longest distance.
func (g *graphRepair) keepLive(old graphRow) uint32 {
	g.through = g.through[:0]
	least, most := graphEdge(math.MaxUint64), graphEdge(0)
	for i, neighbour := range old.neighbours {
		edge := newGraphEdge(neighbour, old.distances[i])
		least, most = min(least, edge), max(most, edge)
		if node := &g.nodes[neighbour]; node.position != deadNode {
			g.link(neighbour, old.distances[i])
		} else {
			node.seen = g.turn
			g.through = append(g.through, graphStep{neighbour, math.Float32frombits(old.distances[i])})
		}
	}
	if len(old.neighbours) == 0 {
		return math.Float32bits(math.MaxFloat32)
	}
	// The nearest neighbour weighs three times as much as the furthest.
	nearest, furthest := math.Float32frombits(edgeDistance(least)), math.Float32frombits(edgeDistance(most))
	for i := range g.through {
		step := &g.through[i]
		step.weight = 1 / (1 + 2*(step.weight-nearest)/(furthest-nearest+1e-30))
	}
	return edgeDistance(most)
}

func (g *graphRepair) link(to, distance uint32) {
	node := &g.nodes[to]
	node.seen, node.slot = g.turn, linkedSlot
	g.row.neighbours = append(g.row.neighbours, node.position)
	g.row.distances = append(g.row.distances, distance)
}

func (g *graphRepair) isLinked(node *graphNode) bool {
	return node.seen == g.turn && node.slot == linkedSlot
}

func (g *graphRepair) linkRing(from, distance uint32) {
	next := (int(from) + 1) % len(g.nodes)
	for !g.nodes[next].inRing {
		next = (next + 1) % len(g.nodes)
	}
	if !g.isLinked(&g.nodes[next]) {
		g.link(uint32(next), distance)
	}
}

func (g *graphRepair) listOf(dead uint32) []graphEdge {
	node := &g.nodes[dead]
	return g.lists[node.list:][:node.listLength]
}

// bridge links the survivor to nodes behind its dead neighbours, until it has the wanted number.
func (g *graphRepair) bridge(wanted int, distance uint32) {
	for _, step := range g.through {
		if len(g.row.neighbours) >= wanted {
			return
		}
		if node, needed := g.standIn(step.node); needed {
			g.link(node, distance)
		}
	}
	missing := wanted - len(g.row.neighbours)
	if missing <= 0 {
		return
	}
	g.gather(2 * missing)
	g.order = g.order[:0]
	for _, c := range g.candidates {
		g.order = append(g.order, uint64(^math.Float32bits(c.weight))<<32|uint64(c.node))
	}
	moveLeastFirst(g.order, missing)
	for _, key := range g.order[:min(missing, len(g.order))] {
		g.link(uint32(key), distance)
	}
}

// standIn returns a dead node's nearest live neighbour, unless the survivor is linked
// to any. Such a dead node was its way into another cluster.
func (g *graphRepair) standIn(dead uint32) (nearest uint32, needed bool) {
	for _, edge := range g.listOf(dead) {
		switch node := &g.nodes[uint32(edge)]; {
		case node.position == deadNode || node.position == g.row.node:
		case g.isLinked(node):
			return 0, false
		case !needed:
			nearest, needed = uint32(edge), true
		}
	}
	return nearest, needed
}

// gather weighs each live node behind the dead neighbours by the paths that lead to it.
// It goes on through further dead nodes while it has too few.
func (g *graphRepair) gather(enough int) {
	// rankDamping makes the number of paths count for more than a node's rank in one list.
	const rankDamping = 30
	nodes, turn := g.nodes, g.turn
	candidates := g.candidates[:0]
	direct := len(g.through)
	for i := 0; i < direct || i < min(len(g.through), g.degreeLimit) && len(candidates) < enough; i++ {
		step := g.through[i]
		for rank, edge := range g.listOf(step.node) {
			node := &nodes[uint32(edge)]
			next := graphStep{uint32(edge), step.weight / float32(rankDamping+rank)}
			switch {
			case node.position == deadNode:
				if node.seen != turn {
					node.seen = turn
					g.through = append(g.through, next)
				}
			case node.seen != turn:
				node.seen, node.slot = turn, uint32(len(candidates))
				candidates = append(candidates, next)
			case node.slot != linkedSlot:
				candidates[node.slot].weight += next.weight
			}
		}
	}
	g.candidates = candidates
}
