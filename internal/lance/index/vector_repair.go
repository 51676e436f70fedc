package index

import (
	"math"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// graphRepair takes the dead nodes out of one partition's graph, a level at a time.
// It reads no vectors, and keeps only as many edges in memory as its budget allows.
//
// A search walks through deleted nodes without counting them, and so looks further than
// its width says. To keep that recall, the room that dead nodes free goes to new edges
// between survivors: edges that ran one way are returned, and a node that lost neighbours
// is linked to live neighbours of those.
//
// On level 0 all survivors next to a dead node are also joined in a ring. Whatever was
// reached through dead nodes then stays within reach, and no search comes back short.
type graphRepair struct {
	nodes []graphNode
	dead  int
	// m is that of the header, and vectorBytes what a vector takes in auxiliary.idx.
	m, vectorBytes int
	// memory bounds nodes, lists and inbound together.
	memory mem.Budget

	// lists has the nearest neighbours of each dead node, at most listLimit of them.
	lists     []graphEdge
	listLimit int
	// inbound has each survivor's edges to its nearest live neighbours, at most inboundLimit of them.
	inbound      []inboundEdge
	inboundLimit int

	level, degreeLimit int
	// The edges of the level: all, those between survivors, and those from a survivor to a dead node.
	edges, kept, lost int
	// Each lost edge adds perLost to credit, and each new one takes 1, down to -overdraft.
	perLost, credit, overdraft float64

	// A turn is the repair of one row.
	turn                uint32
	row                 graphRow
	through, candidates []graphStep
	order               []uint64
}

type graphNode struct {
	// position is the new one, or deadNode.
	position uint32
	// seen is the last turn that met the node, and slot its place among that turn's candidates.
	seen, slot uint32
	// list is where a dead node's neighbours start in lists. For a survivor it starts a chain in inbound.
	list       uint32
	listLength uint16
	inRing     bool
}

// graphEdge is a distance, made to sort as an integer, above a node.
type graphEdge = uint64

// inboundEdge is a link of a chain, which ends where next is 0.
type inboundEdge struct{ from, distance, next uint32 }

// graphStep is a node on the way from the survivor that is being repaired.
type graphStep struct {
	node uint32
	// weight is higher for a node that is likely to be near.
	weight float32
}

const (
	deadNode   = math.MaxUint32
	linkedSlot = math.MaxUint32

	graphNodeBytes, graphEdgeBytes, inboundEdgeBytes = 20, 8, 12
	// shortestList is the fewest neighbours of a dead node that a repair can do with.
	shortestList = 8
)

func newGraphEdge(node, distance uint32) graphEdge {
	return uint64(distance^(uint32(int32(distance)>>31)|1<<31))<<32 | uint64(node)
}

func edgeDistance(e graphEdge) uint32 {
	key := uint32(e >> 32)
	return key ^ (uint32(int32(^key)>>31) | 1<<31)
}

// repairBytes is the least memory in which a graph can be repaired.
func repairBytes(nodes, dead int64) int64 {
	return nodes*graphNodeBytes + dead*shortestList*graphEdgeBytes
}

// start numbers the survivors among n vectors from the row first on. There must be one, and a dead one.
func (g *graphRepair) start(dead deadVectors, first int64, n, m int) error {
	live := 0
	for from, to := range dead.liveRuns(first, n) {
		live += to - from
	}
	g.dead = n - live
	g.m = m
	g.turn = 0
	if need := repairBytes(int64(n), int64(g.dead)); !g.memory.Fits(need) {
		return errs.Unsupported("its graph of %d nodes takes %d bytes to repair, but this job's memory leaves %d",
			n, need, g.memory)
	}
	g.allocate(n, live)
	position := uint32(0)
	for i := range g.nodes {
		g.nodes[i] = graphNode{position: deadNode}
		if !dead.has(first + int64(i)) {
			g.nodes[i].position = position
			position++
		}
	}
	return nil
}

// allocate keeps as many edges for each of n nodes as are of use and fit beside the nodes.
func (g *graphRepair) allocate(n, live int) {
	// Positions in lists and inbound have 32 bits.
	room := min(g.memory-mem.Budget(n*graphNodeBytes), math.MaxUint32)
	affordable := int(room.For(mem.OutboundEdges).Count(graphEdgeBytes)) / g.dead
	g.listLimit = max(min(3*g.m, affordable, math.MaxUint16), shortestList)
	lists := g.dead * g.listLimit

	room = max(room-mem.Budget(lists*graphEdgeBytes), 0)
	affordable = int(room.Count(inboundEdgeBytes)) / live
	// Few dead nodes pay for few new edges, and so need few to choose from.
	useful := (20*g.m*g.dead + n - 1) / n
	g.inboundLimit = min(g.m, useful, affordable)
	inbound := 1 + live*g.inboundLimit

	// The buffers of earlier partitions are used again, unless they would be too large together.
	held := max(cap(g.nodes), n) * graphNodeBytes
	held += max(cap(g.lists), lists) * graphEdgeBytes
	held += max(cap(g.inbound), inbound) * inboundEdgeBytes
	if !g.memory.Fits(int64(held)) {
		g.nodes, g.lists, g.inbound = nil, nil, nil
	}
	g.nodes = mem.Sized(g.nodes, n)
	g.lists = mem.Sized(g.lists, lists)
	g.inbound = mem.Sized(g.inbound, inbound)
}

func (g *graphRepair) startLevel(level int) {
	g.level = level
	g.edges, g.kept, g.lost = 0, 0, 0
	g.degreeLimit = 2 * g.m
	if level == 0 {
		g.degreeLimit = 8 * g.m
	}
	g.lists = g.lists[:0]
	g.inbound = g.inbound[:1] // 0 ends a chain
	for i := range g.nodes {
		node := &g.nodes[i]
		node.list, node.listLength = 0, 0
		node.inRing = false
	}
}

// survey must see every row of a level before plan.
func (g *graphRepair) survey(row graphRow) error {
	nodes := g.nodes
	self := &nodes[row.node]
	order := g.order[:0]
	for i, neighbour := range row.neighbours {
		if self.position == deadNode {
			nodes[neighbour].inRing = true
		} else if nodes[neighbour].position == deadNode {
			self.inRing = true
			continue
		}
		order = append(order, newGraphEdge(neighbour, row.distances[i]))
	}
	g.order = order
	g.edges += len(row.neighbours)
	if self.position == deadNode {
		slices.Sort(order)
		self.list = uint32(len(g.lists))
		self.listLength = uint16(min(len(order), g.listLimit))
		g.lists = append(g.lists, order[:self.listLength]...)
		return nil
	}
	g.kept += len(order)
	g.lost += len(row.neighbours) - len(order)
	moveLeastFirst(order, g.inboundLimit)
	for _, edge := range order[:min(len(order), g.inboundLimit)] {
		to := &nodes[uint32(edge)]
		g.inbound = append(g.inbound, inboundEdge{row.node, edgeDistance(edge), to.list})
		to.list = uint32(len(g.inbound) - 1)
	}
	return nil
}

// plan shares out the new edges. A level may get 6% more than it had, and level 0
// some more again for the room that the dead vectors took.
func (g *graphRepair) plan() {
	spare := g.edges - g.kept + min(g.edges/16, g.lost)
	if g.level == 0 {
		spare += min(g.dead*g.vectorBytes/graphEdgeBytes, g.lost)
	}
	for i := range g.nodes {
		node := &g.nodes[i]
		node.inRing = node.inRing && g.level == 0 && node.position != deadNode
		if node.inRing {
			spare--
		}
	}
	spare = max(spare, 0)
	g.perLost = float64(spare) / float64(max(g.lost, 1))
	g.credit = 0
	g.overdraft = float64(min(spare/64, 100))
}

// moveLeastFirst brings the n least of some distinct keys to the front, in any order.
func moveLeastFirst(keys []uint64, n int) {
	for n > 0 && n < len(keys) {
		last := len(keys) - 1
		keys[last/2], keys[last] = keys[last], keys[last/2]
		pivot := keys[last]
		below := 0
		for i, key := range keys[:last] {
			keys[i], keys[below] = keys[below], key
			if key < pivot {
				below++
			}
		}
		keys[below], keys[last] = pivot, keys[below]
		if below < n {
			keys = keys[below+1:]
			n -= below + 1
		} else {
			keys = keys[:below]
		}
	}
}
