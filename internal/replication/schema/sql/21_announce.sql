-- Describes the tables that a statement has changed, in its own transaction if that is harmless.
--
-- An entry is locked until its transaction ends, and PostgreSQL lets many statements on one table run side
-- by side. So a statement that waited for an entry could deadlock where PostgreSQL alone does not. It
-- therefore queues for no lock. It tries again for a moment, and then leaves the tables to the audit.

-- The naps between tries, in seconds. They outlast the node's own transactions, and most statements' commits.
CREATE OR REPLACE FUNCTION satchel_private.naps() RETURNS float8[]
LANGUAGE sql IMMUTABLE AS $$ SELECT '{0, 0.002, 0.004, 0.008, 0.016}'::float8[] || array_fill(0.025::float8, '{9}') $$;

-- An old snapshot can show two versions of a catalog row: the one before another transaction's change, and this
-- transaction's own. So outside try_describing, an event trigger's lookups of one row need LIMIT 1.
CREATE OR REPLACE FUNCTION satchel_private.has_old_snapshot() RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable') $$;

-- A snapshot older than a table shows the catalog without it, and so could not describe it.
CREATE OR REPLACE FUNCTION satchel_private.is_any_hidden(relations oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(relations) AS id
        WHERE pg_relation_filenode(id) IS NOT NULL AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = id));
END $$;

-- Keeps PostgreSQL from refusing updates of a published table that has just lost its key. It returns what
-- mend_identity does. Where that cannot help, or an old snapshot hides the key, the table leaves the publication.
CREATE OR REPLACE FUNCTION satchel_private.keep_writable(target regclass) RETURNS "char"
LANGUAGE plpgsql AS $$
BEGIN
    BEGIN
        IF NOT satchel_private.has_old_snapshot() THEN
            RETURN satchel_private.mend_identity_at_once(target);
        ELSIF pg_get_replica_identity_index(target) IS NOT NULL THEN
            RETURN NULL;
        END IF;
    EXCEPTION
        WHEN lock_not_available OR deadlock_detected OR wrong_object_type THEN
            RETURN NULL; -- a statement that takes a table's key has that table locked
        WHEN feature_not_supported THEN
            NULL;
    END;
    PERFORM satchel_private.lock_publication(true);
    EXECUTE format('ALTER PUBLICATION satchel DROP TABLE ONLY %s', target);
    RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR internal_error THEN
    RETURN NULL; -- it is not published, or has been dropped
END $$;

CREATE OR REPLACE FUNCTION satchel_private.mend_identity_at_once(target regclass) RETURNS "char"
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
    RETURN CASE WHEN satchel_private.membership(target) IS NOT NULL THEN satchel_private.mend_identity(target, NULL) END;
END $$;

