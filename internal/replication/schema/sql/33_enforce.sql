-- Makes foreign keys and deferrable constraints hold for what replica triggers and rules write.
--
-- PostgreSQL enforces both through internal triggers, which do not fire in replica mode.
-- Leaving that mode is no way out: it is what makes a replica trigger or rule fire at
-- all. So the internal triggers of each table that such code is seen to write are set to
-- ENABLE ALWAYS. Those of replica tables are not, as the applier checks their keys at
-- commit; there a trigger is kept from changing what the keys depend on.

-- The tables whose internal triggers Satchel has set to ENABLE ALWAYS. Partitions are
-- listed too, as they keep the setting when they are detached.
CREATE TABLE IF NOT EXISTS satchel_private.enforced (rel regclass PRIMARY KEY);

-- Whether a trigger carries out CASCADE, SET NULL or SET DEFAULT.
CREATE OR REPLACE FUNCTION satchel_private.is_action(t pg_trigger) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT t.tgisinternal AND t.tgfoid::regproc::text ~ 'RI_FKey_(cascade|setnull|setdefault)_'
$$;

-- The trigger that a partition's trigger was cloned from, or the trigger itself. Clones must be
-- enabled alike: otherwise pg_dump writes out their names, which a restore does not find.
CREATE OR REPLACE FUNCTION satchel_private.root_trigger(t pg_trigger) RETURNS pg_trigger
LANGUAGE plpgsql STABLE AS $$
BEGIN
    WHILE t.tgparentid <> 0 LOOP
        t := (SELECT above FROM pg_trigger above WHERE oid = t.tgparentid LIMIT 1);
    END LOOP;
    RETURN t;
END $$;

-- Whether a root trigger may fire in replica mode. Some of its table must be written here. If
-- other partitions are replicas it must be no action, as a TRUNCATE that arrives would set that off.
CREATE OR REPLACE FUNCTION satchel_private.may_always_fire(root pg_trigger) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT bool_or(r.rel IS NULL) AND (bool_and(r.rel IS NULL) OR NOT satchel_private.is_action(root))
    FROM (SELECT relid::oid FROM pg_partition_tree(root.tgrelid) WHERE isleaf
          UNION SELECT oid FROM pg_class WHERE oid = root.tgrelid AND relkind = 'r') AS t(leaf)
    LEFT JOIN satchel_private.replica r ON r.rel = leaf
$$;

-- Switches a trigger and its clones to a mode, which is ALWAYS, or empty for the default. Disabled ones stay so.
CREATE OR REPLACE FUNCTION satchel_private.enable_trigger(root pg_trigger, mode text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    clone pg_trigger;
BEGIN
    IF root.tgenabled::text = (CASE mode WHEN 'ALWAYS' THEN 'O' ELSE 'A' END) THEN
        IF mode = 'ALWAYS' THEN
            INSERT INTO satchel_private.enforced VALUES (root.tgrelid) ON CONFLICT DO NOTHING;
        END IF;
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', root.tgrelid::regclass, mode, root.tgname);
    END IF;
    FOR clone IN SELECT t.* FROM pg_inherits JOIN pg_trigger t ON t.tgrelid = inhrelid WHERE inhparent = root.tgrelid AND t.tgparentid = root.oid LOOP
        PERFORM satchel_private.enable_trigger(clone, mode);
    END LOOP;
END $$;

-- Gives clones the mode of their root again. A new partition's triggers have the default
-- mode, and a table that is attached keeps its own. The caller must not be nested.
CREATE OR REPLACE FUNCTION satchel_private.align_clones() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    tables oid[] := ARRAY(SELECT rel::oid FROM satchel_private.enforced);
    root pg_trigger;
BEGIN
    IF tables = '{}' THEN
        RETURN;
    END IF;
    tables := satchel_private.family(tables);
    FOR root IN
        SELECT * FROM pg_trigger WHERE tgenabled IN ('O', 'A') AND oid = ANY (ARRAY(
            SELECT (satchel_private.root_trigger(clone)).oid FROM pg_trigger clone JOIN pg_trigger above ON above.oid = clone.tgparentid
            WHERE clone.tgrelid = ANY (tables) AND clone.tgisinternal AND concat(clone.tgenabled, above.tgenabled) IN ('OA', 'AO')))
    LOOP
        BEGIN
            INSERT INTO satchel_private.nested DEFAULT VALUES;
            PERFORM satchel_private.enable_trigger(root, CASE root.tgenabled WHEN 'A' THEN 'ALWAYS' ELSE '' END);
            DELETE FROM satchel_private.nested;
        EXCEPTION WHEN object_in_use THEN
            NULL; -- a partition with pending events cannot be altered; the application's DDL must pass, and the next mends it
        END;
    END LOOP;
END $$;

-- Whether an update changes a column that a foreign key or a deferrable constraint depends on.
CREATE OR REPLACE FUNCTION satchel_private.changes_keys(rel oid, old anyelement, new anyelement) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text;
    changed boolean;
BEGIN
    SELECT string_agg(format('(r).%I', a.attname), ', ') INTO columns
    FROM pg_attribute a
    WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped AND EXISTS (
        SELECT FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
        WHERE t.tgrelid = rel AND t.tgisinternal
          -- 0 stands for an expression, which may use any column.
          AND (k.conrelid = rel AND k.conkey && ARRAY[0::int2, a.attnum] OR k.confrelid = rel AND a.attnum = ANY (k.confkey)));
    EXECUTE format('SELECT (SELECT ROW(%1$s)::text FROM (SELECT $1) AS v(r)) <> (SELECT ROW(%1$s)::text FROM (SELECT $2) AS v(r))', columns)
    INTO changed USING old, new;
    RETURN changed;
END $$;
GRANT EXECUTE ON FUNCTION satchel_private.changes_keys TO PUBLIC;

-- Whether a write to the table from inside a trigger could break a key unnoticed.
CREATE OR REPLACE FUNCTION satchel_private.is_unenforced(target oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM satchel_private.replica WHERE rel = target) THEN
        RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgisinternal) AND 2 > (
            SELECT count(*) FROM pg_trigger WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc AND tgenabled = 'R');
    END IF;
    RETURN EXISTS (
        SELECT FROM pg_trigger t
        WHERE t.tgrelid = target AND t.tgisinternal AND t.tgenabled = 'O'
          AND (satchel_private.may_always_fire(satchel_private.root_trigger(t))
               OR pg_stat_get_xact_tuples_updated(target) + pg_stat_get_xact_tuples_deleted(target) > 0));
