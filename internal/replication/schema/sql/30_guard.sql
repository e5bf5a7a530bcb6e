-- Refuses writes to replica tables. The applier's sessions run in replica mode, where these triggers sleep.

-- Its arguments are the primary and, if there are any, the local columns. An update may set other
-- columns to the values that they have, as many frameworks do.
CREATE OR REPLACE FUNCTION satchel_private.refuse_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    local text[] := TG_ARGV[1];
    comparison text;
    is_unchanged boolean;
BEGIN
    IF local IS NOT NULL AND TG_OP = 'UPDATE' THEN
        SELECT format('SELECT record_image_eq(ROW(%s), ROW(%s))', string_agg(format('($1).%I', attname), ', '), string_agg(format('($2).%I', attname), ', '))
        INTO comparison FROM pg_attribute
        WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attname <> ALL (local);
        EXECUTE comparison INTO is_unchanged USING OLD, NEW;
        IF is_unchanged THEN
            RETURN NEW;
        END IF;
    END IF;
    RAISE read_only_sql_transaction USING
        MESSAGE = format('cannot write to %I.%I: it is a replica, and its primary is database "%s"', TG_TABLE_SCHEMA, TG_TABLE_NAME, TG_ARGV[0]),
        HINT = concat(format('Send the write to "%s".', TG_ARGV[0]), ' Only its local_columns can be updated here: ' || array_to_string(local, ', ') || '.'),
        SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME;
END $$;

