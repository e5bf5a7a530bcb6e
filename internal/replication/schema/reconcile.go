package schema

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/sequence"
)

// Local is a table of this database, with the role that it has now.
type Local struct {
	OID       uint32
	Table     placement.Table
	Logged    bool
	Published bool
	// Origin is set for a replica.
	Origin string
	// guarded is set for a replica that has its guard, and passedOver as in catalog.ReplicaTable.
	guarded, passedOver bool
	// wasPrimary is set from when the table has moved away from here until it is fed.
	wasPrimary bool
}

// Tables lists the tables that rules can apply to.
func Tables(ctx context.Context, db pg.Querier) ([]Local, error) {
	rows, _ := db.Query(ctx, `
		SELECT t.rel, satchel_private.path(t.rel), satchel_private.is_shy(t.rel), t.logged, p.rel IS NOT NULL, coalesce(r.origin, ''),
		       r.rel IS NOT NULL AND t.logged AND 3 = (
		           SELECT count(*) FROM pg_trigger WHERE tgrelid = t.rel AND tgfoid = 'satchel_private.refuse_write'::regproc AND tgenabled = 'O'),
		       r.held -> 'passed_over' IS NOT NULL,
		       -- CheckMap also reads the schemas of earlier versions, which lack the column.
		       CASE WHEN NOT r.live THEN to_jsonb(r) #>> '{stopped,primary}' = (SELECT name FROM satchel_private.database) END IS TRUE
		FROM satchel_private.user_table t
		LEFT JOIN satchel_private.published p ON p.rel = t.rel
		LEFT JOIN satchel_private.replica r ON r.rel = t.rel
		ORDER BY t.rel`)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t Local, err error) {
		err = row.Scan(&t.OID, &t.Table.Path, &t.Table.SkipWildcards, &t.Logged, &t.Published, &t.Origin, &t.guarded, &t.passedOver, &t.wasPrimary)
		return t, err
	})
	// A table that is dropped during the query has no path.
	return slices.DeleteFunc(tables, func(t Local) bool { return len(t.Table.Path) == 0 }), err
}

// ErrTablesPending is in the error of a Reconcile that has dealt with all tables but some.
var ErrTablesPending = errors.New("some tables do not have their roles yet")

// Reconcile publishes, guards and releases tables until they match the stored
// map, which must be m. Each table takes a short lock of its own; one that is
// busy is passed over and named in the error, so the caller should try again.
// With all, it also describes afresh the tables that are already published.
func Reconcile(ctx context.Context, conn *pgx.Conn, name string, m placement.Map, all bool, log *slog.Logger) error {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return err
	}
	var wrongIdentity, wrongGuard []uint32
	err = conn.QueryRow(ctx, `SELECT satchel_private.tables_with_wrong_identity(), ARRAY(
		SELECT rel::oid FROM satchel_private.replica WHERE NOT satchel_private.guard_knows_local_columns(rel))`).Scan(&wrongIdentity, &wrongGuard)
	if err != nil {
		return err
	}
	unpassed, err := passRowsOfReleased(ctx, conn, name, m, tables, log)
	if err != nil {
		return err
	}
	var jobs []tableJob
	var names []string
	for _, t := range tables {
		if unpassed != nil && t.isReleased(name, m) {
			continue
		}
		t.guarded = t.guarded && !slices.Contains(wrongGuard, t.OID)
		if sql := t.step(name, m, all || slices.Contains(wrongIdentity, t.OID)); sql != "" {
			jobs = append(jobs, tableJob{t.OID, sql + `SELECT satchel_private.require_installed()`})
			names = append(names, t.Table.Path[0])
		}
	}
	failures, err := runJobs(ctx, conn, jobs)
	if err != nil || len(failures) == 0 && unpassed == nil {
		return err
	}
	fault := unpassed
	if len(failures) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(failures)))
		fault = tableFault("cannot give "+names[first]+" its role", failures[first])
	}
	if _, err := conn.Exec(ctx, `SELECT satchel_private.require_installed()`); err == nil {
		fault.Err = errors.Join(fault.Err, ErrTablesPending)
	}
	return fault
}

