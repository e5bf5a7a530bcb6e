// Package batch turns the records of an origin's transactions into plans: the writes and schema
// changes that bring a replica to the same state. It does no I/O.
package batch

import (
	"encoding/json"
	"slices"

	"satchel/applier/table"
	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/platform/memory"
)

const (
	// maxSize bounds the memory of the changes that are compacted together.
	maxSize = 12 << 20
	// fullSize is where a batch ends its plan between two transactions, so that maxSize seldom ends one within.
	fullSize = maxSize * 3 / 4
	// A long batch has several plans. The first is small, as the server is idle until it is made.
	firstPlanSize = 1 << 20
	longBatchSize = 4 * fullSize
	// maxTables bounds the tables that a batch of several transactions locks, as PostgreSQL's lock table has a fixed size.
	maxTables = 200
	// bulkAfter is how many inserts in a row show that a transaction is a bulk load. That ends its
	// batch, so fewer are enough only in a transaction that goes alone.
	bulkAfter, bulkAfterIfAlone = 5000, 300
	// bulkSize is how many bytes of a bulk load go into one plan.
	bulkSize = 64 << 10
)

// Records gives the records of a transaction, up to and including its Commit.
type Records interface {
	Next() (change.Record, error)
}

// Planner plans one batch: the transactions of one stream that commit together at the replica.
// Row changes gather across those transactions, until there are many or the batch ends.
type Planner struct {
	changes compactor
	targets map[uint32]*table.Target
	// only is not nil while the planner catches up with a copy, and has the tables that the copy lacks.
	only map[uint32]bool

	// current is the table of the rows being read, or nil if they are passed over.
	current *table.Target
	// fingerprint is the one that those rows were logged with.
	fingerprint uint32
	entries     []catalog.Entry
	changed     bool
	// values is the space that rows are decoded into.
	values []change.Value

	// inserts counts the latest changes, as far as they were inserts into the current table.
	inserts int
	bulk    bulkLoad
	hadBulk bool

	// planned is the size of the changes that plans have taken.
	planned int
	isLong  bool
	isAlone bool

	// plan is the next one, and ready is set once it cannot wait for more records.
	plan  Plan
	ready bool
}

// bulkLoad has the rows of a bulk load since the last plan.
type bulkLoad struct {
	active bool
	rows   []change.Row
	values []change.Value
	size   int
}

// NewPlanner returns a planner that rearranges changes no more than order allows,
// and keeps the order within the sequential tables, which are given by the origin's OIDs.
func NewPlanner(order Order, sequential map[uint32]bool) *Planner {
	return &Planner{
		changes: compactor{order: order, sequential: sequential},
		targets: map[uint32]*table.Target{},
	}
}

// Only has the planner pass over descriptions, and over the rows of all but some tables, as a
// copy has their outcome. Nil ends that.
func (p *Planner) Only(tables map[uint32]bool) { p.only = tables }

// Lengthen lets the batch go on for several plans, each of which ends with a transaction.
func (p *Planner) Lengthen() { p.isLong = true }

// GoAlone says that the batch is one transaction.
func (p *Planner) GoAlone() { p.isAlone = true }

// Next reads records until something must be done in the database, or the transaction ends.
func (p *Planner) Next(records Records) (Plan, error) {
	p.plan = Plan{}
	p.ready = false
	p.bulk.rows = p.bulk.rows[:0]
	p.bulk.values = p.bulk.values[:0]
	p.bulk.size = 0
	for !p.ready {
		record, err := records.Next()
		if err != nil {
			return Plan{}, err
		}
		if record.Kind == change.Commit {
			return p.commit(), nil
		}
		if err := p.add(record); err != nil {
			return Plan{}, err
		}
	}
	return p.plan, nil
}

// Use supplies the table that the last plan asked for.
func (p *Planner) Use(t *table.Target) error {
	p.targets[t.OID()] = t
	return p.choose(t)
}

// IsFull reports whether the batch should take no further transaction.
func (p *Planner) IsFull() bool {
	isLarge := p.changes.size >= fullSize || p.isLong && p.planned >= longBatchSize
	return p.hadBulk || isLarge || len(p.targets) >= maxTables
}

// Tables counts the tables that the batch has written since its last schema change.
func (p *Planner) Tables() int { return len(p.targets) }

// Flush returns the changes that have gathered. It is for the end of a transaction.
func (p *Planner) Flush() []Write { return p.changes.take() }

// ForgetTables is for after a schema change that did not come from a plan. It must follow a Flush.
func (p *Planner) ForgetTables() { clear(p.targets) }

func (p *Planner) add(record change.Record) error {
	switch record.Kind {
	case change.Begin:
		return nil
	case change.Table:
		return p.switchTable(record)
	case change.Insert:
		return p.insert(record)
	case change.Update, change.Delete, change.Truncate:
		p.endInserts()
		return p.compact(record)
	case change.Describe:
		p.endInserts()
		return p.describe(record)
	default:
		return change.ErrMalformed
	}
}

func (p *Planner) commit() Plan {
	p.endInserts()
	p.endStatement()
	// The server takes several times as long as the planner, so each plan can be that much larger than the last.
	if p.isLong && p.changes.size >= min(firstPlanSize+3*p.planned, fullSize) {
		p.planWrites()
	}
	p.current = nil
	p.plan.EndsTransaction = true
	p.plan.Changed = p.changed
	p.changed = false
	return p.plan
}

