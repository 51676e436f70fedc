package reindex

// Effect is what a job does to an index.
type Effect struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Effect is one of the constants below.
	Effect string `json:"effect"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason,omitempty"`
}

// The effects.
const (
	Untouched = "untouched"
	Rewritten = "rewritten"
	Rebuilt   = "rebuilt"
	Deferred  = "deferred"
	Adjusted  = "adjusted"
	Withdrawn = "withdrawn"
)
