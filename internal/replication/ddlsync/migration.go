// Package ddlsync makes a replica's tables match the descriptions that their origin sends. It compares the
// last description with the new one, and never replays DDL text. The two may be many migrations apart. Each
// step first reads the replica's own catalog, so what the DBA has done already, or added, is left alone.
// Begin and Finish list the steps.
//
// Up to three versions of a table are in play. "was" (or "old") and "now" are the origin's last and new
// descriptions, and "here" (or "local") is what the replica database has. A partition tree is "shared" if
// some of its partitions here have another primary. An object is "carried" if Satchel creates it at
// replicas, which it never does for one that calls a user's function. What a replica does without is
// "left out"; see leftout.go, waive.go and values.go.
package ddlsync

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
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
	// Tables has the replica tables of this epoch before the migration. It is not changed.
	Tables  catalog.ReplicaTables
	Entries []catalog.Entry
	// Later has the tables that the same copy brings in later transactions. They are not changed.
	Later []*catalog.Table
	// Copying says that the caller loads the rows of every entry, between Begin and Finish.
	Copying bool
	// BeforeTruncate must be set with Copying.
	BeforeTruncate BeforeTruncate
	// Accepts reports whether this node's map takes a table from the origin.
	Accepts func(placement.Table) bool
}

// BeforeTruncate is told of each table whose rows a copy's migration is about to throw away, with its OID here.
type BeforeTruncate func(ctx context.Context, t *catalog.Table, local uint32) error

// Migration is a Request under way.
type Migration struct {
	Request
	// targets has parents before their children.
	targets []*target
	// ended has the tables that were dropped at the origin, or have left the stream.
	ended []*target
	// byOID has both lists, by the tables' OIDs at the origin.
	byOID map[uint32]*target
	// arrivals goes by the tables' OIDs at the origin.
	arrivals map[uint32]arrival
	// HandedOver is set if the origin has handed a table over.
	HandedOver bool
	// localColumns has those of each table that this node's map takes as a projection, by its name.
	localColumns map[string][]string
	// replaced has the origin's OIDs of the tables that are dropped only to be made anew, as a projection or in place of one.
	replaced []uint32
	// statementCount counts the statements run so far. A cached description is stale once it has grown.
	statementCount int
	// added has the columns that this migration has added.
	added map[addedColumn]bool
	// postponed has statements that Finish runs, once the rows are loaded.
	postponed []statement
	leftOut   omissions
	// changedTypes has the origin's types that are new or altered, and typeRenames the steps that end their renaming.
	changedTypes []catalog.Type
	typeRenames  []func(context.Context) error
	// readable has the queries that have passed whyUnreadable, and children caches findChildren.
	readable map[string]bool
	children func() map[uint32][]*catalog.Table
	// Dropped names the tables that have been dropped here, as the origin has dropped them.
	Dropped []string
	// droppedHere has the OIDs that those had which had left the stream before.
	droppedHere []uint32
}

// Begin does what must precede loading rows. Afterwards every table exists, is
// guarded, and has the origin's columns.
func Begin(ctx context.Context, request Request) (*Migration, error) {
	m := &Migration{Request: request, byOID: map[uint32]*target{}, added: map[addedColumn]bool{}, readable: map[string]bool{}}
	m.arrivals = map[uint32]arrival{}
	m.children = sync.OnceValue(m.findChildren)
	return m, runSteps(ctx,
		m.loadProjections,
		m.judgeArrivals,
		m.findPredecessors,
		m.collectTargets,
		m.parentsFirst(m.protectProjection),

		// Find the tables and columns here while they have their old names.
		m.requirePrerequisites,
		m.parentsFirst(m.findKnownAncestor),
		m.loadOmissions,
		m.retireTables,
		m.parentsFirst(m.waiveMutableChecks),
		m.childrenFirst(m.mapColumns),

		// Remove what the origin has removed, dependent objects first.
		m.parentsFirst(m.dropForeignKeys),
		m.detach,
		m.parentsFirst(m.syncChecks),
		m.parentsFirst(m.syncIndexes),
		m.parentsFirst(m.loosenColumns),
		m.dropRetired,
		m.dropTables,
		m.parentsFirst(m.dropColumns),

		// Rename, which frees names for new objects.
		m.parentsFirst(m.renameColumns),
		m.followMovedColumns,
		m.beginTypeRenames,
		m.renameTables,

		// Create and alter what the rows need.
		m.parentsFirst(m.findByName),
		m.parentsFirst(m.noteAdoption),
		m.parentsFirst(m.dropWithdrawnColumns),
		m.parentsFirst(m.requireSameTexts),
		m.syncTypes,
		m.chooseValues,
		m.parentsFirst(m.create),
		m.parentsFirst(m.retypeColumns),
		m.addColumns,
		m.parentsFirst(m.repairOperators),
		m.parentsFirst(m.matchLocales),
	)
}

