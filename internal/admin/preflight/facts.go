package preflight

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// facts is what one connection shows of a database and its server.
type facts struct {
	Version   int
	User      string
	Superuser bool
	Standby   bool
	Dblink    bool
	// Server is the same for two connections only if they reach one running server.
	Server   string
	OID      uint32
	WALLevel string
	MaxSlots int
	// Slots counts them all, whoever owns them.
	Slots      int
	HasSlot    bool
	MaxSenders int
	// Senders counts those that serve anything but Satchel.
	Senders int
	// SlotWALLimitMB is negative if there is no limit.
	SlotWALLimitMB int64
	SlotIdleLimit  string
	Encoding       string
}

// factsQuery needs no special rights, and runs on servers too old to be supported.
const factsQuery = `
WITH ours AS (SELECT pid FROM pg_stat_replication WHERE application_name LIKE 'satchel %')
SELECT current_setting('server_version_num')::int,
       current_user::text,
       current_setting('is_superuser')::bool,
       pg_is_in_recovery(),
       EXISTS (SELECT FROM pg_available_extensions WHERE name = 'dblink'),
       extract(epoch FROM pg_postmaster_start_time()) || ':' || current_setting('port'),
       d.oid,
       current_setting('wal_level'),
       current_setting('max_replication_slots')::int,
       (SELECT count(*) FROM pg_replication_slots),
       EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'satchel_' || d.oid),
       current_setting('max_wal_senders')::int,
       (SELECT count(*) FROM pg_stat_replication WHERE pid NOT IN (SELECT pid FROM ours)),
       coalesce((SELECT setting::bigint FROM pg_settings WHERE name = 'max_slot_wal_keep_size'), -1),
       coalesce(current_setting('idle_replication_slot_timeout', true), '0'),
       current_setting('server_encoding')
  FROM pg_database d
 WHERE datname = current_database()`

func inspect(ctx context.Context, conn *pgx.Conn) (facts, error) {
	rows, _ := conn.Query(ctx, factsQuery) // the rows carry the error
	f, err := pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[facts])
	if err != nil {
		return facts{}, fmt.Errorf("read the server's settings: %w", err)
	}
	return f, nil
}
