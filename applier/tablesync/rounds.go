package tablesync

import (
	"cmp"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"satchel/internal/model/catalog"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// A transaction keeps its locks until it ends, so a copy of very many tables is loaded in rounds, each
// one commit. The first brings all that readers can see to the copy's position, where the stream then
// stands still. The others add the tables that are new here, and take over those that are equal already.
// So whatever tables a reader finds, they are as the origin had them at one moment.

// effect is what a copy does to a table, as far as readers can tell.
type effect int

const (
	confirms effect = iota // it is here, with the copy's rows
	creates
	changes
)

// locks is how many places in the lock table some work takes.
type locks struct {
	least, most int
	// toBuild is the part of least that is for indexes and sequences, which are made after all rows have been loaded.
	toBuild int
}

func (l *locks) add(other locks) {
	l.least += other.least
	l.most += other.most
	l.toBuild += other.toBuild
}

// candidate is a table of the copy that is still to be loaded.
type candidate struct {
	wire.Copied
	effect effect
	locks  locks
	// isAhead marks a partition that is loaded before its tree. It is halted until a later round attaches it.
	isAhead bool
	// wasAhead marks a partition that such a round has left here with the copy's rows, before an interruption.
	wasAhead bool
}

// neverToasted has the common types of a fixed length.
var neverToasted = []uint32{
	pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.Float4OID, pgtype.Float8OID,
	pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.UUIDOID,
}

// locksToCreate counts a table and the objects that come with it, such as a TOAST table with its index.
func locksToCreate(t *catalog.Table) locks {
	sequences, toast := 0, 0
	for _, c := range t.Columns {
		if !slices.Contains(neverToasted, c.TypeOID) {
			toast = 2
		}
		if c.Sequence != "" || c.Identity != "" {
			sequences++
		}
	}
	parts := len(t.Indexes) + sequences
	return locks{least: 1 + toast + parts, most: 4 + 2*(parts+len(t.Types)) + len(t.Checks), toBuild: parts}
}

// round is the tables of one commit.
type round struct {
	tables []candidate
	locks  locks
}

func (r *round) add(f *family) {
	r.tables = append(r.tables, f.tables...)
	r.locks.add(f.locks)
	f.isPlaced = true
}

// family is the tables of one partition or inheritance tree, which a reader sees as one.
type family struct {
	round
	effect effect
	// referenced has the other families that this one's foreign keys lead to at the origin, if they are new here.
	referenced []*family
	isPlaced   bool
}

// locksOfBareTable is the most that creating a table takes, without indexes.
const locksOfBareTable = 4

// takePartitionsAhead is for a new tree that is too large for one round. It returns the partitions as plain tables,
// to be loaded first. The tree's own round is left to index and attach them, which takes about half the locks.
func (f *family) takePartitionsAhead() (ahead []candidate) {
	f.locks = locks{}
	for i := range f.tables {
		t := &f.tables[i]
		if t.Table.Bound != "" && !t.Table.Partitioned() {
			if !t.wasAhead {
				bare := candidate{Copied: t.Copied, effect: creates, isAhead: true}
				bare.Table = bareTable(t.Table)
				ahead = append(ahead, bare)
			}
			t.effect = confirms
			t.locks.least = 1 + t.locks.toBuild
		}
		f.locks.add(t.locks)
	}
	return ahead
}

// bareTable leaves out all that a partition has from its parent, but for the columns.
func bareTable(t catalog.Table) catalog.Table {
	t.Bound, t.Joined = "", ""
	t.Inherits, t.Parents, t.Indexes, t.Checks, t.ForeignKeys = nil, nil, nil, nil, nil
	t.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if c.Generated == "" {
			c.Default, c.Identity, c.Sequence = "", "", ""
			t.Columns[i] = c
		}
	}
	return t
}

// planRounds divides the tables. The first round also does other work, which takes the given locks.
// A round may exceed the server's limit if it cannot be divided.
func planRounds(tables []candidate, other locks, server pg.LockTable) (rounds []round) {
	families := findFamilies(tables)
	current := round{locks: other}
	var awaited []*family
	for _, f := range families {
		if f.effect == changes {
			current.add(f)
			awaited = append(awaited, f.referenced...)
		}
	}
	for _, f := range referencedFirst(slices.Concat(awaited, families)) {
		isBegun := slices.ContainsFunc(f.tables, func(t candidate) bool { return t.wasAhead })
		if f.effect == creates && (isBegun || f.locks.least+ownLocks > server.Limit()) {
			for ahead := range slices.Chunk(f.takePartitionsAhead(), max(1, server.Share()/locksOfBareTable)) {
				rounds = append(rounds, current)
				current = round{tables: ahead, locks: locks{most: len(ahead) * locksOfBareTable}}
			}
		}
		// Tables that reference each other in a circle stay together if they possibly can.
		for len(awaited) > 0 && awaited[0].isPlaced {
			awaited = awaited[1:]
		}
		room := server.Share()
		if len(awaited) > 0 {
			room = server.Limit()
		}
		if current.locks.most > 0 && current.locks.most+f.locks.most > room {
			rounds = append(rounds, current)
			current = round{}
		}
		current.add(f)
		awaited = append(awaited, f.referenced...)
	}
	return append(rounds, current)
}

// findFamilies joins each table with those above it, which need not be in the copy themselves.
func findFamilies(tables []candidate) (families []*family) {
	above := map[uint32]uint32{}
	top := func(oid uint32) uint32 {
		for above[oid] != 0 {
			oid = above[oid]
		}
		return oid
	}
	for _, t := range tables {
		parents := slices.Clone(t.Table.Inherits)
		for _, parent := range t.Table.Parents {
			parents = append(parents, parent.OID)
		}
		for _, parent := range parents {
			if own, other := top(t.Table.OID), top(parent); own != other {
				above[own] = other
			}
		}
	}
	byTop := map[uint32]*family{}
	for _, t := range tables {
		f := byTop[top(t.Table.OID)]
		if f == nil {
			f = &family{effect: t.effect}
			byTop[top(t.Table.OID)] = f
			families = append(families, f)
		}
		if f.effect != t.effect {
			f.effect = changes
		}
		f.tables = append(f.tables, t)
		f.locks.add(t.locks)
	}
	for _, t := range tables {
		f := byTop[top(t.Table.OID)]
		for _, key := range t.Table.ForeignKeys {
			if parent := cmp.Or(byTop[top(key.Parent)], f); parent != f && parent.effect == creates {
				f.referenced = append(f.referenced, parent)
			}
		}
	}
	return families
}

// referencedFirst lists the families that are not placed yet, each after those that it references, as far as circles allow.
func referencedFirst(families []*family) (ordered []*family) {
	seen := map[*family]bool{}
	var visit func(families []*family)
	visit = func(families []*family) {
		for _, f := range families {
			if !seen[f] && !f.isPlaced {
				seen[f] = true
				visit(f.referenced)
				ordered = append(ordered, f)
			}
		}
	}
	visit(families)
	return ordered
}