-- A crash empties an unlogged table, and leaves the stream's position as it was.
CREATE OR REPLACE FUNCTION satchel_private.require_logged(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unlogged regclass;
BEGIN
    SELECT c.oid INTO unlogged FROM pg_class c JOIN satchel_private.replica r ON r.rel = c.oid
    WHERE c.oid = ANY (tables) AND c.relkind = 'r' AND c.relpersistence = 'u';
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the replica %s must not be unlogged, as a crash would empty it unnoticed', unlogged),
            HINT = format('Keep it logged: ALTER TABLE %s SET LOGGED.', unlogged);
    END IF;
END $$;

-- Lets guards go with their function, for the reason that bind_to_schema gives.
CREATE OR REPLACE FUNCTION satchel_private.bind_guards(target regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pg_depend SET deptype = 'a'
    -- Compared as a number, refclassid cannot lead the planner through the guards of all tables.
    WHERE classid = 'pg_trigger'::regclass AND refclassid::bigint = 'pg_proc'::regclass::oid::bigint AND deptype = 'n'
      AND objid = ANY (ARRAY(SELECT oid FROM pg_trigger WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc));
END $$;

SELECT satchel_private.bind_guards(rel) FROM satchel_private.replica;

-- The statement trigger answers before any constraint can, but must let a
-- foreign key's cascade that touches no row pass, and never sees a write through
-- a parent table. The row trigger catches those. It fires AFTER because even a
-- sleeping BEFORE trigger slows the applier; only partitions, which are usually
-- written through their parent, pay that price.
-- PostgreSQL cancels an autovacuum only for a request that has waited for deadlock_timeout.
CREATE OR REPLACE FUNCTION satchel_private.guard(target regclass, origin text) RETURNS void
LANGUAGE plpgsql SET deadlock_timeout = '10ms' AS $$
DECLARE
    t pg_class := (SELECT c FROM pg_class c WHERE oid = target);
    local text[];
    action text;
BEGIN
    INSERT INTO satchel_private.replica VALUES (target, origin) ON CONFLICT DO NOTHING;
    PERFORM satchel_private.require_logged(ARRAY[target::oid]);
    -- A partitioned table has no rows of its own, and may have a partition that is primary here.
    IF t.relkind = 'p' OR satchel_private.guard_knows_local_columns(target) AND 3 = (
        SELECT count(*) FROM pg_trigger
        WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc AND tgenabled = 'O'
          AND position(convert_to(origin, getdatabaseencoding()) || '\x00'::bytea IN tgargs) = 1) THEN
        RETURN;
    END IF;
    local := nullif(satchel_private.local_columns(target), '{}');
    action := format('EXECUTE FUNCTION satchel_private.refuse_write(%s)', concat_ws(', ', quote_literal(origin), quote_literal(local)));
    EXECUTE format('CREATE OR REPLACE TRIGGER satchel_guard BEFORE INSERT %s OR DELETE ON %s WHEN (pg_trigger_depth() = 0) %s',
                   CASE WHEN local IS NULL THEN 'OR UPDATE' END, target, action);
    EXECUTE format('CREATE OR REPLACE TRIGGER satchel_guard_truncate BEFORE TRUNCATE ON %s %s', target, action);
    EXECUTE format('CREATE OR REPLACE TRIGGER satchel_guard_row %s INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW %s',
                   CASE WHEN t.relispartition THEN 'BEFORE' ELSE 'AFTER' END, target, action);
    PERFORM satchel_private.bind_guards(target);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.unguard(target regclass) RETURNS void
LANGUAGE plpgsql SET deadlock_timeout = '10ms' AS $$
DECLARE
    guard name;
BEGIN
    FOR guard IN SELECT tgname FROM pg_trigger WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', guard, target);
    END LOOP;
    DELETE FROM satchel_private.replica WHERE rel = target;
END $$;

-- Forgets replica tables that are gone or are replicas no more, and notes the live ones as lost.
CREATE OR REPLACE FUNCTION satchel_private.lose(tables regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH gone AS (DELETE FROM satchel_private.replica WHERE rel = ANY (tables) RETURNING *)
    INSERT INTO satchel_private.lost (origin, name) SELECT origin, held #>> '{table,path,0}' FROM gone WHERE live;
END $$;

-- A replica table that was renamed by hand goes on receiving the stream. But once one of these
-- tables takes its name, readers find that one. So the old table becomes an ordinary one, and the new
-- one must be adopted. A partition is read through its parent, and may be renamed here first.
CREATE OR REPLACE FUNCTION satchel_private.release_displaced(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    displaced regclass[];
BEGIN
    displaced := ARRAY(
        SELECT r.rel FROM pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN satchel_private.replica r ON r.live AND r.held #>> '{table,name}' = c.relname::text COLLATE "default"
        WHERE c.oid = ANY (tables) AND c.relkind IN ('r', 'p') AND r.rel <> c.oid AND r.held #>> '{table,schema}' = n.nspname
          AND NOT EXISTS (SELECT FROM pg_class WHERE oid = r.rel AND relispartition));
    IF displaced = '{}' THEN
        RETURN;
    END IF;
    PERFORM satchel_private.lose(displaced);
    UPDATE satchel_private.replica SET live = false WHERE live AND rel = ANY (satchel_private.family(displaced::oid[])::regclass[]);
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    PERFORM satchel_private.unguard(rel) FROM unnest(displaced) AS rel;
    PERFORM satchel_private.end_nested();
END $$;

-- Halts the partitions that were detached by hand from these tables, whose readers now miss their rows. The next copy attaches them again.
CREATE OR REPLACE FUNCTION satchel_private.halt_detached(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    parent record;
BEGIN
    FOR parent IN
        SELECT r.rel, r.origin, r.held #> '{table,oid}' AS origin_oid FROM satchel_private.replica r JOIN pg_class c ON c.oid = r.rel
        WHERE r.rel = ANY (tables::regclass[]) AND r.live AND c.relkind = 'p'
    LOOP
        UPDATE satchel_private.replica SET live = false
        WHERE rel IN (SELECT rel FROM satchel_private.replica WHERE live AND origin = parent.origin
                      EXCEPT SELECT unnest(satchel_private.family(ARRAY[parent.rel::oid]))::regclass)
          AND held #> '{table,inherits}' @> parent.origin_oid;
    END LOOP;
END $$;

-- Halts those of the tables that have lost a column of replicated values by hand. The stream would notice only with its
-- next row, and a column that is added again meanwhile is empty. Under a shared parent the DBA may drop one here first.
CREATE OR REPLACE FUNCTION satchel_private.halt_narrowed(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE satchel_private.replica r SET live = false
    WHERE r.rel = ANY (tables::regclass[]) AND r.live AND (r.held ->> 'numbered')::oid = r.rel::oid
      AND EXISTS (SELECT FROM pg_class WHERE oid = r.rel AND relkind = 'r' AND NOT relispartition)
      AND EXISTS (
          SELECT FROM pg_attribute a, jsonb_array_elements(r.held #> '{table,columns}') AS theirs
          WHERE a.attrelid = r.rel AND a.attisdropped AND age(a.xmin) <= 0
            AND a.attnum = (r.held -> 'numbers' ->> (theirs ->> 'num'))::int AND coalesce(theirs ->> 'generated', '') = '');
END $$;

-- A table that comes under a name which the map gives to a replica may hold any rows, so it counts
-- as one that nothing feeds yet. It gets its guard with its first copy, or when the node next starts.
CREATE OR REPLACE FUNCTION satchel_private.note_named_replicas(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO satchel_private.replica (rel, origin)
    SELECT c.oid, rule ->> 'primary'
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, satchel_private.database d, jsonb_array_elements(d.map) AS rule
    WHERE c.oid = ANY (tables) AND c.relkind IN ('r', 'p') AND rule -> 'replicas' ? d.name
      AND rule -> 'match' ? (n.nspname || '.' || c.relname) AND NOT satchel_private.is_primary(c.oid)
    ON CONFLICT DO NOTHING;
END $$;
