-- A Domain for each that the tables of $1 use, and for each that has a name in $2.
WITH used AS (
    SELECT under.type, max(under.depth) AS depth, min(direct.rel) AS rel
    FROM (SELECT atttypid, min(attrelid) FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 GROUP BY 1) AS direct(type, rel),
         satchel_private.types_under(ARRAY[direct.type]) AS under
    GROUP BY 1
), named AS (
    SELECT t.oid AS type
    FROM jsonb_to_recordset($2) AS wanted(schema name, name name)
    JOIN pg_namespace n ON n.nspname = wanted.schema
    JOIN pg_type t ON t.typnamespace = n.oid AND t.typname = wanted.name
)
SELECT jsonb_build_object(
    'schema', n.nspname, 'name', t.typname, 'base', format_type(t.typbasetype, t.typtypmod),
    'not_null', t.typnotnull, 'default', pg_get_expr(t.typdefaultbin, 0),
    'table', (SELECT jsonb_build_object('schema', nspname, 'name', relname)
              FROM pg_class c JOIN pg_namespace cn ON cn.oid = c.relnamespace WHERE c.oid = used.rel),
    'needs', jsonb_build_object('address', jsonb_build_object('catalog', 'pg_type', 'oid', t.oid::bigint)),
    'checks', (
        SELECT jsonb_agg(jsonb_build_object(
            'kind', 'check', 'name', k.conname, 'definition', satchel_private.describe_check(k) ->> 'definition',
            'needs', jsonb_build_object('address', jsonb_build_object('catalog', 'pg_constraint', 'oid', k.oid::bigint))
        ) ORDER BY k.conname)
        FROM pg_constraint k WHERE k.contypid = t.oid AND k.contype = 'c'))
FROM used FULL JOIN named USING (type)
JOIN pg_type t ON t.oid = type AND t.typtype = 'd'
JOIN pg_namespace n ON n.oid = t.typnamespace
ORDER BY used.depth DESC, n.nspname, t.typname
