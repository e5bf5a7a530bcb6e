-- The Needs of each address in $1, in order.
SELECT (
    WITH needed(class, oid) AS (
        SELECT refclassid, refobjid FROM pg_depend
        WHERE classid = a.catalog::regclass AND objid = a.oid AND deptype IN ('n', 'a')
        UNION
        -- PostgreSQL does not record what a body in quotes calls, so this goes by the names before parentheses.
        SELECT 'pg_proc'::regclass, called.oid
        FROM pg_proc caller,
             regexp_matches(caller.prosrc, '(?:("(?:[^"]|"")+"|\w+)\.)?("(?:[^"]|"")+"|\w+)\s*\(', 'g') AS call,
             LATERAL (
                 SELECT array_agg(CASE WHEN part LIKE '"%' THEN replace(substr(part, 2, length(part) - 2), '""', '"') ELSE lower(part) END ORDER BY place)
                 FROM unnest(call) WITH ORDINALITY AS p(part, place)) AS plain(parts),
             pg_proc called JOIN pg_namespace n ON n.oid = called.pronamespace
        WHERE a.catalog = 'pg_proc' AND caller.oid = a.oid AND called.proname = plain.parts[2]::name
          AND coalesce(n.nspname = plain.parts[1], n.oid = caller.pronamespace OR n.nspname = 'public')
    ), placed AS (
        SELECT needed.*, (SELECT refobjid FROM pg_depend WHERE classid = needed.class AND objid = needed.oid AND deptype = 'e') AS extension
        FROM needed WHERE needed.oid >= 16384
    ), relations AS (
        SELECT c.relkind, jsonb_build_object('schema', n.nspname, 'name', c.relname) AS name
        FROM placed JOIN pg_class c ON c.oid = placed.oid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE placed.class = 'pg_class'::regclass
    )
    SELECT jsonb_build_object(
        'functions', (
            SELECT jsonb_agg(f.oid::regprocedure::text ORDER BY f.oid)
            FROM placed JOIN pg_proc f ON f.oid = placed.oid
            WHERE placed.class = 'pg_proc'::regclass AND placed.extension IS NULL AND f.prokind <> 'a'
              AND f.pronamespace::regnamespace::text NOT IN ('satchel', 'satchel_private', 'satchel_sealed')),
        'sequences', (SELECT jsonb_agg(name ORDER BY name) FROM relations WHERE relkind = 'S'),
        'tables', (SELECT jsonb_agg(name ORDER BY name) FROM relations WHERE relkind IN ('r', 'p', 'v', 'm', 'f')),
        'extensions', (
            SELECT jsonb_agg(DISTINCT jsonb_build_object('name', e.extname, 'schema', n.nspname))
            FROM placed JOIN pg_extension e ON e.oid = placed.extension JOIN pg_namespace n ON n.oid = e.extnamespace),
        'roles', (
            SELECT jsonb_agg(pg_get_userbyid(id)) FROM pg_policy p, unnest(p.polroles) AS id
            WHERE a.catalog = 'pg_policy' AND p.oid = a.oid AND id <> 0)))
FROM ROWS FROM (jsonb_to_recordset($1) AS (catalog text, oid oid)) WITH ORDINALITY AS a(catalog, oid, place)
ORDER BY a.place
