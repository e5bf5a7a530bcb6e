-- The tables of $1 that exist, and the partitioned tables above them.
SELECT c.oid FROM pg_class c
WHERE c.relkind IN ('r', 'p') AND c.oid IN (
    SELECT unnest($1::oid[])
    UNION
    SELECT above.relid::oid FROM unnest($1::oid[]) AS asked(oid), pg_partition_ancestors(asked.oid) AS above(relid))
