-- What the applier must know of a table here before it writes to it.

CREATE OR REPLACE FUNCTION satchel_private.schema_changes() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(sum(n), 0) FROM satchel_private.ddl);
END $$;

-- Changes whenever a projection's SQL may have come to mean something else.
CREATE OR REPLACE FUNCTION satchel_private.projection_stamp() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN satchel_private.schema_changes() + coalesce((
        SELECT hashtext(setconfig::text) FROM pg_db_role_setting
        WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())), 0);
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

-- Takes the lock that a schema change would, ahead of its turn. It passes over anything that is not a table.
CREATE OR REPLACE FUNCTION satchel_private.lock_exclusively(rel oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', rel::regclass);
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
                SELECT (SELECT amopopr FROM pg_amop
                        WHERE amopfamily = c.opcfamily AND amoplefttype = c.opcintype AND amoprighttype = c.opcintype
                          AND amopstrategy = 3 AND c.opcmethod = 403) -- btree, whose third strategy is equality
                FROM pg_opclass c WHERE c.oid = i.indclass[k] OFFSET 0) AS o(amopopr) ON true) AS columns
        WHERE usable);
END $$;

-- The type that an operator's argument must be cast to, or NULL if it takes any of a kind. Left to
-- choose by name, PostgreSQL may find another operator: text's for a text and a char(n), say.
CREATE OR REPLACE FUNCTION satchel_private.operand_type(type oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format_type(oid, -1) FROM pg_type WHERE oid = type AND typtype <> 'p'
$$;

-- An operator with all that it takes to call just that one, under the given collation if any.
CREATE OR REPLACE FUNCTION satchel_private.inspect_operator(operator oid, under oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'name', satchel_private.operator_name(oid), 'left', satchel_private.operand_type(oprleft), 'right', satchel_private.operand_type(oprright),
        'collation', nullif(under, 0)::regcollation::text)
    FROM pg_operator WHERE oid = operator
$$;

CREATE OR REPLACE FUNCTION satchel_private.inspect_columns(target oid, columns int2[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'name', a.attname, 'type', satchel_private.base_type(a.atttypid),
        'declared', format_type(a.atttypid, a.atttypmod), 'collation', satchel_private.collation_name(a.attcollation)) ORDER BY k.place)
    FROM unnest(columns) WITH ORDINALITY AS k(num, place) JOIN pg_attribute a ON a.attrelid = target AND a.attnum = k.num
$$;

-- One end of a foreign key.
DROP FUNCTION IF EXISTS satchel_private.inspect_end(oid, int2[], oid[], text);
CREATE OR REPLACE FUNCTION satchel_private.inspect_end(target oid, columns int2[], source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    leaves oid[] := ARRAY(SELECT relid FROM pg_partition_tree(target) WHERE isleaf UNION SELECT oid FROM pg_class WHERE oid = target AND relkind = 'r');
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', target::bigint, 'name', n.nspname || '.' || c.relname, 'sql', target::regclass::text, 'partitioned', c.relkind = 'p',
            'columns', satchel_private.inspect_columns(target, columns),
            'stored', (SELECT jsonb_agg(attname ORDER BY attnum) FROM pg_attribute
                       WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
            'replicas', (SELECT jsonb_agg(rel::oid::bigint) FROM satchel_private.replica WHERE rel = ANY (leaves::regclass[])),
            'local', satchel_private.local_columns(target),
            'writable', EXISTS (SELECT FROM unnest(leaves) AS leaf WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = leaf)),
            'from_origin', NOT EXISTS (SELECT FROM unnest(leaves) AS leaf
                                       WHERE NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = leaf AND origin = source)),
            'origins', (SELECT jsonb_agg(DISTINCT origin) FROM satchel_private.replica WHERE rel = ANY (leaves::regclass[])))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = target);
END $$;

