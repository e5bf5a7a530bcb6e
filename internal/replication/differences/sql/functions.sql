-- A Function for each that has a signature in $1 or a name in $2. Going by name is for the new
-- primary, where reading a signature fails if one of its types is missing.
SELECT jsonb_build_object(
    'schema', n.nspname, 'name', f.proname, 'signature', f.oid::regprocedure::text,
    'definition', rtrim(pg_get_functiondef(f.oid), E'\n'), 'body', f.prosrc,
    'owner', (SELECT rolname FROM pg_roles WHERE oid = f.proowner AND NOT rolsuper),
    'restricted', NOT has_function_privilege('public', f.oid, 'EXECUTE'),
    'callers', (
        SELECT jsonb_agg(DISTINCT r.rolname) FROM aclexplode(f.proacl) AS acl JOIN pg_roles r ON r.oid = acl.grantee
        WHERE NOT r.rolsuper AND r.oid <> f.proowner),
    'needs', jsonb_build_object('address', jsonb_build_object('catalog', 'pg_proc', 'oid', f.oid::bigint)))
FROM pg_proc f JOIN pg_namespace n ON n.oid = f.pronamespace
WHERE f.prokind <> 'a' AND f.oid IN (
    SELECT signature::regprocedure::oid FROM unnest($1::text[]) AS signature
    UNION
    SELECT named.oid
    FROM jsonb_to_recordset($2) AS wanted(schema name, name name)
    JOIN pg_namespace wn ON wn.nspname = wanted.schema
    JOIN pg_proc named ON named.pronamespace = wn.oid AND named.proname = wanted.name)
ORDER BY f.oid
