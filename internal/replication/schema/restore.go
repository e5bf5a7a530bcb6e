package schema

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
)

// ownEventTriggers is a condition on pg_event_trigger.
const ownEventTriggers = `evtname IN ('satchel_ddl_command_start', 'satchel_ddl_command_end', 'satchel_sql_drop', 'satchel_table_rewrite')`

// lacksEventTrigger is a condition. Versions 1 and 2 have one event trigger less, and no function for it.
const lacksEventTrigger = `(SELECT count(*) FROM pg_event_trigger WHERE ` + ownEventTriggers + `)
	< 3 + (to_regproc('satchel_private.before_ddl') IS NOT NULL)::int`

// Installation returns a text that changes when the satchel schemas are restored or
// dropped, or their event triggers are disabled. It reads none of Satchel's own tables,
// which a restore may have locked.
func Installation(ctx context.Context, db pg.Querier) (stamp string, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(string_agg(concat(oid, evtenabled), ' ' ORDER BY oid), '')
		FROM pg_event_trigger WHERE `+ownEventTriggers).Scan(&stamp)
	return stamp, err
}

// restoreQuery finds a session that is restoring a dump. A dump's event triggers are dropped
// first and created last, so no restore is at work on the satchel schemas while all are there.
// Plain dumps come through psql, which counts only while it is busy with what may be one.
const restoreQuery = `
	SELECT coalesce(min(pid), 0) FROM pg_stat_activity
	WHERE datname = current_database() AND ` + lacksEventTrigger + `
	  AND (application_name = 'pg_restore' OR application_name = 'psql'
	       AND (state = 'active' OR state_change > clock_timestamp() - interval '3 s')
	       AND (to_regnamespace('satchel_private') IS NOT NULL OR query ~ '^(DROP|CREATE|ALTER|COMMENT ON) SCHEMA '))`

// refuseDuringRestore keeps the node from creating objects and rows that a restore is
// about to create too, which would fail the restore.
func refuseDuringRestore(ctx context.Context, db pg.Querier) error {
	var pid int32
	if err := db.QueryRow(ctx, restoreQuery).Scan(&pid); err != nil || pid == 0 {
		return err
	}
	// Without its publication the slot is of no more use, and would keep all of the restore's WAL.
	var published bool
	if err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = 'satchel')`).Scan(&published); err != nil {
		return err
	}
	if !published {
		if err := DropSlot(ctx, db); err != nil {
			return err
		}
	}
	return &status.Fault{
		Cause:  "the database is being restored",
		Remedy: fmt.Sprintf("let the restore end (see pid %d in pg_stat_activity); the node then takes the database up by itself", pid),
	}
}

// eventTriggers returns the OIDs of Satchel's event triggers.
func eventTriggers(ctx context.Context, db pg.Querier) (oids []uint32, err error) {
	err = db.QueryRow(ctx, `SELECT ARRAY(SELECT oid FROM pg_event_trigger WHERE `+ownEventTriggers+`)`).Scan(&oids)
	return oids, err
}

// refuseIfRestoreHasBegun fails if one of the event triggers has been dropped since they were listed, as a restore does first.
func refuseIfRestoreHasBegun(ctx context.Context, db pg.Querier, listed []uint32) error {
	now, err := eventTriggers(ctx, db)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(listed, func(oid uint32) bool { return !slices.Contains(now, oid) }) {
		return &status.Fault{Cause: "the database is being restored", Remedy: "let the restore end; the node then takes the database up by itself"}
	}
	return nil
}

// RequireWholeRestore fails if a restore has stopped short. It brings the primary keys after all rows, and drops them before any table.
func RequireWholeRestore(ctx context.Context, db pg.Querier) error {
	var lacksKey bool
	err := db.QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM pg_class c
			WHERE relnamespace = to_regnamespace('satchel_private') AND relname IN ('database', 'published', 'replica', 'stream')
			  AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'))`).Scan(&lacksKey)
	if err != nil || !lacksKey {
		return err
	}
	return &status.Fault{
		Cause:  "a restore of this database has not finished, so its tables may lack rows",
		Remedy: "if it was cut off, run it again with --clean --if-exists; the node then takes the database up by itself",
	}
}
