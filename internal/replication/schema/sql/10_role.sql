-- Which role the rules give a table. Package placement says the same in Go.

-- The table's name, then the names of the partitioned tables above it.
CREATE OR REPLACE FUNCTION satchel_private.path(rel oid) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT n.nspname || '.' || c.relname
        FROM (SELECT rel, 0 UNION ALL
              SELECT a, depth FROM pg_partition_ancestors(rel) WITH ORDINALITY AS p(a, depth) WHERE a <> rel
             ) AS p(a, depth)
        JOIN pg_class c ON c.oid = p.a
        JOIN pg_namespace n ON n.oid = c.relnamespace
        ORDER BY depth);
END $$;

-- Whether wildcards pass over the table: it belongs to an extension, has left a guest's stream, or is a
-- migration tool's record of what ran in this one database. Install fills in those names.
CREATE OR REPLACE FUNCTION satchel_private.is_shy(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = rel AND deptype = 'e')
        OR EXISTS (SELECT FROM pg_class WHERE oid = rel
                   AND (lower(relname) = ANY ('{HISTORY_TABLES}'::text[]) OR relnamespace = to_regnamespace('satchel_left')));
END $$;

-- The tables that rules can apply to.
CREATE OR REPLACE VIEW satchel_private.user_table AS
SELECT c.oid AS rel, c.relpersistence = 'p' AS logged
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('satchel', 'satchel_private', 'pg_catalog', 'information_schema');

-- True for a primary, false for a replica, NULL for a unique table.
CREATE OR REPLACE FUNCTION satchel_private.is_primary(target oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    path text[];
BEGIN
    IF EXISTS (SELECT FROM satchel_private.replica WHERE rel = target) THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM satchel_private.user_table WHERE rel = target AND logged) THEN
        RETURN NULL;
    END IF;
    path := satchel_private.path(target);
    RETURN (
        SELECT r.is_primary
        FROM satchel_private.rule r, unnest(path) WITH ORDINALITY AS p(name, depth)
        WHERE (p.name = ANY (r.names) OR p.name LIKE ANY (r.wildcards) AND NOT satchel_private.is_shy(target))
          AND NOT EXISTS (SELECT FROM unnest(path) AS q(name) WHERE q.name LIKE ANY (r.excluded))
          AND (r.narrowed_to IS NULL OR EXISTS (SELECT FROM unnest(path) AS q(name) WHERE q.name LIKE ANY (r.narrowed_to)))
        ORDER BY CASE WHEN p.name = ANY (r.names) THEN p.depth END NULLS LAST, r.is_primary DESC
        LIMIT 1);
END $$;
