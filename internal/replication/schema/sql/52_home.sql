-- Keys that have this database as their home. It grants one by itself, as an advisory lock, while the node
-- allows that. Every other call goes to the node's ledger, which reserves the key here first. Package
-- lock/home is the other side. Holders keep these tables in use, so no install may wait for them.

-- The patterns of the keys, for LIKE on their UTF-8. The node writes them anew after each start of
-- the server, and in each copy of the database.
CREATE UNLOGGED TABLE IF NOT EXISTS satchel_private.home_pattern (
    pattern     bytea NOT NULL,
    excepted    bytea[] NOT NULL,
    assignment  bigint NOT NULL,
    incarnation bytea NOT NULL,
    first_token bigint NOT NULL,
    is_open     boolean NOT NULL DEFAULT false -- this database has all that others wrote under unreserved keys
);

-- The Unix time until which the node vouches for the patterns. A row that changed so often would slow every call during
-- a dump, and on some releases of PostgreSQL an unlogged sequence is unreadable after a standby's promotion.
CREATE SEQUENCE IF NOT EXISTS satchel_private.home_lease;

-- A crash can make a sequence repeat itself, so the node sets this one ahead whenever it writes the patterns.
CREATE SEQUENCE IF NOT EXISTS satchel_private.home_token;

-- The keys that the ledger has claims on, or under which something was written that has not arrived.
CREATE UNLOGGED TABLE IF NOT EXISTS satchel_private.home_reserved (
    id       bigint NOT NULL,      -- of the advisory lock
    hash     bigint NOT NULL,      -- of the key, as the ledger has it
    since    timestamptz NOT NULL, -- calls that arrived earlier keep their turn
    is_taken boolean NOT NULL,     -- none of those is left
    version  bigint NOT NULL,
    is_draining boolean NOT NULL DEFAULT false, -- the reservation is about to end, so calls wait here for that
    PRIMARY KEY (id, hash)
);

-- The latest assignment that any node has begun here. A node with an earlier one has missed a failover.
CREATE TABLE IF NOT EXISTS satchel_private.home_assignment (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    id     bigint NOT NULL
);

-- A row for each call, which that call deletes again, so no query and no dump ever shows a key. The node reads
-- the rows of running transactions from the pages, for `satchel locks`.
CREATE UNLOGGED TABLE IF NOT EXISTS satchel_private.home_call (
    since  bigint NOT NULL, -- in Unix microseconds
    token  bigint NOT NULL,
    length integer NOT NULL,
    key    bytea NOT NULL
);

DO $$
BEGIN
    CREATE OR REPLACE FUNCTION satchel_private.get_raw_page(text, bigint) RETURNS bytea
    LANGUAGE c STRICT AS '$libdir/pageinspect', 'get_raw_page_1_9';
    CREATE OR REPLACE FUNCTION satchel_private.heap_page_items(page bytea, OUT lp smallint, OUT lp_off smallint, OUT lp_flags smallint,
        OUT lp_len smallint, OUT t_xmin xid, OUT t_xmax xid, OUT t_field3 int, OUT t_ctid tid, OUT t_infomask2 int, OUT t_infomask int,
        OUT t_hoff smallint, OUT t_bits text, OUT t_oid oid, OUT t_data bytea) RETURNS SETOF record
    LANGUAGE c STRICT AS '$libdir/pageinspect', 'heap_page_items';
EXCEPTION WHEN undefined_file THEN
    NULL; -- it comes with dblink, without which no lock works
END $$;

-- Differs after a restart, and in every copy of the database.
CREATE OR REPLACE FUNCTION satchel_private.incarnation() RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT timestamptz_send(pg_postmaster_start_time()) || textsend(pg_relation_filepath('satchel_private.home_pattern'))
$$;

CREATE OR REPLACE FUNCTION satchel_private.has_lease() RETURNS boolean
LANGUAGE sql AS $$
    SELECT abs(pg_sequence_last_value('satchel_private.home_lease') - 2 - date_part('epoch', clock_timestamp())) <= 2
$$;

-- Each call has a snapshot of its own. A replica table that is not being fed leaves the decision to the node.
CREATE OR REPLACE FUNCTION satchel_private.may_grant(key bytea, key_id bigint, arrived timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    written_in bytea;
BEGIN
    SELECT incarnation INTO written_in FROM satchel_private.home_pattern
    WHERE is_open AND key LIKE pattern AND key NOT LIKE ALL (excepted)
      AND NOT EXISTS (SELECT FROM satchel_private.home_reserved WHERE id = key_id AND since <= arrived)
      AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE NOT live AND (held -> 'passed_over' IS NULL OR stopped IS NOT NULL))
      AND NOT EXISTS (SELECT FROM satchel_private.lost);
    RETURN (written_in = satchel_private.incarnation() AND satchel_private.has_lease()) IS TRUE;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.is_draining(key_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM satchel_private.home_reserved WHERE id = key_id AND is_draining) AND satchel_private.has_lease();
END $$;

