package engine

import (
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// ForWork returns what a process leaves to the work on a table: its threads counted, and its memory
// without the buffers of object storage. A [Run] has these, so no kind of job takes the buffers out itself.
func (r Resources) ForWork(root string) Resources {
	r.Threads = parallel.Threads(r.Threads)
	r.Memory = store.MemoryBeside(root, r.Memory)
	return r
}

// Process is what an estimate of memory must know of one that does a whole job, whatever its kind.
type Process struct {
	// Read is the version that the job was planned on.
	Read  *table.Snapshot
	Tasks int
	// StoredBytes is the size of the files that the job replaces.
	StoredBytes int64
	// Memory is the whole budget, before [Resources.ForWork].
	Memory mem.Budget
}

// Stage adds what a process holds whatever its work.
func (p Process) Stage(name string, work mem.Holding) mem.StageEstimate {
	// A run has the version that it read and the latest, and a commit makes a few more.
	const runtimeBytes, manifests, decodedPerStored, taskBytes = 6 << 20, 4, 6, 2 << 10
	// Linux maps in more of the executable than is used, if it has it cached, and counts that as resident.
	const codeBytes = 38 << 20
	all := mem.Holding{}
	all.Add(work, 1)
	all[mem.Metadata] = manifests*decodedPerStored*int64(proto.Size(p.Read.Manifest)) + taskBytes*int64(p.Tasks)
	buffers := p.Memory - store.MemoryBeside(p.Read.Root, p.Memory)
	// All that is read passes through them, and all that is written.
	all.Add(mem.Holding{"object storage": min(buffers.Bytes(), 2*p.StoredBytes)}, 1)
	all["garbage"] = p.Memory.Garbage(all.Total() + runtimeBytes)
	all["program"] = codeBytes + runtimeBytes
	return mem.StageEstimate{Name: name, Holding: all}
}
