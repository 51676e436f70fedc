package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/fault"
)

// planLineage refuses sources whose row ids and versions cannot be carried.
func (p *planner) planLineage(context.Context) error {
	for _, g := range p.plan.Groups {
		for _, id := range g.Sources {
			f := p.Fragment(id)
			if f.GetColumnRowIds() != nil || f.GetColumnCreatedAtVersions() != nil || f.GetColumnLastUpdatedAtVersions() != nil {
				return fault.Unsupported("fragment %d keeps its row lineage in a data file (flag bit 11), which is not supported", id)
			}
		}
	}
	return nil
}
