package home

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"satchel/lock/ledger"
)

// tables is the node's way to what 52_home.sql keeps in a database.
type tables struct{ pool *pgxpool.Pool }

var (
	errSuperseded = errors.New("another node has served its keys since")
	errUnprepared = errors.New("its database is not ready to grant keys yet; see `satchel status`")
)

// inForce is true of the patterns that were written in this run of the server, and in this copy of the database.
const inForce = `incarnation = satchel_private.incarnation() AND first_token <= pg_sequence_last_value('satchel_private.home_token')`

// lockID is the number of a key's advisory lock, as satchel_private.acquire_at_home computes it.
func lockID(key string) int64 {
	sum := sha256.Sum256([]byte(key))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// lastToken also reports whether the patterns of an assignment are in force.
func (t tables) lastToken(ctx context.Context, assignment int64) (token int64, isPrepared bool, err error) {
	err = t.pool.QueryRow(ctx, `
		SELECT coalesce(pg_sequence_last_value('satchel_private.home_token'), 0),
		       EXISTS (SELECT FROM satchel_private.home_pattern WHERE assignment = $1 AND `+inForce+`)`, assignment).Scan(&token, &isPrepared)
	return token, isPrepared, err
}

// beginAssignment stops all granting, and records that earlier assignments are over.
func (t tables) beginAssignment(ctx context.Context, id int64) error {
	var b pgx.Batch
	b.Queue(`DELETE FROM satchel_private.home_pattern`)
	b.Queue(`INSERT INTO satchel_private.home_assignment (id) VALUES ($1) ON CONFLICT (single) DO UPDATE SET id = $1 WHERE home_assignment.id <> $1`, id)
	b.Queue(`SELECT satchel_private.require_installed()`)
	return t.pool.SendBatch(ctx, &b).Close()
}

// writePatterns leaves them shut, with some keys reserved. It returns where it has set the tokens: above a number,
// above the clock, and above what a crash or a failover may have taken from the sequence.
func (t tables) writePatterns(ctx context.Context, a ledger.Assignment, claimed []string, above int64) (token int64, _ error) {
	ids := make([]int64, len(claimed))
	hashes := make([]int64, len(claimed))
	for i, key := range claimed {
		ids[i] = lockID(key)
		hashes[i] = int64(ledger.Hash(key))
	}
	err := pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `INSERT INTO satchel_private.home_assignment (id) VALUES ($1)
			ON CONFLICT (single) DO UPDATE SET id = $1 WHERE home_assignment.id <= $1`, a.ID)
		if err != nil {
			return err
		}
		if tag.RowsAffected() == 0 {
			return errSuperseded
		}
		var b pgx.Batch
		b.Queue(`SELECT setval('satchel_private.home_token', greatest($1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
			pg_sequence_last_value('satchel_private.home_token') + $2))`, above, tokenReserve,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&token) })
		b.Queue(`DELETE FROM satchel_private.home_pattern`)
		b.Queue(`DELETE FROM satchel_private.home_reserved`)
		b.Queue(`INSERT INTO satchel_private.home_reserved
			SELECT id, hash, '-infinity', false, currval('satchel_private.home_token') FROM unnest($1::bigint[], $2::bigint[]) AS k (id, hash)`, ids, hashes)
		for _, part := range a.Keys {
			excepted := [][]byte{}
			for _, except := range part.Except {
				excepted = append(excepted, []byte(except.Like()))
			}
			b.Queue(`INSERT INTO satchel_private.home_pattern (pattern, excepted, assignment, incarnation, first_token)
				VALUES ($1, $2, $3, satchel_private.incarnation(), currval('satchel_private.home_token'))`,
				[]byte(part.Pattern.Like()), excepted, a.ID)
		}
		b.Queue(`SELECT satchel_private.require_installed()`)
		return tx.SendBatch(ctx, &b).Close()
	})
	return token, err
}