-- Takes the advisory lock, which another transaction has, if this call may wait for it. It returns true if it
-- has the lock, false if the answer is that the key is held, and NULL to leave the call to the node.
CREATE OR REPLACE FUNCTION satchel_private.contend(key bytea, key_id bigint, arrived timestamptz, patience interval) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    unused text;
BEGIN
    IF NOT satchel_private.may_grant(key, key_id, arrived) THEN
        IF (patience > interval '0' AND satchel_private.is_draining(key_id)) IS NOT TRUE THEN
            RETURN NULL;
        END IF;
    END IF;
    IF patience IS NULL THEN
        RETURN false;
    ELSIF patience = interval '0' THEN
        RETURN NULL;
    END IF;
    -- The SET clause puts the caller's setting back.
    unused := set_config('lock_timeout', ceil(date_part('epoch', patience) * 1000)::text, true);
    unused := pg_advisory_xact_lock(key_id);
    RETURN true;
END $$;

-- Returns as contend does, but true only if the transaction now holds the key. A try_lock has NULL for patience.
CREATE OR REPLACE FUNCTION satchel_private.take_key(key bytea, key_id bigint, arrived timestamptz, patience interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    is_locked boolean;
BEGIN
    is_locked := pg_try_advisory_xact_lock(key_id) OR satchel_private.contend(key, key_id, arrived, patience);
    -- The node reserves a key while it holds this lock, so either it has seen this call or this call sees its row.
    WHILE is_locked AND NOT satchel_private.may_grant(key, key_id, arrived) LOOP
        IF (clock_timestamp() < arrived + patience AND satchel_private.is_draining(key_id)) IS TRUE THEN
            PERFORM pg_sleep(0.002);
        -- The reservation may have ended since the last look.
        ELSIF NOT satchel_private.may_grant(key, key_id, arrived) THEN
            RAISE lock_not_available;
        END IF;
    END LOOP;
    RETURN is_locked;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL; -- the rollback has released the advisory lock
END $$;

-- The IDs and tokens, in turn, of the keys that this transaction has from its own database.
CREATE OR REPLACE FUNCTION satchel_private.held_at_home() RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('satchel.held', true), ''), '{}')::bigint[]
$$;

-- Any role can change a setting, so that says only what the token was. This makes sure that nobody else has the key.
CREATE OR REPLACE FUNCTION satchel_private.still_holds(key bytea, key_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(key_id) THEN
        RAISE lock_not_available;
    END IF;
    IF EXISTS (SELECT FROM satchel_private.home_reserved WHERE id = key_id AND since = '-infinity')
       OR NOT EXISTS (SELECT FROM satchel_private.home_pattern
                      WHERE key LIKE pattern AND key NOT LIKE ALL (excepted) AND incarnation = satchel_private.incarnation()) THEN
        RAISE lock_not_available;
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Returns the token, or 0 if if_held is 'return' and another transaction holds the key. NULL leaves the call to the node.
-- A plan that is made while the tables are empty would otherwise go on to read all that they have grown by.
CREATE OR REPLACE FUNCTION satchel_private.acquire_at_home(name bytea, if_held text, timeout interval, arrived timestamptz) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    key_id   bigint := ('x' || encode(sha256(name), 'hex'))::bit(64)::bigint;
    held     bigint[] := satchel_private.held_at_home();
    patience interval;
    is_held  boolean;
    drawn    bigint;
    place    tid;
    writer   xid;
    unused   text;
BEGIN
    IF key_id = ANY (held) AND satchel_private.still_holds(name, key_id) THEN
        RETURN held[array_position(held, key_id) + 1];
    END IF;
    -- The server's table of locks has room for about 64 for each session.
    IF cardinality(held) >= 2 * 16 OR current_setting('transaction_read_only') = 'on' OR satchel_private.has_lease() IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    -- Only the node finds deadlocks, so only a transaction without an ID, which holds no key, waits here. It
    -- goes on waiting at the node after a while, as a backend cannot tell here that its client has gone.
    patience := CASE WHEN if_held = 'wait' AND pg_current_xact_id_if_assigned() IS NULL THEN least(timeout, interval '0.9 s')
                     WHEN if_held <> 'return' THEN interval '0' END;
    INSERT INTO satchel_private.home_call SELECT date_part('epoch', arrived) * 1e6::float8, nextval('satchel_private.home_token'), length(name), name
    FROM satchel_private.home_pattern WHERE is_open AND name LIKE pattern LIMIT 1
    RETURNING token, ctid, xmin INTO drawn, place, writer;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A subtransaction's advisory lock would end with its rollback.
    is_held := CASE WHEN writer = xid(pg_current_xact_id()) THEN satchel_private.take_key(name, key_id, arrived, patience) END;
    -- Another holder may have come between the token and the lock.
    IF is_held AND drawn <> pg_sequence_last_value('satchel_private.home_token') THEN
        UPDATE satchel_private.home_call SET token = nextval('satchel_private.home_token'), since = date_part('epoch', clock_timestamp()) * 1e6::float8
        WHERE ctid = place RETURNING token, ctid INTO drawn, place;
    END IF;
    DELETE FROM satchel_private.home_call WHERE ctid = place;
    IF is_held THEN
        unused := set_config('satchel.held', (held || ARRAY[key_id, drawn])::text, true);
        RETURN drawn;
    END IF;
    RETURN CASE WHEN NOT is_held THEN 0 END;
END $$;
