package tablesync

import (
	"context"
	"fmt"
	"slices"

	"satchel/internal/model/status"
)

// ownLocks is about what a transaction takes for catalogs and Satchel's own tables, half of it early on.
const ownLocks = 128

// requireRoom refuses a round that is sure to take more than the server's limit.
func (l *Loader) requireRoom(r round) error {
	if r.locks.least+ownLocks > l.server.Limit() {
		return l.tooManyLocks(r, r.locks.most)
	}
	return nil
}

// RequireRoomFor fails unless the transaction can also write that many of the kept tables.
func (l *Loader) RequireRoomFor(tables int) error {
	r := l.rounds[0]
	r.locks.add(locksToWrite(tables))
	return l.requireRoom(r)
}

// MayCommitBefore reports whether a transaction that has written that many of the kept tables should commit
// without the copy. It may if the copy leaves alone all tables that are here.
func (l *Loader) MayCommitBefore(tables int) bool {
	return l.onlyAdds && locksToWrite(tables).least > l.server.Share()/2
}

// locksToWrite counts tables with their indexes.
func locksToWrite(tables int) locks { return locks{least: 3 * tables, most: 8 * tables} }

// reserveLocks comes before work that may take some locks. It ends a round that would take more than the
// server's limit. Such a round cannot be divided, and only trying it shows how many locks it really takes.
func (l *Loader) reserveLocks(ctx context.Context, count int) error {
	r := l.rounds[0]
	l.spareLocks -= count
	if r.locks.most <= l.server.Share() || l.spareLocks >= 0 {
		return nil
	}
	conn, err := l.writer.Tx.Conn.Direct(ctx)
	if err != nil {
		return err
	}
	var held int
	err = conn.QueryRow(ctx, `
		SELECT count(*) FROM (
			SELECT DISTINCT locktype, database, relation, classid, objid FROM pg_locks
			WHERE pid IN (SELECT pid FROM pg_stat_get_activity(NULL) WHERE application_name = current_setting('application_name'))) AS held`).Scan(&held)
	if err != nil {
		return err
	}
	l.writer.Tx.Conn.Queue(`SELECT pg_stat_clear_snapshot()`)
	l.spareLocks = l.server.Limit() - held - count - ownLocks/2
	if l.spareLocks < 0 {
		return l.tooManyLocks(r, max(r.locks.most, 2*held))
	}
	return nil
}

func (l *Loader) tooManyLocks(r round, needed int) error {
	remedy := fmt.Sprintf("run ALTER SYSTEM SET max_locks_per_transaction = %d; here and on this server's standbys, and restart them",
		l.server.SettingFor(needed+2*ownLocks))
	if slices.ContainsFunc(r.tables, func(t candidate) bool { return t.effect == changes && len(t.Table.Inherits) == 0 }) {
		remedy += "; or drop those of the tables here whose rows you do not need, as any number can be created anew"
	}
	return &status.Fault{
		Cause: fmt.Sprintf("the copy from %q must change so many tables in one transaction, lest readers see some ahead of others, "+
			"that it would take more than half of this server's lock table", l.writer.Origin),
		Remedy: remedy + "; " + l.retried(),
	}
}
