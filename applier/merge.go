package applier

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
	"satchel/internal/replication/digest"
)

// recognise spares a table adoption if it is as its primary was when the epoch
// began: whatever differs now, the primary has changed since.
func (l *loading) recognise(ctx context.Context) error {
	if !l.adopted || l.Baseline == "" || len(l.shape.columns) != len(l.Table.Stored()) {
		return nil
	}
	source := digest.Source{SQL: l.shape.sql}
	for _, c := range l.shape.columns {
		source.Columns = append(source.Columns, c.name)
	}
	total, err := source.Total(ctx, l.tx.conn.PgConn())
	l.adopted = total != l.Baseline
	return err
}

// merge changes only the rows that differ, so readers never see the table empty.
// The copy is staged as text or in built-in types, which runs none of the table's code.
func (l *loading) merge(ctx context.Context) error {
	s := l.shape
	staged, definitions := map[int]string{}, []string{}
	for place, c := range l.Table.Sent() {
		if c.Generated == "" {
			if staged[place] = fmt.Sprintf("c%d", place); !l.Binary {
				c.Type = "text"
			}
			definitions = append(definitions, staged[place]+" "+c.Type)
		}
	}
	values := make([]string, len(s.columns))
	for i, c := range s.columns {
		values[i] = textOf(staged[c.place])
		if c.hasXML() && !l.Binary { // it is compared as it was printed, and stored as it must be read
			readable := staged[c.place] + "_readable"
			definitions = append(definitions, readable+" text")
			values[i] = "COALESCE(" + readable + ", " + staged[c.place] + ")"
		}
		values[i] += "::" + c.cast
	}
	_, err := l.tx.conn.Exec(ctx, `CREATE TEMP TABLE satchel_rows (`+strings.Join(definitions, ", ")+`);
		CREATE TEMP TABLE satchel_diff (ours tid, theirs tid); GRANT ALL ON pg_temp.satchel_rows, pg_temp.satchel_diff TO PUBLIC`)
	if err != nil {
		return err
	} else if _, err := l.copyIn(ctx, `COPY pg_temp.satchel_rows FROM STDIN (`+l.Format()+`)`, true); err != nil {
		return err
	}
	l.showProgress("comparing "+s.name, 0, 0)
	saving := l.source.order.covers(l.Table.Table)
	compared := s.columns
	if l.adopted && !saving {
		compared = slices.DeleteFunc(slices.Clone(compared), func(c column) bool { return slices.Contains(l.fresh, c.name) })
		if err := l.diff(ctx, compared, staged); err != nil {
			return err
		} else if err := l.requireSubset(ctx); err != nil {
			return err
		}
	}
	if !l.adopted || saving || len(compared) < len(s.columns) {
		if err := l.diff(ctx, s.columns, staged); err != nil {
			return err
		}
	}
	own := ddlsync.OwnOf(s.held, &s.Table)
	if err := l.keepOwn(ctx, own); err != nil {
		return err
	}
	if err := l.removeOrUpdate(ctx, saving, staged, values); err != nil {
		return err
	}
	err = l.addMissing(ctx, values, staged, own)
	l.tx.queue(`DROP TABLE pg_temp.satchel_rows, pg_temp.satchel_diff`)
	return err
}

// keepOwn sets aside what only this database knows of the rows that are about to go.
func (l *loading) keepOwn(ctx context.Context, own *ddlsync.Own) error {
	if own == nil {
		return nil
	}
	conn, err := l.tx.direct(ctx)
	if err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, own.Create()); err != nil {
		return err
	}
	_, err = l.count(ctx, own.Keep()+surplus)
	return err
}

// addMissing inserts the staged rows that the table lacks. One that replaces a
// row with its key gets that row's own columns, and any other their defaults.
func (l *loading) addMissing(ctx context.Context, values []string, staged map[int]string, own *ddlsync.Own) (err error) {
	s := l.shape
	insert := func(names, values []string, from string) error {
		added, err := l.count(ctx, "INSERT INTO "+pg.Columns(s.sql, names)+" OVERRIDING SYSTEM VALUE SELECT "+strings.Join(values, ", ")+" FROM "+from)
		l.outcome.Added += added
		return err
	}
	var names, key []string
	for _, c := range s.columns {
		names = append(names, c.name)
	}
	const missing = "t.ctid IN (SELECT theirs FROM pg_temp.satchel_diff)"
	if own == nil {
		return insert(names, values, "pg_temp.satchel_rows t WHERE "+missing)
	}
	for _, c := range s.identity {
		key = append(key, "t."+staged[c.place])
	}
	sameKey := "kept.key = " + rowText(key)
	ownValues := make([]string, len(own.Columns))
	for i := range ownValues {
		ownValues[i] = fmt.Sprintf("kept.own_%d", i)
	}
	err = insert(slices.Concat(names, catalog.Names(own.Columns)), slices.Concat(values, ownValues),
		"pg_temp.satchel_rows t JOIN (SELECT DISTINCT ON (key) * FROM "+own.Stash()+") kept ON "+sameKey+" WHERE "+missing)
	if err == nil {
		err = insert(names, values, "pg_temp.satchel_rows t WHERE "+missing+" AND NOT EXISTS (SELECT FROM "+own.Stash()+" kept WHERE "+sameKey+")")
	}
	l.tx.queue("DROP TABLE " + own.Stash())
	return err
}

