-- Keeps the publication and the descriptions true, inside the transaction that changes a table.

CREATE OR REPLACE FUNCTION satchel_private.acl_of(rel oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat(c.relacl, n.nspacl) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel
$$;

-- PostgreSQL refuses UPDATE and DELETE on a published table whose rows the log
-- cannot identify, so such a table gets REPLICA IDENTITY FULL for as long as it
-- needs it. Takes and returns the identity that FULL stands in for.
CREATE OR REPLACE FUNCTION satchel_private.mend_identity(rel regclass, replaced "char") RETURNS "char"
LANGUAGE plpgsql AS $$
DECLARE
    identity "char" := (SELECT relreplident FROM pg_class WHERE oid = rel);
BEGIN
    IF identity <> 'f' THEN
        replaced := NULL;
        IF satchel_private.key_of(rel, identity) IS NULL THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', rel);
            replaced := identity;
            identity := 'f';
        END IF;
    ELSIF replaced = 'd' AND satchel_private.key_of(rel, 'd') IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', rel);
        RETURN NULL;
    END IF;
    IF identity = 'f' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attgenerated = 'v' AND NOT attisdropped) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('table %s has a virtual generated column and no key, so PostgreSQL would refuse to update it once it is replicated', rel),
            HINT = 'Give the table a primary key and REPLICA IDENTITY DEFAULT, make the column STORED, or exclude the table from the map.';
    END IF;
    RETURN replaced;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.in_publication(rel oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = 'satchel' AND r.prrelid = rel)
$$;

