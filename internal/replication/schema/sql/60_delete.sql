-- satchel.delete, and what the node asks of each database on its behalf.

-- The tables that hold a table's rows, each with the database that writes it.
CREATE OR REPLACE FUNCTION satchel_private.homes(target oid) RETURNS TABLE (name text, home text, shared boolean)
LANGUAGE sql STABLE AS $$
    SELECT (satchel_private.path(leaf))[1], coalesce(r.origin, d.name),
           r.rel IS NOT NULL OR EXISTS (SELECT FROM satchel_private.published p WHERE p.rel = leaf)
    FROM (SELECT relid::oid FROM pg_partition_tree(target) WHERE isleaf UNION SELECT target) AS t(leaf)
    JOIN pg_class c ON c.oid = leaf AND c.relkind = 'r'
    LEFT JOIN satchel_private.replica r ON r.rel = leaf
    CROSS JOIN satchel_private.database d
    ORDER BY 1
$$;

-- A table by the name that the map knows it by, or NULL.
CREATE OR REPLACE FUNCTION satchel_private.table_named(name text) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT (SELECT c.oid FROM satchel_private.user_table t JOIN pg_class c ON c.oid = t.rel JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname || '.' || c.relname = name)
$$;

-- How a column is compared with a value of its own type.
CREATE OR REPLACE FUNCTION satchel_private.key_column(rel oid, name text, OUT type text, OUT equals text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT satchel_private.base_type(atttypid) INTO type FROM pg_attribute
    WHERE attrelid = rel AND attname::text = name AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING MESSAGE = format('%s has no column "%s"; its columns are %s', (satchel_private.path(rel))[1], name,
            (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped));
    END IF;
    equals := coalesce((
        SELECT satchel_private.operator_name(o.amopopr) FROM pg_opclass c JOIN pg_amop o ON o.amopfamily = c.opcfamily
        WHERE c.opcmethod = 403 AND c.opcdefault AND c.opcintype = type::regtype -- btree, whose third strategy is equality
          AND o.amopstrategy = 3 AND o.amoplefttype = c.opcintype AND o.amoprighttype = c.opcintype), 'OPERATOR(pg_catalog.=)');
END $$;

-- The foreign keys that point at a table, or at one that it is a partition of.
CREATE OR REPLACE FUNCTION satchel_private.references_to(rel oid) RETURNS SETOF jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'name', k -> 'name', 'child', k #> '{child,name}', 'on_delete', k -> 'on_delete', 'on_update', k -> 'on_update', 'sets', k -> 'delete_sets',
        'homes', (SELECT jsonb_agg(jsonb_build_object('database', home, 'table', name)) FROM satchel_private.homes((k #>> '{child,oid}')::oid)),
        'referenced', jsonb_path_query_array(k, '$.parent.columns[*].name'),
        'columns', (SELECT jsonb_agg(jsonb_build_object(
                        'name', k #> ARRAY['child', 'columns', place, 'name'], 'type', k #> ARRAY['parent', 'columns', place, 'type'],
                        'child_type', k #> ARRAY['child', 'columns', place, 'type'],
                        'equals', pair #> '{children_of_parent,name}', 'operator', pair -> 'children_of_parent') ORDER BY n)
                    FROM jsonb_array_elements(k -> 'pairs') WITH ORDINALITY AS e(pair, n), concat(n - 1) AS place))
    FROM jsonb_array_elements(satchel_private.inspect_references(rel, '')) AS k
    WHERE (k -> 'is_parent')::boolean
$$;

-- What it takes to save a table's rows: the columns that can be written, the primary key, and the defaults.
CREATE OR REPLACE FUNCTION satchel_private.saved_columns(rel oid, OUT stored text[], OUT key text[], OUT defaults jsonb)
LANGUAGE sql STABLE AS $$
    SELECT array_agg(attname::text ORDER BY attnum) FILTER (WHERE attgenerated = ''),
           array_agg(attname::text ORDER BY attnum) FILTER (WHERE attnum = ANY (k.conkey)),
           jsonb_object_agg(attname, coalesce(pg_get_expr(d.adbin, rel), pg_get_expr(t.typdefaultbin, 0), ''))
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON d.adrelid = rel AND d.adnum = a.attnum
    LEFT JOIN pg_constraint k ON k.conrelid = rel AND k.contype = 'p'
    WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- The expression that gives a column its default, or its generated value. It is NULL if it has a
-- constant that is built from other types, as reading that again could run the checks of any role's domain.
CREATE OR REPLACE FUNCTION satchel_private.default_expression(rel oid, name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(pg_get_expr(d.adbin, rel), pg_get_expr(t.typdefaultbin, 0), 'NULL')
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_attrdef d ON d.adrelid = rel AND d.adnum = a.attnum
    WHERE a.attrelid = rel AND a.attname::text = name AND NOT EXISTS (
        SELECT FROM regexp_matches(coalesce(d.adbin, t.typdefaultbin)::text, ':consttype (\d+)', 'g') AS m JOIN pg_type c ON c.oid = m[1]::oid
        WHERE c.oid >= 16384 AND (c.typtype NOT IN ('b', 'e') OR c.typelem <> 0))
$$;

-- Like runner, for a read that is then rolled back. A superuser's table is lent and
-- not handed over, as that would wait for its writers, the caller of satchel.delete among them.
CREATE OR REPLACE FUNCTION satchel_private.reading_runner(rel regclass, extra_types oid[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT satchel_private.has_code(rel, extra_types) THEN
        RETURN NULL;
    ELSIF NOT (SELECT rolsuper FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner WHERE c.oid = rel) THEN
        RETURN satchel_private.owner_runner(rel);
    END IF;
    PERFORM satchel_private.ensure_role('satchel_owner'), satchel_private.lock_role('satchel_owner');
    EXECUTE format('GRANT SELECT ON %s TO satchel_owner', rel);
    RETURN satchel_private.role_runner(rel, (SELECT r FROM pg_roles r WHERE rolname = 'satchel_owner'));
END $$;

CREATE OR REPLACE FUNCTION satchel_private.give_back(rel oid, owner oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE oid = rel AND relowner <> owner) THEN
        EXECUTE format('ALTER TABLE %s OWNER TO %s', rel::regclass, owner::regrole);
    END IF;
END $$;

-- A value as the node's connections read it.
CREATE OR REPLACE FUNCTION satchel_private.pinned_text(value anyelement) RETURNS text
LANGUAGE plpgsql SET DateStyle = 'ISO,YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET lc_monetary = 'C' SET extra_float_digits = 3 AS $$
BEGIN
    RETURN concat(value);
END $$;

CREATE OR REPLACE FUNCTION satchel_sealed.delete_statement(rel regclass, key jsonb, row_security boolean) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    condition text;
BEGIN
    PERFORM satchel_private.require_user();
    IF NOT EXISTS (SELECT FROM satchel_private.user_table t WHERE t.rel = delete_statement.rel) THEN
        RAISE wrong_object_type USING MESSAGE = format('satchel.delete needs one of the application''s permanent tables, and %s is not', coalesce(rel::text, 'NULL'));
    ELSIF jsonb_typeof(key) IS DISTINCT FROM 'object' OR key = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the key must be a JSON object of columns and their values, such as {"id": 7}';
    ELSIF EXISTS (SELECT FROM jsonb_each_text(key) WHERE value IS NULL) THEN
        RAISE null_value_not_allowed USING MESSAGE = 'a value in the key is null, which equals nothing';
    END IF;
    SELECT string_agg(format('t.%I::%s %s %L::%2$s', k.key, c.type, c.equals, k.value), ' AND ') INTO condition
    FROM jsonb_each_text(key) AS k, satchel_private.key_column(rel, k.key) AS c;
    -- The node sees every row that matches, and must not report on one that the caller cannot see.
    IF row_security AND NOT EXISTS (
        SELECT FROM pg_index i
        WHERE i.indrelid = rel AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indnkeyatts = (
            SELECT count(*) FROM jsonb_array_elements(satchel_private.index_columns(i)) AS c WHERE key ? (c ->> 'name'))) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has row security, so the key must hold a whole primary or unique key', rel);
    END IF;
    RETURN format('DELETE FROM %s%s t WHERE %s', (SELECT 'ONLY ' FROM pg_class WHERE oid = rel AND relkind = 'r'), rel, condition);
END $$;

-- Runs with the caller's rights and search_path. Returns the row count or, unless
-- this is the last try, NULL if a foreign key or a replica's guard here refuses.
CREATE OR REPLACE FUNCTION satchel_sealed.try_delete(statement text, last_try boolean) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    deleted bigint;
BEGIN
    EXECUTE statement;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
EXCEPTION WHEN foreign_key_violation OR restrict_violation OR read_only_sql_transaction THEN
    IF last_try THEN
        RAISE;
    END IF;
    RETURN NULL;
END $$;

-- Passes the outcome of try_delete on, unless the node objects. A caller that
-- deleted nothing is told nothing, as it may have no right to see the row.
CREATE OR REPLACE FUNCTION satchel_sealed.confirm_delete(rel regclass, key jsonb, deleted bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    k record;
    value text;
    terms jsonb := '[]';
BEGIN
    -- A read-only transaction is refused before its rights are looked at.
    IF deleted = 0 OR current_setting('transaction_read_only')::boolean
       OR NOT EXISTS (SELECT FROM satchel_private.homes(rel) h JOIN satchel_private.database d ON d.name = h.home) THEN
        RETURN deleted;
    END IF;
    FOR k IN SELECT e.key, e.value, c.type FROM jsonb_each_text(key) AS e, satchel_private.key_column(rel, e.key) AS c LOOP
        value := k.value;
        -- The caller's settings say what a date means. Reading another role's type could run its code.
        IF k.type::regtype::oid < 10000 THEN
            EXECUTE format('SELECT satchel_private.pinned_text(%L::%s)', value, k.type) INTO value;
        END IF;
        terms := terms || jsonb_build_object('column', k.key, 'value', value);
    END LOOP;
    PERFORM satchel_private.ask('delete', jsonb_build_object(
        'table', (satchel_private.path(rel))[1], 'key', terms, 'deleted', deleted IS NOT NULL), interval '30s');
    RETURN deleted;
END $$;

-- It deletes first, so that PostgreSQL itself checks the caller's rights and the
-- foreign keys here; the node's refusal then undoes that. A body in this form is
-- bound when it is created, which lets it call functions that its caller cannot
-- name, and so cannot feed. The second try is for a replica here that was behind.
CREATE OR REPLACE FUNCTION satchel.delete(rel regclass, key jsonb) RETURNS bigint
LANGUAGE sql RETURN coalesce(
    satchel_sealed.confirm_delete(rel, key, satchel_sealed.try_delete(satchel_sealed.delete_statement(rel, key, row_security_active(rel)), false)),
    satchel_sealed.confirm_delete(rel, key, satchel_sealed.try_delete(satchel_sealed.delete_statement(rel, key, row_security_active(rel)), true)));
COMMENT ON FUNCTION satchel.delete(regclass, jsonb) IS
    'Deletes the rows that have the given column values and returns their count, unless a site references them or cannot be asked.';

-- delete_statement checks for the role satchel_user, whatever the default privileges.
GRANT EXECUTE ON FUNCTION satchel.delete(regclass, jsonb), satchel_sealed.delete_statement(regclass, jsonb, boolean),
    satchel_sealed.try_delete(text, boolean), satchel_sealed.confirm_delete(regclass, jsonb, bigint) TO PUBLIC;

-- Versions 1 and 2 had these where every role can now name them.
DROP FUNCTION IF EXISTS satchel_private.delete_statement, satchel_private.try_delete, satchel_private.confirm_delete;