END $$;

-- The tables that this session has just written, and whose keys were not enforced. The counters
-- outlast a rollback until the session is idle, and may include the transactions of the last seconds.
CREATE OR REPLACE FUNCTION satchel_private.unenforced_tables() RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    written oid[] := ARRAY(
        SELECT oid FROM pg_class
        WHERE relhastriggers AND relkind = 'r' AND NOT pg_is_other_temp_schema(relnamespace) AND (NOT current_setting('track_counts')::boolean
            OR pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) > 0));
BEGIN
    RETURN ARRAY(SELECT rel FROM unnest(written) AS rel WHERE satchel_private.is_unenforced(rel));
END $$;

-- Whether any replica table has triggers or rules that fire when it is written.
CREATE OR REPLACE FUNCTION satchel_private.any_replica_fires() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM satchel_private.replica WHERE rel::oid IN (
            SELECT tgrelid FROM pg_trigger t WHERE satchel_private.is_replica_trigger(t)
            UNION ALL SELECT ev_class FROM pg_rewrite WHERE ev_enabled IN ('R', 'A')))
$$;

-- Fires what is deferred, and returns the tables that triggers or rules may have written unchecked.
-- Every key that they could break, and every check that they could defer, has a constraint trigger.
CREATE OR REPLACE FUNCTION satchel_private.finish_triggers(triggers_fired boolean, schema_changed boolean) RETURNS oid[]
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT schema_changed AND (SELECT max(tgconstraint) FROM pg_catalog.pg_trigger) = 0 THEN
        RETURN '{}';
    END IF;
    PERFORM satchel_private.finish_deferred();
    RETURN CASE WHEN triggers_fired OR satchel_private.any_replica_fires() THEN satchel_private.unenforced_tables() ELSE '{}' END;
END $$;

-- Has the keys of a table enforced from now on. It returns the tables that its actions write, which need the same.
CREATE OR REPLACE FUNCTION satchel_private.enforce_keys(target oid) RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    origin text := (SELECT r.origin FROM satchel_private.replica r WHERE rel = target);
    root pg_trigger;
    children oid[] := '{}';
