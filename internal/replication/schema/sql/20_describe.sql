-- Table descriptions, in the JSON form that package catalog reads.

-- The functions that a stored expression calls. pg_depend leaves out the built-in ones.
CREATE OR REPLACE FUNCTION satchel_private.functions_in(tree text) RETURNS SETOF oid
LANGUAGE sql IMMUTABLE ROWS 2 AS $$
    SELECT m[1]::oid FROM regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') AS m
$$;

-- Whether a function's result rests on its arguments alone. Those named here only cast an
-- argument to text, and PostgreSQL itself looks through them when it accepts a generated column.
CREATE OR REPLACE FUNCTION satchel_private.is_immutable(f pg_proc) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT f.provolatile = 'i' OR f.oid < 16384 AND f.proname IN ('textanycat', 'anytextcat', 'quote_literal', 'quote_nullable')
$$;

-- Whether an expression may give another result at another time or in another session.
CREATE OR REPLACE FUNCTION satchel_private.is_mutable(tree text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN strpos(tree, '{SQLVALUEFUNCTION ') > 0 OR EXISTS (
        SELECT FROM satchel_private.functions_in(tree) AS used(oid) JOIN pg_proc f USING (oid) WHERE NOT satchel_private.is_immutable(f));
END $$;

-- Whether a function of PostgreSQL or an extension can do no harm with the
-- node's rights, whatever its arguments.
CREATE OR REPLACE FUNCTION satchel_private.is_harmless(f pg_proc) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT satchel_private.is_immutable(f) OR f.oid < 16384 AND f.proname IN (
        'now', 'clock_timestamp', 'statement_timestamp', 'transaction_timestamp', 'gen_random_uuid',
        'uuidv4', 'uuidv7', 'random', 'date', 'timestamp', 'timestamptz', 'timestamptz_pl_interval')
$$;

-- Whether an expression may be carried to a replica: it calls only harmless
-- functions that come with PostgreSQL or an extension.
CREATE OR REPLACE FUNCTION satchel_private.is_plain(tree text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF tree IS NULL THEN
        RETURN true;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM satchel_private.functions_in(tree) AS used(oid) JOIN pg_proc f USING (oid)
        WHERE NOT satchel_private.is_harmless(f) OR f.oid >= 16384 AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = f.oid AND deptype = 'e'));
END $$;

-- The types outside PostgreSQL's own that the given ones are built from, themselves
-- included. A type's depth is greater than that of any type which uses it.
CREATE OR REPLACE FUNCTION satchel_private.types_under(roots oid[]) RETURNS TABLE (type oid, depth int)
LANGUAGE plpgsql STABLE ROWS 2 AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE used(oid, depth) AS (
        SELECT r, 0 FROM unnest(roots) AS r WHERE r >= 16384
        UNION
        SELECT part.oid, used.depth + 1
        FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t, LATERAL (
            VALUES (t.typelem), (t.typbasetype)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
            UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid) AS part(oid)
        WHERE part.oid >= 16384)
    SELECT used.oid, max(used.depth) FROM used GROUP BY 1;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.collation_name(id oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN id NOT IN (0, 100) THEN id::regcollation::text END
$$;

CREATE OR REPLACE FUNCTION satchel_private.describe_columns(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'num', a.attnum, 'name', a.attname,
            'type', format_type(a.atttypid, a.atttypmod), 'type_oid', a.atttypid::bigint, 'type_mod', a.atttypmod,
            'collation', satchel_private.collation_name(a.attcollation),
            -- From 18 on, NOT NULL may be NOT VALID, with NULLs in older rows.
            'not_null', CASE WHEN a.attnotnull THEN NOT EXISTS (
                SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'n' AND NOT convalidated AND conkey[1] = a.attnum) END,
            'identity', nullif(a.attidentity::text, ''), 'generated', nullif(a.attgenerated::text, ''),
            -- Only a generated column can refer to others. Given a table, pg_get_expr compares all its columns' names with each other.
            'default', pg_get_expr(d.adbin, CASE a.attgenerated WHEN '' THEN 0 ELSE rel END),
            'expression_oid', CASE WHEN a.attgenerated <> '' THEN d.oid::bigint END,
            'has_code', CASE WHEN d.adbin IS NOT NULL THEN NOT satchel_private.is_plain(d.adbin::text) END,
            'operators', satchel_private.hidden_operators(d.adbin::text),
            'reliances', CASE WHEN a.attgenerated <> '' THEN satchel_private.reliances(d.adbin::text, pg_get_expr(d.adbin, rel)) END,
            'sequence', CASE WHEN pg_get_expr(d.adbin, CASE a.attgenerated WHEN '' THEN 0 ELSE rel END) LIKE 'nextval(%' THEN (
                SELECT s.relname FROM pg_depend o JOIN pg_class s ON s.oid = o.objid AND s.relkind = 'S'
                WHERE o.refclassid = 'pg_class'::regclass AND o.refobjid = rel AND o.refobjsubid = a.attnum
                  AND o.classid = 'pg_class'::regclass AND o.deptype = 'a' LIMIT 1) END,
            'missing', CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END
        ) ORDER BY a.attnum)
        FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = rel AND d.adnum = a.attnum
        WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped);
