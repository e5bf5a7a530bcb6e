-- What the applier must know of a table here before it writes to it.

CREATE OR REPLACE FUNCTION satchel_private.schema_changes() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(sum(n), 0) FROM satchel_private.ddl);
END $$;

-- Fails if there has been DDL since the applier inspected the tables that it has just locked.
CREATE OR REPLACE FUNCTION satchel_private.expect_schema(changes bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT coalesce(sum(n), 0) FROM satchel_private.ddl) <> changes THEN
        RAISE serialization_failure USING MESSAGE = 'the schema has changed; Satchel will look again';
    END IF;
END $$;

-- Takes the lock that writing would, which keeps the table's code and constraints as they are.
CREATE OR REPLACE FUNCTION satchel_private.lock_table(rel oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE oid = rel) THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE', rel::regclass);
    END IF;
END $$;

-- Values are compared as the type under their domains, so that comparing runs no checks.
CREATE OR REPLACE FUNCTION satchel_private.base_type(type oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    base oid;
BEGIN
    WHILE type >= 10000 LOOP
        base := (SELECT typbasetype FROM pg_type WHERE oid = type);
        EXIT WHEN base = 0;
        type := base;
    END LOOP;
    RETURN format_type(type, -1);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.operator_name(operator oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = operator
$$;

-- An index's leading columns that a plain comparison can use, each with its equality operator.
CREATE OR REPLACE FUNCTION satchel_private.index_columns(i pg_index) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object('name', name, 'type', type, 'equals', equals) ORDER BY k) FROM (
            SELECT k, a.attname AS name, satchel_private.base_type(a.atttypid) AS type, satchel_private.operator_name(o.amopopr) AS equals,
                   bool_and(o.amopopr IS NOT NULL AND a.attname IS NOT NULL) OVER (ORDER BY k) AS usable
            FROM generate_series(0, i.indnkeyatts - 1) AS k
            LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k] AND a.attcollation = i.indcollation[k]
            LEFT JOIN LATERAL (
                SELECT amopopr FROM pg_opclass c JOIN pg_amop o ON o.amopfamily = c.opcfamily
                WHERE c.oid = i.indclass[k] AND c.opcmethod = 403 -- btree, whose third strategy is equality
                  AND o.amopstrategy = 3 AND o.amoplefttype = c.opcintype AND o.amoprighttype = c.opcintype) o ON true) AS columns
        WHERE usable);
END $$;

-- One end of a foreign key.
CREATE OR REPLACE FUNCTION satchel_private.inspect_end(target oid, columns int2[], operators oid[], source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    leaves oid[] := ARRAY(SELECT relid FROM pg_partition_tree(target) WHERE isleaf UNION SELECT oid FROM pg_class WHERE oid = target AND relkind = 'r');
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', target::bigint, 'name', n.nspname || '.' || c.relname, 'sql', target::regclass::text, 'partitioned', c.relkind = 'p',
            'columns', (SELECT jsonb_agg(jsonb_build_object(
                            'name', a.attname, 'type', satchel_private.base_type(a.atttypid), 'equals', satchel_private.operator_name(k.operator)) ORDER BY k.place)
                        FROM unnest(columns, operators) WITH ORDINALITY AS k(num, operator, place)
                        JOIN pg_attribute a ON a.attrelid = target AND a.attnum = k.num),
            'stored', (SELECT jsonb_agg(attname ORDER BY attnum) FROM pg_attribute
                       WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
            'replicas', (SELECT jsonb_agg(rel::oid::bigint) FROM satchel_private.replica WHERE rel = ANY (leaves::regclass[])),
            'writable', EXISTS (SELECT FROM unnest(leaves) AS leaf WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = leaf)),
            'from_origin', NOT EXISTS (SELECT FROM unnest(leaves) AS leaf
                                       WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = leaf AND origin = source)),
            'origins', (SELECT jsonb_agg(DISTINCT origin) FROM satchel_private.replica WHERE rel = ANY (leaves::regclass[])))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = target);
END $$;

-- The foreign keys at either end of the table. For a partition, they are those of the tables above it too.
CREATE OR REPLACE FUNCTION satchel_private.inspect_references(rel oid, source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    family oid[] := rel || ARRAY(SELECT pg_partition_ancestors(rel)::oid);
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'oid', k.oid::bigint, 'name', k.conname, 'is_child', k.conrelid = ANY (family), 'is_parent', k.confrelid = ANY (family),
            'on_delete', k.confdeltype::text, 'on_update', k.confupdtype::text, 'match_full', k.confmatchtype = 'f',
            'delete_sets', (SELECT jsonb_agg(attname) FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.confdelsetcols)),
            'child', satchel_private.inspect_end(k.conrelid, k.conkey, k.conpfeqop, source),
            'parent', satchel_private.inspect_end(k.confrelid, k.confkey, k.conppeqop, source)) ORDER BY k.oid)
        FROM pg_constraint k
        WHERE k.oid = ANY (ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (family) AND classid = 'pg_constraint'::regclass))
          AND k.contype = 'f' AND k.conparentid = 0 AND (to_jsonb(k) ->> 'conenforced') IS DISTINCT FROM 'false');
END $$;

CREATE OR REPLACE FUNCTION satchel_private.inspect(rel oid, source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'table', jsonb_build_object('schema', n.nspname, 'name', c.relname, 'columns', satchel_private.describe_columns(rel)),
            'runner', satchel_private.runner(rel),
            'casts', (SELECT jsonb_object_agg(attname, format_type(atttypid, -1)) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped),
            'root', coalesce(pg_partition_root(rel)::oid, rel)::bigint,
            'shared', EXISTS (SELECT FROM pg_partition_tree(pg_partition_root(rel)) t WHERE isleaf AND NOT EXISTS (
                                  SELECT FROM satchel_private.replica r WHERE r.rel = t.relid AND r.origin = source)),
            'has_triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgenabled IN ('R', 'A')),
            'indexes', (SELECT jsonb_agg(jsonb_build_object(
                            'name', i.indexrelid::regclass::text, 'columns', satchel_private.index_columns(i), 'width', i.indnkeyatts,
                            'partial', i.indpred IS NOT NULL OR NOT i.indisvalid, 'unique', i.indisunique, 'exclusion', i.indisexclusion,
                            'deferrable', NOT i.indimmediate) ORDER BY i.indisunique DESC, i.indexrelid)
                        FROM pg_index i WHERE i.indrelid = rel),
            'references', satchel_private.inspect_references(rel, source))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel);
END $$;
