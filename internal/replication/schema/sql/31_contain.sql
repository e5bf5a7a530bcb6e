-- Keeps other roles' code from running with the node's rights.

-- Whether a trigger is the application's, and fires when the applier writes.
CREATE OR REPLACE FUNCTION satchel_private.is_replica_trigger(t pg_trigger) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT t.tgenabled IN ('R', 'A') AND NOT t.tgisinternal AND t.tgfoid <> 'satchel_private.refuse_write'::regproc
$$;

-- Whether reading or writing the table, or using the extra types with it, can run
-- code that a role other than a superuser owns or chose.
CREATE OR REPLACE FUNCTION satchel_private.has_code(rel oid, extra_types oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    trusted boolean := (SELECT rolsuper FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner WHERE c.oid = rel);
    triggers oid[] := ARRAY(SELECT tgfoid FROM pg_trigger t WHERE tgrelid = rel AND satchel_private.is_replica_trigger(t));
    types oid[];
    trees text;
BEGIN
    IF NOT trusted AND (triggers <> '{}' OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_enabled IN ('R', 'A'))) THEN
        RETURN true;
    END IF;
    SELECT string_agg(tree, ' ') INTO trees FROM (
        SELECT conbin::text FROM pg_constraint WHERE conrelid = rel
        UNION ALL SELECT unnest(ARRAY[indexprs::text, indpred::text]) FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT adbin::text FROM pg_attrdef WHERE adrelid = rel
        UNION ALL SELECT tgqual::text FROM pg_trigger t WHERE tgrelid = rel AND satchel_private.is_replica_trigger(t)
        UNION ALL SELECT ev_action::text FROM pg_rewrite WHERE ev_class = rel
        UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = rel
        UNION ALL SELECT partexprs::text FROM pg_partitioned_table WHERE partrelid IN (SELECT pg_partition_ancestors(rel))) AS t(tree);
    types := ARRAY(SELECT type FROM satchel_private.types_under(extra_types
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0)
        || ARRAY(SELECT m[1]::oid FROM regexp_matches(trees, ':(?:\w*result\w*|const)type (\d+)', 'g') AS m)));
    -- The owner of a domain or composite type can add a check to it at any moment, without locking the table.
    IF EXISTS (SELECT FROM pg_type t JOIN pg_roles r ON r.oid = t.typowner WHERE t.oid = ANY (types) AND t.typtype IN ('d', 'c') AND NOT r.rolsuper) THEN
        RETURN true;
    END IF;
    SELECT concat_ws(' ', trees, string_agg(conbin::text, ' ')) INTO trees FROM pg_constraint WHERE contypid = ANY (types);
    RETURN EXISTS (
        SELECT FROM pg_proc f JOIN pg_roles r ON r.oid = f.proowner
        WHERE f.oid = ANY (triggers
                || ARRAY(SELECT satchel_private.functions_in(trees))
                || ARRAY(SELECT castfunc FROM pg_cast WHERE casttarget = ANY (types) OR castsource = ANY (types))
                || ARRAY(SELECT rngsubdiff::oid FROM pg_range WHERE rngtypid = ANY (types)))
          AND NOT (r.rolsuper AND (trusted OR satchel_private.is_harmless(f) OR f.oid = 'nextval(regclass)'::regprocedure)));
END $$;

-- Returns the name of a function that runs a statement as the table's owner.
-- SET ROLE would not do, as the code could RESET ROLE; inside a SECURITY DEFINER
-- function it cannot. The owner cannot alter that function, as it cannot name it.
-- Unless all its code is trusted, a superuser's table passes to a role that has no rights but over such tables.
CREATE OR REPLACE FUNCTION satchel_private.owner_runner(rel regclass, trusted boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    owner pg_roles := (SELECT r FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner WHERE c.oid = rel);
BEGIN
    IF owner.rolsuper AND NOT trusted THEN
        PERFORM satchel_private.ensure_role('satchel_owner');
        EXECUTE format('ALTER TABLE %s OWNER TO satchel_owner', rel);
        SELECT * INTO owner FROM pg_roles WHERE rolname = 'satchel_owner';
    END IF;
    RETURN satchel_private.role_runner(rel, owner);
END $$;

-- Two transactions that both create a role's runner, or grant it a right, would
-- collide in the catalog. Whichever is second waits here, and then repeats it harmlessly.
CREATE OR REPLACE FUNCTION satchel_private.lock_role(role name) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('satchel role'), hashtext(role))
$$;

-- Like owner_runner, for any role that has rights on the table.
CREATE OR REPLACE FUNCTION satchel_private.role_runner(rel regclass, owner pg_roles) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    schema regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = rel);
    runner text;
