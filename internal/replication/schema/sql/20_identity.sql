-- Which columns of an old row the log carries. Satchel gives a table REPLICA IDENTITY FULL for as long as it
-- needs that, and satchel_private.published notes the identity that this stands in for.

-- The index of a table whose REPLICA IDENTITY USING INDEX has been replaced. A restore loads these rows before it
-- makes indexes, so they go by name.
CREATE TABLE IF NOT EXISTS satchel_private.identity_index (
    rel  regclass PRIMARY KEY,
    name name NOT NULL
);

-- That index, if it could still be the identity.
CREATE OR REPLACE FUNCTION satchel_private.replaced_index(target oid) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT i.indexrelid FROM satchel_private.identity_index noted
        JOIN pg_index i ON i.indrelid = target JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = noted.name
        WHERE noted.rel = target::regclass AND i.indisunique AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) AND NOT attnotnull) LIMIT 1);
END $$;

-- The columns that identify a row in the log, or NULL if the table's replica
-- identity, which may be given, has no index that can. A generated column
-- cannot, as the log leaves it out.
CREATE OR REPLACE FUNCTION satchel_private.key_of(rel oid, identity "char") RETURNS int2[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    replaced oid := CASE WHEN identity IN ('i', 'f') THEN satchel_private.replaced_index(rel) END;
BEGIN
    RETURN (
        SELECT key FROM pg_index i, LATERAL (SELECT ARRAY(SELECT unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) ORDER BY 1)) AS k(key)
        WHERE i.indrelid = rel AND i.indisvalid AND i.indimmediate AND i.indisunique
          AND coalesce(i.indexrelid = replaced, CASE identity WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END)
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (key) AND attgenerated <> '') LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION satchel_private.is_projected(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM satchel_private.rule WHERE CASE WHEN is_projection AND is_primary THEN names && satchel_private.path(rel) END);
END $$;

-- What would make PostgreSQL refuse a table's updates under REPLICA IDENTITY FULL: 'virtual column', 'publication' or NULL.
CREATE OR REPLACE FUNCTION satchel_private.obstacle_to_full(rel oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tree oid[] := rel || ARRAY(SELECT pg_partition_ancestors(rel)::oid);
    generates boolean := EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attgenerated = 's' AND NOT attisdropped);
BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attgenerated = 'v' AND NOT attisdropped) THEN
        RETURN 'virtual column';
    END IF;
    RETURN (
        SELECT 'publication' FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = ANY (tree)
        WHERE p.pubname <> 'satchel' AND (p.pubupdate OR p.pubdelete)
          AND (r.prattrs IS NOT NULL OR generates AND to_jsonb(p) ->> 'pubgencols' = 'n')
          AND (r.oid IS NOT NULL OR p.puballtables OR EXISTS (
              SELECT FROM pg_publication_namespace JOIN pg_class c ON c.relnamespace = pnnspid WHERE pnpubid = p.oid AND c.oid = ANY (tree)))
        LIMIT 1);
END $$;

-- Whether the table must be FULL, given the identity that it would otherwise have. PostgreSQL refuses UPDATE and
-- DELETE on a published table whose rows the log cannot identify. And only a whole old row shows whether a
-- projection had it; but a projection is no reason to make the application fail.
CREATE OR REPLACE FUNCTION satchel_private.needs_full(rel oid, identity "char") RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF satchel_private.key_of(rel, identity) IS NULL THEN
        RETURN true;
    ELSIF satchel_private.is_projected(rel) THEN
        RETURN satchel_private.obstacle_to_full(rel) IS NULL;
    END IF;
    RETURN false;
END $$;

-- PostgreSQL lets nobody alter a partition while its DETACH CONCURRENTLY is under way, or was cut short.
CREATE OR REPLACE FUNCTION satchel_private.is_detaching(rel oid) RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = rel AND inhdetachpending) $$;

-- Whether mend_identity would alter a table that has these identities.
CREATE OR REPLACE FUNCTION satchel_private.has_wrong_identity(rel oid, identity "char", replaced "char") RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF identity <> 'f' THEN
        RETURN satchel_private.needs_full(rel, identity);
    END IF;
    RETURN replaced IS NOT NULL AND NOT satchel_private.needs_full(rel, replaced) AND NOT satchel_private.is_detaching(rel);
END $$;

-- The published tables whose identity no longer suits the map's projections.
CREATE OR REPLACE FUNCTION satchel_private.tables_with_wrong_identity() RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM satchel_private.projection) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT c.oid FROM satchel_private.published p JOIN pg_class c ON c.oid = p.rel
        WHERE CASE WHEN c.relkind = 'r' AND (p.identity IS NOT NULL OR satchel_private.is_projected(c.oid))
                   THEN satchel_private.has_wrong_identity(c.oid, c.relreplident, p.identity) END);
END $$;

-- Fails if a projected table could not be given its own identity back, under a publication that rules out FULL.
-- Otherwise all of its updates would fail for as long as it stays in use, as during a dump.
CREATE OR REPLACE FUNCTION satchel_private.require_updatable() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    busy text;
BEGIN
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY oid) INTO busy FROM pg_class
    WHERE oid = ANY (satchel_private.tables_with_wrong_identity()) AND relreplident = 'f' AND satchel_private.obstacle_to_full(oid) IS NOT NULL;
    IF busy IS NOT NULL THEN
        RAISE lock_not_available USING
            MESSAGE = format('PostgreSQL would refuse to update %s under this publication, as a projection has given it REPLICA IDENTITY FULL, '
                             'and another transaction keeps Satchel from undoing that', busy),
            HINT = format('Begin the transaction with LOCK TABLE %s.', busy);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.restore_identity(rel regclass, replaced "char") RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    index name := (SELECT relname FROM pg_class WHERE oid = satchel_private.replaced_index(rel));
BEGIN
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', rel, CASE
        WHEN replaced = 'n' THEN 'NOTHING' WHEN index IS NULL THEN 'DEFAULT' ELSE format('USING INDEX %I', index) END);
    DELETE FROM satchel_private.identity_index noted WHERE noted.rel = restore_identity.rel;
END $$;

-- Makes a table FULL, or gives it its own identity back. It takes and returns the identity that FULL stands in for.
CREATE OR REPLACE FUNCTION satchel_private.mend_identity(rel regclass, replaced "char") RETURNS "char"
LANGUAGE plpgsql AS $$
DECLARE
    identity "char" := (SELECT relreplident FROM pg_class WHERE oid = rel);
BEGIN
    IF identity <> 'f' THEN
        DELETE FROM satchel_private.identity_index noted WHERE noted.rel = mend_identity.rel;
        IF NOT satchel_private.needs_full(rel, identity) THEN
            RETURN NULL;
        END IF;
        INSERT INTO satchel_private.identity_index
        SELECT rel, relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE indrelid = rel AND indisreplident AND satchel_private.key_of(rel, identity) IS NOT NULL;
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', rel);
        replaced := identity;
    ELSIF satchel_private.has_wrong_identity(rel, identity, replaced) THEN
        PERFORM satchel_private.restore_identity(rel, replaced);
        RETURN NULL;
    END IF;
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attgenerated = 'v' AND NOT attisdropped) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('table %s has a virtual generated column and no key, so PostgreSQL would refuse to update it once it is replicated', rel),
            HINT = 'Give the table a primary key and REPLICA IDENTITY DEFAULT, make the column STORED, or exclude the table from the map.';
    END IF;
    RETURN replaced;
END $$;
