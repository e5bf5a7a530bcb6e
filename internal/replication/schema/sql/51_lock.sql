-- Locks and positions.

-- Has a row once the node has met a lock leader. It outlives data_dir, and so
-- tells a node that lost its disk from a new one.
CREATE TABLE IF NOT EXISTS satchel_private.lock_past (
    single boolean PRIMARY KEY DEFAULT true CHECK (single)
);
-- The nodes that had locks set up. Voters that begin anew wait for each of them.
ALTER TABLE satchel_private.lock_past ADD COLUMN IF NOT EXISTS nodes text[] NOT NULL DEFAULT '{}';

CREATE OR REPLACE FUNCTION satchel_private.require_read_committed(caller text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s needs READ COMMITTED isolation, not %s', caller, upper(current_setting('transaction_isolation'))),
            DETAIL = 'The transaction''s snapshot is taken before the wait, so it would miss the writes waited for.',
            HINT = 'Start the transaction with BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
END
$$;

-- Returns the token, or NULL if if_held is 'return' and another transaction holds the key.
CREATE OR REPLACE FUNCTION satchel_private.acquire(key text, if_held text, timeout interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    arrived timestamptz := clock_timestamp();
    name    bytea := convert_to(key, 'UTF8');
    waited  interval;
    token   bigint;
    unused  text; -- an assignment costs far less than PERFORM, which starts the executor
BEGIN
    unused := satchel_private.require_user();
    unused := satchel_private.require_read_committed(CASE if_held WHEN 'return' THEN 'satchel.try_lock' ELSE 'satchel.lock' END);
    IF key IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'a lock''s key must not be NULL';
    END IF;
    IF length(name) > 1024 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a lock''s key may be at most 1024 bytes long',
            HINT = 'Lock a digest of it instead, such as md5(key).';
    END IF;
    IF timeout >= interval '0' THEN
        token := satchel_private.acquire_at_home(name, if_held, timeout, arrived);
        IF token IS NOT NULL THEN
            RETURN nullif(token, 0);
        END IF;
        waited := clock_timestamp() - arrived;
        -- After a wait in the database, the node gets the rest of the time, and at least enough to name the holder.
        IF waited > interval '5 ms' THEN
            timeout := greatest(timeout - waited, least(timeout, interval '0.1 s'));
        END IF;
    END IF;
    token := nullif(satchel_private.ask('lock', jsonb_build_object(
        'key', key, 'if_held', if_held,
        'held_at_home', cardinality(satchel_private.held_at_home()) / 2, 'waited', date_part('epoch', waited),
        'xid', CASE WHEN NOT pg_is_in_recovery() THEN pg_current_xact_id()::text::bigint END,
        'pid', pg_backend_pid(), 'began', (extract(epoch FROM now()) * 1000000)::bigint), timeout), '');
    IF token IS NOT NULL THEN
        -- Makes the commit show in the log, which wakes the node and gives it the position.
        PERFORM pg_logical_emit_message(true, 'satchel.lock', '');
    END IF;
    RETURN token;
END
$$;

CREATE OR REPLACE FUNCTION satchel.lock(key text, timeout interval DEFAULT '30s') RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF timeout = interval '0' THEN
        RETURN satchel_private.acquire(key, 'fail', interval '1s');
    END IF;
    RETURN satchel_private.acquire(key, 'wait', timeout);
END
$$;
COMMENT ON FUNCTION satchel.lock(text, interval) IS
    'Takes a cluster-wide lock until the transaction ends, and returns its fencing token. Later statements see what earlier holders committed.';

CREATE OR REPLACE FUNCTION satchel.try_lock(key text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN satchel_private.acquire(key, 'return', interval '30s') IS NOT NULL;
END
$$;
COMMENT ON FUNCTION satchel.try_lock(text) IS 'Like satchel.lock, but returns false if another transaction holds the key.';

CREATE OR REPLACE FUNCTION satchel.current_position() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM satchel_private.require_user();
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE active_sql_transaction USING MESSAGE = 'satchel.current_position cannot cover writes that are not committed yet',
            HINT = 'Call it after COMMIT.';
    END IF;
    RETURN satchel_private.ask('current_position', '{}', interval '30s');
END
$$;
COMMENT ON FUNCTION satchel.current_position() IS 'A position after all that this database has committed, for satchel.wait_for at a replica.';

CREATE OR REPLACE FUNCTION satchel.wait_for(pos text, timeout interval DEFAULT '30s') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM satchel_private.require_user(), satchel_private.require_read_committed('satchel.wait_for');
    PERFORM satchel_private.ask('wait_for', jsonb_build_object('position', left(pos, 200)), timeout);
END
$$;
COMMENT ON FUNCTION satchel.wait_for(text, interval) IS 'Returns once this database has reached a position from satchel.current_position.';

-- The functions check for the role satchel_user themselves, whatever the default privileges.
GRANT EXECUTE ON FUNCTION satchel.lock(text, interval), satchel.try_lock(text),
    satchel.current_position(), satchel.wait_for(text, interval) TO PUBLIC;