// Finish does what must follow loading rows, and returns the replica tables as they now are.
func (m *Migration) Finish(ctx context.Context) (catalog.ReplicaTables, error) {
	tables := maps.Clone(m.Tables)
	return tables, runSteps(ctx,
		m.childrenFirst(m.tightenColumns),
		m.childrenFirst(m.addChecks),
		m.childrenFirst(m.addIndexes),
		m.parentsFirst(m.attach),
		m.parentsFirst(m.inheritSerials),
		m.runPostponed,
		m.parentsFirst(m.syncGrants),
		m.followSequences,
		func(ctx context.Context) error { return m.save(ctx, tables) },
		m.parentsFirst(m.renewGuard),
	)
}

// Destination returns where an entry's rows go, between Begin and Finish.
// Adopted is set if the rows there are not known to have come from this table.
func (m *Migration) Destination(ctx context.Context, oid uint32) (rt *catalog.ReplicaTable, adopted bool, err error) {
	t := m.byOID[oid]
	rt, err = m.replicaTable(ctx, t)
	descends := m.arrivals[oid].verdict == move.Behind || m.arrivals[oid].verdict == move.Same
	return rt, t.replica == nil && !t.created && !descends, err
}

// Added reports whether this migration added the column to the entry's table.
func (m *Migration) Added(oid uint32, column string) bool {
	return m.added[addedColumn{m.byOID[oid].local, column}]
}

func runSteps(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

type step func(context.Context, *target) error

func (m *Migration) parentsFirst(f step) func(context.Context) error {
	return m.forEachTarget(slices.All, f)
}

func (m *Migration) childrenFirst(f step) func(context.Context) error {
	return m.forEachTarget(slices.Backward, f)
}

func (m *Migration) forEachTarget(order func([]*target) iter.Seq2[int, *target], f step) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, t := range order(m.targets) {
			if err := f(ctx, t); err != nil {
				return err
			}
		}
		return nil
	}
}

// collectTargets makes a target of each entry, and of the partitioned tables above them, and sorts them.
func (m *Migration) collectTargets(context.Context) error {
	for _, entry := range m.Entries {
		t := &target{entry: entry, now: &entry.Table, replica: m.Tables[entry.Table.OID]}
		if t.replica != nil {
			t.was = &t.replica.Table
			t.local = t.replica.Local
			t.adoption = t.replica.Adopted
		}
		live := t.replica != nil && t.replica.Live
		switch {
		case entry.Fate != "" && live:
			m.ended = append(m.ended, t)
		case entry.Gone && t.replica != nil && t.replica.Unlogged:
			t.entry = catalog.Entry{Version: entry.Version, Fate: catalog.Dropped, Table: t.replica.Table}
			t.now = t.was
			m.ended = append(m.ended, t)
		case entry.Fate != "":
			continue
		case !m.Copying && t.needsCopy() && m.arrivals[entry.Table.OID].verdict != move.Same:
			return catalog.ErrNeedCopy
		default:
			m.targets = append(m.targets, t)
		}
		m.byOID[entry.Table.OID] = t
	}
	for _, t := range m.targets {
		m.collectAncestors(t)
	}
	slices.SortStableFunc(m.targets, func(a, b *target) int {
		return cmp.Or(cmp.Compare(m.depth(a.now), m.depth(b.now)), cmp.Compare(a.now.OID, b.now.OID))
	})
	return nil
}

