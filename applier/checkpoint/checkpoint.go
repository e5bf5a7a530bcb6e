// Package checkpoint owns satchel_private.stream, where a replica database has each stream's
// position and figures. The position is written in the same transaction as the rows, which
// makes delivery exactly-once. Nothing here succeeds while a restore is half done.
package checkpoint

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/applier/dbconn"
	"satchel/applier/progress"
	"satchel/internal/model/change"
	"satchel/internal/model/wire"
	"satchel/internal/platform/pg"
	"satchel/internal/replication/replica"
)

// Load reads a stream's row, and makes it if there is none. Its commit makes that
// position durable, as the origin will take it for an acknowledgement.
func Load(ctx context.Context, db pg.Querier, origin string) (s progress.Stored, err error) {
	s.Asked = time.Now()
	err = db.QueryRow(ctx, `
		INSERT INTO satchel_private.stream (origin) SELECT $1 WHERE satchel_private.is_installed() ON CONFLICT (origin) DO UPDATE SET origin = $1
		RETURNING batch, epoch, lsn, commit_time, coalesce(written_lsn, lsn), inherited_lsn, extract(epoch FROM latency),
		          extract(epoch FROM clock_timestamp() - committed_at), extract(epoch FROM satchel_private.stream_age($1))`, origin,
	).Scan(&s.Commits, &s.At.Epoch, &s.At.LSN, &s.At.Time, &s.WrittenLSN, &s.InheritedLSN, &s.Latency, &s.CommitAge, &s.Staleness)
	s.Written = s.At
	return s, err
}

// KeepOnly removes the rows of the streams from other origins.
func KeepOnly(ctx context.Context, db pg.Querier, origins []string) error {
	_, err := db.Exec(ctx, `
		WITH streams AS (DELETE FROM satchel_private.stream WHERE origin <> ALL (coalesce($1::text[], '{}')))
		DELETE FROM satchel_private.lost WHERE origin <> ALL (coalesce($1::text[], '{}'))`, origins)
	return err
}

// Advance queues the move of a stream to a position, in the transaction that applies the changes up to there.
// That fails with progress.ErrCheckpointMoved unless the database is still at from. Those changes lie within
// writtenLSN, which is 0 if there are none.
func Advance(ctx context.Context, conn *dbconn.Conn, origin string, from progress.Checkpoint, to change.Position, writtenLSN uint64) error {
	requireOneRow := dbconn.Handler{Done: func(count int64, err error) error {
		if err == nil && count != 1 {
			return progress.ErrCheckpointMoved
		}
		return err
	}}
	return conn.QueuePrepared(ctx, requireOneRow, `
		UPDATE satchel_private.stream SET batch = batch + 1, epoch = $3, lsn = $4, commit_time = $5,
			written_lsn = coalesce(nullif($8::bigint, 0), written_lsn), inherited_lsn = CASE WHEN epoch = $3 THEN inherited_lsn ELSE 0 END
		WHERE origin = $1 AND batch = $2 AND epoch = $6 AND lsn >= $7 AND satchel_private.is_installed()`,
		origin, decimal(from.Commits), decimal(to.Epoch), decimal(to.LSN), decimal(to.Time), decimal(from.Written.Epoch), decimal(from.Written.LSN),
		decimal(writtenLSN))
}

// FollowFailover takes a stream and its tables into the origin's new epoch, and reports whether it has. It does
// not if they hold a commit past the switch point, or are of another epoch.
func FollowFailover(ctx context.Context, db *pgxpool.Pool, origin string, f wire.Failover) (followed bool, err error) {
	err = pgx.BeginTxFunc(ctx, db, yieldingLocks, func(tx pgx.Tx) error {
		moved, err := tx.Exec(ctx, `
			UPDATE satchel_private.stream
			SET batch = batch + 1, epoch = $4, inherited_lsn = $5, lsn = least(lsn, $3), commit_time = CASE WHEN lsn <= $3 THEN commit_time ELSE 0 END
			WHERE origin = $1 AND epoch = $2 AND coalesce(written_lsn, lsn) <= $3 AND satchel_private.is_installed()`,
			origin, f.Ended.Epoch, f.Ended.LSN, f.Head.Epoch, f.Head.LSN)
		followed = moved.RowsAffected() == 1
		if err != nil || !followed {
			return err
		}
		return replica.ChangeEpoch(ctx, tx, origin, f.Ended.Epoch, f.Head.Epoch)
	})
	return followed, err
}

// StartAt puts a stream that has no tables at a position, unless it has committed since from.
func StartAt(ctx context.Context, db pg.Querier, origin string, from progress.Checkpoint, at change.Position) error {
	_, err := db.Exec(ctx, `
		UPDATE satchel_private.stream
		SET batch = batch + 1, epoch = $3, lsn = $4, commit_time = $5, written_lsn = $4, inherited_lsn = 0, fresh_at = NULL, fresh_in = NULL
		WHERE origin = $1 AND batch = $2 AND satchel_private.is_installed()`, origin, from.Commits, at.Epoch, at.LSN, at.Time)
	return err
}

func decimal[T int64 | uint64](n T) string { return strconv.FormatInt(int64(n), 10) }

// Visible is what a session that begins now sees of one stream.
type Visible struct {
	progress.Checkpoint
	// Halted names one of the origin's tables that does not receive the stream, if there is any.
	Halted *string
}

// ReadVisible returns the streams by origin.
func ReadVisible(ctx context.Context, db pg.Querier) (map[string]Visible, error) {
	// Without parameters the query is planned once, and not for each lock.
	rows, _ := db.Query(ctx, `
		SELECT origin, batch, epoch, lsn, coalesce(
			(SELECT rel::text FROM satchel_private.replica WHERE origin = s.origin AND NOT live AND held -> 'passed_over' IS NULL
			   AND EXISTS (SELECT FROM pg_class WHERE oid = rel) LIMIT 1),
			(SELECT rel::text FROM satchel_private.replica WHERE NOT live AND stopped ->> 'primary' = s.origin AND NOT stopped ? 'next' LIMIT 1),
			(SELECT name FROM satchel_private.lost WHERE origin = s.origin LIMIT 1))
		FROM satchel_private.stream s WHERE satchel_private.is_installed()`)
	streams := map[string]Visible{}
	var origin string
	var v Visible
	_, err := pgx.ForEachRow(rows, []any{&origin, &v.Commits, &v.At.Epoch, &v.At.LSN, &v.Halted}, func() error {
		streams[origin] = v
		return nil
	})
	return streams, err
}
