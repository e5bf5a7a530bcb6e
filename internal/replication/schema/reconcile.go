package schema

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// Local is a table of this database, with the role that it has now.
type Local struct {
	OID       uint32
	Table     placement.Table
	Logged    bool
	Published bool
	// Origin is set for a replica.
	Origin string
}

// Tables lists the tables that rules can apply to.
func Tables(ctx context.Context, db pg.Querier) ([]Local, error) {
	rows, _ := db.Query(ctx, `
		SELECT t.rel, satchel_private.path(t.rel), satchel_private.is_shy(t.rel), t.logged, p.rel IS NOT NULL, coalesce(r.origin, '')
		FROM satchel_private.user_table t
		LEFT JOIN satchel_private.published p ON p.rel = t.rel
		LEFT JOIN satchel_private.replica r ON r.rel = t.rel
		ORDER BY t.rel`)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t Local, err error) {
		err = row.Scan(&t.OID, &t.Table.Path, &t.Table.SkipWildcards, &t.Logged, &t.Published, &t.Origin)
		return t, err
	})
	// A table that is dropped during the query has no path.
	return slices.DeleteFunc(tables, func(t Local) bool { return len(t.Table.Path) == 0 }), err
}

// Reconcile publishes, guards and releases tables until they match the stored
// map, which must be m. Each table takes a short lock of its own; one that is
// busy is passed over and named in the error, so the caller should try again.
// With all, it also describes afresh the tables that are already published.
func Reconcile(ctx context.Context, conn *pgx.Conn, name string, m placement.Map, all bool) error {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return err
	}
	var first error
	for _, t := range tables {
		sql := t.step(name, m, all)
		if sql == "" {
			continue
		}
		// Waiting for a lock stalls everyone who queues behind the request.
		_, err := conn.Exec(ctx, `SET LOCAL lock_timeout = '250ms'; SET LOCAL synchronous_commit = off; `+sql+`SELECT satchel_private.require_installed()`)
		if err != nil && (conn.IsClosed() || ctx.Err() != nil) {
			return err
		}
		if err != nil && first == nil {
			first = tableFault("cannot give "+t.Table.Path[0]+" its role", err)
		}
	}
	return first
}

// step returns the SQL that gives the table its role, or "" if it has it.
func (t Local) step(database string, m placement.Map, all bool) string {
	role := m.Role(database, t.Table)
	refresh := fmt.Sprintf(`SELECT satchel_private.refresh('{%d}') WHERE satchel_private.is_origin();`, t.OID)
	guard := func(origin string) string {
		return fmt.Sprintf(`SELECT satchel_private.guard(%d, %s);`, t.OID, pg.Literal(origin))
	}
	switch {
	case t.Origin != "" && !slices.Contains(role.Origins, t.Origin):
		return fmt.Sprintf(`SELECT satchel_private.unguard(%d);`, t.OID)
	case t.Origin != "":
		return guard(t.Origin)
	case t.Published && !role.Primary:
		return fmt.Sprintf(`SELECT satchel_private.unpublish(%d, satchel_private.next_version());`, t.OID)
	case role.Primary && t.Logged && (all || !t.Published):
		return refresh
	case !role.Primary && role.Exact:
		// Only an exact name is guarded now. A wildcard may also match this database's own
		// tables, so its tables are guarded once the origin has described them.
		return guard(role.Origins[0])
	}
	return ""
}

func tableFault(cause string, err error) *status.Fault {
	fault := &status.Fault{Cause: cause, Detail: pg.Explain(err), Remedy: "mend what PostgreSQL names; Satchel keeps trying", Err: err}
	if hint := pg.Hint(err); hint != "" {
		fault.Remedy = hint
	} else if pg.Code(err) == pgerrcode.LockNotAvailable {
		fault.Remedy = "let the transaction that uses it end (see pg_locks); Satchel keeps trying"
	}
	return fault
}

// OpenTransactions returns an identifier for each open transaction that is not Satchel's. One that began
// before StoreMap may create a table under the last map, which Reconcile cannot see until that has
// committed.
func OpenTransactions(ctx context.Context, db pg.Querier) ([]string, error) {
	rows, _ := db.Query(ctx, `
		SELECT pid || ' ' || xact_start FROM pg_stat_activity
		WHERE datname = current_database() AND xact_start IS NOT NULL AND backend_type = 'client backend' AND application_name NOT LIKE 'satchel %'
		UNION ALL SELECT gid FROM pg_prepared_xacts WHERE database = current_database()`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
