package tablesync

import (
	"cmp"
	"context"
	"io"
	"reflect"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/model/ranges"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
)

// namesake is what this database has under the name of one of the copy's tables.
type namesake struct {
	// OID is 0 if there is nothing.
	OID     uint32
	IsEmpty bool
	Indexes int
	// HasParent says that one of the tables above it at the origin is here, under its name.
	HasParent bool
	// Parents counts the tables that it inherits from.
	Parents int
	// Columns has the types of its columns, by name.
	Columns map[string]uint32
}

// namesakesQuery keeps no lock on the tables.
const namesakesQuery = `
	SELECT coalesce(c.oid, 0), coalesce(pg_relation_size(c.oid), 0) = 0,
	       (SELECT count(*) FROM pg_index WHERE indrelid = c.oid),
	       to_regclass(nullif(wanted.root, '')) IS NOT NULL,
	       (SELECT count(*) FROM pg_inherits WHERE inhrelid = c.oid),
	       (SELECT jsonb_object_agg(attname, atttypid::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
	FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted(name, root, place) LEFT JOIN pg_class c ON c.oid = to_regclass(wanted.name)
	ORDER BY place`

// plan divides what is left of the copy into rounds. It comes before the transaction begins. Until the
// first round is committed it plans anew each time, as a remedy may have changed the tables here.
func (l *Loader) plan(ctx context.Context) (err error) {
	conn := l.writer.Tx.Conn.Raw()
	l.server, err = pg.ReadLockTable(ctx, conn)
	if err != nil || l.isBegun {
		return err
	}
	copied := slices.DeleteFunc(slices.Clone(l.Tables), func(t wire.Copied) bool { return t.Kept })
	namesakes, err := findNamesakes(ctx, conn, copied)
	if err != nil {
		return err
	}
	var ended locks
	for _, e := range l.Ended {
		ended.add(l.locksToEnd(e))
	}
	tables := make([]candidate, len(copied))
	all := ended
	for i, t := range copied {
		tables[i] = l.assess(t, namesakes[i])
		all.add(tables[i].locks)
	}
	if all.most > l.server.Share() {
		if err := l.findEqual(ctx, tables, namesakes); err != nil {
			return err
		}
	}
	l.onlyAdds = len(l.Ended) == 0 && !slices.ContainsFunc(tables, func(t candidate) bool { return t.effect != creates || t.wasAhead })
	l.rounds = planRounds(tables, ended, l.server)
	return l.requireRoom(slices.MaxFunc(l.rounds, func(a, b round) int { return cmp.Compare(a.locks.least, b.locks.least) }))
}

func findNamesakes(ctx context.Context, conn *pgx.Conn, tables []wire.Copied) ([]namesake, error) {
	names, roots := make([]string, len(tables)), make([]string, len(tables))
	for i, t := range tables {
		names[i] = t.Table.SQL()
		for _, parent := range t.Table.Parents {
			roots[i] = parent.SQL()
		}
	}
	rows, _ := conn.Query(ctx, namesakesQuery, names, roots)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[namesake])
}

// locksToEnd is for a table that was dropped or has left the stream. Dropping an object locks all its parts.
func (l *Loader) locksToEnd(e catalog.Entry) locks {
	known := l.writer.Tables[e.Table.OID]
	if known == nil {
		return locks{}
	}
	if e.Fate != catalog.Dropped {
		return locks{least: 1, most: 4}
	}
	most := locksToCreate(&known.Table).most
	return locks{least: most, most: 2 * most}
}

// assess takes every table that is here for one that the copy changes.
func (l *Loader) assess(t wire.Copied, here namesake) candidate {
	if here.OID == 0 && l.writer.Tables[t.Table.OID] == nil {
		c := candidate{Copied: t, effect: creates, locks: locksToCreate(&t.Table)}
		if here.HasParent || slices.ContainsFunc(t.Table.Inherits, l.writer.Tables.IsLive) {
			c.effect = changes
		}
		return c
	}
	// Its indexes stay locked only after a query, and its TOAST table only after a large value.
	toBuild := max(0, len(t.Table.Indexes)-here.Indexes)
	return candidate{Copied: t, effect: changes, locks: locks{least: 1 + toBuild, most: 3 + here.Indexes + 2*toBuild, toBuild: toBuild}}
}

