-- What package ddlsync asks of a replica database.

-- The name, or the first like it, that no relation or type in the schemas has.
CREATE OR REPLACE FUNCTION satchel_private.free_name(wanted text, schemas text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidate text := wanted;
    n int := 1;
BEGIN
    WHILE EXISTS (
        SELECT FROM unnest(schemas) AS s, format('%I.%I', s, candidate) AS name
        WHERE to_regclass(name) IS NOT NULL OR to_regnamespace(quote_ident(s)) IS NOT NULL AND to_regtype(name) IS NOT NULL)
    LOOP
        n := n + 1;
        WHILE octet_length(wanted || '_' || n) > 63 LOOP
            wanted := left(wanted, -1);
        END LOOP;
        candidate := wanted || '_' || n;
    END LOOP;
    RETURN candidate;
END $$;

-- Whether a column or function here has the type, or one that is built from it.
CREATE OR REPLACE FUNCTION satchel_private.is_type_used(root oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE reached(id, is_used) AS (
            SELECT root, false
            UNION
            SELECT CASE WHEN classid = 'pg_type'::regclass THEN objid WHEN relkind = 'c' THEN reltype END,
                   deptype = 'n' AND (relkind <> 'c' OR classid = 'pg_proc'::regclass AND NOT EXISTS (
                       SELECT FROM pg_depend part WHERE part.classid = d.classid AND part.objid = d.objid AND part.deptype = 'i'))
            FROM reached JOIN pg_depend d ON refclassid = 'pg_type'::regclass AND refobjid = id
            LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid)
        SELECT FROM reached WHERE is_used);
END $$;

-- What has a name here, as the word that ALTER takes, and whether it is a leftover: something that an
-- origin which wants the name must have dropped or renamed, and that nothing else here is seen to use.
CREATE OR REPLACE FUNCTION satchel_private.holder_of(schema text, wanted text, source text, OUT kind text, OUT is_leftover boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    namespace oid := (SELECT oid FROM pg_namespace WHERE nspname = schema::name);
    c pg_class := (SELECT x FROM pg_class x WHERE relname = wanted::name AND relnamespace = namespace);
    t pg_type := (SELECT x FROM pg_type x WHERE typname = wanted::name AND typnamespace = namespace);
    users oid[];
BEGIN
    is_leftover := false;
    IF c.relkind = 'S' THEN
        kind := 'SEQUENCE';
        users := ARRAY(
            SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_class'::regclass
            UNION SELECT adrelid FROM pg_depend JOIN pg_attrdef d ON classid = 'pg_attrdef'::regclass AND d.oid = objid
                  WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid);
        is_leftover := pg_sequence_last_value(c.oid) IS NULL AND NOT EXISTS (
            SELECT FROM unnest(users) AS u(id) WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = id::regclass AND origin = source)
                                                 AND NOT EXISTS (SELECT FROM satchel_private.retired WHERE rel = id::regclass AND origin = source));
    ELSIF c.relkind IN ('i', 'I') THEN
        kind := 'INDEX';
        is_leftover := EXISTS (SELECT FROM pg_index JOIN satchel_private.retired ON rel = indrelid::regclass WHERE indexrelid = c.oid AND origin = source);
    ELSIF c.relkind <> 'c' THEN
        kind := 'TABLE';
    ELSIF t.typtype IN ('c', 'd', 'e', 'r', 'm') THEN
        kind := 'TYPE';
        is_leftover := NOT satchel_private.is_type_used(t.oid)
            AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e');
    ELSIF t.oid IS NOT NULL AND t.typelem = 0 THEN -- PostgreSQL moves an array type aside by itself
        kind := 'TYPE';
    END IF;
END $$;

-- Renames a table's NOT NULL constraint or foreign key that has the name which a check or key is about to get.
-- PostgreSQL 18 names NOT NULL constraints itself, and the renaming of a foreign key is not followed.
CREATE OR REPLACE FUNCTION satchel_private.free_constraint_name(rel regclass, wanted name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder oid := (SELECT oid FROM pg_constraint WHERE conrelid = rel AND conname = wanted AND contype IN ('n', 'f') AND coninhcount = 0);
BEGIN
    IF holder IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', rel, wanted, left(wanted, 52) || '_' || holder);
    END IF;
END $$;

-- Statements that drop what would stop the tables, or their column, from being
-- dropped or retyped. Each names one object, those built on others first.
CREATE OR REPLACE FUNCTION satchel_private.obstacles(tables oid[], col name, dropping boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    tables := satchel_private.family(tables);
    RETURN (
        WITH RECURSIVE row_type_users AS (
            SELECT d.* FROM pg_type t JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.oid, t.typarray)
            WHERE col IS NULL AND t.oid = ANY (ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (tables))) AND d.deptype = 'n'
        ), direct AS (
            SELECT classid, objid FROM row_type_users
            UNION
            SELECT classid, objid FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (tables)
              AND (col IS NULL OR refobjsubid = (SELECT attnum FROM pg_attribute WHERE attrelid = refobjid AND attname = col))
            GROUP BY 1, 2 HAVING bool_and(deptype = 'n') OR NOT dropping
        ), hit(class, id, depth) AS (
            SELECT classid, objid, 1 FROM direct
            UNION
            SELECT d.classid, d.objid, depth + 1
            FROM hit JOIN pg_rewrite r ON class = 'pg_rewrite'::regclass AND r.oid = id AND r.rulename = '_RETURN'
            JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = r.ev_class AND d.deptype = 'n' AND d.objid <> id
            WHERE depth < 100)
        SELECT string_agg(sql || ';', ' ' ORDER BY depth DESC, sql) FROM (
            SELECT max(depth) AS depth, CASE
                WHEN r.rulename = '_RETURN' THEN (SELECT format('DROP %s %s', upper(type), identity) FROM pg_identify_object('pg_class'::regclass, r.ev_class, 0))
                -- These drops take a weak lock and then a strong one, between which the stream's next try would deadlock with them.
                WHEN owner.rel = ANY (tables)
                    THEN format('BEGIN; LOCK TABLE ONLY %s; DROP %s %s; COMMIT', owner.rel::regclass, upper(o.type), o.identity)
                WHEN o.type IN ('rule', 'policy', 'trigger', 'function', 'procedure') THEN format('DROP %s %s', upper(o.type), o.identity)
                WHEN dropping AND k.contype = 'f' AND k.conparentid = 0 THEN format('ALTER TABLE %s DROP CONSTRAINT %I', k.conrelid::regclass, k.conname)
                END AS sql
            FROM hit CROSS JOIN pg_identify_object(class, id, 0) AS o
            LEFT JOIN pg_rewrite r ON class = 'pg_rewrite'::regclass AND r.oid = id
            LEFT JOIN pg_constraint k ON class = 'pg_constraint'::regclass AND k.oid = id
            CROSS JOIN LATERAL coalesce(
                r.ev_class,
                (SELECT polrelid FROM pg_policy WHERE class = 'pg_policy'::regclass AND oid = id),
                (SELECT tgrelid FROM pg_trigger WHERE class = 'pg_trigger'::regclass AND oid = id)) AS owner(rel)
            GROUP BY 2
            UNION ALL -- such a column keeps its values as text
            SELECT 0, format('ALTER TABLE %s ALTER %I TYPE text', attrelid::regclass, attname)
            FROM row_type_users JOIN pg_attribute ON classid = 'pg_class'::regclass AND attrelid = objid AND attnum = objsubid
            WHERE attinhcount = 0 AND attrelid <> ALL (tables) AND (SELECT relkind FROM pg_class WHERE oid = attrelid) IN ('r', 'p')) AS drops);
END $$;

-- Gives a superuser's table to the owner of another.
CREATE OR REPLACE FUNCTION satchel_private.pass_to_owner(rel oid, of_table oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    owner oid := (SELECT relowner FROM pg_class WHERE oid = of_table);
BEGIN
    IF (SELECT rolsuper AND relowner <> owner FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = rel) THEN
        EXECUTE format('ALTER TABLE %s OWNER TO %s', rel::regclass, owner::regrole);
    END IF;
END $$;

-- The runner for DDL on a table, whose owner must then own its children too, and be able to name the types.
CREATE OR REPLACE FUNCTION satchel_private.ddl_runner(rel oid, types oid[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    runner text := satchel_private.runner(rel, types);
    schema regnamespace;
BEGIN
    IF runner IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM satchel_private.pass_to_owner(member, rel) FROM unnest(satchel_private.family(ARRAY[rel])) AS member
    WHERE EXISTS (SELECT FROM satchel_private.replica r WHERE r.rel = member);
    FOR schema IN
        SELECT DISTINCT typnamespace FROM pg_type t, pg_class c
        WHERE t.oid = ANY (types) AND c.oid = rel AND relowner = to_regrole('satchel_owner') AND NOT has_schema_privilege(relowner, typnamespace, 'USAGE')
    LOOP
        EXECUTE format('GRANT USAGE ON SCHEMA %s TO satchel_owner', schema);
    END LOOP;
    RETURN runner;
END $$;

-- The columns that were added to a parent here because one origin added them.
-- This site's own partitions then gain them too, and their descriptions name
-- that cause: a site that has since renamed or dropped the column would
-- otherwise take it for a new one, and send it round again.
CREATE TABLE IF NOT EXISTS satchel_private.merged (
    root    regclass,
    name    name,
    origin  text NOT NULL,
    version bigint NOT NULL,
    PRIMARY KEY (root, name)
);

-- Membership of an extension would prove nothing, as a role can replace the members that it owns.
CREATE OR REPLACE FUNCTION satchel_private.require_trusted_operator(operator regoperator) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    o pg_operator := (SELECT x FROM pg_operator x WHERE oid = operator::oid);
    handover text := (
        SELECT string_agg(format('ALTER %s OWNER TO CURRENT_USER;', object), ' ' ORDER BY object)
        FROM (SELECT format('OPERATOR %s', operator), o.oprowner
              UNION ALL SELECT format('FUNCTION %s', oid::regprocedure), proowner FROM pg_proc WHERE oid = o.oprcode::oid) AS parts(object, owner)
        JOIN pg_roles r ON r.oid = owner WHERE NOT r.rolsuper);
BEGIN
    IF handover IS NOT NULL THEN
        -- The node knows this error by its data type.
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('an expression needs the operator %s, which could then run with the node''s rights, '
                             'but it or its function belongs to a role that is no superuser', operator),
            HINT = 'if only this database has the check or index that uses it, drop that until the stream has resumed; '
                   'or, if you trust the operator''s code, have a superuser run ' || handover,
            DATATYPE = 'regoperator';
    END IF;
END $$;

-- Moves operators into pg_catalog, or back to their schemas. In between, an expression that
-- cannot name their schemas finds them; it keeps their OIDs, and no other session sees the move.
-- Putting the schemas on the search path instead would let any role that can create a function
-- there have it chosen over a built-in one, and run with the node's rights. Satchel's own
-- statements may choose a moved operator too, so it and its function must be a superuser's.
CREATE OR REPLACE FUNCTION satchel_private.move_operators(operators jsonb, home boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    operator regoperator;
    destination text;
BEGIN
    -- Two streams would collide in the catalog.
    PERFORM pg_advisory_xact_lock(hashtext('satchel'), hashtext('operators'));
    FOR operator, destination IN
        SELECT to_regoperator(CASE WHEN home THEN 'pg_catalog' ELSE schema END || '.' || name || operands), CASE WHEN home THEN schema ELSE 'pg_catalog' END
        FROM jsonb_to_recordset(operators) AS o(schema text, name text, operands text)
    LOOP
        -- The statement that needs a missing operator will say so. A built-in namesake must stay where it is.
        CONTINUE WHEN operator IS NULL OR operator::oid < 16384;
        IF NOT home THEN
            PERFORM satchel_private.require_trusted_operator(operator);
        END IF;
        EXECUTE format('ALTER OPERATOR %s SET SCHEMA %s', operator, destination);
    END LOOP;
END $$;

-- Describes the primaries in a table's family again, after a statement that was hidden from the event triggers.
CREATE OR REPLACE FUNCTION satchel_private.refresh_family(rel oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    primaries oid[] := ARRAY(
        SELECT p.rel::oid FROM satchel_private.published p WHERE p.rel::oid = ANY (satchel_private.family(ARRAY[refresh_family.rel])));
BEGIN
    IF primaries <> '{}' AND satchel_private.is_origin() THEN
        PERFORM satchel_private.refresh(primaries);
    END IF;
END $$;

-- Statements that give a generated column another expression. Where the server cannot do that
-- in place, they make the column anew, and then its indexes, constraints and grants.
CREATE OR REPLACE FUNCTION satchel_private.regeneration(rel regclass, col name, expression text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute x WHERE attrelid = rel AND attname = col);
    root regclass := coalesce(pg_partition_root(rel), rel);
BEGIN
    IF a.attgenerated = 's' AND current_setting('server_version_num')::int >= 170000 THEN
        RETURN format('ALTER TABLE %s ALTER COLUMN %I SET EXPRESSION AS (%s)', rel, col, expression);
    END IF;
    RETURN (
        WITH namesake AS (SELECT * FROM pg_attribute WHERE attrelid = ANY (satchel_private.family(ARRAY[root::oid])) AND attname = col),
        dependent AS (
            SELECT classid, objid FROM namesake JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum
            WHERE deptype = 'a')
        SELECT concat_ws('; ',
            format('ALTER TABLE %s DROP COLUMN %I, ADD COLUMN %2$I %s%s GENERATED ALWAYS AS (%s) %s%s',
                   root, col, format_type(a.atttypid, a.atttypmod), ' COLLATE ' || satchel_private.collation_name(a.attcollation), expression,
                   CASE a.attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END, CASE WHEN a.attnotnull THEN ' NOT NULL' END),
            string_agg(sql, '; ' ORDER BY sql))
        FROM (
            SELECT regexp_replace(pg_get_indexdef(c.oid), ' ON ONLY ', ' ON ')
            FROM dependent JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid WHERE relkind IN ('i', 'I') AND NOT relispartition
            UNION
            SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid))
            FROM dependent JOIN pg_constraint k ON classid = 'pg_constraint'::regclass AND k.oid = objid WHERE conislocal AND conparentid = 0 AND contype <> 'n'
            UNION
            SELECT format('GRANT %s (%I) ON %s TO %s', privilege_type, col, attrelid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM namesake, aclexplode(attacl)) AS again(sql));
END $$;
