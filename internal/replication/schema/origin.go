package schema

import (
	"context"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/catalog"
	"satchel/internal/platform/pg"
)

// SlotName is an SQL expression for the name of the current database's slot.
const SlotName = `(SELECT 'satchel_' || oid FROM pg_database WHERE datname = current_database())`

// DropSlot drops the database's slot, if it has one. The caller holds the Claim, so a WAL
// sender that still has the slot is an earlier run's, which has not noticed its end yet.
func DropSlot(ctx context.Context, db pg.Querier) error {
	const ours = ` FROM pg_replication_slots WHERE slot_name = ` + SlotName
	_, err := db.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 10000)`+ours+`; SELECT pg_drop_replication_slot(slot_name)`+ours)
	return err
}

// BeginEpoch makes the database an origin in a new epoch. Its descriptions are
// void until Reconcile has renewed them all: their numbers may be another database's.
func BeginEpoch(ctx context.Context, conn *pgx.Conn, epoch uint64) error {
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			SELECT satchel_private.set_up_publication();
			DELETE FROM satchel_private.audited;
			DELETE FROM satchel_private.unpublished;
			DELETE FROM satchel_private.postponed;
			DELETE FROM satchel_private.published WHERE rel::oid NOT IN (SELECT rel FROM satchel_private.user_table);
			UPDATE satchel_private.published SET entry = '{}';
			SELECT satchel_private.store_baselines('[]');
			SELECT satchel_private.require_installed()`)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			UPDATE satchel_private.database
			SET epoch = $1, timeline = `+pg.Timeline+`, ancestors = '{}', system = (SELECT system_identifier FROM pg_control_system()),
			    oid = (SELECT oid FROM pg_database WHERE datname = current_database())`, epoch)
		return err
	})
}

// InheritEpoch starts an epoch that continues the last one from a switch point. The tables and their
// descriptions stay.
func InheritEpoch(ctx context.Context, conn *pgx.Conn, epoch, switchPoint uint64) error {
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT satchel_private.require_installed()`); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `
			UPDATE satchel_private.database
			SET epoch = $1, timeline = `+pg.Timeline+`, ancestors = ancestors || jsonb_build_object(epoch::text, $2::bigint)`, epoch, switchPoint)
		return err
	})
}

// NoteTimeline is for an epoch that the first release began, which stored none.
func NoteTimeline(ctx context.Context, db pg.Querier) error {
	_, err := db.Exec(ctx, `UPDATE satchel_private.database SET timeline = `+pg.Timeline)
	return err
}

// Baseline is the digest of a table's rows at the start of an epoch. It holds for one version of the table's entry,
// or one revision of a projection.
type Baseline struct {
	Table   uint32 `json:"rel"`
	Version uint64 `json:"version"`
	Digest  string `json:"digest"`
}

// StoreBaselines replaces the stored baselines.
func StoreBaselines(ctx context.Context, db pg.Querier, baselines []Baseline) error {
	_, err := db.Exec(ctx, `SELECT satchel_private.store_baselines($1)`, baselines)
	return err
}

// BaselineOf returns a projection's digest, or "" if it has none for that revision.
func BaselineOf(ctx context.Context, db pg.Querier, id uint32, revision uint64) (digest string, err error) {
	err = db.QueryRow(ctx, `SELECT coalesce(min(digest), '') FROM satchel_sealed.baseline WHERE rel = $1 AND version = $2`, id, revision).Scan(&digest)
	return digest, err
}

// Entries returns the entries of some published tables with their baselines, in the order of their OIDs.
func Entries(ctx context.Context, db pg.Querier, tables []uint32) ([]catalog.Entry, error) {
	rows, _ := db.Query(ctx, `
		SELECT p.entry || jsonb_build_object('baseline', b.digest)
		FROM satchel_private.published p
		LEFT JOIN satchel_sealed.baseline b ON b.rel = p.rel::oid AND b.version = (p.entry ->> 'version')::bigint
		WHERE p.rel::oid IN (SELECT unnest($1::oid[])) ORDER BY p.rel`, tables)
	return pgx.CollectRows(rows, pgx.RowTo[catalog.Entry])
}

// Retire ends the database's time as an origin, once it publishes no table. A
// slot that nobody reads would keep WAL for ever.
func Retire(ctx context.Context, conn *pgx.Conn) error {
	if err := DropSlot(ctx, conn); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, `
		UPDATE satchel_private.database SET system = NULL, oid = NULL, membership = NULL WHERE oid IS NOT NULL;
		SET LOCAL client_min_messages = error;
		DROP PUBLICATION IF EXISTS satchel`)
	return err
}

// NextEpoch returns a number that is above every epoch that the database has had, and not above its next.
func NextEpoch(ctx context.Context, db pg.Querier) (epoch uint64, err error) {
	err = db.QueryRow(ctx, `SELECT coalesce(epoch, 0) + 1 FROM satchel_private.database`).Scan(&epoch)
	return epoch, err
}

// SlotBytes returns how much WAL the database's slot keeps.
func SlotBytes(ctx context.Context, db pg.Querier) (n int64, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint FROM pg_replication_slots WHERE slot_name = `+SlotName).Scan(&n)
	return n, err
}

// IsSlotInUseBy reports whether the server process with that ID is decoding from the database's slot.
func IsSlotInUseBy(ctx context.Context, db pg.Querier, pid uint32) (isInUse bool, _ error) {
	err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = `+SlotName+` AND active_pid = $1::bigint)`, int64(pid)).Scan(&isInUse)
	return isInUse, err
}