// count runs a write, and returns how many rows it touched.
func (l *loading) count(ctx context.Context, sql string) (int64, error) {
	q := query{runner: l.shape.Runner, sql: sql, returns: l.shape.Runner != ""}
	if q.returns {
		q.sql += " RETURNING NULL::text[]"
	}
	return l.tx.run(ctx, q, nil)
}

// diff lists the rows that only one side has. Duplicates are told apart by number.
func (l *loading) diff(ctx context.Context, columns []column, staged map[int]string) error {
	var ours, theirs []string
	for _, c := range columns {
		ours, theirs = append(ours, "t."+pg.Ident(c.name)), append(theirs, "t."+staged[c.place])
	}
	numbered := func(table string, values []string) string {
		return fmt.Sprintf(`(SELECT place, hash, pg_catalog.row_number() OVER (PARTITION BY hash) AS copy
			FROM (SELECT t.ctid, pg_catalog.sha256(pg_catalog.textsend(%s)) FROM ONLY %s t) AS r(place, hash))`, rowText(values), table)
	}
	l.tx.queue(`TRUNCATE pg_temp.satchel_diff`)
	_, err := l.count(ctx, `INSERT INTO pg_temp.satchel_diff SELECT a.place, b.place FROM `+numbered(l.shape.sql, ours)+` a FULL JOIN `+
		numbered("pg_temp.satchel_rows", theirs)+` b USING (hash, copy) WHERE a.place IS NULL OR b.place IS NULL`)
	return err
}

const surplus = " t WHERE t.ctid = ANY (ARRAY(SELECT ours FROM pg_temp.satchel_diff WHERE ours IS NOT NULL))"

// requireSubset refuses to adopt a table with rows that the primary lacks: the
// map may have the two the wrong way round, or the primary may have been restored.
func (l *loading) requireSubset(ctx context.Context) error {
	s := l.shape
	var names, samples []string
	for _, c := range s.identity {
		names = append(names, c.name)
	}
	n, err := l.tx.run(ctx, query{runner: s.Runner, returns: true, sql: "SELECT " + textsOf("t", names) + " FROM ONLY " + s.sql + surplus}, func(key change.Row) error {
		if len(samples) < 3 {
			samples = append(samples, keyText(names, key))
		}
		return nil
	})
	if err != nil || n == 0 {
		return err
	}
	why := "check that the map has primary and replica the right way round"
	if !l.position.IsZero() && l.position.Epoch != l.source.At.Epoch || l.source.Unrelated {
		why = fmt.Sprintf("%q was restored or lost its slot, so check whether these rows are needed there", l.origin)
	}
	return &status.Fault{
		Cause:  fmt.Sprintf("%s has rows that its primary %q does not have, or has otherwise (%d), and nothing is overwritten unasked", s.name, l.origin, n),
		Detail: "such as " + strings.Join(samples, ", "),
		Remedy: fmt.Sprintf("%s; then run `satchel resync --origin %s`, which saves them to a file and makes the replica equal", why, l.origin),
	}
}

func (l *loading) removeSurplus(ctx context.Context, saving bool) (err error) {
	s := l.shape
	returned, stored := s.watched, catalog.Names(s.Table.Stored())
	if saving {
		returned = slices.Concat(returned, stored)
	}
	l.observer = l.tx.observe(s, change.Delete, true)
	q := query{runner: s.Runner, returns: true, sql: "DELETE FROM ONLY " + s.sql + surplus + " RETURNING " + textsOf("t", returned)}
	l.outcome.Removed, err = l.tx.run(ctx, q, func(row change.Row) (err error) {
		if saving {
			if l.outcome.SavedTo, err = l.save(s.sql, stored, s.inputs.readable(stored, row[len(s.watched):])); err != nil {
				return err
			}
		}
		return l.observer.row(row, nil)
	})
	return err
}

// actOnVanished runs ON DELETE actions for the keys that the copy no longer has.
// A copy cannot tell a deleted row from one whose key changed. So where the foreign
// key expects keys to change, and new ones have come, it takes a resync to decide.
func (l *loading) actOnVanished(ctx context.Context, all []*loading) error {
	if l.observer == nil {
		return nil
	}
	saving := l.source.order.covers(l.Table.Table)
	var gained int64
	for _, other := range all {
		if other.shape.Root == l.shape.Root {
			gained += other.outcome.Added - other.outcome.Removed
		}
	}
	for i, removed := range l.observer.acting {
		if removed == nil {
			continue
		}
		r, vanished, count := l.shape.watches[i].reference, &keySet{scratch: l.db.Scratch}, int64(0)
		l.tx.scratch = append(l.tx.scratch, vanished)
		err := removed.drain(func(keys []change.Row) error {
			return l.tx.ask(ctx, r.Parent, func(runner string) query { return r.absentParents(runner, keys) }, func(key change.Row) error {
				count++
				return vanished.add(key)
			})
		})
		if err != nil {
			return err
		} else if r.acts(r.OnUpdate) && gained+count > 0 && !saving {
			continue
		}
		err = vanished.drain(func(keys []change.Row) error {
			// A key may only have changed, so the children are saved whether or not an operator asked for the copy.
			if err := l.saveDescendants(ctx, r, keys); err != nil {
				return err
			}
			return l.tx.actOn(ctx, r, change.Delete, keys)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
