-- Keeps the publication and the descriptions true, inside the transaction that changes a table.

CREATE OR REPLACE FUNCTION satchel_private.acl_of(rel oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat(c.relacl, n.nspacl) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = rel
$$;

-- PostgreSQL lets one transaction alter a type or rename a schema while another
-- starts to use it, and neither would see the other's work. This lock orders them. It never waits.
CREATE OR REPLACE FUNCTION satchel_private.lock_objects(objects oid[], altering boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    id int;
BEGIN
    FOREACH id IN ARRAY objects::int[] LOOP
        IF NOT (CASE WHEN altering THEN pg_try_advisory_xact_lock(hashtext('satchel.describe'), id)
                     ELSE pg_try_advisory_xact_lock_shared(hashtext('satchel.describe'), id) END) THEN
            RAISE lock_not_available USING MESSAGE = 'an open transaction has altered or begun to use a type or schema that the table uses';
        END IF;
    END LOOP;
END $$;

-- The term of a table that is being described, given its last term and name. One that is new under its name gets a term after all moves so far.
CREATE OR REPLACE FUNCTION satchel_private.term_of(target regclass, term bigint, name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    latest bigint := (SELECT latest_term FROM satchel_private.database LIMIT 1);
BEGIN
    IF term IS NULL OR term < latest AND name <> (satchel_private.path(target))[1] THEN
        RETURN greatest(latest + 2, (1000 * extract(epoch FROM clock_timestamp()))::bigint);
    END IF;
    RETURN term;
END $$;

-- With late, the audit has found a change that no event trigger announced. With a term, the table has just moved here.
CREATE OR REPLACE FUNCTION satchel_private.publish_in_term(target regclass, version bigint, late boolean, new_term bigint, new_lineage jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    known satchel_private.published;
    before satchel_private.audited;
    after satchel_private.audited;
    seen record;
    changed boolean;
    replaced "char";
    description jsonb;
    contents text;
BEGIN
    SELECT * INTO known FROM satchel_private.published WHERE rel = target FOR UPDATE;
    SELECT * INTO before FROM satchel_private.audited WHERE rel = target;
    IF (SELECT relkind FROM pg_class WHERE oid = target) = 'p' THEN
        contents := 'empty';
    ELSIF satchel_private.membership(target) IS NOT NULL THEN
        IF satchel_private.has_unlogged_changes(before, late) THEN
            contents := 'unlogged';
        END IF;
        replaced := satchel_private.mend_identity(target, known.identity);
    ELSE
        PERFORM satchel_private.lock_publication(false);
        -- A writer that is under way would commit rows that the log leaves out.
        -- Taking the weaker lock before mend_identity's could deadlock with a reader that goes on to write.
        EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', target, (
            SELECT CASE WHEN satchel_private.has_wrong_identity(target, relreplident, known.identity)
                        THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END FROM pg_class WHERE oid = target));
        replaced := satchel_private.mend_identity(target, known.identity);
        PERFORM satchel_private.leave_publication(target); -- it may be there with a filter
        EXECUTE format('ALTER PUBLICATION satchel ADD TABLE ONLY %s', target);
        contents := CASE WHEN known.rel IS NULL AND pg_relation_size(target) = 0 THEN 'empty' ELSE 'unlogged' END;
    END IF;
    IF new_term IS NULL THEN
        new_term := satchel_private.term_of(target, known.term, known.entry #>> '{table,path,0}');
        new_lineage := known.lineage;
    ELSE
        contents := 'moved';
    END IF;
    PERFORM satchel_private.lock_objects(ARRAY(
        SELECT type FROM satchel_private.types_under(ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = target AND attnum > 0))
        UNION SELECT relnamespace FROM pg_class WHERE oid = target
        EXCEPT SELECT unnest(known.uses)), false);
    -- One statement has one snapshot, so no change can get into the checksum and miss the description.
    SELECT described, satchel_private.catalog_state(target, described) AS state INTO seen
    FROM jsonb_concat(satchel_private.describe(target), satchel_private.unlogged_partitions(target)) AS described;
    description := seen.described || jsonb_strip_nulls(jsonb_build_object('term', nullif(new_term, 0))) || coalesce(new_lineage, '{}');
    after := seen.state;
    -- An open transaction may have described a new table with a type as it was. Replicas must get that entry
    -- before one that renames or drops a part of the type, or they would take the old names for new ones.
    IF known.entry #> '{table,types}' <> description -> 'types' THEN
        PERFORM satchel_private.lock_objects(ARRAY(
            SELECT (was ->> 'oid')::oid
            FROM jsonb_array_elements(known.entry #> '{table,types}') AS was, jsonb_array_elements(description -> 'types') AS now
            WHERE was -> 'oid' = now -> 'oid' AND NOT now @> was), true);
    END IF;
    IF late AND contents IS NULL AND satchel_private.reads_values_otherwise(known.entry -> 'table', description) THEN
        contents := 'unlogged';
    END IF;
    changed := known.entry -> 'table' IS DISTINCT FROM description OR known.acl <> satchel_private.acl_of(target)
        OR known.identity IS DISTINCT FROM replaced OR contents IS NOT DISTINCT FROM 'unlogged';
    after.late := CASE WHEN late AND changed THEN version ELSE before.late END;
    IF after IS DISTINCT FROM before THEN
        DELETE FROM satchel_private.audited WHERE rel = target;
        INSERT INTO satchel_private.audited VALUES (after.*) ON CONFLICT DO NOTHING; -- an old snapshot then fails with 40001
    END IF;
    IF NOT changed THEN
        RETURN;
    END IF;
    IF known.rel IS NULL THEN
        DELETE FROM satchel_private.unpublished WHERE rel = target;
    END IF;
    INSERT INTO satchel_private.published VALUES (
        target,
        jsonb_build_object('version', version, 'contents', contents, 'table', description),
        ARRAY(SELECT DISTINCT id::oid FROM (
            SELECT jsonb_path_query(description, 'strict $.**.oid', '{}', true)::text
            UNION ALL SELECT jsonb_path_query(description, '$.types.relation')::text
            UNION ALL SELECT jsonb_path_query(description, '$.inherits[*]')::text
            -- REINDEX CONCURRENTLY gives an index a new OID unannounced, so its name stands in too.
            UNION ALL SELECT hashtext(name #>> '{}')::text FROM jsonb_path_query(description, '$.indexes.name') AS name
            UNION ALL SELECT hashtext(name #>> '{}')::text FROM jsonb_path_query(description, '$.parents.indexes.name') AS name
            UNION ALL SELECT oid::text FROM pg_constraint WHERE conrelid = target
            UNION ALL SELECT oid::text FROM pg_publication_rel WHERE prrelid = target
            UNION ALL SELECT oid::text FROM pg_attrdef WHERE adrelid = target
            UNION ALL SELECT oid::text FROM pg_namespace
                      WHERE to_jsonb(nspname) IN (SELECT jsonb_path_query(description, 'strict $.**.schema', '{}', true))) AS u(id)),
        satchel_private.acl_of(target), replaced, new_term, new_lineage)
    ON CONFLICT (rel) DO UPDATE SET entry = excluded.entry, uses = excluded.uses, acl = excluded.acl, identity = excluded.identity, term = excluded.term;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.publish(target regclass, version bigint, late boolean) RETURNS void
LANGUAGE sql AS $$ SELECT satchel_private.publish_in_term(target, version, late, NULL, NULL) $$;

-- Says in the log that a table was dropped or left the map, and gives it back as it was.
-- One that is gone with no DROP on record only leaves, under its last name, so that
-- its replicas keep their rows.
CREATE OR REPLACE FUNCTION satchel_private.unpublish(target regclass, version bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    description jsonb;
    replaced "char";
    fate text := 'left';
    last jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM satchel_private.published WHERE rel = target) THEN
        RETURN;
    END IF;
    -- It cannot have its identity back yet. Its entry shows that it has left its parent.
    IF satchel_private.is_detaching(target) AND EXISTS (SELECT FROM satchel_private.published WHERE rel = target AND identity IS NOT NULL) THEN
        PERFORM satchel_private.publish(target, version, false);
        RETURN;
    END IF;
    description := satchel_private.describe(target)
        || (SELECT CASE relpersistence WHEN 'u' THEN '{"unlogged": true}'::jsonb ELSE '{}' END FROM pg_class WHERE oid = target);
    IF description IS NULL AND EXISTS (SELECT FROM satchel_private.unpublished WHERE rel = target AND entry ->> 'fate' = 'dropped') THEN
        fate := 'dropped';
    END IF;
    UPDATE satchel_private.published
    SET entry = jsonb_build_object('version', version, 'fate', fate, 'table', coalesce(
        description, CASE fate WHEN 'left' THEN entry -> 'table' END, jsonb_build_object('oid', target::oid::bigint)))
    WHERE rel = target RETURNING identity, entry INTO replaced, last;
    INSERT INTO satchel_private.unpublished VALUES (target, last) ON CONFLICT (rel) DO UPDATE SET entry = last, at = now();
    DELETE FROM satchel_private.published WHERE rel = target;
    DELETE FROM satchel_private.audited WHERE rel = target;
    PERFORM satchel_private.lock_publication(false) WHERE satchel_private.membership(target) IS NOT NULL;
    PERFORM satchel_private.leave_publication(target);
    IF replaced IS NOT NULL AND description IS NOT NULL THEN
        PERFORM satchel_private.restore_identity(target, replaced);
    END IF;
    DELETE FROM satchel_private.identity_index WHERE rel = target;
END $$;

-- Entries of one statement share a version. It is a WAL position, so it also
-- tells whether a replica is still to meet the entry in its stream.
CREATE OR REPLACE FUNCTION satchel_private.next_version() RETURNS bigint
LANGUAGE sql AS $$ SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint $$;

-- Publishes or unpublishes each table, as the rules say. The caller has locked their entries, so
-- that one which another transaction was writing has the lower version.
CREATE OR REPLACE FUNCTION satchel_private.write_entries(tables oid[], late boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    version bigint := satchel_private.next_version();
    target oid;
    was_postponed boolean;
    replaced "char";
BEGIN
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    FOR target IN SELECT DISTINCT t FROM unnest(tables) AS t ORDER BY 1 LOOP
        WITH taken AS (DELETE FROM satchel_private.postponed WHERE rel = target RETURNING identity)
        SELECT count(*) > 0, max(identity::text) INTO was_postponed, replaced FROM taken;
        -- This puts the table back as its statement left it, which only this transaction sees.
        IF replaced IS NOT NULL AND (SELECT relreplident FROM pg_class WHERE oid = target) = 'f' THEN
            PERFORM satchel_private.restore_identity(target, replaced);
        END IF;
        IF satchel_private.is_primary(target) THEN
            PERFORM satchel_private.publish(target, version, late OR was_postponed);
        ELSE
            PERFORM satchel_private.unpublish(target, version);
        END IF;
    END LOOP;
    PERFORM satchel_private.end_nested();
END $$;

-- Describes tables again for the node, which waits as long as its lock_timeout says.
-- The catalog's statistics lag behind a migration, and its queries here all want
-- a few rows by index. The settings keep their cost apart from the number of tables.
-- The search_path is describe's, as each change of it would have every query planned again.
CREATE OR REPLACE FUNCTION satchel_private.refresh(tables oid[], late boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    target oid;
BEGIN
    -- Describing a table waits for a migration on it, so it must not hold the entry that this migration will want.
    FOR target IN SELECT rel FROM satchel_private.published WHERE rel = ANY (tables::regclass[]) ORDER BY rel LOOP
        BEGIN
            EXECUTE format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', target::regclass);
        EXCEPTION WHEN undefined_table OR invalid_schema_name OR syntax_error THEN
            NULL; -- it was dropped or renamed
        END;
    END LOOP;
    PERFORM FROM satchel_private.published WHERE rel = ANY (tables::regclass[]) ORDER BY rel FOR UPDATE;
    PERFORM satchel_private.write_entries(tables, late);
END $$;

-- For changes that are announced as they are made.
CREATE OR REPLACE FUNCTION satchel_private.refresh(tables oid[]) RETURNS void
LANGUAGE sql AS $$ SELECT satchel_private.refresh(tables, false) $$;
