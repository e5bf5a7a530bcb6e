package applier

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"satchel/internal/catalog"
	"satchel/internal/change"
	"satchel/internal/control"
	"satchel/internal/digest"
	"satchel/internal/pg"
	"satchel/internal/reshape"
	"satchel/internal/status"
	"satchel/internal/wire"
)

// loadCopy brings the kept tables to the copy's position by the stream, and the
// others by the copy, so that readers see all of them arrive there together.
func (b *batch) loadCopy(ctx context.Context) error {
	c := b.pending
	if b.position.Epoch != c.At.Epoch {
		b.held = reshape.Holdings{}
	}
	entries, labels := slices.Clone(c.Ended), reshape.NewLabels(b.held)
	for _, t := range c.Tables {
		if t.Kept {
			continue
		} else if entries = append(entries, t.Entry); !b.tx.begun {
			if err := labels.Add(ctx, b.tx.conn, &t.Table); err != nil {
				return err
			}
		}
	}
	b.tx.start()
	for {
		txn, ok, err := b.cursor.peek()
		if err != nil {
			return err
		} else if !ok || txn.CommitStart >= c.At.LSN {
			break
		} else if err := b.step(ctx, txn); err != nil {
			return err
		}
	}
	if b.pending, b.copied = nil, true; b.cursor.at.Before(c.At) {
		b.cursor.at = c.At
	}
	b.tx.queue(fmt.Sprintf(`UPDATE satchel_private.replica SET live = false WHERE origin = %s AND live AND (held ->> 'epoch')::bigint <> %d`, pg.Literal(b.origin), c.At.Epoch))
	if c.Unrelated { // the tables that sit this copy out must be adopted when they flow again
		b.tx.queue(`UPDATE satchel_private.replica SET held = held || '{"epoch": 0}' WHERE NOT live AND origin = ` + pg.Literal(b.origin))
		b.held = maps.Clone(b.held)
		maps.DeleteFunc(b.held, func(_ uint32, h *reshape.Held) bool { return !h.Live })
	}
	reshaping, err := b.beginReshape(ctx, entries, true)
	if err != nil {
		return err
	}
	if err := b.loadTables(ctx, c, reshaping); err != nil {
		return err
	}
	b.showProgress("building indexes", 0, 0)
	if _, err := b.tx.direct(ctx); err != nil {
		return err
	}
	b.held, err = reshaping.Finish(ctx)
	return err
}

// loading is one table on its way in.
type loading struct {
	*batch
	wire.Copied
	source  *tableCopy
	shape   *shape
	adopted bool
	// fresh has the columns that were added just now, and so have no values here yet.
	fresh   []string
	outcome control.Repair
	// observer has noted the keys that were removed.
	observer *observer
}

func (b *batch) loadTables(ctx context.Context, c *tableCopy, reshaping *reshape.Change) error {
	var loads []*loading
	all := reshape.Holdings{}
	for _, t := range c.Tables {
		if all[t.Table.OID] = b.held[t.Table.OID]; t.Kept {
			continue
		}
		held, adopted, err := reshaping.Destination(ctx, t.Table.OID)
		if err != nil {
			return err
		} else if all[t.Table.OID] = held; t.Table.Partitioned() {
			continue
		}
		l := &loading{batch: b, Copied: t, source: c, adopted: adopted || c.Unrelated, outcome: control.Repair{Origin: b.origin, Replica: b.db.Name, Table: t.Table.String()}}
		l.fresh = slices.DeleteFunc(catalog.Names(t.Table.Columns), func(name string) bool { return !reshaping.Added(t.Table.OID, name) })
		loads = append(loads, l)
	}
	for _, l := range loads {
		var err error
		if l.shape, _, err = b.inspect(ctx, all[l.Table.OID], all); err != nil {
			return err
		} else if err := l.load(ctx); err != nil {
			return l.fault(err)
		}
		if c.order.covers(l.Table.Table) {
			b.repairs = append(b.repairs, l.outcome)
		}
	}
	for _, l := range loads {
		if err := l.actOnVanished(ctx, loads); err != nil {
			return err
		}
	}
	return nil
}

