-- Changes a table's primary. Package move has the rules, and the words.

-- The tables that were handed over from here, with the replicas that may still need their last changes.
CREATE TABLE IF NOT EXISTS satchel_private.handed_over (
    name      text PRIMARY KEY,
    path      text[] NOT NULL,
    term      bigint NOT NULL,
    successor text NOT NULL,
    replicas  text[] NOT NULL
);

-- How much of its term a replica table holds, or NULL if it has never been fed.
-- It does not take a row of replica, as the restore of an earlier version's dump could then not drop that table.
CREATE OR REPLACE FUNCTION satchel_private.place_of(target regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(r.stopped, jsonb_build_object(
            'primary', r.origin, 'term', coalesce(r.held #> '{table,term}', '0'),
            'epoch', CASE WHEN s.epoch = (r.held ->> 'epoch')::bigint THEN s.epoch ELSE 0 END,
            'lsn', CASE WHEN r.live THEN s.lsn ELSE 0 END, 'written', coalesce(s.written_lsn, s.lsn, 0)))
        FROM satchel_private.replica r LEFT JOIN satchel_private.stream s ON s.origin = r.origin
        WHERE r.rel = target AND r.held IS NOT NULL);
END $$;

-- Takes replica tables out of their stream, to wait for a successor's. Counting a commit makes any attempt fail that
-- is under way, so the tables stay where they are noted. It passes over those that no longer have that origin.
CREATE OR REPLACE FUNCTION satchel_private.stop_replicas(tables oid[], origin_name text, successor text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE satchel_private.stream SET batch = batch + 1
    WHERE origin = origin_name AND EXISTS (SELECT FROM satchel_private.replica WHERE rel = ANY (tables::regclass[]) AND origin = origin_name AND live);
    UPDATE satchel_private.replica r SET stopped = satchel_private.place_of(rel), stopped_at = now(), origin = successor, live = false
    WHERE rel = ANY (tables::regclass[]) AND origin = origin_name;
    INSERT INTO satchel_private.ddl VALUES (1);
END $$;

-- Locks the tables against writes, in their order, and returns NULL. If that takes longer than patience in all, it returns
-- the table that was busy and keeps no lock. It does not queue behind a transaction that is older than that already.
CREATE OR REPLACE FUNCTION satchel_private.stop_writes(tables oid[], patience interval) RETURNS oid
LANGUAGE plpgsql SET deadlock_timeout = '10ms' SET lock_timeout = '1ms' AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + patience;
    target oid;
BEGIN
    SELECT l.relation INTO target FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE l.relation = ANY (tables) AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND l.granted AND l.mode NOT IN ('AccessShareLock', 'RowShareLock') AND l.pid IS DISTINCT FROM pg_backend_pid()
      AND a.backend_type IS DISTINCT FROM 'autovacuum worker' AND (a.xact_start > clock_timestamp() - 4 * patience) IS NOT TRUE;
    IF FOUND THEN
        RETURN target;
    END IF;
    FOREACH target IN ARRAY tables LOOP
        PERFORM set_config('lock_timeout', greatest(1, ceil(1000 * extract(epoch FROM deadline - clock_timestamp())))::text, true);
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', target::regclass);
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN target;
END $$;

-- Guards a table that is written here. Without next, its rows may have commits that the successor lacks.
CREATE OR REPLACE FUNCTION satchel_private.guard_primary(target regclass, successor text, next bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    INSERT INTO satchel_private.replica (rel, origin, held, stopped, stopped_at)
    SELECT rel, successor, jsonb_build_object('table', entry -> 'table'),
           jsonb_build_object('primary', d.name, 'term', p.term)
               || CASE WHEN next IS NULL THEN '{}' ELSE jsonb_build_object('epoch', d.epoch, 'next', next, 'successor', successor) END,
           now()
    FROM satchel_private.published p, satchel_private.database d WHERE rel = target
    ON CONFLICT DO NOTHING;
    PERFORM satchel_private.guard(target, successor);
    PERFORM satchel_private.end_nested();
    INSERT INTO satchel_private.ddl VALUES (1);
END $$;

-- Ends the term of tables whose writes are stopped. Each element of moving has a table's oid, the version that the
-- successor has of it, its sequences and its replicas. The settings are those of refresh.
CREATE OR REPLACE FUNCTION satchel_private.hand_over(moving jsonb, successor text, next bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    tables oid[] := ARRAY(SELECT (item ->> 'oid')::oid FROM jsonb_array_elements(moving) AS item);
    version bigint := satchel_private.next_version();
    t record;
BEGIN
    IF NOT satchel_private.is_origin() OR EXISTS (SELECT FROM satchel_private.audit_tables(tables)) THEN
        RAISE serialization_failure USING MESSAGE = 'the tables are not published as they now are';
    END IF;
    FOR t IN SELECT * FROM jsonb_to_recordset(moving) AS m(oid oid, version bigint, sequences jsonb, replicas text[]) LOOP
        PERFORM satchel_private.guard_primary(t.oid, successor, next);
        UPDATE satchel_private.published
        SET entry = jsonb_build_object('version', version, 'fate', 'left', 'table', entry -> 'table',
                                       'hand_over', jsonb_build_object('to', successor, 'term', next, 'sequences', t.sequences))
        WHERE rel = t.oid::regclass AND (entry ->> 'version')::bigint = t.version;
        IF NOT FOUND THEN
            RAISE serialization_failure USING MESSAGE = format('%s has just been altered', t.oid::regclass);
        END IF;
        INSERT INTO satchel_private.handed_over SELECT path[1], path, next, successor, t.replicas FROM satchel_private.path(t.oid) AS path
        ON CONFLICT (name) DO UPDATE SET path = excluded.path, term = excluded.term, successor = excluded.successor, replicas = excluded.replicas;
    END LOOP;
    PERFORM satchel_private.withdraw(tables);
    UPDATE satchel_private.database SET latest_term = greatest(latest_term, next);
END $$;

-- Plans the slowest queries of hand_over, under its settings.
CREATE OR REPLACE FUNCTION satchel_private.warm_up(tables oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    PERFORM satchel_private.describe(rel) FROM unnest(tables) AS rel;
    PERFORM FROM satchel_private.audit_tables(tables);
END $$;

-- Takes tables that have been guarded out of the publication.
CREATE OR REPLACE FUNCTION satchel_private.withdraw(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    version bigint := satchel_private.next_version();
BEGIN
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    PERFORM satchel_private.unpublish(rel, version) FROM unnest(tables) AS rel;
    PERFORM satchel_private.end_nested();
END $$;

-- Stands in for refuse_write in a guard that could not be dropped yet. It is never called.
CREATE OR REPLACE FUNCTION satchel_private.allow_write() RETURNS trigger
LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;

-- Dropping a trigger waits for the table's readers, and replacing one does not.
CREATE OR REPLACE FUNCTION satchel_private.lift_guard(target regclass) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
    guard name;
BEGIN
    EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', target);
    PERFORM satchel_private.unguard(target);
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    FOR guard IN SELECT tgname FROM pg_trigger WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER TRUNCATE ON %s WHEN (false) EXECUTE FUNCTION satchel_private.allow_write()', guard, target);
    END LOOP;
    DELETE FROM satchel_private.replica WHERE rel = target;
END $$;

-- Drops the guards that were only replaced, where their tables are free, and reports whether any are left.
CREATE OR REPLACE FUNCTION satchel_private.drop_lifted_guards() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
    guard record;
    are_left boolean := false;
BEGIN
    FOR guard IN SELECT tgname, tgrelid FROM pg_trigger WHERE tgfoid = 'satchel_private.allow_write'::regproc LOOP
        BEGIN
            INSERT INTO satchel_private.nested DEFAULT VALUES;
            EXECUTE format('DROP TRIGGER %I ON %s', guard.tgname, guard.tgrelid::regclass);
            PERFORM satchel_private.end_nested();
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            are_left := true;
        END;
    END LOOP;
    RETURN are_left;
END $$;

-- Begins a term for replica tables whose writes are stopped. Each element of opening has a table's oid, the term, and its lineage.
CREATE OR REPLACE FUNCTION satchel_private.open_term(opening jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    version bigint := satchel_private.next_version();
    t record;
BEGIN
    IF NOT satchel_private.is_origin() THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the database is not capturing its changes yet';
    END IF;
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    PERFORM satchel_private.lift_guard((item ->> 'oid')::oid) FROM jsonb_array_elements(opening) AS item;
    FOR t IN SELECT * FROM jsonb_to_recordset(opening) AS o(oid oid, term bigint, lineage jsonb) LOOP
        PERFORM satchel_private.publish_in_term(t.oid, version, false, t.term, t.lineage);
        DELETE FROM satchel_private.left_out WHERE rel = t.oid::regclass;
        DELETE FROM satchel_private.handed_over WHERE name = (satchel_private.path(t.oid))[1];
        UPDATE satchel_private.database SET latest_term = t.term WHERE latest_term < t.term;
    END LOOP;
    PERFORM satchel_private.end_nested();
    INSERT INTO satchel_private.ddl VALUES (1);
END $$;

-- Gives a table that is written here a later term, and tells its replicas.
CREATE OR REPLACE FUNCTION satchel_private.renew_term(target regclass, renewed bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE satchel_private.published SET term = renewed WHERE rel = target;
    PERFORM satchel_private.refresh(ARRAY[target::oid]) WHERE satchel_private.is_origin();
END $$;
