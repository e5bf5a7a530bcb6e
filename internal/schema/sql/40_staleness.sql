-- How old the copies in this database may be.

-- A time in the future means that the clock was set back, and proves nothing.
CREATE OR REPLACE FUNCTION satchel_private.age(fresh_at timestamptz) RETURNS interval
LANGUAGE sql AS $$
    SELECT CASE WHEN fresh_at <= pg_catalog.clock_timestamp() THEN pg_catalog.clock_timestamp() - fresh_at ELSE interval '36500 days' END
$$;

CREATE OR REPLACE FUNCTION satchel.staleness(regclass) RETURNS interval
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(CASE
        WHEN r.live THEN satchel_private.age(s.fresh_at)
        WHEN t.rel IS NULL OR NOT satchel_private.is_primary(t.rel) AND (r.rel IS NOT NULL OR t.leaf) THEN satchel_private.age(NULL)
        ELSE interval '0' END)
    FROM (SELECT relid, isleaf OR level = 0 AND count(*) OVER () = 1 FROM pg_partition_tree($1)
          UNION ALL SELECT $1, true WHERE NOT EXISTS (SELECT FROM pg_partition_tree($1))) AS t(rel, leaf)
    LEFT JOIN satchel_private.replica r ON r.rel = t.rel
    LEFT JOIN satchel_private.stream s ON s.origin = r.origin
$$;

-- The node writes every second, so an old row means that it is down.
CREATE OR REPLACE VIEW satchel.streams AS
SELECT origin,
       CASE WHEN clock_timestamp() - seen_at > interval '5 s' THEN 'offline' ELSE state END AS state,
       latency,
       clock_timestamp() - committed_at AS commit_age,
       satchel_private.age(fresh_at) AS staleness
FROM satchel_private.stream;

GRANT SELECT ON satchel.streams TO PUBLIC;
