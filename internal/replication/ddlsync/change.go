// Package ddlsync owns making a replica's tables match their origin's descriptions.
// It compares the last description with the new one, and never replays DDL text.
// The two may be many migrations apart. Each step first looks at the table here,
// so what the DBA has done already, or added, is left alone.
package ddlsync

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/placement"
	"satchel/internal/replication/replica"
)

// ErrShared is in the fault for a change that would alter rows with another primary.
var ErrShared = errors.New("the table has partitions with other primaries")

// Request is a set of descriptions to match, inside the open transaction of Conn.
type Request struct {
	Conn   *pgx.Conn
	Origin string
	Epoch  uint64
	// Held has the tables of this epoch. It is not changed.
	Held    catalog.ReplicaTables
	Entries []catalog.Entry
	// Copying says that the caller loads the rows of every entry, between Begin and Finish.
	Copying bool
	// Accepts reports whether this node's map takes a table from the origin.
	Accepts func(placement.Table) bool
}

// Change is a Request under way.
type Change struct {
	Request
	// targets has parents before their children.
	targets []*target
	ended   []*target
	byOID   map[uint32]*target
	// statements counts the DDL so far, which dates each look at a table.
	statements int
	added      map[addedColumn]bool
	// postponed is run once the rows are in.
	postponed []statement
}

// Begin does what must precede loading rows. Afterwards every table exists, is
// guarded, and has the origin's columns.
func Begin(ctx context.Context, request Request) (*Change, error) {
	c := &Change{Request: request, byOID: map[uint32]*target{}, added: map[addedColumn]bool{}}
	if err := c.gather(); err != nil {
		return nil, err
	}
	return c, each(ctx,
		c.requireExtensions, c.forAll(c.findKnownAncestor), c.forAllUpwards(c.survey),
		c.forAll(c.dropForeignKeys), c.detach, c.forAll(c.followChecks), c.forAll(c.followIndexes),
		c.forAll(c.loosenColumns), c.dropTables, c.forAll(c.dropColumns), c.forAll(c.renameColumns),
		c.renameTables, c.forAll(c.findByName), c.followTypes, c.forAll(c.create), c.forAll(c.retypeColumns), c.addColumns,
		c.forAll(c.mendOperators), c.forAll(c.matchLocales))
}

// Finish does what must follow the rows, and returns the new holdings.
func (c *Change) Finish(ctx context.Context) (catalog.ReplicaTables, error) {
	held := maps.Clone(c.Held)
	return held, each(ctx,
		c.forAllUpwards(c.tightenColumns), c.forAllUpwards(c.addChecks), c.forAllUpwards(c.addIndexes), c.forAll(c.attach),
		c.runPostponed, c.forAll(c.followGrants),
		func(ctx context.Context) error { return c.save(ctx, held) })
}

// Destination returns where an entry's rows go, between Begin and Finish.
// Adopted is set if the rows there are not known to have come from this table.
func (c *Change) Destination(ctx context.Context, oid uint32) (held *catalog.ReplicaTable, adopted bool, err error) {
	t := c.byOID[oid]
	held, err = c.holding(ctx, t)
	return held, t.held == nil && !t.created, err
}

// Added reports whether this change added the column to the entry's table.
func (c *Change) Added(oid uint32, column string) bool {
	return c.added[addedColumn{c.byOID[oid].local, column}]
}

func each(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

type step func(context.Context, *target) error

func (c *Change) forAll(f step) func(context.Context) error { return c.visit(slices.All, f) }

func (c *Change) forAllUpwards(f step) func(context.Context) error {
	return c.visit(slices.Backward, f)
}

func (c *Change) visit(order func([]*target) iter.Seq2[int, *target], f step) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, t := range order(c.targets) {
			if err := f(ctx, t); err != nil {
				return err
			}
		}
		return nil
	}
}

// gather pairs each entry with what is held of it.
func (c *Change) gather() error {
	for _, entry := range c.Entries {
		t := &target{entry: entry, now: &entry.Table, held: c.Held[entry.Table.OID]}
		if t.held != nil {
			t.was = &t.held.Table
			t.local = t.held.Local
		}
		live := t.held != nil && t.held.Live
		switch {
		case entry.Fate != "" && live:
			c.ended = append(c.ended, t)
		case entry.Fate != "":
			continue
		case !c.Copying && (entry.Contents == catalog.Unlogged || !live && (entry.Contents != catalog.Empty || t.held != nil)):
			return catalog.ErrNeedCopy
		default:
			c.targets = append(c.targets, t)
		}
		c.byOID[entry.Table.OID] = t
	}
	for _, t := range c.targets {
		c.gatherAncestors(t)
	}
	slices.SortStableFunc(c.targets, func(a, b *target) int {
		return cmp.Or(cmp.Compare(c.depth(a.now), c.depth(b.now)), cmp.Compare(a.now.OID, b.now.OID))
	})
	return nil
}

func (c *Change) gatherAncestors(t *target) {
	for i := range t.now.Parents {
		parent := &t.now.Parents[i]
		if held := c.Held[parent.OID]; held != nil && held.Live && c.byOID[parent.OID] == nil {
			continue // it flows, and has not changed
		}
		a := c.byOID[parent.OID]
		if a == nil || a.entry.Fate != "" {
			a = &target{now: parent, ancestor: true}
			c.byOID[parent.OID] = a
			c.targets = append(c.targets, a)
		}
		if a.ancestor && a.was == nil && t.was != nil {
			a.below = t
			a.was = catalog.Find(t.was.Parents, func(p catalog.Table) bool { return p.OID == parent.OID })
		}
	}
}

func (c *Change) depth(t *catalog.Table) (depth int) {
	for _, oid := range t.Inherits {
		if parent := c.byOID[oid]; parent != nil {
			depth = max(depth, 1+c.depth(parent.now))
		}
	}
	return depth
}

// localOf returns the OID here of one of the origin's tables, or 0.
func (c *Change) localOf(oid uint32) uint32 {
	if t := c.byOID[oid]; t != nil {
		return t.local
	}
	if held := c.Held[oid]; held != nil {
		return held.Local
	}
	return 0
}

func (c *Change) save(ctx context.Context, held catalog.ReplicaTables) error {
	batch := &pgx.Batch{}
	for _, t := range c.ended {
		delete(held, t.now.OID)
		// While this map still takes the table, it stays guarded: it has a writer elsewhere.
		if t.entry.Fate == catalog.Left && c.Accepts(t.now.Table) {
			paused := *t.held
			paused.Live = false
			held[t.now.OID] = &paused
			replica.Store(batch, &paused)
		} else if t.entry.Fate == catalog.Left {
			replica.Release(batch, t.local)
		}
	}
	for _, t := range c.targets {
		if t.ancestor {
			continue
		}
		h, err := c.holding(ctx, t)
		if err != nil {
			return err
		}
		maps.DeleteFunc(held, func(_ uint32, other *catalog.ReplicaTable) bool { return other.Local == h.Local })
		held[t.now.OID] = h
		replica.Store(batch, h)
	}
	batch.Queue(`INSERT INTO satchel_private.ddl VALUES (1)`)
	return c.Conn.SendBatch(ctx, batch).Close()
}