CREATE OR REPLACE FUNCTION satchel_private.publish(target regclass, version bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    known satchel_private.published;
    replaced "char";
    description jsonb;
    contents text;
BEGIN
    SELECT * INTO known FROM satchel_private.published WHERE rel = target FOR UPDATE;
    IF (SELECT relkind FROM pg_class WHERE oid = target) = 'p' THEN
        contents := 'empty';
    ELSIF satchel_private.in_publication(target) THEN
        replaced := satchel_private.mend_identity(target, known.identity);
    ELSE
        -- A writer that is under way would commit rows that the log leaves out.
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', target);
        replaced := satchel_private.mend_identity(target, known.identity);
        EXECUTE format('ALTER PUBLICATION satchel ADD TABLE ONLY %s', target);
        contents := CASE WHEN known.rel IS NULL AND pg_relation_size(target) = 0 THEN 'empty' ELSE 'unlogged' END;
    END IF;
    description := satchel_private.describe(target);
    IF known.entry -> 'table' = description AND known.acl = satchel_private.acl_of(target)
       AND known.identity IS NOT DISTINCT FROM replaced AND contents IS DISTINCT FROM 'unlogged' THEN
        RETURN;
    END IF;
    INSERT INTO satchel_private.published VALUES (
        target,
        jsonb_build_object('version', version, 'contents', contents, 'table', description),
        ARRAY(SELECT DISTINCT id::oid FROM (
            SELECT jsonb_path_query(description, 'strict $.**.oid', '{}', true)::text
            UNION ALL SELECT jsonb_path_query(description, '$.types.relation')::text
            UNION ALL SELECT jsonb_path_query(description, '$.inherits[*]')::text
            UNION ALL SELECT oid::text FROM pg_constraint WHERE conrelid = target
            UNION ALL SELECT oid::text FROM pg_attrdef WHERE adrelid = target
            UNION ALL SELECT oid::text FROM pg_namespace
                      WHERE to_jsonb(nspname) IN (SELECT jsonb_path_query(description, 'strict $.**.schema', '{}', true))) AS u(id)),
        satchel_private.acl_of(target), replaced)
    ON CONFLICT (rel) DO UPDATE SET entry = excluded.entry, uses = excluded.uses, acl = excluded.acl, identity = excluded.identity;
END $$;

-- Says in the log that a table was dropped or left the map, and gives it back as it was.
CREATE OR REPLACE FUNCTION satchel_private.unpublish(target regclass, version bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    description jsonb;
    replaced "char";
BEGIN
    IF NOT EXISTS (SELECT FROM satchel_private.published WHERE rel = target) THEN
        RETURN;
    END IF;
    description := satchel_private.describe(target);
    UPDATE satchel_private.published
    SET entry = jsonb_build_object('version', version, 'fate', CASE WHEN description IS NULL THEN 'dropped' ELSE 'left' END,
                                   'table', coalesce(description, jsonb_build_object('oid', target::oid::bigint)))
    WHERE rel = target RETURNING identity INTO replaced;
    DELETE FROM satchel_private.published WHERE rel = target;
    IF satchel_private.in_publication(target) THEN
        EXECUTE format('ALTER PUBLICATION satchel DROP TABLE ONLY %s', target);
    END IF;
    IF replaced IS NOT NULL AND description IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', target, CASE replaced WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END);
    END IF;
END $$;

-- Entries of one statement share a version. It is a WAL position, so it also
-- tells whether a replica is still to meet the entry in its stream.
CREATE OR REPLACE FUNCTION satchel_private.next_version() RETURNS bigint
LANGUAGE sql AS $$ SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint $$;

CREATE OR REPLACE FUNCTION satchel_private.refresh(tables oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    version bigint;
    target oid;
BEGIN
    -- Lock first: an entry that another transaction is writing must get the lower version.
    PERFORM FROM satchel_private.published WHERE rel = ANY (tables::regclass[]) ORDER BY rel FOR UPDATE;
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    version := satchel_private.next_version();
    FOR target IN SELECT DISTINCT t FROM unnest(tables) AS t ORDER BY 1 LOOP
        IF satchel_private.is_primary(target) THEN
            PERFORM satchel_private.publish(target, version);
        ELSE
            PERFORM satchel_private.unpublish(target, version);
        END IF;
    END LOOP;
    DELETE FROM satchel_private.nested;
END $$;

-- The tables whose description may have changed along with the given objects.
-- Events name too little (an enum's new label names no table), so this errs
-- towards too many, and publish compares.
CREATE OR REPLACE FUNCTION satchel_private.tables_touching(objects oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE named(rel) AS (
            SELECT oid FROM pg_class WHERE oid = ANY (objects) AND relkind IN ('r', 'p')
            UNION SELECT indrelid FROM pg_index WHERE indexrelid = ANY (objects)
            UNION SELECT conrelid FROM pg_constraint WHERE oid = ANY (objects)
            UNION SELECT c.oid FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
                  WHERE n.oid = ANY (objects) AND c.relkind IN ('r', 'p')
            UNION SELECT rel::oid FROM satchel_private.published WHERE uses && objects
        ), family(rel) AS (
            SELECT rel FROM named UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.rel)
        SELECT rel FROM family);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.is_origin() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM satchel_private.database d, pg_database here
        WHERE here.datname = current_database() AND d.oid = here.oid
          AND d.system = (SELECT system_identifier FROM pg_control_system()))
       AND EXISTS (SELECT FROM pg_publication WHERE pubname = 'satchel');
END $$;

CREATE OR REPLACE FUNCTION satchel_private.on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    objects oid[];
    dropped regclass[];
BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
        UPDATE satchel_private.published
        SET entry = entry || jsonb_build_object('version', satchel_private.next_version(), 'contents', 'unlogged')
        WHERE rel = pg_event_trigger_table_rewrite_oid();
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        SELECT array_agg(objid), array_agg(objid) FILTER (WHERE object_type = 'table') INTO objects, dropped
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary AND schema_name IS DISTINCT FROM 'pg_temp';
    ELSE
        SELECT array_agg(coalesce(objid, 0)) INTO objects FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    END IF;
    IF objects IS NULL OR EXISTS (SELECT FROM satchel_private.nested) THEN
        RETURN;
    END IF;

    INSERT INTO satchel_private.ddl VALUES (1);
    DELETE FROM satchel_private.replica WHERE rel = ANY (dropped);
    IF NOT satchel_private.is_origin() THEN
        DELETE FROM satchel_private.published WHERE rel = ANY (dropped);
    ELSIF TG_TAG IN ('GRANT', 'REVOKE') THEN -- these name no object
        PERFORM satchel_private.refresh(ARRAY(
            SELECT p.rel::oid FROM satchel_private.published p
            JOIN pg_class c ON c.oid = p.rel JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE p.acl <> concat(c.relacl, n.nspacl)));
    ELSE
        PERFORM satchel_private.refresh(satchel_private.tables_touching(objects));
    END IF;
END $$;
