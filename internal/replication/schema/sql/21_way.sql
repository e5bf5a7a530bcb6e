-- Takes a table out of the publication before a statement that PostgreSQL would refuse otherwise. At the
-- statement's end the table is published again, with a copy, unless it has become unlogged. If a wrong
-- table is ever taken out, the audit does the same for that.

-- Any role can call this. Its lock shows that the role may rewrite the table, which costs a copy as well.
CREATE OR REPLACE FUNCTION satchel_private.leave_publication_locked(rel regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = rel AND mode = 'AccessExclusiveLock') THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s is not locked by this transaction', rel);
    END IF;
    PERFORM satchel_private.leave_publication_quietly(rel);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.leave_publication_quietly(rel regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF satchel_private.membership(rel) IS NULL THEN
        RETURN;
    END IF;
    PERFORM satchel_private.lock_publication(true);
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    PERFORM satchel_private.leave_publication(rel);
    PERFORM satchel_private.end_nested();
END $$;

-- The table that a name means under a search path, or NULL.
CREATE OR REPLACE FUNCTION satchel_private.find_table(written text, path name[]) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parts text[] := parse_ident(written);
BEGIN
    RETURN (
        SELECT rel FROM unnest(CASE WHEN cardinality(parts) = 1 THEN path ELSE ARRAY[parts[cardinality(parts) - 1]::name] END)
            WITH ORDINALITY AS p(schema, place), to_regclass(format('%I.%I', schema, parts[cardinality(parts)])) AS rel
        WHERE rel IS NOT NULL ORDER BY place LIMIT 1);
END $$;

-- Runs with the rights of the statement's role.
CREATE OR REPLACE FUNCTION satchel_private.make_way(tag text, stack text, path name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    callers text := substring(stack FROM '\n(.*)'); -- the first line is the event trigger itself
    written text;
    rel regclass;
BEGIN
    IF callers IS NOT NULL AND satchel_private.is_nested() THEN
        RETURN;
    END IF;
    FOREACH written IN ARRAY CASE WHEN callers IS NULL THEN satchel_private.in_the_way_of_query() ELSE satchel_private.in_the_way_of_call(callers) END LOOP
        rel := satchel_private.find_table(written, path);
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM pg_class WHERE oid = rel AND relkind = 'r' AND pg_has_role(relowner, 'USAGE') AND relnamespace <> 'satchel_private'::regnamespace);
        IF tag = 'ALTER PUBLICATION' THEN
            PERFORM satchel_private.leave_publication_quietly(rel);
        ELSE
            -- The statement takes this lock anyway, and a weaker one first could deadlock.
            EXECUTE format('LOCK TABLE ONLY %s', rel);
            PERFORM satchel_private.leave_publication_locked(rel);
        END IF;
    END LOOP;
END $$;

-- It needs the session's search path, so every name here is qualified.
CREATE OR REPLACE FUNCTION satchel_private.before_ddl() RETURNS event_trigger
LANGUAGE plpgsql AS $$
DECLARE
    stack pg_catalog.text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    PERFORM satchel_private.make_way(TG_TAG, stack, pg_catalog.current_schemas(true));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    NULL; -- a right is missing, a name was misread, or a restore is dropping this schema; PostgreSQL judges the statement
END $$;
