-- The way in which SQL asks the node.

-- The port of the node that runs now. Version 1 kept secrets in the other columns, which
-- are now empty. Dropping them would wait for every transaction that has taken a lock.
CREATE TABLE IF NOT EXISTS satchel_private.endpoint (
    single    boolean PRIMARY KEY DEFAULT true CHECK (single),
    port      integer NOT NULL,
    password  text    NOT NULL,
    inner_pad bytea   NOT NULL,
    outer_pad bytea   NOT NULL
);

-- Nor may such secrets outlast the upgrade, which lets every role read the table.
UPDATE satchel_private.endpoint SET password = '-', inner_pad = '', outer_pad = '' WHERE inner_pad <> '';

-- These come straight from dblink's library. A database can have the extension
-- only once, and it stays the application's to create, move and drop.
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN VALUES
        ('dblink_connect',         'text, text', 'text'),
        ('dblink_disconnect',      'text',       'text'),
        ('dblink_get_connections', '',           'text[]'),
        ('dblink_send_query',      'text, text', 'integer'),
        ('dblink_is_busy',         'text',       'integer'),
        ('dblink_get_result',      'text',       'SETOF record')
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION satchel_private.%I(%s) RETURNS %s LANGUAGE c STRICT AS %L, %1$L',
                       f.column1, f.column2, f.column3, '$libdir/dblink');
    END LOOP;
EXCEPTION WHEN undefined_file THEN
    NULL; -- replication does without; ask() names the remedy
END
$$;

-- The private functions below run with their caller's rights and search_path:
-- call them from a SECURITY DEFINER function that pins it.

-- Differs between a database and every copy of it.
CREATE OR REPLACE FUNCTION satchel_private.identity() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text || '/' || current_database()::text
$$;

-- The secrets are in a file in the server's data directory, because pg_read_all_data and
-- pg_dump can read every table. It has one line: the inner key, the outer key and the
-- password, of 64 characters each. RemoveSecrets in package endpoint knows the name too.
CREATE OR REPLACE FUNCTION satchel_private.secrets_file() RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT 'satchel_' || oid || '.key' FROM pg_database WHERE datname = current_database());
END
$$;

-- Returns no row unless the file is whole. The secrets must never enter a variable: a
-- session can have plans, with the values of their variables, sent to it.
-- STABLE lets the planner put this query in its caller's, which is faster.
CREATE OR REPLACE FUNCTION satchel_private.secrets() RETURNS TABLE (inner_key bytea, outer_key bytea, password text)
LANGUAGE sql STABLE AS $$
    SELECT substr(line, 1, 64), substr(line, 65, 64), encode(substr(line, 129, 64), 'escape')
    FROM pg_read_binary_file(satchel_private.secrets_file(), 0, 193, true) AS line
    WHERE length(line) = 193
$$;

-- The server draws the secrets itself, so that no statement or parameter, which it may log, holds them.
CREATE OR REPLACE FUNCTION satchel_private.renew_secrets() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($copy$
        COPY (SELECT string_agg(replace(gen_random_uuid()::text, '-', ''), '') FROM generate_series(1, 6)) TO %L
    $copy$, current_setting('data_directory') || '/' || satchel_private.secrets_file());
END
$$;

CREATE OR REPLACE FUNCTION satchel_private.sign(message bytea) RETURNS bytea
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT sha256(s.outer_key || sha256(s.inner_key || message)) FROM satchel_private.secrets() s);
END
$$;

-- A copy has the row that a node wrote in the original, but not the file. A row
-- with a password is version 1's, which wrote no file.
CREATE OR REPLACE FUNCTION satchel_private.refuse_copy() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM satchel_private.endpoint WHERE password = '') AND pg_stat_file(satchel_private.secrets_file(), true) IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this database is a copy of %s, and no Satchel node serves it', (SELECT name FROM satchel_private.database)),
            HINT = 'If it replaces the original, start the node. Otherwise list it under [databases] in a node''s file, with a name of its own.';
    END IF;
END
$$;

-- Hanging up also makes the node drop the request in hand.
CREATE OR REPLACE FUNCTION satchel_private.hang_up() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF 'satchel node' = ANY (satchel_private.dblink_get_connections()) THEN
        PERFORM satchel_private.dblink_disconnect('satchel node');
    END IF;
END
$$;

-- One request and its reply, on the session's connection to the node.
CREATE OR REPLACE FUNCTION satchel_private.exchange(verb text, request bytea, deadline timestamptz) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    signature bytea := satchel_private.sign(request);
    began     timestamptz := clock_timestamp();
    allowed   float8 := date_part('epoch', deadline - began);
    remark_at integer := 2;
    waited    float8;
    slept     text; -- an assignment costs far less than PERFORM, which starts the executor
    reply     bytea;