BEGIN
    IF origin IS NOT NULL AND satchel_private.is_unenforced(target) THEN
        EXECUTE format($sql$
            CREATE OR REPLACE TRIGGER satchel_guard_nested AFTER INSERT OR DELETE ON %1$s FOR EACH ROW
                WHEN (pg_trigger_depth() > 0) EXECUTE FUNCTION satchel_private.refuse_write(%2$L);
            CREATE OR REPLACE TRIGGER satchel_guard_nested_update AFTER UPDATE ON %1$s FOR EACH ROW
                WHEN (pg_trigger_depth() > 0 AND satchel_private.changes_keys(OLD.tableoid, OLD, NEW)) EXECUTE FUNCTION satchel_private.refuse_write(%2$L);
            ALTER TABLE %1$s ENABLE REPLICA TRIGGER satchel_guard_nested, ENABLE REPLICA TRIGGER satchel_guard_nested_update$sql$,
            target::regclass, origin);
    END IF;
    FOR root IN
        SELECT r.* FROM pg_trigger t, satchel_private.root_trigger(t) AS r
        WHERE origin IS NULL AND t.tgrelid = target AND t.tgisinternal AND t.tgenabled = 'O' AND satchel_private.may_always_fire(r)
    LOOP
        PERFORM satchel_private.enable_trigger(root, 'ALWAYS');
        IF satchel_private.is_action(root) THEN
            children := children || root.tgconstrrelid;
        END IF;
    END LOOP;
    DELETE FROM satchel_private.enforced WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = rel);
    RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (satchel_private.family(children)) AND relkind = 'r');
END $$;

-- A foreign key whose action enforce_keys has had to leave out for a table that is written here, or NULL.
CREATE OR REPLACE FUNCTION satchel_private.unenforceable_key(target oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%I of %s', k.conname, k.conrelid::regclass)
    FROM pg_trigger t, satchel_private.root_trigger(t) AS root JOIN pg_constraint k ON k.oid = root.tgconstraint
    WHERE t.tgrelid = target AND t.tgisinternal AND t.tgenabled = 'O' AND NOT satchel_private.may_always_fire(root)
      AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE rel = target)
      AND pg_stat_get_xact_tuples_updated(target) + pg_stat_get_xact_tuples_deleted(target) > 0
    LIMIT 1
$$;

-- Undoes enforce_keys for a table that has become a replica or, given NULL, for all tables.
CREATE OR REPLACE FUNCTION satchel_private.unenforce_keys(target oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    root pg_trigger;
BEGIN
    FOR root IN
        SELECT t.* FROM satchel_private.enforced e JOIN pg_trigger t ON t.tgrelid = e.rel
        WHERE t.tgisinternal AND t.tgenabled = 'A' AND t.tgparentid = 0
          AND (target IS NULL OR e.rel = ANY (target::regclass || ARRAY(SELECT pg_partition_ancestors(target))))
    LOOP
        IF target IS NULL OR satchel_private.may_always_fire(root) IS NOT TRUE THEN
            PERFORM satchel_private.enable_trigger(root, '');
        END IF;
    END LOOP;
END $$;

-- Whether the table has expressions that the planner may evaluate for a query that only reads it.
CREATE OR REPLACE FUNCTION satchel_private.has_planned_expressions(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_index WHERE indrelid = rel AND (indexprs IS NOT NULL OR indpred IS NOT NULL))
        OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'c')
        OR EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = rel AND stxexprs IS NOT NULL)
        OR EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid IN (SELECT pg_partition_ancestors(rel)) AND partexprs IS NOT NULL);
END $$;

-- Comes before a superuser's triggers or rules run with the node's rights. A foreign key's action
-- or check that they set off runs as the owner of the key's other table. But the triggers that code
-- there queues, and the settings that it leaves, would not. The locks keep such code from being added meanwhile.
CREATE OR REPLACE FUNCTION satchel_private.require_trusted_actions(source regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other oid;
    is_written boolean;
BEGIN
    FOR other, is_written IN
        SELECT member, bool_or(acts)
        FROM (SELECT DISTINCT t.tgconstrrelid, satchel_private.is_action(t)
              FROM satchel_private.enforced e JOIN pg_trigger t ON t.tgrelid = e.rel
              WHERE t.tgenabled = 'A' AND t.tgisinternal AND t.tgconstrrelid <> 0) AS ends(rel, acts),
             unnest(satchel_private.family(ARRAY[ends.rel])) AS member
        GROUP BY member ORDER BY 2 DESC, 1
    LOOP
        PERFORM satchel_private.lock_table(other);
        CONTINUE WHEN NOT is_written AND NOT satchel_private.has_planned_expressions(other);
        IF satchel_private.has_code(other, '{}') THEN
            RAISE insufficient_privilege USING MESSAGE = format(
                'the triggers or rules of %1$s run as a superuser, and a foreign key could lead from them to another role''s code on %2$s; '
                'run ALTER TABLE %1$s OWNER TO a role that is no superuser and has the rights that they need', source, other::regclass);
        END IF;
    END LOOP;
END $$;
