-- Finds what the event triggers miss, by holding the catalog against what it was when each
-- table was last described. Looking takes no lock on an application's table.

-- A sum of the catalog rows that a description is made from. Most rows count by their
-- version, which includes their place, as one transaction may write a row twice.
-- Those of pg_class count by content, as TRUNCATE and VACUUM FULL write them too.
CREATE OR REPLACE FUNCTION satchel_private.catalog_checksum(target oid, relations oid[], types oid[]) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(sum(hashtext(item)), 0) FROM (
            SELECT concat_ws(' ', c.oid, n.nspname, c.relname, c.relpersistence, c.relreplident, c.relrowsecurity,
                             c.relowner::regrole, c.relacl, n.nspowner::regrole, n.nspacl,
                             CASE WHEN c.relispartition THEN satchel_private.path(c.oid) END)
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY (relations)
            -- What a generated column relies on can change with the server's libraries, which takes a restart.
            UNION ALL SELECT concat(attnum, ' ', xmin, ctid, ' ', CASE WHEN attgenerated <> '' THEN extract(epoch FROM pg_postmaster_start_time()) END)
                      FROM pg_attribute WHERE attrelid = ANY (relations) AND attnum > 0
            UNION ALL SELECT concat(oid, ' ', xmin, ctid) FROM pg_attrdef WHERE adrelid = ANY (relations)
            UNION ALL SELECT concat(oid, ' ', xmin, ctid) FROM pg_constraint WHERE conrelid = ANY (relations)
            UNION ALL SELECT concat(indexrelid, ' ', xmin, ctid, ' ', (SELECT string_agg(relname, ' ') FROM pg_class WHERE oid = indexrelid))
                      FROM pg_index WHERE indrelid = ANY (relations) AND indisvalid
            UNION ALL SELECT concat(inhparent, ' ', xmin, ctid) FROM pg_inherits WHERE inhrelid = ANY (relations)
            UNION ALL SELECT concat(oid, ' ', xmin, ctid) FROM pg_publication_rel WHERE prrelid = target
            UNION ALL SELECT concat(oid, ' ', xmin, ctid, ' ', typnamespace::regnamespace) FROM pg_type WHERE oid = ANY (types)
            UNION ALL SELECT concat(oid, ' ', xmin, ctid) FROM pg_enum WHERE enumtypid = ANY (types)
            UNION ALL SELECT concat(oid, ' ', xmin, ctid) FROM pg_constraint WHERE contypid = ANY (types)) AS catalog(item));
END $$;

-- The part of a partitioned table's description that names the partitions which the log never carries.
CREATE OR REPLACE FUNCTION satchel_private.unlogged_partitions(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT relkind FROM pg_class WHERE oid = rel) <> 'p' THEN
        RETURN '{}';
    END IF;
    RETURN (
        SELECT jsonb_strip_nulls(jsonb_build_object('unlogged_partitions', jsonb_agg(jsonb_build_object('path', satchel_private.path(oid)) ORDER BY oid)))
        FROM pg_class WHERE oid = ANY (satchel_private.family(ARRAY[rel])) AND (relkind = 'f' OR relkind = 'r' AND relpersistence = 'u'));
END $$;

-- Each column with a version that any ALTER which rewrites its values changes. Such a statement
-- makes the default anew, and that is the better sign: VACUUM FULL can write the column's own row.
CREATE OR REPLACE FUNCTION satchel_private.column_versions(rel oid) RETURNS TABLE (version text, written xid)
LANGUAGE sql STABLE ROWS 10 AS $$
    SELECT concat(a.attnum, ' ', coalesce(d.oid::text, a.xmin::text)), coalesce(d.xmin, a.xmin)
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE a.attrelid = rel AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- What the audit must remember of a table that has this description.
CREATE OR REPLACE FUNCTION satchel_private.catalog_state(target oid, description jsonb) RETURNS satchel_private.audited
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state satchel_private.audited;
BEGIN
    state.rel := target;
    -- A parent with an entry of its own is audited by itself.
    state.relations := target || ARRAY(
        SELECT id::text::oid FROM jsonb_path_query(description, '$.types.relation ? (@ > 0)') AS id
        UNION ALL SELECT id::text::oid FROM jsonb_path_query(description, '$.parents.oid') AS id
                  WHERE NOT EXISTS (SELECT FROM satchel_private.published WHERE rel = id::text::oid::regclass));
    state.types := ARRAY(SELECT id::text::oid FROM jsonb_path_query(description, '$.types.oid') AS id);
    state.checksum := satchel_private.catalog_checksum(target, state.relations, state.types);
    state.membership := satchel_private.membership(target);
    state.filenode := pg_relation_filenode(target);
    state.columns := ARRAY(SELECT version FROM satchel_private.column_versions(target) ORDER BY 1);
    RETURN state;
END $$;