BEGIN
    IF owner.rolname = 'satchel_owner' THEN
        FOR schema IN
            SELECT schema UNION
            SELECT t.typnamespace FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = rel
        LOOP
            CONTINUE WHEN has_schema_privilege(owner.oid, schema, 'USAGE');
            PERFORM satchel_private.lock_role(owner.rolname);
            EXECUTE format('GRANT USAGE ON SCHEMA %s TO satchel_owner', schema);
        END LOOP;
    END IF;
    runner := 'run_as_' || md5(owner.rolname);
    IF NOT EXISTS (SELECT FROM pg_proc WHERE proname = runner::name AND pronamespace = 'satchel_sealed'::regnamespace AND proowner = owner.oid) THEN
        PERFORM satchel_private.lock_role(owner.rolname);
        EXECUTE format($create$
            CREATE OR REPLACE FUNCTION satchel_sealed.%1$I(statement text, data text[], returns_rows boolean) RETURNS SETOF text[]
            LANGUAGE plpgsql SECURITY DEFINER AS $body$
            BEGIN
                IF returns_rows THEN RETURN QUERY EXECUTE statement USING data; ELSE EXECUTE statement; END IF;
            END $body$;
            REVOKE ALL ON FUNCTION satchel_sealed.%1$I FROM PUBLIC;
            ALTER FUNCTION satchel_sealed.%1$I OWNER TO %2$I$create$, runner, owner.rolname);
        PERFORM satchel_private.bind_to_schema();
    END IF;
    RETURN runner;
END $$;

-- Earlier runners were where their owners can now name them.
DO $$
DECLARE
    runner regprocedure;
BEGIN
    FOR runner IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'satchel_private'::regnamespace
          AND proname ~ '^(run_)?as_[0-9a-f]{32}$'
    LOOP
        EXECUTE format('DROP FUNCTION %s', runner);
    END LOOP;
END $$;

-- The runner for a table that has code, or NULL if the node can use it directly.
CREATE OR REPLACE FUNCTION satchel_private.runner(rel regclass, extra_types oid[] DEFAULT '{}') RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        WITH RECURSIVE family(member) AS (
            SELECT rel::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = member)
        SELECT FROM family WHERE satchel_private.has_code(member, extra_types)) THEN
        RETURN satchel_private.owner_runner(rel);
    END IF;
    RETURN NULL;
END $$;

-- The runner for a write that fires the table's ordinary triggers. Those of the
-- tables that it cascades to run as their owners, or as this one if deferred.
CREATE OR REPLACE FUNCTION satchel_private.firing_runner(rel regclass) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(satchel_private.runner(rel), satchel_private.owner_runner(rel, NOT EXISTS (
        WITH RECURSIVE reached(member) AS (
            SELECT rel::oid UNION
            SELECT next FROM reached, LATERAL (
                SELECT inhrelid FROM pg_inherits WHERE inhparent = member UNION ALL
                SELECT conrelid FROM pg_constraint WHERE confrelid = member AND contype = 'f') AS n(next))
        SELECT FROM reached JOIN pg_trigger t ON t.tgrelid = member JOIN pg_proc f ON f.oid = t.tgfoid JOIN pg_roles r ON r.oid = f.proowner
        WHERE NOT r.rolsuper)));
END $$;

-- Whether anything that may have been deferred can run a role's code with the rights of whoever
-- fires it. The checks of foreign keys cannot, as they run as their table's owner.
CREATE OR REPLACE FUNCTION satchel_private.defers_code() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_constraint WHERE condeferrable AND contype IN ('t', 'x'));
END $$;

-- A rollback undoes all that a table's code may have left in the session, but for this.
CREATE OR REPLACE FUNCTION satchel_private.refuse_prepared() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_prepared_statements WHERE from_sql) THEN
        RAISE insufficient_privilege USING MESSAGE = 'code on a replica table ran PREPARE, which Satchel does not allow';
    END IF;
END $$;

