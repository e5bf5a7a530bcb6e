package pg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
)

// ErrTableChanged says that a table changed in a way that a snapshot cannot see past.
var ErrTableChanged = errors.New("a table was altered or truncated while it was being read")

// LockForSnapshot locks a table for reading, in a transaction that has a snapshot. It fails with
// ErrTableChanged unless the table is still as the snapshot saw it, as a rewritten one would look
// empty. It fails so too if the lock is not granted within a timeout other than 0.
func LockForSnapshot(ctx context.Context, tx Querier, table string, oid uint32, timeout time.Duration) error {
	_, err := tx.Exec(ctx, fmt.Sprintf(`SAVEPOINT locked; SET LOCAL lock_timeout = %d; LOCK TABLE ONLY %s IN ACCESS SHARE MODE`,
		timeout.Milliseconds(), table))
	switch Code(err) {
	case pgerrcode.LockNotAvailable, pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName:
		return ErrTableChanged
	}
	if err != nil {
		return err
	}
	var same bool
	// The functions see the present, and the catalog's rows are the snapshot's.
	err = tx.QueryRow(ctx, `
		SELECT (to_regclass($1) = oid AND relfilenode = coalesce(pg_relation_filenode(oid), 0)) IS TRUE AND NOT EXISTS (
			SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
			AND (pg_identify_object_as_address('pg_class'::regclass, c.oid, attnum)).object_names[3] IS DISTINCT FROM attname)
		FROM pg_class c WHERE oid = $2`, table, oid).Scan(&same)
	if err == nil && !same {
		return ErrTableChanged
	}
	return err
}

// UnlockForSnapshot releases the latest lock that LockForSnapshot took.
func UnlockForSnapshot(ctx context.Context, tx Querier) error {
	_, err := tx.Exec(ctx, `ROLLBACK TO locked; RELEASE locked`)
	return err
}
