package pg

// Timeline is an SQL expression for the timeline of a server that takes writes. Its last checkpoint's may be an earlier one.
const Timeline = `('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint`
