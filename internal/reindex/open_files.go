package reindex

import "github.com/rowremap/remap/internal/store"

// mostHeldFiles is how many files of its inputs a merge may keep open.
func mostHeldFiles() int {
	const shareOfLimit = 16
	return store.OpenFileLimit() / shareOfLimit
}

func (t *SegmentTask) inputFileCount() (files int) {
	for _, input := range t.Inputs {
		files += len(input.files.Files)
	}
	return files
}

// boundOpenFiles has the inputs opened for each read if they have too many files, since a merge reads all side by side.
func (t *SegmentTask) boundOpenFiles() {
	if t.inputFileCount() > mostHeldFiles() {
		t.reopenInputs()
	}
}

// reopenInputs has their files open only during a read.
func (t *SegmentTask) reopenInputs() {
	for _, input := range t.Inputs {
		// Other tasks may have the same segment.
		input.files = new(*input.files)
		input.files.Store = store.Reopening(input.files.Store, input.files.Dir)
	}
}

// workersWithinOpenFiles leaves half of the limit to the row maps and the rest of the process.
func workersWithinOpenFiles(pieces []piece) int {
	// These are for the new files, the data files that are read, and the reads of inputs that are not kept open.
	const otherFiles = 8
	held := 0
	for _, p := range pieces {
		held = max(held, min(p.task.inputFileCount(), mostHeldFiles()))
	}
	return store.OpenFileLimit() / 2 / (held + otherFiles)
}
