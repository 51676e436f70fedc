package mem

// Use is something that holds memory, with its share of the budget of the work that it belongs to.
// This file has every share, so that one test can check that no work hands out more than it has.
type Use struct {
	// work is what the use runs within, side by side with that work's other uses.
	work   string
	shares int64
}

// sharesInAll is a whole budget.
const sharesInAll = 32

// uses lists all of them, for the test.
var uses []Use

func share(work string, shares int64) Use {
	use := Use{work, shares}
	uses = append(uses, use)
	return use
}

// The buffers of object storage, which a process with a table in a bucket sets aside first.
var (
	Uploads   = share("process", 4)
	Downloads = share("process", 4)
	FileCache = share("process", 1)
	FileTails = share("process", 1)
)

// ReadAhead is for the files that a scan opens before it needs them.
var ReadAhead = share("scan", 1)

// MapCounts is the most that the counts of row maps may take in the tasks that move rows. What they
// do take comes out of the budget before the shares below.
var MapCounts = share("row tasks", 8)

// SpilledDictionaryKeys is what a plan lets the narrow dictionaries of one write task take after a spill.
// It is below DictionaryKeys, since destinations turn out uneven.
var SpilledDictionaryKeys = share("plan", 8)

// A task that labels rows by the partitions of a vector index.
var (
	LabelTranslation = share("label task", 16)
	LabelPartitions  = share("label task", 8)
)

// SpillRun is the rows that a scatter task gathers before it writes them. Their arrays may
// take twice as much, and so may the part that is being written.
var SpillRun = share("scatter task", 4)

// A write task.
var (
	Pages          = share("write task", 16)
	DictionaryKeys = share("write task", 10)
	// CutBatch is a batch of a destination that is cut into pieces.
	CutBatch = share("write task", 2)
	// PayloadWindows is the bytes of blobs on their way.
	PayloadWindows = share("write task", 2)
)

// Ranking rows by their keys. A chunk of keys has all but RankerSteps, and is gone before the others begin.
var (
	// RankerSteps is the keys on their way into a chunk or a run.
	RankerSteps = share("ranker", 1)
	// RankerMerge is a block of each run that is being merged.
	RankerMerge = share("ranker", 10)
	// RankerInversion puts the merged ranks in the order of their rows.
	RankerInversion = share("ranker", 13)
	// HeldRanks is the most that the result takes.
	HeldRanks = share("ranker", 8)
)

// Placing rows at their positions. What these do not need holds rows, which then go to no file.
var (
	// PlacerStage is all copies of the rows that are being dealt out to windows.
	PlacerStage = share("placer", 8)
	// PlacerPassing is the rows that wait to be written to a scratch file.
	PlacerPassing = share("placer", 3)
	// PlacerWindow is the rows that are being put in order, and PlacerBatch those that are handed out.
	PlacerWindow = share("placer", 4)
	PlacerBatch  = share("placer", 2)
)

// RankedKeys is for sorting the keys of a task, before it moves any row.
var RankedKeys = share("ranking", 26)

// The share of Pages in the write task of a sort, and that of DictionaryKeys if it has none.
var (
	// PlacedRows are those that wait for their turn.
	PlacedRows  = share("sorted copy", 24)
	SortedPages = share("sorted copy", 8)
)

// The share of PlacedRows in a lane that reads wide rows one by one.
var (
	FetchedRows    = share("fetching", 26)
	FetchedNumbers = share("fetching", 6)
)

// JoinedPieces is what is read at a time of the pieces of a permutation.
var JoinedPieces = share("joining a permutation", 16)

// Giving destinations their stable row ids and versions.
var (
	LineageRows     = share("lineage", 8)
	LineageEncoding = share("lineage", 16)
)

// Making a map from the old addresses of another engine's rows.
var (
	// NamedRows is a bit for each of the source rows that one pass checks.
	NamedRows = share("old addresses", 8)
	// InvertedAddresses is the positions of new rows, on their way into source order.
	InvertedAddresses = share("old addresses", 16)
)

