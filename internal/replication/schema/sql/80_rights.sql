-- Who may do what with Satchel's own objects.

-- Default privileges, or a GRANT on all that a schema has, may have given roles more than reading. With
-- a write to these tables or a trigger on them, a role could run code with the node's rights.
DO $$
DECLARE
    object text;
    grantee oid;
BEGIN
    FOR object, grantee IN
        SELECT DISTINCT o.name, a.grantee FROM (
            SELECT 'SCHEMA ' || oid::regnamespace, nspowner, nspacl, CASE nspname WHEN 'satchel_private' THEN 'USAGE' END
            FROM pg_namespace WHERE nspname IN ('satchel_private', 'satchel_sealed')
            UNION ALL
            SELECT 'TABLE ' || oid::regclass, relowner, relacl, CASE WHEN relkind <> 'm' THEN 'SELECT' END
            FROM pg_class WHERE relnamespace IN ('satchel_private'::regnamespace, 'satchel_sealed'::regnamespace)
            UNION ALL
            -- Any other function can do only what its caller can.
            SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)), NULL
            FROM pg_proc WHERE pronamespace = 'satchel_private'::regnamespace
              AND (prosecdef OR probin IS NOT NULL OR prorettype = 'trigger'::regtype)
            ) AS o(name, owner, acl, harmless), aclexplode(o.acl) AS a
        WHERE a.grantee <> o.owner AND a.privilege_type IS DISTINCT FROM o.harmless
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
    END LOOP;
END $$;

-- For pg_dump, which locks and reads every table.
GRANT USAGE ON SCHEMA satchel_private TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA satchel_private TO PUBLIC;
GRANT SELECT ON ALL SEQUENCES IN SCHEMA satchel_private TO PUBLIC;

-- The database's default privileges may have taken these away.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA satchel TO PUBLIC;
GRANT EXECUTE ON FUNCTION satchel_private.stream_staleness TO PUBLIC; -- for the view
GRANT EXECUTE ON FUNCTION satchel_private.make_way, satchel_private.find_table, satchel_private.leave_publication_locked,
    satchel_private.in_the_way_of_query, satchel_private.in_the_way_of_call, satchel_private.tables_in_the_way,
    satchel_private.may_need_way, satchel_private.bare_statements, satchel_private.is_nested, satchel_private.last_nesting TO PUBLIC; -- for before_ddl

-- A member of pg_read_all_data can name anything, and so could take SECURITY DEFINER off the runner that it owns.
CREATE OR REPLACE FUNCTION satchel_private.protect_runners(functions oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_proc
        WHERE oid = ANY (functions) AND pronamespace = to_regnamespace('satchel_sealed') AND proname LIKE 'run\_as\_%'
          AND (NOT prosecdef OR proisstrict OR provolatile <> 'v' OR proconfig IS NOT NULL)) THEN
        RAISE insufficient_privilege USING MESSAGE = 'this function is Satchel''s, and keeps its owner''s code from running with the node''s rights';
    END IF;
END $$;