-- Leaves tables to the audit, or to a later statement.
CREATE OR REPLACE FUNCTION satchel_private.postpone(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    INSERT INTO satchel_private.postponed SELECT id, satchel_private.keep_writable(id) FROM (SELECT DISTINCT unnest(tables)) AS t(id);
    PERFORM satchel_private.end_nested();
END $$;

-- Whether another transaction has a lock that keeps these tables from being described.
CREATE OR REPLACE FUNCTION satchel_private.is_unreadable(tables oid[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT relation FROM pg_locks
        WHERE granted AND mode = 'AccessExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database() LIMIT 1)
        INTERSECT (SELECT unnest(tables) UNION SELECT pg_partition_ancestors(id)::oid FROM unnest(tables) AS id));
END $$;

-- Returns 'described', 'busy' or 'failed'. The time-out is for the locks that PostgreSQL's
-- functions take and release as they print a definition.
CREATE OR REPLACE FUNCTION satchel_private.try_describing(tables oid[]) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
    PERFORM FROM satchel_private.published WHERE rel = ANY (tables::regclass[]) FOR UPDATE NOWAIT;
    PERFORM satchel_private.write_entries(tables, false);
    RETURN 'described';
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN
        RETURN 'busy';
    WHEN serialization_failure OR cardinality_violation THEN
        RETURN 'failed'; -- an entry or a catalog row is newer than the snapshot
    WHEN OTHERS THEN
        RAISE WARNING 'Satchel cannot replicate this change yet: %', SQLERRM USING HINT = 'See "satchel status".';
        RETURN 'failed';
END $$;

-- The relations are those that the event names. No failure here may fail the application's statement.
CREATE OR REPLACE FUNCTION satchel_private.announce(tables oid[], relations oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    nap float8;
    outcome text;
BEGIN
    IF satchel_private.has_old_snapshot() AND satchel_private.is_any_hidden(relations) THEN
        PERFORM satchel_private.postpone(tables || relations);
        RETURN;
    ELSIF tables = '{}' THEN
        RETURN;
    END IF;
    FOREACH nap IN ARRAY satchel_private.naps() LOOP
        PERFORM pg_sleep(nap);
        CONTINUE WHEN nap > 0 AND satchel_private.is_unreadable(tables);
        outcome := satchel_private.try_describing(tables);
        EXIT WHEN outcome <> 'busy';
    END LOOP;
    IF outcome <> 'described' THEN
        PERFORM satchel_private.postpone(tables);
    END IF;
END $$;

-- Says that a table is about to get rows which the log lacks.
CREATE OR REPLACE FUNCTION satchel_private.announce_rewrite(target oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF satchel_private.membership(target) IS NULL THEN
        RETURN;
    END IF;
    PERFORM FROM satchel_private.published WHERE rel = target::regclass FOR UPDATE NOWAIT;
    UPDATE satchel_private.published
    SET entry = entry || jsonb_build_object('version', satchel_private.next_version(), 'contents', 'unlogged')
    WHERE rel = target::regclass;
EXCEPTION WHEN lock_not_available OR serialization_failure THEN
    INSERT INTO satchel_private.postponed VALUES (target);
END $$;

-- Gives transactions that have begun to use these types or schemas a moment to end, so that their tables
-- can be seen. The audit finds the tables of those that take longer.
CREATE OR REPLACE FUNCTION satchel_private.await_users(objects oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    nap float8;
BEGIN
    FOREACH nap IN ARRAY satchel_private.naps() LOOP
        PERFORM pg_sleep(nap);
        BEGIN
            PERFORM satchel_private.lock_objects(objects, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            CONTINUE;
        END;
    END LOOP;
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
    command bigint;
BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
        PERFORM satchel_private.announce_rewrite(pg_event_trigger_table_rewrite_oid());
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        SELECT array_agg(objid) || array_agg(hashtext(object_name)::oid) FILTER (WHERE object_type = 'index'),
               array_agg(objid) FILTER (WHERE object_type = 'table') INTO objects, dropped
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary AND schema_name IS DISTINCT FROM 'pg_temp';
    ELSE
        SELECT array_agg(coalesce(objid, 0)), array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass) INTO objects, relations
        FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    END IF;
    IF TG_TAG IN ('ALTER FUNCTION', 'ALTER ROUTINE') THEN
        PERFORM satchel_private.protect_runners(objects);
    END IF;
    IF objects IS NULL OR satchel_private.is_nested() THEN
        RETURN;
    END IF;

    IF TG_TAG IN ('ALTER PUBLICATION', 'DROP PUBLICATION') THEN
        PERFORM satchel_private.protect_publication(objects);
    ELSIF TG_TAG = 'ALTER TABLE' THEN
        PERFORM satchel_private.require_logged(relations);
    END IF;
    INSERT INTO satchel_private.ddl VALUES (1) RETURNING cmin::text::bigint INTO command;
    -- The applier keeps the list of replica tables true by itself. Anyone else's DDL may make one of them wrong.
    IF current_setting('session_replication_role') = 'replica' AND current_setting('application_name') = 'satchel apply' THEN
        DELETE FROM satchel_private.replica WHERE rel = ANY (dropped);
    ELSIF dropped IS NOT NULL THEN
        PERFORM satchel_private.lose(dropped);
    ELSIF TG_EVENT = 'ddl_command_end' AND (EXISTS (SELECT FROM satchel_private.rule WHERE NOT is_primary) OR EXISTS (SELECT FROM satchel_private.replica)) THEN
        named := CASE TG_TAG WHEN 'ALTER SCHEMA' THEN ARRAY(SELECT oid FROM pg_class WHERE relnamespace = ANY (objects)) ELSE relations END;
        PERFORM satchel_private.release_displaced(named);
        PERFORM satchel_private.halt_detached(relations);
        PERFORM satchel_private.halt_narrowed(relations);
        PERFORM satchel_private.note_named_replicas(named);
        -- A retired table that is renamed, moved or otherwise altered here is one that the DBA means to keep.
        IF EXISTS (SELECT FROM satchel_private.retired) THEN
            DELETE FROM satchel_private.retired WHERE rel = ANY (ARRAY(SELECT satchel_private.table_of(id)::regclass FROM unnest(objects) AS id));
        END IF;
    END IF;
    DELETE FROM satchel_private.merged
    WHERE root = ANY (objects::regclass[]) AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = root AND attname = name);
    DELETE FROM satchel_private.enforced WHERE rel = ANY (dropped);
    DELETE FROM satchel_private.retired WHERE rel = ANY (dropped);
    DELETE FROM satchel_private.left_out WHERE rel = ANY (dropped);
    IF TG_EVENT = 'ddl_command_end' AND TG_TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA') THEN
        PERFORM satchel_private.align_clones();
    END IF;
    IF NOT satchel_private.is_origin() THEN
        DELETE FROM satchel_private.published WHERE rel = ANY (dropped);
    ELSIF TG_TAG IN ('GRANT', 'REVOKE') THEN
        PERFORM satchel_private.announce(satchel_private.tables_regranted(command), NULL);
    ELSIF TG_TAG <> 'COMMENT' THEN
        IF TG_TAG IN ('ALTER TYPE', 'ALTER DOMAIN', 'ALTER SCHEMA') THEN
            PERFORM satchel_private.await_users(objects || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (relations)));
        END IF;
        IF dropped IS NOT NULL THEN
            PERFORM satchel_private.announce_gone(dropped);
            INSERT INTO satchel_private.unpublished SELECT rel, '{"fate": "dropped"}' FROM satchel_private.published WHERE rel = ANY (dropped)
            ON CONFLICT (rel) DO UPDATE SET entry = excluded.entry;
        END IF;
        -- No description shows what a projection's functions do, so the log says where they may have changed.
        IF TG_TAG ~ 'FUNCTION|ROUTINE|OPERATOR|CAST|EXTENSION' AND EXISTS (SELECT FROM satchel_private.rule WHERE is_projection AND is_primary) THEN
            PERFORM pg_logical_emit_message(true, 'satchel.functions', '');
        END IF;
        -- Another publication may rule out the identity that a projection has given its table.
        IF TG_TAG LIKE '% PUBLICATION' THEN
            PERFORM satchel_private.announce(satchel_private.tables_with_wrong_identity(), NULL);
        END IF;
        PERFORM satchel_private.announce(satchel_private.tables_touching(objects), relations);
        IF TG_TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION') THEN
            PERFORM satchel_private.require_updatable();
        END IF;
    END IF;
END $$;