-- How a foreign key compares each pair of columns, as PostgreSQL's own triggers do. A search for
-- parents goes by the parent's collation. One for children goes by the child's, unless the
-- parent's is nondeterministic. Naming a collation needlessly would rule out the child's index.
CREATE OR REPLACE FUNCTION satchel_private.inspect_pairs(k pg_constraint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'parent_to_parent', satchel_private.inspect_operator(pp, 0),
            'parent_to_child', satchel_private.inspect_operator(pf, 0),
            'children_of_parent', satchel_private.inspect_operator(pf, CASE WHEN NOT pc.collisdeterministic AND pc.oid <> cc.oid THEN pc.oid END),
            'child_to_child', satchel_private.inspect_operator(ff, CASE WHEN NOT (pc.collisdeterministic AND cc.collisdeterministic) THEN pc.oid END)
        ) ORDER BY place)
        FROM unnest(k.confkey, k.conkey, k.conppeqop, k.conpfeqop, k.conffeqop) WITH ORDINALITY AS pair(parent, child, pp, pf, ff, place)
        JOIN pg_attribute p ON p.attrelid = k.confrelid AND p.attnum = parent LEFT JOIN pg_collation pc ON pc.oid = p.attcollation
        JOIN pg_attribute c ON c.attrelid = k.conrelid AND c.attnum = child LEFT JOIN pg_collation cc ON cc.oid = c.attcollation);
END $$;

-- A foreign key, or NULL if it is not enforced. Columns that came with 18 are read through JSON.
CREATE OR REPLACE FUNCTION satchel_private.inspect_reference(k pg_constraint, source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', k.oid::bigint, 'name', k.conname, 'valid', k.convalidated,
            'on_delete', k.confdeltype::text, 'on_update', k.confupdtype::text, 'match_full', k.confmatchtype = 'f',
            'delete_sets', (SELECT jsonb_agg(attname) FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.confdelsetcols)),
            'periods', (SELECT format_type(r.rngmultitypid, -1) FROM pg_attribute a, pg_range r
                        WHERE newer ->> 'conperiod' = 'true' AND a.attrelid = k.confrelid AND a.attnum = k.confkey[cardinality(k.confkey)]
                          AND satchel_private.base_type(a.atttypid)::regtype IN (r.rngtypid, r.rngmultitypid)),
            'pairs', satchel_private.inspect_pairs(k),
            'child', child || jsonb_build_object('other_types', jsonb_path_query_array(parent, '$.columns[*].type')),
            'parent', parent || jsonb_build_object('other_types', jsonb_path_query_array(child, '$.columns[*].type')))
        FROM to_jsonb(k) AS newer,
             satchel_private.inspect_end(k.conrelid, k.conkey, source) AS child, satchel_private.inspect_end(k.confrelid, k.confkey, source) AS parent
        WHERE (newer ->> 'conenforced') IS DISTINCT FROM 'false');
END $$;

-- The foreign keys that were declared with one of the tables at either end.
CREATE OR REPLACE FUNCTION satchel_private.inspect_declared_keys(family oid[], source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(reference || jsonb_build_object('is_child', k.conrelid = ANY (family), 'is_parent', k.confrelid = ANY (family)) ORDER BY k.oid)
        FROM pg_constraint k, satchel_private.inspect_reference(k, source) AS reference
        WHERE k.oid = ANY (ARRAY(
                  SELECT objid FROM (SELECT * FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (family) OFFSET 0) AS dependent
                  WHERE classid = 'pg_constraint'::regclass))
          AND k.contype = 'f' AND k.conparentid = 0 AND reference IS NOT NULL);
END $$;

