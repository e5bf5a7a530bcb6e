-- Finds the tables that a DDL statement may have changed, and has them published again.

-- Whether this transaction may have altered the table. It errs towards yes.
CREATE OR REPLACE FUNCTION satchel_private.is_altered(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (
            SELECT xmin FROM pg_class WHERE oid = rel
            UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = rel AND attnum > 0
            UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid = rel
            UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = rel
            UNION ALL SELECT xmin FROM pg_inherits WHERE inhrelid = rel
            UNION ALL SELECT unnest(ARRAY[xmin, (SELECT xmin FROM pg_class WHERE oid = indexrelid)]) FROM pg_index WHERE indrelid = rel) AS written(xid)
        WHERE age(xid) <= 0);
END $$;

-- The tables, with their partitions and the tables that inherit from them.
CREATE OR REPLACE FUNCTION satchel_private.family(tables oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    children oid[] := tables;
BEGIN
    -- A recursive query would size its hash table by a wild estimate.
    WHILE children <> '{}' LOOP
        children := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (children));
        tables := tables || children;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(tables));
END $$;

CREATE INDEX IF NOT EXISTS published_uses ON satchel_private.published USING gin (uses) WITH (fastupdate = off);

-- The tables whose description may have changed along with the given objects.
-- Events name too little (an enum's new label names no table), so this errs
-- towards too many, and publish compares. Yet attaching one partition, whose
-- event names the parent, must not describe a thousand siblings.
CREATE OR REPLACE FUNCTION satchel_private.tables_touching(objects oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    named oid[];
    others oid[];
    altered oid[];
BEGIN
    SELECT array_agg(DISTINCT rel) FILTER (WHERE rel IS NOT NULL), array_agg(id) FILTER (WHERE rel IS NULL) INTO named, others
    FROM unnest(objects) AS id, LATERAL (SELECT coalesce(
        (SELECT oid FROM pg_class WHERE oid = id AND relkind IN ('r', 'p')),
        (SELECT indrelid FROM pg_index WHERE indexrelid = id),
        (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = id)) OFFSET 0) AS owner(rel);
    altered := ARRAY(
        SELECT rel FROM (
            SELECT unnest(satchel_private.family(named))
            UNION SELECT rel::oid FROM satchel_private.published WHERE uses && named OFFSET 0) AS near(rel)
        WHERE satchel_private.is_altered(rel));
    -- A parent that has its own entry, under the same name, leaves its unaltered partitions
    -- out: locking them would deadlock with a load that has one and wants the parent.
    RETURN named || altered || satchel_private.family(ARRAY(
        SELECT id FROM unnest(altered) AS id WHERE NOT EXISTS (
            SELECT FROM satchel_private.published WHERE rel = id::regclass AND entry #> '{table,path}' = to_jsonb(satchel_private.path(id)))
        UNION SELECT rel::oid FROM satchel_private.published WHERE uses && others
        UNION SELECT oid FROM pg_class -- a schema's new name may bring its tables into the map
              WHERE EXISTS (SELECT FROM pg_namespace WHERE oid = ANY (others)) AND relnamespace = ANY (others) AND relkind IN ('r', 'p')));
END $$;

-- A snapshot older than a table shows the catalog without it, and so could not describe it.
CREATE OR REPLACE FUNCTION satchel_private.require_visible(relations oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    hidden regclass;
BEGIN
    SELECT id INTO hidden FROM unnest(relations) AS id
    WHERE pg_relation_filenode(id) IS NOT NULL AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = id);
    IF FOUND THEN
        RAISE serialization_failure USING
            MESSAGE = format('could not serialize access: %s was created after this transaction began', hidden),
            HINT = 'Run the transaction again, or run it at READ COMMITTED.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    objects oid[];
    relations oid[];
    dropped regclass[];
    named oid[];
BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
        UPDATE satchel_private.published
        SET entry = entry || jsonb_build_object('version', satchel_private.next_version(), 'contents', 'unlogged')
        WHERE rel = pg_event_trigger_table_rewrite_oid();
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        SELECT array_agg(objid) || array_agg(hashtext(object_name)::oid) FILTER (WHERE object_type = 'index'),
               array_agg(objid) FILTER (WHERE object_type = 'table') INTO objects, dropped
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary AND schema_name IS DISTINCT FROM 'pg_temp';
    ELSE
        SELECT array_agg(coalesce(objid, 0)), array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass) INTO objects, relations
        FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    END IF;
    IF objects IS NULL OR EXISTS (SELECT FROM satchel_private.nested) THEN
        RETURN;
    END IF;

    IF TG_TAG IN ('ALTER PUBLICATION', 'DROP PUBLICATION') THEN
        PERFORM satchel_private.protect_publication(objects);
    ELSIF TG_TAG = 'ALTER TABLE' THEN
        PERFORM satchel_private.require_logged(relations);
    END IF;
    INSERT INTO satchel_private.ddl VALUES (1);
    -- The applier keeps the list of replica tables true by itself. Anyone else's DDL may make one of them wrong.
    IF current_setting('session_replication_role') = 'replica' AND current_setting('application_name') = 'satchel apply' THEN
        DELETE FROM satchel_private.replica WHERE rel = ANY (dropped);
    ELSIF dropped IS NOT NULL THEN
        PERFORM satchel_private.lose(dropped);
    ELSIF TG_EVENT = 'ddl_command_end' AND EXISTS (SELECT FROM satchel_private.rule WHERE NOT is_primary) THEN
        named := CASE TG_TAG WHEN 'ALTER SCHEMA' THEN ARRAY(SELECT oid FROM pg_class WHERE relnamespace = ANY (objects)) ELSE relations END;
        PERFORM satchel_private.release_displaced(named);
        PERFORM satchel_private.halt_detached(relations);
        PERFORM satchel_private.halt_narrowed(relations);
        PERFORM satchel_private.note_named_replicas(named);
    END IF;
    DELETE FROM satchel_private.merged
    WHERE root = ANY (objects::regclass[]) AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = root AND attname = name);
    DELETE FROM satchel_private.enforced WHERE rel = ANY (dropped);
    IF TG_EVENT = 'ddl_command_end' AND TG_TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') THEN
        PERFORM satchel_private.align_clones();
    END IF;
    IF NOT satchel_private.is_origin() THEN
        DELETE FROM satchel_private.published WHERE rel = ANY (dropped);
    ELSIF TG_TAG IN ('GRANT', 'REVOKE') THEN -- these name no object
        PERFORM satchel_private.refresh(ARRAY(
            SELECT p.rel::oid FROM satchel_private.published p
            JOIN pg_class c ON c.oid = p.rel JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE p.acl <> concat(c.relacl, n.nspacl)));
    ELSIF TG_TAG <> 'COMMENT' THEN
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            PERFORM satchel_private.require_visible(relations);
        END IF;
        IF TG_TAG IN ('ALTER TYPE', 'ALTER DOMAIN', 'ALTER SCHEMA') THEN
            PERFORM satchel_private.lock_objects(objects || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (relations)), true);
        END IF;
        IF dropped IS NOT NULL THEN
            INSERT INTO satchel_private.unpublished SELECT rel, '{"fate": "dropped"}' FROM satchel_private.published WHERE rel = ANY (dropped)
            ON CONFLICT (rel) DO UPDATE SET entry = excluded.entry;
        END IF;
        PERFORM satchel_private.refresh(satchel_private.tables_touching(objects));
    END IF;
END $$;
