// Package replica owns satchel_private.replica, the list of a database's replica tables.
// The SQL that guards a table adds its row, and every other write is here.
package replica

import (
	"context"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// Load reads an origin's tables of one epoch.
func Load(ctx context.Context, db pg.Querier, origin string, epoch uint64) (catalog.ReplicaTables, error) {
	rows, _ := db.Query(ctx, `
		SELECT rel::oid, live, held FROM satchel_private.replica
		WHERE origin = $1 AND (held ->> 'epoch')::bigint = $2 AND stopped IS NULL AND EXISTS (SELECT FROM pg_class WHERE oid = rel)`, origin, epoch)
	list, err := pgx.CollectRows(rows, scanTable)
	tables := catalog.ReplicaTables{}
	for _, table := range list {
		tables[table.Table.OID] = table
	}
	return tables, err
}

func scanTable(row pgx.CollectableRow) (*catalog.ReplicaTable, error) {
	var table catalog.ReplicaTable
	var local uint32
	var live bool
	err := row.Scan(&local, &live, &table)
	table.Local = local
	table.Live = live
	return &table, err
}

// Describe describes a table of this database. It returns nil if there is no such table.
func Describe(ctx context.Context, db pg.Querier, oid uint32) (*catalog.Table, error) {
	var table *catalog.Table
	err := db.QueryRow(ctx, `SELECT satchel_private.outline($1)`, oid).Scan(&table)
	return table, err
}

// Store adds the statement that stores a table to a batch.
func Store(batch *pgx.Batch, table *catalog.ReplicaTable) {
	batch.Queue(`UPDATE satchel_private.replica SET live = $2, held = $3, stopped = NULL, stopped_at = NULL WHERE rel = $1::oid`, table.Local, table.Live, table)
}

// Release adds the statement that makes a replica table an ordinary one to a batch.
func Release(batch *pgx.Batch, local uint32) {
	batch.Queue(`SELECT satchel_private.unguard($1::oid)`, local)
}

// Halted returns the names of an origin's tables that are guarded and not live, by their OIDs here.
// One that the map passes over, or that is between two streams, has the empty name. It also counts those that are live.
func Halted(ctx context.Context, db pg.Querier, origin string) (names map[uint32]string, live int, err error) {
	err = db.QueryRow(ctx, `
		SELECT jsonb_object_agg(c.oid, CASE WHEN held ? 'passed_over' OR stopped IS NOT NULL THEN '' ELSE n.nspname || '.' || c.relname END)
		           FILTER (WHERE NOT live),
		       count(*) FILTER (WHERE live)
		FROM satchel_private.replica JOIN pg_class c ON c.oid = rel JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE origin = $1`, origin).Scan(&names, &live)
	return names, live, err
}

// Halt stops some tables from receiving the stream. They are given by the origin's OIDs, and keep their rows and guards.
func Halt(ctx context.Context, db pg.Querier, origin string, tables []uint32) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.replica SET live = false WHERE origin = $1 AND (held #>> '{table,oid}')::oid = ANY ($2)`,
		origin, tables)
	return err
}

// HaltOtherEpochs halts an origin's tables that are not of the given epoch.
func HaltOtherEpochs(ctx context.Context, db pg.Querier, origin string, epoch uint64) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.replica SET live = false WHERE origin = $1 AND live AND (held ->> 'epoch')::bigint <> $2`,
		origin, epoch)
	return err
}

// ChangeEpoch takes an origin's tables into an epoch in which their OIDs mean the same.
func ChangeEpoch(ctx context.Context, db pg.Querier, origin string, from, to uint64) error {
	_, err := db.Exec(ctx, `
		WITH retired AS (UPDATE satchel_private.retired SET epoch = $3 WHERE origin = $1 AND epoch = $2)
		UPDATE satchel_private.replica SET held = held || jsonb_build_object('epoch', $3::bigint) WHERE origin = $1 AND (held ->> 'epoch')::bigint = $2`,
		origin, from, to)
	return err
}

// RequireAdoption takes an origin's halted tables out of their epoch, so that they must be adopted to flow again.
func RequireAdoption(ctx context.Context, db pg.Querier, origin string) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.replica SET held = held || '{"epoch": 0}' WHERE NOT live AND origin = $1`, origin)
	return err
}

// LoseDropped notes the tables as lost that were dropped with no event trigger firing.
func LoseDropped(ctx context.Context, db pg.Querier) error {
	_, err := db.Exec(ctx, `SELECT satchel_private.lose(ARRAY(SELECT rel FROM satchel_private.replica WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel)))`)
	return err
}

// Lost returns the IDs of the notes that an origin's tables were dropped or displaced by hand.
func Lost(ctx context.Context, db pg.Querier, origin string) (ids []string, err error) {
	err = db.QueryRow(ctx, `SELECT ARRAY(SELECT id::text FROM satchel_private.lost WHERE origin = $1)`, origin).Scan(&ids)
	return ids, err
}

// ForgetLost removes such notes, in the transaction that loads a copy which was asked for after them.
func ForgetLost(ctx context.Context, db pg.Querier, ids []string) error {
	_, err := db.Exec(ctx, `DELETE FROM satchel_private.lost WHERE id::text = ANY ($1)`, ids)
	return err
}

// Retired returns the origin's OIDs of the tables that have left its stream, and whose drop may still be followed.
func Retired(ctx context.Context, db pg.Querier, origin string, epoch uint64) (tables []uint32, err error) {
	err = db.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT origin_oid FROM satchel_private.retired WHERE origin = $1 AND epoch = $2 AND NOT gone
			UNION SELECT (held #>> '{table,oid}')::oid FROM satchel_private.replica
			WHERE origin = $1 AND NOT live AND held ? 'unlogged' AND (held ->> 'epoch')::bigint = $2
			ORDER BY 1)`,
		origin, epoch).Scan(&tables)
	return tables, err
}

// HaveRows reports whether any table that may be an origin's replica has pages. That includes those without
// a role, as a wildcard guards a table only with its first copy. It waits for no lock.
func HaveRows(ctx context.Context, db pg.Querier, origin string) (have bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM satchel_private.user_table t LEFT JOIN satchel_private.replica r ON r.rel = t.rel::regclass
			WHERE coalesce(origin = $1, true) AND NOT EXISTS (SELECT FROM satchel_private.published p WHERE p.rel = t.rel::regclass)
			  AND (pg_stat_file(pg_relation_filepath(t.rel), true)).size > 0)`, origin).Scan(&have)
	return have, err
}
