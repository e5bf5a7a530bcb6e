-- Finds the tables that a DDL statement may have changed. The work for one statement must not grow
-- with the number of tables, or with that of the statements before it in the transaction.

-- Whether this transaction may have altered the table. It errs towards yes.
CREATE OR REPLACE FUNCTION satchel_private.is_altered(rel oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (
            SELECT xmin FROM pg_class WHERE oid = rel
            UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = rel AND attnum > 0
            UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid = rel
            UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = rel
            UNION ALL SELECT xmin FROM pg_inherits WHERE inhrelid = rel
            UNION ALL SELECT unnest(xmin || ARRAY(SELECT xmin FROM pg_class WHERE oid = indexrelid)) FROM pg_index WHERE indrelid = rel) AS written(xid)
        WHERE age(xid) <= 0);
END $$;

-- The tables, with their partitions and the tables that inherit from them.
CREATE OR REPLACE FUNCTION satchel_private.family(tables oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    children oid[] := tables;
BEGIN
    -- A recursive query would size its hash table by a wild estimate.
    WHILE children <> '{}' LOOP
        children := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (children));
        tables := tables || children;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(tables));
END $$;

CREATE INDEX IF NOT EXISTS published_uses ON satchel_private.published USING gin (uses) WITH (fastupdate = off);

-- Whether this transaction has altered the table since it was last described. A parent without
-- an entry is part of its partitions' checksums. Two are asked, as one may have just been detached.
CREATE OR REPLACE FUNCTION satchel_private.has_changed(target oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known satchel_private.audited;
BEGIN
    IF NOT satchel_private.is_altered(target) THEN
        RETURN false;
    END IF;
    SELECT * INTO known FROM satchel_private.audited WHERE rel = target;
    IF FOUND THEN
        RETURN known.checksum <> satchel_private.catalog_checksum(target, known.relations, known.types);
    ELSIF satchel_private.is_primary(target) OR (SELECT relkind FROM pg_class WHERE oid = target LIMIT 1) <> 'p' THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT coalesce(bool_and(checksum IS DISTINCT FROM satchel_private.catalog_checksum(rel, relations, types)), false) FROM (
            SELECT p.rel::oid, a.checksum, a.relations, a.types FROM satchel_private.published p LEFT JOIN satchel_private.audited a ON a.rel = p.rel::oid
            WHERE p.uses && ARRAY[target] AND (target = ANY (a.relations)) IS NOT FALSE LIMIT 2) AS partitions);
END $$;

-- The table that an object is or belongs to, or NULL.
CREATE OR REPLACE FUNCTION satchel_private.table_of(object oid) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT oid FROM pg_class WHERE oid = object AND relkind IN ('r', 'p') LIMIT 1),
        (SELECT indrelid FROM pg_index WHERE indexrelid = object LIMIT 1),
        (SELECT prrelid FROM pg_publication_rel WHERE oid = object LIMIT 1),
        (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = object LIMIT 1));
END $$;

-- The partitions that a statement may have attached to a parent or its index, or detached.
-- Its event names only the parent. A statement attaches one, so the last is enough.
CREATE OR REPLACE FUNCTION satchel_private.moved_partitions(parent oid, objects oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    attached oid[] := ARRAY(
        SELECT rel FROM unnest(objects) AS id, LATERAL (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = id AND age(xmin) <= 0 ORDER BY cmin::text::bigint DESC LIMIT 1) AS last,
            satchel_private.table_of(inhrelid) AS rel);
BEGIN
    -- An entry that is out of date settles it, which saves the search for one that was detached.
    IF EXISTS (SELECT FROM satchel_private.audited WHERE rel = attached[1]) AND satchel_private.has_changed(attached[1]) THEN
        RETURN attached;
    END IF;
    RETURN attached || ARRAY(
        SELECT rel FROM (
            SELECT rel::oid FROM satchel_private.published WHERE uses && ARRAY[parent]
            EXCEPT SELECT inhrelid FROM pg_inherits WHERE inhparent = parent OFFSET 0) AS others
        WHERE parent NOT IN (SELECT pg_partition_ancestors(rel)));
END $$;

-- The tables whose description may have changed along with the given objects.
-- Events name too little (an enum's new label names no table), so this errs
-- towards too many, and publish compares.
CREATE OR REPLACE FUNCTION satchel_private.tables_touching(objects oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    named oid[];
    others oid[];
    altered oid[];
    moved oid[] := '{}';
    parent oid;
BEGIN
    -- An index that gets its last partition may make those above it valid too.
    objects := objects || ARRAY(SELECT pg_partition_ancestors(oid)::oid FROM pg_class WHERE oid = ANY (objects) AND relkind = 'I' AND relispartition);
    SELECT array_agg(DISTINCT rel) FILTER (WHERE rel IS NOT NULL), array_agg(id) FILTER (WHERE rel IS NULL) INTO named, others
    FROM unnest(objects) AS id, satchel_private.table_of(id) AS rel;
    -- A statement that leaves a parent as it was changes none of the partitions that stay.
    FOR parent IN SELECT oid FROM pg_class WHERE oid = ANY (named) AND relkind = 'p' LOOP
        IF NOT satchel_private.has_changed(parent) THEN
            named := array_remove(named, parent);
            moved := moved || satchel_private.moved_partitions(parent, objects);
        END IF;
    END LOOP;
    altered := ARRAY(
        SELECT rel FROM (
            SELECT unnest(moved || satchel_private.family(named))
            UNION SELECT rel::oid FROM satchel_private.published WHERE uses && named OFFSET 0) AS near(rel)
        WHERE satchel_private.has_changed(rel));
    -- A parent that has its own entry, under the same name, leaves its unaltered partitions out.
    RETURN named || altered || satchel_private.family(ARRAY(
        SELECT id FROM unnest(altered) AS id WHERE NOT EXISTS (
            SELECT FROM satchel_private.published WHERE rel = id::regclass AND entry #> '{table,path}' = to_jsonb(satchel_private.path(id)))
        UNION SELECT rel::oid FROM satchel_private.published WHERE uses && others
        UNION SELECT oid FROM pg_class -- a schema's new name may bring its tables into the map
              WHERE EXISTS (SELECT FROM pg_namespace WHERE oid = ANY (others)) AND relnamespace = ANY (others) AND relkind IN ('r', 'p')));
END $$;

-- The tables whose rights have changed since this was last asked in the transaction, which has now come to
-- the given command. The events of GRANT and REVOKE name no object, so this looks for new rows in the catalog.
CREATE OR REPLACE FUNCTION satchel_private.tables_regranted(command bigint) RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    since bigint := coalesce(nullif(current_setting('satchel.granted', true), ''), '0');
    schemas oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE age(xmin) <= 0 AND cmin::text::bigint >= since);
    written oid[] := ARRAY(
        SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND (relnamespace = ANY (schemas) OR age(xmin) <= 0 AND cmin::text::bigint >= since));
BEGIN
    PERFORM set_config('satchel.granted', command::text, true);
    RETURN ARRAY(SELECT rel::oid FROM satchel_private.published WHERE rel = ANY (written::regclass[]) AND acl <> satchel_private.acl_of(rel));
END $$;