func (p *Planner) switchTable(record change.Record) error {
	oid, fingerprint, err := record.Table()
	if err != nil {
		return err
	}
	// Each part of a large transaction names its table again.
	if p.current != nil && p.current.OID() == oid && p.current.Fingerprint == fingerprint {
		return nil
	}
	p.endInserts()
	p.current = nil
	if p.only != nil && !p.only[oid] {
		return nil
	}
	p.endStatement()
	p.fingerprint = fingerprint
	if known := p.targets[oid]; known != nil {
		return p.choose(known)
	}
	p.plan.NeedTable = oid
	p.ready = true
	return nil
}

// choose makes a table the current one, unless its rows were logged with other columns than it has.
func (p *Planner) choose(t *table.Target) error {
	if t.Fingerprint != p.fingerprint {
		return table.NeedsCopyError{OID: t.OID()}
	}
	p.current = t
	return nil
}

func (p *Planner) describe(record change.Record) error {
	p.current = nil
	if p.only != nil {
		return nil
	}
	var entry catalog.Entry
	if err := json.Unmarshal(record.Body, &entry); err != nil {
		return err
	}
	// The entries of one statement share a version.
	if len(p.entries) > 0 && p.entries[0].Version != entry.Version {
		p.endStatement()
	}
	// A statement that makes several partitions describes their projection after each.
	if entry.Table.Projected {
		p.entries = slices.DeleteFunc(p.entries, func(e catalog.Entry) bool { return e.Table.OID == entry.Table.OID })
	}
	p.entries = append(p.entries, entry)
	return nil
}

// endStatement plans the DDL statement whose entries have gathered, if any, after the rows that came before it.
func (p *Planner) endStatement() {
	if len(p.entries) == 0 {
		return
	}
	p.planWrites()
	p.plan.Schema = p.entries
	p.entries = nil
	p.changed = true
	p.ForgetTables()
}

func (p *Planner) planWrites() {
	p.planned += p.changes.size
	p.plan.size += p.changes.size
	p.plan.Writes = append(p.plan.Writes, p.changes.take()...)
	p.ready = true
}

// compact adds a row change to those that have gathered.
func (p *Planner) compact(record change.Record) error {
	if p.current == nil {
		return nil
	}
	// A truncate is often half of a reload. A copy keeps the local values of the rows that come back.
	if record.Kind == change.Truncate && p.current.Replica.Table.Projected && p.current.HasOwnColumns {
		return table.NeedsCopyError{OID: p.current.OID()}
	}
	width := p.current.Width
	if cap(p.values)-len(p.values) < 2*width {
		p.values = make([]change.Value, 0, max(4*width, min(2*cap(p.values), 4096)))
	}
	old, row, err := p.decode(record, &p.values)
	if err != nil {
		return err
	}
	if len(record.Body) >= memory.Huge {
		p.values = nil // or the space would keep the record alive
	}
	p.changes.add(p.current, record.Kind, old, row)
	p.changes.size += len(record.Body)
	limit := maxSize
	if record.Kind == change.Delete {
		limit *= 2 // what follows a delete may show it to be half of a move
	}
	if p.changes.size >= limit {
		p.planWrites()
	}
	return nil
}

// decode reads a change to the current table, and appends its values to space.
func (p *Planner) decode(record change.Record, space *[]change.Value) (old, row change.Row, err error) {
	p.changed = true
	if record.Kind == change.Truncate {
		return nil, nil, nil
	}
	old, row, *space, err = record.Rows(*space)
	if err != nil {
		return nil, nil, err
	}
	hasOld := record.Kind == change.Delete || len(old) > 0
	hasNew := record.Kind != change.Delete
	if hasOld && len(old) != p.current.Width || hasNew && len(row) != p.current.Width {
		return nil, nil, change.ErrMalformed
	}
	return old, row, nil
}

func (p *Planner) insert(record change.Record) error {
	if p.bulk.active {
		return p.insertInBulk(record)
	}
	if err := p.compact(record); err != nil {
		return err
	}
	p.inserts++
	isBulk := p.inserts == bulkAfter || p.isAlone && p.inserts == bulkAfterIfAlone
	if isBulk && p.mayLoadInBulk() {
		p.planWrites()
		p.bulk.active = true
	}
	return nil
}

// mayLoadInBulk is false for generated columns that are compared, as that needs the rows afterwards.
func (p *Planner) mayLoadInBulk() bool {
	return p.current != nil && p.current.TakesCopy() && !p.current.ComparesGenerated() && p.changes.order != OneByOne
}

func (p *Planner) insertInBulk(record change.Record) error {
	_, row, err := p.decode(record, &p.bulk.values)
	if err != nil {
		return err
	}
	p.bulk.rows = append(p.bulk.rows, row)
	p.bulk.size += len(record.Body)
	if p.bulk.size >= bulkSize {
		p.planBulk()
	}
	return nil
}

func (p *Planner) planBulk() {
	p.plan.Bulk = Bulk{Table: p.current, Rows: p.current.Readable(p.bulk.rows)}
	p.ready = true
}

// endInserts comes before anything but one more insert into the same table.
func (p *Planner) endInserts() {
	p.inserts = 0
	if !p.bulk.active {
		return
	}
	p.planBulk()
	p.plan.Bulk.Last = true
	p.bulk.active = false
	p.hadBulk = true
}