END $$;

-- Whether a check starts with the condition that lets the stream's rows pass; see catalog.Check.
-- It reads the stored form, as printing a check waits for its table. The numbers spell "session_repl".
CREATE OR REPLACE FUNCTION satchel_private.is_waived(tree text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT tree ~ '^\{BOOLEXPR :boolop or :args \(\{OPEXPR [^}]*:funcid 2077 [^}]* 115 101 115 115 105 111 110 95 114 101 112 108 '
$$;

CREATE OR REPLACE FUNCTION satchel_private.describe_check(k pg_constraint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_object(
        'oid', k.oid::bigint, 'name', k.conname,
        'definition', regexp_replace(regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', ''),
            $pattern$^CHECK \(\(\(current_setting\('session_replication_role'::text\) = 'replica'::text\) OR (.*)\)\)( NO INHERIT)?\Z$pattern$, 'CHECK (\1)\2'),
        'operators', satchel_private.hidden_operators(k.conbin::text),
        'carried', k.convalidated AND satchel_private.is_plain(k.conbin::text),
        'mutable', nullif(satchel_private.is_mutable(k.conbin::text), false),
        'waived', nullif(satchel_private.is_waived(k.conbin::text), false));
END $$;

-- The CHECK constraints of a table, or of a domain. The casts keep the planner from the index
-- on contypid, in which 0 stands for the constraints of all tables.
CREATE OR REPLACE FUNCTION satchel_private.describe_checks(rel oid, domain oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(satchel_private.describe_check(k) ORDER BY conname)
        FROM pg_constraint k WHERE conrelid = rel AND contype = 'c'
          AND contypid::bigint = domain::bigint);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.describe_indexes(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    replaced oid := satchel_private.replaced_index(rel);
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'oid', c.oid::bigint, 'name', c.relname, 'unique', i.indisunique,
            'constraint', k.oid IS NOT NULL, 'is_key', i.indisprimary OR i.indisreplident OR c.oid IS NOT DISTINCT FROM replaced,
            'inherited', c.relispartition,
            'definition', coalesce(pg_get_constraintdef(k.oid), substr(pg_get_indexdef(c.oid), 1 + length(
                format('CREATE %sINDEX %I ON %s%s ', CASE WHEN i.indisunique THEN 'UNIQUE ' END,
                       c.relname, CASE c.relkind WHEN 'I' THEN 'ONLY ' END, rel::regclass)))),
            'operators', satchel_private.hidden_operators(nullif(concat(i.indexprs, i.indpred), '')),
            'carried', satchel_private.is_plain(i.indexprs::text) AND satchel_private.is_plain(i.indpred::text)
        ) ORDER BY c.relname)
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
        LEFT JOIN pg_constraint k ON k.conrelid = rel AND k.conindid = c.oid AND k.contype IN ('p', 'u', 'x')
        WHERE i.indrelid = rel AND i.indisvalid);
END $$;

-- The roles that hold a privilege; the empty name stands for PUBLIC.
CREATE OR REPLACE FUNCTION satchel_private.grantees(acl aclitem[], privilege text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(DISTINCT CASE grantee WHEN 0 THEN '' ELSE pg_get_userbyid(grantee) END)
        FROM aclexplode(acl) WHERE privilege_type = privilege);