-- The foreign keys at either end of the table. For a partition, they are those of the tables above it too.
CREATE OR REPLACE FUNCTION satchel_private.inspect_references(rel oid, source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN satchel_private.inspect_declared_keys(rel || ARRAY(SELECT pg_partition_ancestors(rel)::oid), source);
END $$;

-- What a partitioned table means for each partition below it. That takes time in proportion
-- to their number, so the applier asks once for all of them.
CREATE OR REPLACE FUNCTION satchel_private.inspect_ancestor(ancestor oid, source text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object(
        'shared', EXISTS (
            SELECT FROM unnest(satchel_private.family(ARRAY[ancestor])) AS member
            WHERE (SELECT relkind FROM pg_class WHERE oid = member) <> 'p'
              AND (SELECT origin FROM satchel_private.replica WHERE rel = member::regclass) IS DISTINCT FROM source),
        'references', satchel_private.inspect_declared_keys(ARRAY[ancestor], source));
END $$;

-- A unique or exclusion constraint, as the terms on all of which two rows must agree to collide.
CREATE OR REPLACE FUNCTION satchel_private.inspect_exclusion(k pg_constraint) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'oid', k.oid::bigint, 'name', k.conname, 'definition', pg_get_constraintdef(k.oid), 'unique', k.contype <> 'x',
            'nulls_equal', i.indnullsnotdistinct, 'predicate', pg_get_expr(i.indpred, i.indrelid),
            'table', satchel_private.inspect_end(k.conrelid, ARRAY(
                SELECT attnum FROM pg_attribute
                WHERE attrelid = k.conrelid AND attnum > 0 AND (attnum = ANY (k.conkey) OR attnum IN (
                    SELECT m[1]::int2 FROM regexp_matches(concat(i.indexprs, i.indpred), ':varattno (\d+)', 'g') AS m))
                ORDER BY array_position(k.conkey, attnum), attnum), ''),
            'terms', (
                SELECT jsonb_agg(jsonb_build_object(
                    'expression', pg_get_indexdef(i.indexrelid, n + 1, false),
                    'operator', satchel_private.inspect_operator(coalesce(k.conexclop[n + 1], (
                        SELECT amopopr FROM pg_opclass c JOIN pg_amop o ON o.amopfamily = c.opcfamily
                        WHERE c.oid = i.indclass[n] AND o.amopstrategy = 3 -- btree's equality
                          AND o.amoplefttype = c.opcintype AND o.amoprighttype = c.opcintype)), i.indcollation[n])) ORDER BY n)
                FROM generate_series(0, i.indnkeyatts - 1) AS n))
        FROM pg_index i WHERE i.indexrelid = k.conindid);
END $$;

-- All but what a partition has from its ancestors. Left to itself, the planner reads whole catalogs for each table.
CREATE OR REPLACE FUNCTION satchel_private.inspect(rel oid, source text) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    has_rules boolean := EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_enabled IN ('R', 'A'));
    fires boolean := has_rules OR EXISTS (SELECT FROM pg_trigger t WHERE tgrelid = rel AND satchel_private.is_replica_trigger(t));
    runner text := satchel_private.runner(rel);
    trusted boolean := runner IS NULL;
BEGIN
    IF EXISTS (SELECT FROM satchel_private.enforced) THEN
        PERFORM satchel_private.unenforce_keys(rel);
    END IF;
    IF fires AND trusted THEN
        PERFORM satchel_private.require_trusted_actions(rel);
    END IF;
    -- COPY would pass rules by, and is not used through a runner.
    IF has_rules AND trusted THEN
        runner := satchel_private.owner_runner(rel, true);
    END IF;
    RETURN (
        SELECT jsonb_build_object(
            'table', jsonb_build_object('schema', n.nspname, 'name', c.relname, 'columns', satchel_private.describe_columns(rel)),
            'runner', runner, 'trusted', trusted,
            'casts', (SELECT jsonb_object_agg(attname, format_type(atttypid, -1)) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped),
            'root', coalesce(pg_partition_root(rel)::oid, rel)::bigint,
            'ancestors', (SELECT jsonb_agg(relid::oid::bigint) FROM pg_partition_ancestors(rel) WHERE relid <> rel),
            'has_triggers', fires OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgisinternal AND tgenabled = 'A'),
            'indexes', (SELECT jsonb_agg(jsonb_build_object(
                            'name', i.indexrelid::regclass::text, 'columns', satchel_private.index_columns(i), 'width', i.indnkeyatts,
                            'partial', i.indpred IS NOT NULL OR NOT i.indisvalid, 'unique', i.indisunique, 'exclusion', i.indisexclusion,
                            'deferrable', NOT i.indimmediate) ORDER BY i.indisunique DESC, i.indexrelid)
                        FROM pg_index i WHERE i.indrelid = rel),
            'exclusions', (SELECT jsonb_agg(satchel_private.inspect_exclusion(k) ORDER BY k.oid) FROM pg_constraint k
                           WHERE k.conrelid = rel AND k.condeferrable AND k.contype IN ('p', 'u', 'x')),
            'references', satchel_private.inspect_declared_keys(ARRAY[rel], source))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel);
END $$;