func (l *loading) fault(err error) error {
	if pg.Code(err) == "" || pg.Unreachable(err) || status.AsFault(err) != nil {
		return err
	}
	remedy := "remove what refuses the rows here, such as a constraint that the primary lacks"
	if l.shape.Shared {
		remedy = fmt.Sprintf("run at %q any migration of the parent table that has run only here, or %s", l.origin, remedy)
	}
	return &status.Fault{
		Cause: fmt.Sprintf("cannot load the copy of %s from %q", l.shape.name, l.origin), Detail: pg.Explain(err), Err: err,
		Remedy: remedy + "; the copy is retried by itself",
	}
}

func (l *loading) load(ctx context.Context) error {
	s := l.shape
	var empty, created bool
	// FREEZE spares the table a second write, and is allowed for one made in this transaction.
	err := l.tx.conn.QueryRow(ctx, `
		SELECT pg_relation_size(oid) = 0, EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = reltype AND xmin = pg_current_xact_id()::xid)
		FROM pg_class WHERE oid = $1`, s.held.Local).Scan(&empty, &created)
	switch {
	case err != nil || empty && l.Length == 0:
		return err
	case empty && s.Runner == "" && len(s.columns) == len(l.Table.Stored()):
		sql := s.copyIn()
		if created {
			sql += " (FREEZE)"
		}
		l.outcome.Added, err = l.copyIn(ctx, sql)
	default:
		if err = l.recognise(ctx); err == nil {
			err = l.merge(ctx)
		}
	}
	if err != nil || l.outcome.Added == 0 || !slices.ContainsFunc(s.watches, func(w watch) bool { return !w.asParent }) {
		return err
	}
	o := l.tx.observe(s, change.Insert, false)
	_, err = l.tx.run(ctx, query{runner: s.Runner, returns: true, sql: "SELECT " + textsOf("t", s.watched) + " FROM ONLY " + s.sql + " t"},
		func(row change.Row) error { return o.row(nil, row) })
	return err
}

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

func (l *loading) copyIn(ctx context.Context, sql string) (int64, error) {
	rows, err := l.source.open(l.Copied, func(done int64) { l.showProgress("loading "+l.shape.name, done, l.source.Size) })
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	tag, err := l.tx.conn.PgConn().CopyFrom(ctx, rows, sql)
	if rows.failed.Load() {
		return 0, errDamagedCopy
	}
	return tag.RowsAffected(), err
}

// merge changes only the rows that differ, so readers never see the table empty.
// The copy is staged as text, which runs none of the table's code.
func (l *loading) merge(ctx context.Context) error {
	s := l.shape
	staged, definitions := map[int]string{}, []string{}
	for place, c := range l.Table.Sent() {
		if c.Generated == "" {
			staged[place] = fmt.Sprintf("c%d", place)
			definitions = append(definitions, staged[place]+" text")
		}
	}
	_, err := l.tx.conn.Exec(ctx, `CREATE TEMP TABLE satchel_rows (`+strings.Join(definitions, ", ")+`);
		CREATE TEMP TABLE satchel_diff (ours tid, theirs tid); GRANT ALL ON pg_temp.satchel_rows, pg_temp.satchel_diff TO PUBLIC`)
	if err != nil {
		return err
	} else if _, err := l.copyIn(ctx, `COPY pg_temp.satchel_rows FROM STDIN`); err != nil {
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
	if err := l.removeSurplus(ctx, saving); err != nil {
		return err
	}
	var names, values []string
	for _, c := range s.columns {
		names, values = append(names, c.name), append(values, staged[c.place]+"::"+c.cast)
	}
	l.outcome.Added, err = l.count(ctx, "INSERT INTO "+pg.Columns(s.sql, names)+" OVERRIDING SYSTEM VALUE SELECT "+strings.Join(values, ", ")+
		" FROM pg_temp.satchel_rows WHERE ctid IN (SELECT theirs FROM pg_temp.satchel_diff)")
	l.tx.queue(`DROP TABLE pg_temp.satchel_rows, pg_temp.satchel_diff`)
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
			if l.outcome.SavedTo, err = l.save(s.sql, stored, row[len(s.watched):]); err != nil {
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
			if saving {
				err := l.tx.ask(ctx, r.Child, func(runner string) query { return r.children(runner, keys) }, func(row change.Row) error {
					_, err := l.save(r.Child.SQL, r.Child.Stored, row)
					return err
				})
				if err != nil {
					return err
				}
			}
			return l.tx.actOn(ctx, r, change.Delete, keys)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
