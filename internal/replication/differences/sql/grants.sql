-- The Grants of each table in $1, in the order of tables.sql.
--
-- A writer is a role that can write the table, and is named in the privileges of the table or of
-- something that a write needs. Mere members are left out, as each site has its own logins.
SELECT (
    WITH columns AS (
        SELECT attnum, attname, attacl, atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ), defaults(class, oid) AS (
        SELECT 'pg_attrdef'::regclass, oid FROM pg_attrdef WHERE adrelid = c.oid
        UNION SELECT 'pg_type'::regclass, atttypid FROM columns WHERE atttypid >= 16384
    ), sequences AS (
        SELECT s.oid, s.relacl, jsonb_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = s.relnamespace), 'name', s.relname) AS name
        FROM defaults,
             LATERAL (SELECT * FROM pg_depend WHERE classid = defaults.class AND objid = defaults.oid OFFSET 0) d,
             LATERAL (SELECT * FROM pg_class WHERE oid = d.refobjid OFFSET 0) s
        WHERE d.refclassid = 'pg_class'::regclass AND s.relkind = 'S'
    ), granted(grantee, privilege, attname) AS (
        SELECT grantee, privilege_type, NULL::name FROM aclexplode(coalesce(c.relacl, acldefault('r', c.relowner)))
        UNION SELECT grantee, privilege_type, attname FROM columns, aclexplode(attacl)
    ), named(grantee) AS (
        SELECT grantee FROM granted
        UNION SELECT grantee FROM aclexplode(n.nspacl)
        UNION SELECT grantee FROM sequences, aclexplode(relacl)
    ), writers AS (
        -- The functions that test a privilege take the name public for PUBLIC.
        SELECT named.grantee, r.name FROM named, LATERAL (
            SELECT 'public'::name WHERE named.grantee = 0
            UNION ALL SELECT rolname FROM pg_roles WHERE oid = named.grantee AND NOT rolsuper AND rolname <> 'satchel_owner') AS r(name)
        WHERE has_any_column_privilege(r.name, c.oid, 'INSERT, UPDATE') OR has_table_privilege(r.name, c.oid, 'DELETE, TRUNCATE')
    )
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'role', coalesce(nullif(w.name, 'public'), ''), 'privilege', g.privilege, 'on', g.kind, 'column', g.attname,
        'object', coalesce(g.object, jsonb_build_object('schema', n.nspname, 'name', c.relname))
    ) ORDER BY w.grantee <> 0, w.name, g.kind, g.attname NULLS FIRST, g.privilege, g.object), '[]')
    FROM writers w, LATERAL (
        SELECT 'TABLE', privilege, attname, NULL::jsonb FROM granted
        WHERE grantee = w.grantee AND privilege IN ('INSERT', 'UPDATE', 'DELETE', 'TRUNCATE')
        UNION
        SELECT 'TABLE', 'SELECT', CASE WHEN NOT has_table_privilege(w.name, c.oid, 'SELECT') THEN attname END, NULL FROM columns
        WHERE has_column_privilege(w.name, c.oid, attnum, 'SELECT')
        UNION
        SELECT 'TABLE', 'BYPASS', NULL, NULL WHERE w.grantee = c.relowner AND c.relrowsecurity AND NOT c.relforcerowsecurity
        UNION
        SELECT 'SCHEMA', 'USAGE', NULL, jsonb_build_object('schema', n.nspname) WHERE has_schema_privilege(w.name, n.oid, 'USAGE')
        UNION
        -- Either privilege allows nextval.
        SELECT 'SEQUENCE', 'USAGE', NULL, s.name FROM sequences s
        WHERE has_sequence_privilege(w.name, s.oid, 'USAGE, UPDATE') AND has_any_column_privilege(w.name, c.oid, 'INSERT, UPDATE')
    ) AS g(kind, privilege, attname, object))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ($1::oid[])
ORDER BY n.nspname, c.relname
