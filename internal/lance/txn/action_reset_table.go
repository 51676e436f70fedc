package txn

import (
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyResetTable, footprintResetTable) }

// The config, the table metadata, the bases and all counters stay.
func applyResetTable(s *state, _ *pb.ResetTable) error {
	s.Manifest.Fields, s.Manifest.SchemaMetadata, s.Indices, s.History = nil, nil, nil, &table.History{}
	s.arrivals, s.departures, s.transitions, s.wasReset = nil, nil, nil, true
	for id := range s.fragments {
		s.departed[id] = true
	}
	clear(s.fragments)
	return nil
}

func footprintResetTable(f *Footprint, _ *pb.ResetTable) { f.everything = true }