// findEqual finds the tables that the copy would leave as they are. Each is read in a transaction of its own.
func (l *Loader) findEqual(ctx context.Context, tables []candidate, namesakes []namesake) error {
	for i := range tables {
		t, here := &tables[i], namesakes[i]
		known := l.writer.Tables[t.Table.OID]
		shape := t.Table
		wasAhead := awaitsTree(known, here, &t.Table)
		if wasAhead {
			shape = bareTable(t.Table)
		}
		if here.OID == 0 || !here.isShapedLike(&shape) || known != nil && !keepsPlace(known, here.OID, &shape) {
			continue
		}
		l.Progress(&status.Progress{Step: "looking for tables that differ", Done: int64(i), Total: int64(len(tables))})
		isEqual, err := l.isEqual(ctx, t.Copied, here)
		if err != nil {
			return err
		}
		switch {
		case isEqual && wasAhead:
			t.effect = creates // as does the rest of its tree
			t.wasAhead = true
		case isEqual:
			t.effect = confirms
		}
	}
	return nil
}

// awaitsTree reports whether a partition is here as a plain, halted table, and its tree is not here yet.
func awaitsTree(known *catalog.ReplicaTable, here namesake, now *catalog.Table) bool {
	return known != nil && !known.Live && known.Table.Bound == "" && now.Bound != "" && !now.Partitioned() && !here.HasParent
}

func (n namesake) isShapedLike(t *catalog.Table) bool {
	differs := func(c catalog.Column) bool {
		typ, found := n.Columns[c.Name]
		return !found || c.Portable() && typ != c.TypeOID
	}
	return n.Parents == len(t.Inherits) && !slices.ContainsFunc(t.Columns, differs)
}

// keepsPlace reports whether a replica table has kept its name, its columns with their types, and its parents at the origin.
func keepsPlace(known *catalog.ReplicaTable, namesake uint32, now *catalog.Table) bool {
	was := &known.Table
	sameColumn := func(a, b catalog.Column) bool { return a.Num == b.Num && a.Name == b.Name && a.Type == b.Type }
	return known.Local == namesake && was.Bound == now.Bound && slices.Equal(was.Inherits, now.Inherits) &&
		slices.EqualFunc(was.Columns, now.Columns, sameColumn) && reflect.DeepEqual(was.Types, now.Types)
}

// isEqual remembers what it has read.
func (l *Loader) isEqual(ctx context.Context, t wire.Copied, here namesake) (bool, error) {
	if here.IsEmpty {
		return t.Length == 0, nil
	}
	if isSame, isKnown := l.sameRows[here.OID]; isKnown {
		return isSame, nil
	}
	isSame, err := l.hasSameRows(ctx, t, t.Table.SQL(), catalog.Names(t.Table.Stored()))
	if code := pg.Code(err); code == pgerrcode.WrongObjectType || code == pgerrcode.InvalidColumnReference {
		return false, nil // it is no table, or one of the columns is generated here
	}
	if err != nil {
		return false, err
	}
	if l.sameRows == nil {
		l.sameRows = map[uint32]bool{}
	}
	l.sameRows[here.OID] = isSame
	return isSame, nil
}

// hasSameRows compares some columns of a table here with the copy's. It takes equal rows for different ones if they are printed otherwise.
func (l *Loader) hasSameRows(ctx context.Context, t wire.Copied, table string, columns []string) (bool, error) {
	hasher := ranges.NewHasher(t.CopyFormat(), nil, l.ID)
	theirs, err := l.totalOf(t, hasher)
	if err != nil {
		return false, err
	}
	ours := ranges.NewWriter(io.Discard)
	_, err = l.writer.Tx.Conn.Raw().PgConn().CopyTo(ctx, hasher.Into(ours), "COPY "+pg.Columns(table, columns)+" TO STDOUT ("+t.Format()+")")
	return ours.Total == theirs, err
}

func (l *Loader) totalOf(t wire.Copied, hasher *ranges.Hasher) (ranges.Total, error) {
	if t.Total != nil {
		return *t.Total, nil
	}
	if t.Length == 0 {
		return ranges.Total{}, nil
	}
	rows, err := l.Open(t, func(int64) {})
	if err != nil {
		return ranges.Total{}, err
	}
	defer rows.Close()
	total, err := hasher.Total(rows)
	return total, cmp.Or(rows.Err(), err)
}