END $$;

-- The table by itself: what both ends of a stream need to know of it.
CREATE OR REPLACE FUNCTION satchel_private.outline(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE
-- A copy asks this several times of each table, and planning would take most of the time.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', rel::bigint, 'schema', n.nspname, 'name', c.relname,
            'partition_by', CASE c.relkind WHEN 'p' THEN pg_get_partkeydef(rel) END,
            'partition_code', (SELECT NOT satchel_private.is_plain(partexprs::text) FROM pg_partitioned_table WHERE partrelid = rel),
            'partition_operators', (SELECT satchel_private.hidden_operators(partexprs::text) FROM pg_partitioned_table WHERE partrelid = rel),
            'bound', pg_get_expr(c.relpartbound, rel),
            'inherits', (SELECT jsonb_agg(inhparent::bigint ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = rel),
            -- Differs once the table has left a parent and come back, perhaps altered in between.
            'joined', (SELECT string_agg(xmin::text, ' ' ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = rel),
            'row_security', c.relrowsecurity,
            'readers', satchel_private.grantees(coalesce(c.relacl, acldefault('r', c.relowner)), 'SELECT'),
            'schema_users', satchel_private.grantees(coalesce(n.nspacl, acldefault('n', n.nspowner)), 'USAGE'),
            'columns', satchel_private.describe_columns(rel),
            'indexes', satchel_private.describe_indexes(rel),
            'checks', satchel_private.describe_checks(rel, 0),
            'foreign_keys', (
                SELECT jsonb_agg(jsonb_build_object(
                    'name', conname, 'columns', conkey, 'parent', confrelid::bigint, 'parent_columns', confkey,
                    'valid', convalidated, 'match_full', confmatchtype = 'f', 'inherited', conparentid <> 0) ORDER BY conname)
                FROM pg_constraint WHERE conrelid = rel AND contype = 'f'))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.describe_type(type oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', t.oid::bigint, 'schema', n.nspname, 'name', t.typname, 'kind', t.typtype::text,
            'labels', (SELECT jsonb_agg(jsonb_build_object('oid', oid::bigint, 'name', enumlabel) ORDER BY enumsortorder)
                       FROM pg_enum WHERE enumtypid = t.oid),
            'base', CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) WHEN 'r' THEN format_type(r.rngsubtype, NULL) END,
            'collation', satchel_private.collation_name(coalesce(r.rngcollation, t.typcollation)),
            'multirange', r.rngmultitypid::regtype::text,
            'operator_class', (SELECT format('%s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass WHERE oid = r.rngsubopc AND NOT opcdefault),
            'not_null', t.typnotnull,
            'checks', satchel_private.describe_checks(0, t.oid),
            'columns', satchel_private.describe_columns(t.typrelid),
            'relation', t.typrelid::bigint)
        FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace LEFT JOIN pg_range r ON r.rngtypid = t.oid
        WHERE t.oid = type);
END $$;

-- The objects, other than relations, that the table's columns and carried expressions name.
-- One is essential if more than an index, a check or a default needs it.
DROP FUNCTION IF EXISTS satchel_private.needs(oid);
CREATE FUNCTION satchel_private.needs(rel oid) RETURNS TABLE (class oid, object oid, essential boolean)
LANGUAGE plpgsql STABLE ROWS 2 AS $$
BEGIN
    RETURN QUERY
    WITH part(catalog, oid, is_essential) AS (
        SELECT 'pg_class'::regclass, indexrelid, false FROM pg_index
        WHERE indrelid = rel AND satchel_private.is_plain(indexprs::text) AND satchel_private.is_plain(indpred::text)
        UNION ALL SELECT 'pg_constraint'::regclass, oid, false FROM pg_constraint WHERE conrelid = rel AND satchel_private.is_plain(conbin::text)
        UNION ALL SELECT 'pg_attrdef'::regclass, oid, (
                      -- From 18 on, the log has the values of a stored column.
                      SELECT attgenerated = 'v' OR attgenerated = 's' AND current_setting('server_version_num')::int < 180000
                      FROM pg_attribute WHERE attrelid = rel AND attnum = adnum)
                  FROM pg_attrdef WHERE adrelid = rel AND satchel_private.is_plain(adbin::text)
        UNION ALL SELECT 'pg_class'::regclass, rel, true)
    SELECT d.refclassid, d.refobjid, bool_or(is_essential) FROM part, LATERAL (
        SELECT * FROM pg_depend WHERE classid = part.catalog AND objid = part.oid AND deptype = 'n' OFFSET 0) d
    WHERE d.refclassid NOT IN ('pg_class'::regclass, 'pg_namespace'::regclass) GROUP BY 1, 2;
END $$;

-- The types that a replica may have to create for the table, each after those that it is built
-- from, and the extensions and collations that it should have. A view's row type counts as a composite type.
CREATE OR REPLACE FUNCTION satchel_private.describe_needs(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH named AS (SELECT * FROM satchel_private.needs(rel)),
        needed AS (
            SELECT *, (SELECT refobjid FROM pg_depend WHERE classid = class AND objid = object AND deptype = 'e') AS extension
            FROM (SELECT class, object, 0 AS depth, essential FROM named WHERE class <> 'pg_type'::regclass
                  UNION ALL
                  SELECT 'pg_type'::regclass, type, max(depth), bool_or(essential)
                  FROM named, satchel_private.types_under(ARRAY[object]) WHERE class = 'pg_type'::regclass GROUP BY type) n)
        SELECT jsonb_build_object(
            'types', (
                SELECT jsonb_agg(satchel_private.describe_type(object) ORDER BY depth DESC, object) FROM needed
                WHERE class = 'pg_type'::regclass AND extension IS NULL AND (
                    SELECT typtype IN ('e', 'd', 'r') OR (SELECT relkind IN ('c', 'v', 'm') FROM pg_class WHERE oid = typrelid) FROM pg_type WHERE oid = object)),
            'extensions', (
                SELECT jsonb_agg(jsonb_build_object(
                    'name', e.extname, 'schema', e.extnamespace::regnamespace::text, 'optional', optional, 'types', types) ORDER BY e.extname)
                FROM (SELECT extension, nullif(NOT bool_or(essential), false) AS optional,
                             jsonb_agg(object::regtype::text ORDER BY object) FILTER (WHERE class = 'pg_type'::regclass) AS types
                      FROM needed GROUP BY 1) n JOIN pg_extension e ON e.oid = extension),
            'collations', (
                SELECT jsonb_agg(jsonb_build_object('name', c.oid::regcollation::text, 'options', satchel_private.collation_options(c.oid)) ORDER BY c.oid)
                FROM pg_collation c WHERE c.oid = ANY (ARRAY(
                    SELECT object FROM needed WHERE class = 'pg_collation'::regclass AND essential
                    UNION
                    SELECT refobjid FROM needed JOIN pg_type t ON class = 'pg_type'::regclass AND t.oid = object AND extension IS NULL, LATERAL (
                        SELECT refclassid, refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid
                        UNION ALL SELECT refclassid, refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = t.typrelid) d
                    WHERE refclassid = 'pg_collation'::regclass)))));
END $$;

-- All that a replica needs to create the table and to follow it. The settings
-- fix the text of constants, whichever session's DDL leads here.
CREATE OR REPLACE FUNCTION satchel_private.describe(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO,YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C'
SET standard_conforming_strings = on SET quote_all_identifiers = off
AS $$
BEGIN
    RETURN (
        SELECT jsonb_strip_nulls(satchel_private.outline(rel) || satchel_private.describe_needs(rel) || jsonb_build_object(
            'path', satchel_private.path(rel), 'shy', satchel_private.is_shy(rel),
            'key', satchel_private.key_of(rel, c.relreplident), 'full', c.relreplident = 'f',
            'sends_generated', current_setting('server_version_num')::int >= 180000,
            'echoes', CASE WHEN c.relispartition THEN (
                SELECT jsonb_agg(jsonb_build_object('column', name, 'origin', origin, 'version', version) ORDER BY name)
                FROM satchel_private.merged WHERE root = pg_partition_root(rel)) END,
            'parents', (SELECT jsonb_agg(satchel_private.outline(a) ORDER BY depth)
                        FROM pg_partition_ancestors(rel) WITH ORDINALITY AS p(a, depth) WHERE a <> rel)))
        FROM pg_class c WHERE c.oid = rel);
END $$;