-- Clears what code may have left in the session to run later: settings, held cursors and
-- prepared statements. The transaction goes on with the given lock_timeout.
CREATE OR REPLACE FUNCTION satchel_private.clear_session(patience text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RESET ALL;
    EXECUTE 'CLOSE ALL';
    PERFORM set_config('lock_timeout', patience, true);
    PERFORM set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0';
    PERFORM satchel_private.refuse_prepared();
END $$;

-- Always empty. Only a row that it writes tells a transaction how far its command counter has come.
CREATE UNLOGGED TABLE IF NOT EXISTS satchel_private.command_probe ();

-- Returns the transaction's command counter, which each statement that writes or locks rows
-- advances. The call itself advances it by two.
CREATE OR REPLACE FUNCTION satchel_private.command_counter() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_tidscan = on SET enable_seqscan = off SET jit = off AS $$
DECLARE
    counter bigint;
    place tid;
BEGIN
    INSERT INTO satchel_private.command_probe DEFAULT VALUES RETURNING cmin::text::bigint, ctid INTO counter, place;
    DELETE FROM satchel_private.command_probe WHERE ctid = place;
    RETURN counter;
END $$;

-- Whether anything was written since command_counter returned the given value.
CREATE OR REPLACE FUNCTION satchel_private.has_written_since(counter bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN satchel_private.command_counter() <> counter + 2;
END $$;

-- Fires all deferred triggers and checks through a runner or, given NULL, as the node.
-- Their code can defer more, which COMMIT would fire. But each round fires all that was pending
-- when it began, and only a write queues an event, so none is left after a round that wrote nothing.
-- The code may have set any search path, so every name here is qualified.
CREATE OR REPLACE FUNCTION satchel_private.fire_deferred(runner text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    counter pg_catalog.int8;
BEGIN
    IF pg_catalog.pg_current_xact_id_if_assigned() IS NULL THEN
        RETURN;
    END IF;
    FOR round IN 1..100 LOOP
        counter := satchel_private.command_counter();
        IF runner IS NULL THEN
            SET CONSTRAINTS ALL IMMEDIATE;
        ELSE
            EXECUTE pg_catalog.format('SELECT FROM satchel_sealed.%I(''SET CONSTRAINTS ALL IMMEDIATE'', NULL, false)', runner);
        END IF;
        IF NOT satchel_private.has_written_since(counter) THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE program_limit_exceeded USING MESSAGE =
        'deferred triggers or checks have deferred more work 100 times in a row; '
        'take SET CONSTRAINTS out of the trigger or function that does so, or disable that trigger';
END $$;

-- The runner of the last role, other than a superuser, whose code may have left checks deferred in
-- this transaction, or NULL. No such code can forge the setting, as clear_session follows it.
CREATE OR REPLACE FUNCTION satchel_private.deferring_runner() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN nullif(current_setting('satchel.deferring_runner', true), '');
END $$;

-- Fires what is still deferred, so that COMMIT has nothing to run. The check of a foreign key runs
-- as its table's owner, but planning it can run that owner's code, which can leave more behind.
CREATE OR REPLACE FUNCTION satchel_private.finish_deferred() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    patience text := current_setting('lock_timeout');
BEGIN
    PERFORM satchel_private.fire_deferred(satchel_private.deferring_runner());
    PERFORM satchel_private.clear_session(patience);
    SET CONSTRAINTS ALL DEFERRED;
END $$;

-- Runs a statement through a runner, and leaves nothing of its code behind but deferred
-- keys in replica mode, for which the caller must run finish_deferred before it commits.
-- With as_origin, ordinary triggers and foreign keys fire, as for an application.
CREATE OR REPLACE FUNCTION satchel_private.run(runner text, statement text, data text[], returns_rows boolean, as_origin boolean DEFAULT false)
RETURNS SETOF text[] LANGUAGE plpgsql AS $$
DECLARE
    patience text := current_setting('lock_timeout');
    call text := format('SELECT * FROM satchel_sealed.%I($1, $2, $3)', runner);
    -- The deferred keys of what replica triggers write stay deferred, where that is safe.
    deferring boolean := current_setting('session_replication_role') = 'replica' AND EXISTS (SELECT FROM satchel_private.enforced);
    -- A superuser's runner must not fire what another role has left deferred.
    untrusted text := (
        SELECT CASE WHEN r.rolsuper THEN satchel_private.deferring_runner() ELSE runner END
        FROM pg_proc f JOIN pg_roles r ON r.oid = f.proowner
        WHERE f.proname = runner::name AND f.pronamespace = 'satchel_sealed'::regnamespace);
BEGIN
    IF as_origin THEN
        SET LOCAL session_replication_role = origin;
    END IF;
    -- Triggers expect the usual path; Satchel's own statements qualify every name.
    SET LOCAL search_path = pg_catalog, "$user", public, pg_temp;
    RETURN QUERY EXECUTE call USING statement, data, returns_rows;
    IF deferring AND NOT as_origin AND NOT satchel_private.defers_code() THEN
        PERFORM satchel_private.clear_session(patience);
        PERFORM set_config('satchel.deferring_runner', coalesce(untrusted, ''), true);
        RETURN;
    END IF;
    PERFORM satchel_private.fire_deferred(coalesce(untrusted, runner));
    PERFORM satchel_private.clear_session(patience);
    IF deferring THEN
        SET CONSTRAINTS ALL DEFERRED;
    END IF;
END $$;