// renew extends the lease, and opens or shuts the patterns as it ends reservations. One that was made again since it was read stays.
func (t tables) renew(ctx context.Context, p plan) error {
	var b pgx.Batch
	b.Queue(`UPDATE satchel_private.home_pattern SET is_open = $1 WHERE is_open <> $1 AND `+inForce, p.isOpen)
	draining := []int64{}
	for _, r := range p.draining {
		draining = append(draining, r.Hash)
	}
	b.Queue(`UPDATE satchel_private.home_reserved SET is_draining = NOT is_draining WHERE is_draining <> (is_taken AND hash = ANY ($1))`, draining)
	if len(p.ended) > 0 {
		var ids, hashes, versions []int64
		for _, r := range p.ended {
			ids = append(ids, r.ID)
			hashes = append(hashes, r.Hash)
			versions = append(versions, r.Version)
		}
		b.Queue(`DELETE FROM satchel_private.home_reserved r USING unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS e (id, hash, version)
			WHERE (r.id, r.hash, r.version) = (e.id, e.hash, e.version)`, ids, hashes, versions)
	}
	if err := t.pool.SendBatch(ctx, &b).Close(); err != nil {
		return err
	}
	// A sequence changes before the commit, so this waits until the patterns are right.
	_, err := t.pool.Exec(ctx, `
		SELECT setval('satchel_private.home_lease', until), set_config('synchronous_commit', 'off', true)
		FROM CAST(floor(date_part('epoch', clock_timestamp())) + $1 AS bigint) AS until
		WHERE until IS DISTINCT FROM pg_sequence_last_value('satchel_private.home_lease')`, Lease.Seconds())
	return err
}

// shut sends every later call to the node.
func (t tables) shut(ctx context.Context) error {
	_, err := t.pool.Exec(ctx, `UPDATE satchel_private.home_pattern SET is_open = false WHERE is_open`)
	return err
}

// clear stops all granting. It returns a number above every token that the database has given, or 0 if it has given none.
func (t tables) clear(ctx context.Context) (token int64, err error) {
	err = t.pool.QueryRow(ctx, `
		WITH patterns AS (DELETE FROM satchel_private.home_pattern), reserved AS (DELETE FROM satchel_private.home_reserved)
		SELECT coalesce(pg_sequence_last_value('satchel_private.home_token') + $1, 0)`, tokenReserve).Scan(&token)
	return token, err
}

func (t tables) reservations(ctx context.Context) ([]reservation, error) {
	rows, _ := t.pool.Query(ctx, `SELECT id, hash, version FROM satchel_private.home_reserved`) // the rows carry the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[reservation])
}

// reserve keeps a key from calls that arrived in the last while or arrive later. It returns
// a token once no earlier call holds or awaits the key, and until then 0.
func (t tables) reserve(ctx context.Context, assignment int64, key string, waited time.Duration) (token int64, _ error) {
	err := t.pool.QueryRow(ctx, `
		WITH attempt AS MATERIALIZED (
			SELECT pg_try_advisory_xact_lock($2) AS is_free
			WHERE EXISTS (SELECT FROM satchel_private.home_pattern WHERE assignment = $1 AND `+inForce+`))
		INSERT INTO satchel_private.home_reserved AS r
		SELECT $2, $3, CASE WHEN is_free THEN '-infinity' ELSE clock_timestamp() - $4::interval END, is_free, nextval('satchel_private.home_token') FROM attempt
		ON CONFLICT (id, hash) DO UPDATE SET since = least(r.since, excluded.since), is_taken = r.is_taken OR excluded.is_taken, version = excluded.version
		RETURNING CASE WHEN is_taken THEN version ELSE 0 END`, assignment, lockID(key), int64(ledger.Hash(key)), waited).Scan(&token)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, errUnprepared
	}
	return token, err
}

func (t tables) vacuum(ctx context.Context) error {
	// Giving pages back would wait seconds for a lock that the holders share. Autovacuum does that.
	_, err := t.pool.Exec(ctx, `VACUUM (SKIP_LOCKED, TRUNCATE false) satchel_private.home_call, satchel_private.home_reserved`)
	return err
}