-- Whether a table's rows may have changed outside the log since it was in that state: it has been out of
-- the publication, or was rewritten unannounced. Unless late, an event trigger is announcing this
-- transaction's own changes.
CREATE OR REPLACE FUNCTION satchel_private.has_unlogged_changes(before satchel_private.audited, late boolean) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF before.rel IS NULL THEN
        RETURN false;
    END IF;
    RETURN before.membership IS DISTINCT FROM satchel_private.membership(before.rel)
        OR before.filenode <> pg_relation_filenode(before.rel) AND EXISTS (
            SELECT FROM satchel_private.column_versions(before.rel)
            WHERE version <> ALL (before.columns) AND (late OR age(written) > 0));
END $$;

-- Whether a stored value may have another text or column under the second description. Rows that were
-- sent between such a change and its entry were then read wrongly.
CREATE OR REPLACE FUNCTION satchel_private.reads_values_otherwise(before jsonb, after jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (
        SELECT FROM unnest(ARRAY['$.columns.num', '$.columns.type_oid', '$.columns.type_mod', '$.types.labels', '$.types.base',
                                 '$.types.columns.num', '$.types.columns.type_oid', '$.types.columns.type_mod']::jsonpath[]) AS path
        WHERE jsonb_path_query_array(before, path) <> jsonb_path_query_array(after, path))
$$;

-- Returns those of the tables that are not published as they now are. The settings are those of refresh.
CREATE OR REPLACE FUNCTION satchel_private.audit_tables(tables oid[]) RETURNS TABLE (rel oid, path text[], shy boolean, missing boolean, published boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT id, coalesce(nullif(satchel_private.path(id), '{}'), ARRAY(SELECT jsonb_array_elements_text(p.entry #> '{table,path}'))),
           satchel_private.is_shy(id),
           p.rel IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = id) AND NOT EXISTS (SELECT FROM satchel_private.unpublished WHERE rel = id),
           p.rel IS NOT NULL
    FROM unnest(tables) AS id
    LEFT JOIN satchel_private.published p ON p.rel = id::regclass
    LEFT JOIN satchel_private.audited a ON a.rel = id
    WHERE CASE WHEN EXISTS (SELECT FROM satchel_private.postponed WHERE rel = id) THEN true
               WHEN p.rel IS NULL THEN satchel_private.is_primary(id)
               WHEN a.rel IS NULL OR a.checksum <> satchel_private.catalog_checksum(id, a.relations, a.types) THEN true
               WHEN a.membership IS NULL THEN
                   satchel_private.unlogged_partitions(id) -> 'unlogged_partitions' IS DISTINCT FROM p.entry #> '{table,unlogged_partitions}' END;
END $$;

-- Returns the tables that are not published as they now are, and so must be refreshed.
-- With since, it looks only at the suspects, and where a transaction from that one on may have
-- created, dropped, renamed, rewritten or unpublished a table.
CREATE OR REPLACE FUNCTION satchel_private.audit(since xid, suspects oid[]) RETURNS TABLE (rel oid, path text[], shy boolean, missing boolean, published boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    candidates oid[];
BEGIN
    -- Options that were changed, if only for a while, may have kept any table's rows out of the log.
    IF NOT EXISTS (
        SELECT FROM pg_publication p, satchel_private.database d
        WHERE p.pubname = 'satchel' AND p.xmin = d.publication_xmin AND satchel_private.has_right_options(p)) THEN
        PERFORM satchel_private.set_up_publication();
        DELETE FROM satchel_private.audited;
        INSERT INTO satchel_private.audited (rel, relations, types, checksum, columns)
        SELECT rel, '{}', '{}', -1, '{}' FROM satchel_private.published;
    END IF;
    -- A replica that has been away for longer keeps such a table, and reports it.
    DELETE FROM satchel_private.unpublished WHERE at < now() - interval '1 year';
    candidates := ARRAY(
        SELECT oid FROM pg_class WHERE oid >= 16384 AND (relkind = 'p' OR relkind = 'r' AND (since IS NULL OR age(xmin) <= age(since)))
        UNION SELECT unnest(suspects)
        UNION SELECT rel FROM satchel_private.postponed
        UNION SELECT inhrelid FROM pg_inherits WHERE inhdetachpending
        UNION (SELECT rel::oid FROM satchel_private.published
               EXCEPT SELECT rel FROM satchel_private.audited a WHERE EXISTS (SELECT FROM pg_publication_rel WHERE oid = a.membership)));
    -- A new file with the same columns comes from TRUNCATE or VACUUM FULL. Left on record, the old
    -- one would make the next change to any column look like a rewrite.
    UPDATE satchel_private.audited a SET filenode = moved.relfilenode
    FROM (SELECT s.rel, c.relfilenode FROM satchel_private.audited s JOIN pg_class c ON c.oid = s.rel
          WHERE s.rel IN (SELECT unnest(candidates)) AND s.filenode <> c.relfilenode
            AND s.columns = ARRAY(SELECT version FROM satchel_private.column_versions(s.rel) ORDER BY 1)
          FOR UPDATE OF s SKIP LOCKED) AS moved
    WHERE a.rel = moved.rel;
    RETURN QUERY SELECT * FROM satchel_private.audit_tables(candidates);
END $$;
