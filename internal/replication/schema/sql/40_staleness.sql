-- How old the copies in this database may be. The functions that read tables are STABLE, so that they
-- answer for the snapshot in which the calling query reads its rows.

-- The seconds since the machine started, or NULL on a system that has no such file.
-- A standby's say nothing about those that its primary has stored.
CREATE OR REPLACE FUNCTION satchel_private.uptime() RETURNS float8
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN NOT pg_is_in_recovery() THEN split_part(pg_read_file('/proc/uptime', 0, 64, true), ' ', 1)::float8 END;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END $$;

-- The clock may have been set back since a stream was fresh, and the machine may have
-- restarted; so this takes the longer of both measures. A time in the future proves nothing.
CREATE OR REPLACE FUNCTION satchel_private.age(fresh_at timestamptz, fresh_uptime float8) RETURNS interval
LANGUAGE plpgsql AS $$
DECLARE
    by_clock interval := clock_timestamp() - fresh_at;
BEGIN
    IF by_clock >= interval '0' THEN
        RETURN greatest(by_clock, justify_hours((satchel_private.uptime() - fresh_uptime) * interval '1 s'));
    END IF;
    RETURN interval '36500 days';
END $$;

-- How old the tables may be that a stream feeds. A table that was lost may have been a partition of any.
CREATE OR REPLACE FUNCTION satchel_private.stream_age(origin_name text) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
DECLARE
    fresh record;
BEGIN
    SELECT fresh_at, fresh_uptime INTO fresh FROM satchel_private.stream
    WHERE origin = origin_name AND fresh_in = tableoid AND NOT EXISTS (SELECT FROM satchel_private.lost WHERE origin = origin_name);
    RETURN satchel_private.age(fresh.fresh_at, fresh.fresh_uptime);
END $$;

-- A stream is as stale as the stalest table that is guarded for its origin, and that the map does not pass over.
CREATE OR REPLACE FUNCTION satchel_private.stream_staleness(origin_name text) RETURNS interval
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM satchel_private.replica WHERE origin = origin_name AND NOT live AND held -> 'passed_over' IS NULL) THEN
        RETURN satchel_private.age(NULL, NULL);
    END IF;
    RETURN satchel_private.stream_age(origin_name);
END $$;

-- While a restore is half done, not even a table's role is known. Nor is that of a table which is newer than the snapshot.
CREATE OR REPLACE FUNCTION satchel.staleness(regclass) RETURNS interval
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(CASE
        WHEN NOT satchel_private.is_installed() THEN satchel_private.age(NULL, NULL)
        WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = $1) THEN satchel_private.age(NULL, NULL)
        WHEN r.live THEN satchel_private.stream_age(r.origin)
        WHEN t.rel IS NULL OR NOT satchel_private.is_primary(t.rel) AND (r.rel IS NOT NULL OR t.leaf) THEN satchel_private.age(NULL, NULL)
        ELSE interval '0' END)
    FROM (SELECT relid, isleaf OR level = 0 AND count(*) OVER () = 1 FROM pg_partition_tree($1)
          UNION ALL SELECT $1, true WHERE NOT EXISTS (SELECT FROM pg_partition_tree($1))) AS t(rel, leaf)
    LEFT JOIN satchel_private.replica r ON r.rel = t.rel
$$;

-- The node writes every second, so an old row means that it is down.
CREATE OR REPLACE VIEW satchel.streams AS
SELECT origin,
       CASE WHEN clock_timestamp() - seen_at > interval '5 s' THEN 'offline' ELSE state END AS state,
       latency,
       clock_timestamp() - committed_at AS commit_age,
       satchel_private.stream_staleness(origin) AS staleness
FROM satchel_private.stream;

GRANT SELECT ON satchel.streams TO PUBLIC;
