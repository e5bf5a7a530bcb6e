-- Tables that have left the stream, and whose drop a replica may still follow.

-- At a replica: the former replica tables that left under another name, with their partitions.
CREATE TABLE IF NOT EXISTS satchel_private.retired (
    rel        regclass PRIMARY KEY,
    origin     text NOT NULL,
    epoch      bigint NOT NULL,
    origin_oid oid NOT NULL,
    name       text NOT NULL,    -- under which it was replicated
    contents   text NOT NULL,    -- a sum of its columns and its rows' versions when it left
    gone       boolean NOT NULL  -- the origin has dropped it
);

-- A sum that changes with any write to a table, and with any change of its columns. It goes by the
-- rows' transaction IDs, so it differs after the restore of a dump too.
CREATE OR REPLACE FUNCTION satchel_private.sum_contents(rel regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    query text := format('SELECT ARRAY[count(*)::text, sum(pg_catalog.hashint8extended(xmin::text::bigint, 0))::text] FROM ONLY %s', rel);
    -- Planning a query runs the functions in the table's indexes.
    runner text := satchel_private.runner(rel);
    versions text[];
BEGIN
    IF runner IS NULL THEN
        EXECUTE query INTO versions;
    ELSIF NOT (SELECT relforcerowsecurity FROM pg_class WHERE oid = rel) THEN
        SELECT * INTO versions FROM satchel_private.run(runner, query, NULL, true);
    ELSE
        RETURN gen_random_uuid(); -- its owner cannot see every row, so it never counts as unwritten
    END IF;
    RETURN concat(versions, (SELECT md5(string_agg(concat(attname, ' ', atttypid), ',' ORDER BY attnum)) FROM pg_attribute WHERE attrelid = rel));
END $$;

-- At an origin: says in the log that tables which had left the map have been dropped.
CREATE OR REPLACE FUNCTION satchel_private.announce_gone(dropped regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    version bigint := satchel_private.next_version();
    gone regclass[];
BEGIN
    WITH noted AS (
        UPDATE satchel_private.unpublished SET entry = entry || jsonb_build_object('version', version, 'gone', true), at = now()
        WHERE rel = ANY (dropped::oid[]) AND entry ->> 'fate' = 'left' RETURNING rel, entry
    ), logged AS (
        INSERT INTO satchel_private.published SELECT rel, entry, '{}', '' FROM noted ON CONFLICT DO NOTHING RETURNING rel)
    SELECT array_agg(rel) INTO gone FROM logged;
    DELETE FROM satchel_private.published WHERE rel = ANY (gone);
EXCEPTION WHEN serialization_failure THEN
    NULL; -- replicas then keep the table, and the application's statement must not fail
END $$;
