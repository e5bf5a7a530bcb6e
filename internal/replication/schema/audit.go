package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// CatalogStamp returns a text that changes when a table is created, dropped, renamed, rewritten or half detached, and when
// the publication, the event triggers or a database's settings change. It is cheap enough to read before each marker, and waits
// for no application. The query subtracts two ages because that is the quickest way to turn xmin into a number.
func CatalogStamp(ctx context.Context, db pg.Querier) (stamp string, err error) {
	err = db.QueryRow(ctx, `
		SELECT concat_ws(' ',
			(SELECT concat(oid, ':', xmin) FROM pg_publication WHERE pubname = 'satchel'),
			(SELECT sum(hashoid(oid)) FROM pg_publication_rel),
			(SELECT sum(hashtext(xmin::text)) FROM pg_event_trigger),
			(SELECT sum(hashoid(inhrelid)) FROM pg_inherits WHERE inhdetachpending),
			(SELECT sum(hashtext(setconfig::text)) FROM pg_db_role_setting WHERE setrole = 0),
			(SELECT concat(count(*), ':', sum(age('3'::xid)::bigint - age(xmin))) FROM pg_class
			 WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f') AND (relpersistence = 'p' OR relpersistence = 'u' AND relispartition)))`).Scan(&stamp)
	return stamp, err
}

// ErrReplaced is in the error of an audit that finds the database not to be the origin that began its epoch.
var ErrReplaced = errors.New("the database was restored in place, or lost its publication")

// Finding is a table that an audit found not to be published as it now is.
type Finding struct {
	OID   uint32
	Table placement.Table
	// Missing is set if the table is gone, and no DROP of it was recorded.
	Missing bool
	// Published is set if the table has been described before.
	Published bool
	// Withheld is set if the table is kept out of the publication, because it cannot be read.
	Withheld bool
	// Ancestors has the OIDs of the tables above a partition that is withheld.
	Ancestors []uint32
	// Fault says why the table could not be published again. It is nil if it was.
	Fault *status.Fault
}

// refreshAtOnce bounds the locks that one transaction of an audit holds.
const refreshAtOnce = 100

// Scope narrows an audit to what changes the CatalogStamp. The zero Scope covers everything.
type Scope struct {
	// Withheld has the tables to leave as they are.
	Withheld []uint32
	// since is the oldest transaction that the last audit may not have seen.
	since *uint32
	// failed has the tables that it could not publish.
	failed []uint32
}

// Audit compares the catalog with the stored descriptions, and publishes again the tables that differ. It
// returns the scope that covers what changes from now on. It fails with PostgreSQL's lock time-out while
// Satchel's own tables are locked.
func Audit(ctx context.Context, conn *pgx.Conn, scope Scope) (_ []Finding, next Scope, _ error) {
	if err := conn.QueryRow(ctx, `SELECT xid(pg_snapshot_xmin(pg_current_snapshot()))`).Scan(&next.since); err != nil {
		return nil, next, err
	}
	findings, err := listFindings(ctx, conn, scope)
	if err != nil {
		return nil, next, err
	}
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return slices.Contains(scope.Withheld, f.OID) })
	// Tables that have traded names must change together, so groups are tried first.
	var alone []*Finding
	var jobs []tableJob
	for group := range slices.Chunk(findings, refreshAtOnce) {
		if len(group) > 1 && refreshLate(group).run(ctx, conn, noWait) == nil {
			continue
		}
		for i := range group {
			alone = append(alone, &group[i])
			jobs = append(jobs, refreshLate(group[i:i+1]))
		}
	}
	failures, err := runJobs(ctx, conn, jobs)
	if err != nil {
		return nil, next, err
	}
	for i, failure := range failures {
		f := alone[i]
		next.failed = append(next.failed, f.OID)
		f.Fault = tableFault("cannot publish "+f.Name()+" as it now is", failure)
	}
	return findings, next, nil
}

// LooksCurrentAtReplicas reports whether a replica, going by the log alone, would believe that it is up to
// date with the table. That is so for a published table and for a partition. Any other table is either
// unknown to the replica, or guarded there and marked as receiving nothing.
func (f Finding) LooksCurrentAtReplicas() bool {
	isPartition := len(f.Table.Path) > 1
	return f.Published || isPartition
}

// Name is the table's name as the map spells it.
func (f Finding) Name() string {
	if len(f.Table.Path) == 0 {
		return fmt.Sprintf("table %d", f.OID)
	}
	return f.Table.Path[0]
}

func listFindings(ctx context.Context, conn *pgx.Conn, scope Scope) (findings []Finding, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// The time-out is below PostgreSQL's for deadlocks, so a restore is never the one to lose.
		if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '250ms'`); err != nil {
			return err
		}
		if err := requireOrigin(ctx, tx); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `SELECT rel, path, shy, missing, published FROM satchel_private.audit($1, $2) ORDER BY rel`, scope.since, scope.failed)
		findings, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (f Finding, err error) {
			err = row.Scan(&f.OID, &f.Table.Path, &f.Table.SkipWildcards, &f.Missing, &f.Published)
			return f, err
		})
		return err
	})
	return findings, err
}

func requireOrigin(ctx context.Context, db pg.Querier) error {
	var isOrigin bool
	err := db.QueryRow(ctx, `SELECT satchel_private.is_origin()`).Scan(&isOrigin)
	code := pg.Code(err)
	dismantled := code == pgerrcode.UndefinedFunction || code == pgerrcode.UndefinedTable || code == pgerrcode.InvalidSchemaName
	if dismantled || err == nil && !isOrigin {
		return &status.Fault{Err: ErrReplaced, Cause: ErrReplaced.Error(), Remedy: "wait a moment; the node prepares it again"}
	}
	return err
}

// refreshLate returns the job that describes the tables again, and notes that the description comes later
// than the change. See LateTables.
func refreshLate(findings []Finding) tableJob {
	tables := make([]string, len(findings))
	for i, f := range findings {
		tables[i] = fmt.Sprint(f.OID)
	}
	return tableJob{findings[0].OID, `SELECT satchel_private.refresh('{` + strings.Join(tables, ",") + `}', true)`}
}

// LateTables lists the tables with a change that the audit described after a position.
// Rows between the change and its description may not fit a replica's table.
func LateTables(ctx context.Context, db pg.Querier, after uint64) ([]uint32, error) {
	rows, _ := db.Query(ctx, `SELECT rel FROM satchel_private.audited WHERE late > $1`, after)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}