// step returns the SQL that gives the table its role, or "" if it has it. With afresh, a published table is described again.
func (t Local) step(database string, m placement.Map, afresh bool) string {
	role := m.Role(database, t.Table)
	refresh := fmt.Sprintf(`SELECT satchel_private.refresh('{%d}') WHERE satchel_private.is_origin();`, t.OID)
	guard := func(origin string) string {
		return fmt.Sprintf(`SELECT satchel_private.guard(%d, %s);`, t.OID, pg.Literal(origin))
	}
	switch {
	case t.isReleased(database, m):
		return fmt.Sprintf(`SELECT satchel_private.unguard(%d);`, t.OID)
	case t.Origin != "" && !t.passedOver && !hasRule(database, m, t.Table):
		return fmt.Sprintf(`UPDATE satchel_private.replica SET held = held || '{"passed_over": true}' WHERE rel = %d::regclass;`, t.OID)
	case t.passedOver && role.Exact:
		return fmt.Sprintf(`UPDATE satchel_private.replica SET held = held - 'passed_over' WHERE rel = %d::regclass;`, t.OID)
	case t.guarded, t.Origin == database:
		return ""
	case t.Origin != "":
		return guard(t.Origin)
	case t.Published && !role.Primary:
		return fmt.Sprintf(`SELECT satchel_private.unpublish(%d, satchel_private.next_version());`, t.OID)
	case role.Primary && t.Logged && (afresh || !t.Published):
		return refresh
	case !role.Primary && role.Exact:
		// Only an exact name is guarded now. A wildcard may also match this database's own
		// tables, so its tables are guarded once the origin has described them.
		return guard(role.Origins[0])
	}
	return ""
}

// passRowsOfReleased sets the sequences of the tables that are about to become writable. While one is unset, all
// keep their guards, as partitions share theirs. Its own error means that the connection is of no more use.
func passRowsOfReleased(ctx context.Context, conn *pgx.Conn, database string, m placement.Map, tables []Local, log *slog.Logger) (unpassed *status.Fault, _ error) {
	names := map[uint32]string{}
	for _, t := range tables {
		if t.isReleased(database, m) {
			names[t.OID] = t.Table.Path[0]
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	released, err := sequence.TablesToPass(ctx, conn, slices.Sorted(maps.Keys(names)))
	if err != nil {
		return nil, err
	}
	for _, oid := range released {
		unset, err := sequence.PassRows(ctx, conn, oid, 0)
		if err != nil && (conn.IsClosed() || ctx.Err() != nil) {
			return nil, err
		}
		if err != nil {
			return tableFault("cannot set the sequences of "+names[oid], err), nil
		}
		if len(unset) > 0 {
			log.Warn("a table becomes writable, and its sequences must be set with setval", "table", names[oid], "sequences", unset)
		}
	}
	return nil, nil
}

func (t Local) isReleased(database string, m placement.Map) bool {
	return t.Origin != "" && !t.keepsGuard(database, m)
}

// keepsGuard reports whether a guarded table stays so under a map. It does under any rule, as only a move changes a
// table's primary. A former primary also does while the map has the table written by its successor.
func (t Local) keepsGuard(database string, m placement.Map) bool {
	return hasRule(database, m, t.Table) || t.wasPrimary && hasRule(t.Origin, m, t.Table)
}

func hasRule(database string, m placement.Map, t placement.Table) bool {
	rules, _ := m.Deciding(database, t)
	return slices.ContainsFunc(rules, func(r placement.Rule) bool { return !r.Idle })
}

func tableFault(cause string, err error) *status.Fault {
	fault := &status.Fault{Cause: cause, Detail: pg.Explain(err), Remedy: "mend what PostgreSQL names; Satchel keeps trying", Err: err}
	if hint := pg.Hint(err); hint != "" {
		fault.Remedy = hint
	} else if isBusy(err) {
		fault.Remedy = "let the transaction or vacuum that uses it end (see pg_locks); Satchel keeps trying"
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
