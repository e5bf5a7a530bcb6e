package batch

import (
	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
)

// Plan is what to do next in the replica database, in the order of its fields.
type Plan struct {
	Bulk   Bulk
	Writes []Write
	// Schema has the descriptions that one DDL statement changed.
	Schema []catalog.Entry
	// NeedTable is the origin's OID of a table that must be given to Planner.Use before the next plan, or 0.
	NeedTable uint32
	// EndsTransaction is set in the last plan of the origin's transaction.
	EndsTransaction bool
	// Changed is set in that plan if the transaction had anything for this replica.
	Changed bool
	// size estimates the memory of the writes.
	size int
}

// IsEmpty reports whether the plan needs nothing of the database.
func (p Plan) IsEmpty() bool { return len(p.Writes) == 0 && p.hasOnlyWrites() }

// MayOverlap reports whether the next plan can be made while this one is carried out. That is
// so if the planner needs no answer, and memory has room for both.
func (p Plan) MayOverlap() bool { return p.hasOnlyWrites() && p.size <= 2*maxSize }

func (p Plan) hasOnlyWrites() bool {
	return p.Bulk.Table == nil && len(p.Schema) == 0 && p.NeedTable == 0
}

// Bulk is some rows of a long run of inserts. The whole run goes into one COPY, so that the
// server loads while the node decodes, and no row is kept.
type Bulk struct {
	// Table is nil if the plan has no part in a bulk load.
	Table *table.Target
	// Rows are good until the next plan.
	Rows []change.Row
	// Last is set if the run ends here.
	Last bool
}
