-- One row for each table that could be placed, partitions included. It reads
-- only catalogs and counters, so it needs no privileges and locks no user table.
WITH candidate AS (
    SELECT c.oid, n.nspname || '.' || c.relname AS name, c.relispartition, c.relkind, c.reltuples
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
      AND NOT EXISTS (SELECT FROM pg_depend d
                      WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
), lineage AS (
    SELECT c.oid, array_agg(n.nspname || '.' || p.relname ORDER BY a.depth DESC) AS path
    FROM candidate c
    CROSS JOIN pg_partition_ancestors(c.oid) WITH ORDINALITY a(oid, depth)
    JOIN pg_class p ON p.oid = a.oid
    JOIN pg_namespace n ON n.oid = p.relnamespace
    WHERE c.relispartition
    GROUP BY c.oid
), parents AS (
    SELECT k.conrelid AS oid, array_agg(p.name) AS names
    FROM pg_constraint k
    JOIN candidate p ON p.oid = k.confrelid
    WHERE k.contype = 'f' AND k.conparentid = 0
    GROUP BY k.conrelid
)
SELECT coalesce(lineage.path, ARRAY[c.name]) AS path,
       -- Building an index counts as a scan, though no application read anything.
       -- After a reset those scans are gone, and every scan is taken for a read.
       indexes.scans > 0 OR pg_stat_get_numscans(c.oid) > CASE WHEN $1 THEN 0 ELSE indexes.n END AS read,
       pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid) AS writes,
       c.relkind = 'r' AND (c.reltuples > 0 OR pg_stat_get_live_tuples(c.oid) > 0) AS filled,
       EXISTS (SELECT FROM pg_subscription_rel s WHERE s.srrelid = c.oid)
       OR EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgname = 'satchel_guard') AS replica,
       (SELECT coalesce(string_agg(quote_ident(a.attname) || ' ' || format_type(a.atttypid, NULL), ',' ORDER BY a.attname), '')
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) AS columns,
       coalesce(parents.names, '{}') AS "references"
FROM candidate c
LEFT JOIN lineage USING (oid)
LEFT JOIN parents USING (oid)
CROSS JOIN LATERAL (SELECT count(*) AS n, coalesce(sum(pg_stat_get_numscans(i.indexrelid)), 0) AS scans
                    FROM pg_index i WHERE i.indrelid = c.oid) indexes