BEGIN
    IF signature IS NULL THEN
        RAISE 'it has not started since this database was prepared';
    END IF;
    IF ('satchel node' = ANY (satchel_private.dblink_get_connections())) IS NOT TRUE THEN
        PERFORM satchel_private.dblink_connect('satchel node', format(
            'password=%s host=127.0.0.1 hostaddr=127.0.0.1 port=%s user=satchel dbname=satchel client_encoding=%s '
            'sslmode=disable gssencmode=disable connect_timeout=2', s.password, e.port, getdatabaseencoding()))
        FROM satchel_private.endpoint e, satchel_private.secrets() s;
    END IF;
    IF satchel_private.dblink_send_query('satchel node', encode(signature || request, 'hex')) <> 1 THEN
        RAISE 'the connection has broken';
    END IF;
    -- Waiting inside dblink would ignore the deadline and, before version 17, a cancel.
    WHILE satchel_private.dblink_is_busy('satchel node') = 1 LOOP
        waited := date_part('epoch', clock_timestamp() - began);
        IF waited > allowed THEN
            RAISE 'it took the request and has not replied';
        -- Only by writing to its client does a backend find out that the client has gone.
        ELSIF waited > remark_at THEN
            RAISE NOTICE 'satchel.% is still waiting, after % s', verb, remark_at;
            remark_at := remark_at + least(greatest(remark_at - 2, 1), 10);
        END IF;
        -- Longer naps spare the CPU in a longer wait, and add little to it. They are rounded up to milliseconds.
        slept := pg_sleep(CASE WHEN waited < 0.006 THEN 0.0009 WHEN waited < 0.015 THEN 0.0019 WHEN waited < 0.2 THEN 0.0029 ELSE 0.01 END::float8);
    END LOOP;
    SELECT decode(r.hex, 'hex') INTO reply FROM satchel_private.dblink_get_result('satchel node') AS r (hex text);
    -- The empty result that follows frees the connection for the next request.
    PERFORM FROM satchel_private.dblink_get_result('satchel node') AS r (hex text);
    IF (substr(reply, 1, 32) = satchel_private.sign(signature || substr(reply, 33))) IS NOT TRUE THEN
        RAISE 'the reply does not come from the node';
    END IF;
    RETURN convert_from(substr(reply, 33), 'UTF8')::json;
END
$$;

-- Returns the text of the node's handler for a verb, or raises its error.
CREATE OR REPLACE FUNCTION satchel_private.ask(verb text, arguments jsonb, timeout interval) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + least(timeout, interval '10 years');
    patience timestamptz;
    failure  text;
    detail   text;
    request  bytea;
    reply    json;
BEGIN
    IF timeout IS NULL OR timeout < interval '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the timeout must be an interval of zero or more, such as ''30s''';
    END IF;
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'no Satchel node serves a standby server',
            HINT = 'Connect to its primary.';
    END IF;
    LOOP
        request := convert_to(json_build_object(
            'verb', verb, 'arguments', arguments, 'identity', satchel_private.identity(),
            'seconds', extract(epoch FROM deadline - clock_timestamp()),
            'nonce', extract(epoch FROM clock_timestamp()))::text, 'UTF8');
        IF length(request) > 1048576 THEN
            RAISE program_limit_exceeded USING MESSAGE = 'a request to the Satchel node may be at most 1 MiB long';
        END IF;
        BEGIN
            -- The node gets a moment past the deadline, to say what it waited for.
            reply := satchel_private.exchange(verb, request, deadline + interval '0.5s');
            EXIT;
        EXCEPTION
            WHEN undefined_function OR undefined_file THEN
                RAISE object_not_in_prerequisite_state USING
                    MESSAGE = 'this call needs PostgreSQL''s dblink module, which this server lacks',
                    HINT = 'Install the server''s contrib package, then restart the Satchel node.';
            WHEN query_canceled THEN
                PERFORM satchel_private.hang_up();
                RAISE;
            WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS failure = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL;
                PERFORM satchel_private.hang_up();
        END;
        -- The first failure may be a connection to an earlier run. After that, wait
        -- as long as a restart takes, but no longer: callers would pile up.
        IF patience IS NULL THEN
            patience := least(deadline, clock_timestamp() + interval '2s');
            CONTINUE WHEN clock_timestamp() < deadline + interval '0.5s';
        END IF;
        IF clock_timestamp() >= patience THEN
            PERFORM satchel_private.refuse_copy();
            RAISE lock_not_available USING MESSAGE = 'the Satchel node beside this database does not answer',
                DETAIL = concat_ws(': ', failure, nullif(detail, '')),
                HINT = 'Start it with "satchel run" on this server''s machine. If it runs, see "satchel status".';
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
    IF reply->'error' IS NOT NULL THEN
        PERFORM satchel_private.raise_reply(reply->'error');
    END IF;
    RETURN reply->>'text';
END
$$;

-- An empty option would still print its label.
CREATE OR REPLACE FUNCTION satchel_private.raise_reply(e json) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF e->>'detail' = '' AND e->>'hint' = '' THEN
        RAISE USING ERRCODE = e->>'code', MESSAGE = e->>'message';
    ELSIF e->>'detail' = '' THEN
        RAISE USING ERRCODE = e->>'code', MESSAGE = e->>'message', HINT = e->>'hint';
    ELSIF e->>'hint' = '' THEN
        RAISE USING ERRCODE = e->>'code', MESSAGE = e->>'message', DETAIL = e->>'detail';
    END IF;
    RAISE USING ERRCODE = e->>'code', MESSAGE = e->>'message', DETAIL = e->>'detail', HINT = e->>'hint';
END
$$;