// needsCopy reports whether the table has rows that the stream alone cannot bring up to date.
func (t *target) needsCopy() bool {
	if t.entry.Contents == catalog.Unlogged {
		return true
	}
	if t.replica != nil {
		return !t.replica.Live
	}
	return t.entry.Contents != catalog.Empty
}

// collectAncestors adds targets for the partitioned tables above t that are not replicated themselves.
func (m *Migration) collectAncestors(t *target) {
	for i := range t.now.Parents {
		parent := &t.now.Parents[i]
		if rt := m.Tables[parent.OID]; rt != nil && rt.Live && m.byOID[parent.OID] == nil {
			continue // it is replicated itself, and has not changed
		}
		a := m.byOID[parent.OID]
		if a == nil || a.entry.Fate != "" {
			a = &target{now: new(*parent), ancestor: true}
			m.byOID[parent.OID] = a
			m.targets = append(m.targets, a)
		}
		if a.ancestor && a.was == nil && t.was != nil {
			a.partition = t
			a.was = catalog.Find(t.was.Parents, func(p catalog.Table) bool { return p.OID == parent.OID })
		}
	}
}

// depth counts the levels of inheritance above t among this migration's tables.
func (m *Migration) depth(t *catalog.Table) (depth int) {
	for _, oid := range t.Inherits {
		if parent := m.byOID[oid]; parent != nil {
			depth = max(depth, 1+m.depth(parent.now))
		}
	}
	return depth
}

// localOf returns the OID here of one of the origin's tables, or 0.
func (m *Migration) localOf(oid uint32) uint32 {
	if t := m.byOID[oid]; t != nil {
		return t.local
	}
	if rt := m.Tables[oid]; rt != nil {
		return rt.Local
	}
	return 0
}

// save records the outcome both in tables and in satchel_private.replica.
func (m *Migration) save(ctx context.Context, tables catalog.ReplicaTables) error {
	batch := &pgx.Batch{}
	m.saveOmissions(batch)
	batch.Queue(`DELETE FROM satchel_private.retired WHERE rel = ANY ($1::oid[]::regclass[])`, m.localTables())
	maps.DeleteFunc(tables, func(_ uint32, rt *catalog.ReplicaTable) bool { return slices.Contains(m.droppedHere, rt.Local) })
	for _, t := range m.ended {
		delete(tables, t.now.OID)
		if t.entry.Fate != catalog.Left {
			continue
		}
		if t.entry.HandOver != nil {
			m.HandedOver = true
			replica.NoteHandOver(batch, t.local, *t.entry.HandOver)
			continue
		}
		// While this node's map still takes the table, it stays guarded: it has a writer elsewhere.
		if m.Accepts(t.now.Table) {
			paused := *t.replica
			paused.Live = false
			named := m.Accepts(placement.Table{Path: t.now.Path, SkipWildcards: true})
			paused.Unlogged = t.now.Unlogged
			paused.PassedOver = t.now.Unlogged && t.now.Bound == "" && !named
			tables[t.now.OID] = &paused
			replica.Store(batch, &paused)
		} else {
			replica.Release(batch, t.local)
		}
	}
	stored := map[uint32]*catalog.ReplicaTable{}
	for _, t := range m.targets {
		if t.ancestor {
			continue
		}
		rt, err := m.replicaTable(ctx, t)
		if err != nil {
			return err
		}
		tables[t.now.OID] = rt
		stored[rt.Local] = rt
		replica.Store(batch, rt)
	}
	maps.DeleteFunc(tables, func(_ uint32, rt *catalog.ReplicaTable) bool {
		return stored[rt.Local] != nil && stored[rt.Local] != rt
	})
	batch.Queue(`INSERT INTO satchel_private.ddl VALUES (1)`)
	return m.Conn.SendBatch(ctx, batch).Close()
}
