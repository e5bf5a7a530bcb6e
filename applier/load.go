package applier

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
	"satchel/internal/model/xmltext"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/ddlsync"
)

// loadCopy brings the kept tables to the copy's position by the stream, and the
// others by the copy, so that readers see all of them arrive there together.
func (b *batch) loadCopy(ctx context.Context) error {
	c := b.pending
	if b.position.Epoch != c.At.Epoch {
		b.held = catalog.ReplicaTables{}
	}
	entries, labels := slices.Clone(c.Ended), ddlsync.NewLabels(b.held)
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
		maps.DeleteFunc(b.held, func(_ uint32, h *catalog.ReplicaTable) bool { return !h.Live })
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
	fresh []string
	// stashed is set if the table was emptied, and the values of its own columns wait to return.
	stashed bool
	outcome status.Repair
	// observer has noted the keys that were removed.
	observer *observer
}

func (b *batch) loadTables(ctx context.Context, c *tableCopy, reshaping *ddlsync.Migration) error {
	var loads []*loading
	all := catalog.ReplicaTables{}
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
		l := &loading{batch: b, Copied: t, source: c, adopted: adopted || c.Unrelated, outcome: status.Repair{Origin: b.origin, Replica: b.db.Name, Table: t.Table.String()}}
		l.fresh = slices.DeleteFunc(catalog.Names(t.Table.Columns), func(name string) bool { return !reshaping.Added(t.Table.OID, name) })
		l.stashed = reshaping.Stashed(t.Table.OID)
		loads = append(loads, l)
	}
	for _, l := range parentsFirst(loads) {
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
	case empty && s.Runner == "" && l.fits() && !l.stashed:
		l.outcome.Added, err = l.copyIn(ctx, fmt.Sprintf("%s (%s, FREEZE %t)", s.copyIn(), l.Format(), created), false)
	default:
		if err = l.recognise(ctx); err == nil {
			err = l.merge(ctx)
		}
	}
	if err == nil {
		err = l.compareGenerated(ctx, !empty)
	}
	if err != nil || l.outcome.Added == 0 || !slices.ContainsFunc(s.watches, func(w watch) bool { return !w.asParent }) {
		return err
	}
	o := l.tx.observe(s, change.Insert, false)
	// Older rows have been checked, or are orphans that a NOT VALID key lets stay.
	written := "SELECT " + textsOf("t", s.watched) + " FROM ONLY " + s.sql + " t WHERE pg_catalog.age(t.xmin) <= 0"
	_, err = l.tx.run(ctx, query{runner: s.Runner, returns: true, sql: written}, func(row change.Row) error { return o.row(nil, row) })
	return err
}

// fits reports whether COPY can read the rows straight into the table.
func (l *loading) fits() bool {
	return slices.EqualFunc(l.shape.columns, l.Table.Stored(), func(ours column, theirs catalog.Column) bool {
		return !l.Binary || l.shape.Table.ColumnNamed(ours.name).TypeOID == theirs.TypeOID
	})
}

// copyIn runs a COPY of the table's rows. When staging, they have a further field for each column with xml.
func (l *loading) copyIn(ctx context.Context, sql string, staging bool) (int64, error) {
	if l.Length == 0 { // not even the binary format's header is there
		return 0, nil
	}
	rows, err := l.source.open(l.Copied, func(done int64) { l.showProgress("loading "+l.shape.name, done, l.source.Size) })
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	tag, err := l.tx.conn.PgConn().CopyFrom(ctx, l.readable(rows, staging), sql)
	if rows.failed.Load() {
		return 0, errDamagedCopy
	}
	return tag.RowsAffected(), err
}

// readable mends the xml in the copy's rows. A table that has xml at the origin is never copied in binary.
func (l *loading) readable(rows io.Reader, staging bool) io.Reader {
	if l.Binary || !l.shape.hasXML() {
		return rows
	}
	var layouts []*xmltext.Layout
	for place, theirs := range l.Table.Sent() {
		if theirs.Generated != "" {
			continue
		}
		var layout *xmltext.Layout
		if c := catalog.Find(l.shape.columns, func(c column) bool { return c.place == place }); c != nil {
			layout = c.xml
		}
		layouts = append(layouts, layout)
	}
	return &xmlReader{rows: bufio.NewReader(rows), layouts: layouts, appends: staging}
}