// Comparing the rows of another writer's rewrite with their sources.
var (
	ComparedScans       = share("comparison", 16)
	ComparedTranslation = share("comparison", 8)
)

// DistinctRows is a hash for each row of a stock compaction. They are gone before its rows are compared.
var DistinctRows = share("telling columns", 16)

// Rewriting index segments.
var (
	// Translation is the tables of the translator, or else the batches that take their place.
	Translation = share("index tasks", 16)
	// IndexFiles is for the code of an index type.
	IndexFiles = share("index tasks", 8)
	// FingerprintDeletions is the deleted rows that the parts of a segment leave out of their fingerprints.
	FingerprintDeletions = share("index tasks", 4)
	// PermutationPieces is what is read at a time of permutations that are not joined yet.
	PermutationPieces = share("index tasks", 4)
)

// FollowedRows is what an adoption knows of each row of the fragments that it follows a segment's rows into.
var FollowedRows = share("adoption", 8)

// BuiltEntries is for building segments from rows, where none is translated beside them.
var BuiltEntries = share("index builds", 20)

// FedEntries is for those that a scatter or write task builds from the rows that it scans. It comes out of the
// task's budget before any other share.
var FedEntries = share("hosting task", 8)

// Matching the rows of two versions.
var (
	MatchScans = share("match", 8)
	MatchSorts = share("match", 14)
	// PartnerTables stay while the segments are written, as one half of Translation.
	PartnerTables = share("match", 8)
)

// RevivedHistory is the budget with which those segments go through their old history, so that it takes the other half.
var RevivedHistory = share("revival", 16)

// The code of an index type.
var (
	// DeadVectors is the most that a bit for each vector may take. What they do take is drawn before GraphRepair.
	DeadVectors = share("vector rewrite", 24)
	// GraphRepair is the part of an HNSW graph that loses nodes.
	GraphRepair = share("vector index", 24)
	// OutboundEdges is that of the dead nodes, of what the nodes leave of GraphRepair. The rest is for inbound ones.
	OutboundEdges = share("graph edges", 16)
	// BuiltPage is one page of a segment that is made from rows.
	BuiltPage = share("index build", 2)
)

// MergedInputs is what a merge has read of all its segments.
var MergedInputs = share("merge", 4)

// Rewriting an index that has a set of rows for each key. What is left is for its pages.
var (
	// SetsInHand is all copies of the set that is being rewritten, and the keys that wait for their translation.
	SetsInHand = share("set index", 20)
	// SetGroups is the latest rows of that set, until they are compressed.
	SetGroups = share("set index", 4)
	// MergedKeys is the keys of several segments that are sorted at a time.
	MergedKeys = share("set index", 4)
)

// Measuring how well a table is clustered by a key.
var (
	KeySamples = share("key statistics", 8)
	KeyScans   = share("key statistics", 16)
	// KeyBounds is the lowest and highest keys of all fragments, or of all zones.
	KeyBounds = share("key statistics", 8)
)

// Checking an index's entries in verify.
var (
	VerifyTranslation = share("verify", 16)
	VerifyTallies     = share("verify", 8)
)

// Computing the state of views from rows.
var (
	ViewGroups = share("view scan", 16)
	ViewSpill  = share("view scan", 4)
)

// Folding the state of a view into its answer.
var (
	FoldTables = share("view fold", 24)
	FoldSpill  = share("view fold", 4)
)

// ShipmentSide is each of the two answers that a shipment compares.
var ShipmentSide = share("shipment", 16)

// Reading a permutation that lies in pieces.
var (
	PieceWindows = share("pieces", 28)
	PieceReads   = share("pieces", 4)
)

// Translating a file of addresses. The rest is for the file formats.
var (
	// TranslatedFile is the translator's tables, or else the one batch that takes their place.
	TranslatedFile = share("translate", 24)
	// TranslatedBatches are those that pass through tables.
	TranslatedBatches = share("translate", 3)
)
