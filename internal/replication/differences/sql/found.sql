-- What the new primary has: the relations in the schemas of $1, and those of the Grants in $2 that hold.
SELECT jsonb_build_object(
    'version', current_setting('server_version_num')::int,
    'schemas', (SELECT jsonb_agg(nspname) FROM pg_namespace),
    'extensions', (SELECT jsonb_agg(extname) FROM pg_extension),
    'relations', (
        SELECT jsonb_agg(jsonb_build_object('schema', n.nspname, 'name', c.relname))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = ANY ($1::text[])),
    'grants', (
        SELECT jsonb_agg(g.item)
        FROM jsonb_array_elements($2) AS g(item),
             LATERAL (
                 -- A role that has yet to be created will have what PUBLIC has.
                 SELECT coalesce((SELECT rolname FROM pg_roles WHERE rolname = (g.item ->> 'role')::name), 'public'),
                        (SELECT oid FROM pg_namespace WHERE nspname = (g.item #>> '{object,schema}')::name),
                        g.item ->> 'privilege'
                 OFFSET 0) AS asked(role, schema, privilege)
        LEFT JOIN LATERAL (
            SELECT oid, relkind, relowner FROM pg_class
            WHERE relname = (g.item #>> '{object,name}')::name AND relnamespace = asked.schema OFFSET 0) c ON true
        WHERE CASE
            WHEN g.item ->> 'on' = 'SCHEMA' THEN has_schema_privilege(asked.role, asked.schema, 'USAGE')
            WHEN g.item ->> 'on' = 'SEQUENCE' THEN CASE c.relkind WHEN 'S' THEN has_sequence_privilege(asked.role, c.oid, 'USAGE, UPDATE') END
            WHEN asked.privilege = 'BYPASS' THEN (
                SELECT rolbypassrls OR pg_has_role(oid, c.relowner, 'USAGE') FROM pg_roles WHERE rolname = asked.role)
            WHEN g.item ? 'column' THEN (
                SELECT has_column_privilege(asked.role, c.oid, attnum, asked.privilege)
                FROM pg_attribute WHERE attrelid = c.oid AND attname = (g.item ->> 'column')::name)
            ELSE has_table_privilege(asked.role, c.oid, asked.privilege) END))
