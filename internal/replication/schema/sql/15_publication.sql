-- The publication, and the evidence that this database is the origin that began its epoch.

-- The table's row in the publication, or NULL unless the log carries all its rows and columns.
CREATE OR REPLACE FUNCTION satchel_private.membership(rel oid) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
        WHERE p.pubname = 'satchel' AND r.prrelid = rel AND r.prqual IS NULL AND r.prattrs IS NULL LIMIT 1);
END $$;

-- ALTER PUBLICATION locks the whole publication until its transaction ends, and has no NOWAIT. This lock comes first, and has.
CREATE OR REPLACE FUNCTION satchel_private.lock_publication(wait boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF wait THEN
        PERFORM pg_advisory_xact_lock(hashtext('satchel'), hashtext('publication'));
    ELSIF NOT pg_try_advisory_xact_lock(hashtext('satchel'), hashtext('publication')) THEN
        RAISE lock_not_available USING
            MESSAGE = 'an open transaction has put a table in the publication or taken one out, and PostgreSQL allows one such at a time',
            HINT = 'let that migration end (pg_locks shows who has a lock on pg_publication); Satchel keeps trying';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION satchel_private.leave_publication(rel regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = 'satchel' AND r.prrelid = rel) THEN
        EXECUTE format('ALTER PUBLICATION satchel DROP TABLE ONLY %s', rel);
    END IF;
END $$;

-- False in a copy that was restored from a dump into another database.
CREATE OR REPLACE FUNCTION satchel_private.is_same_database() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM satchel_private.database d, pg_database here
        WHERE here.datname = current_database() AND d.oid = here.oid
          AND d.system = (SELECT system_identifier FROM pg_control_system()));
END $$;

CREATE OR REPLACE FUNCTION satchel_private.is_origin() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN satchel_private.is_same_database() AND EXISTS (
        SELECT FROM satchel_private.database WHERE membership = satchel_private.membership('satchel_private.published'::regclass));
END $$;

CREATE OR REPLACE FUNCTION satchel_private.has_right_options(p pg_publication) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot
       AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
$$;

-- Creates the publication or sets it right, and notes it as this origin's.
CREATE OR REPLACE FUNCTION satchel_private.set_up_publication() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO satchel_private.nested DEFAULT VALUES;
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'satchel') THEN
        CREATE PUBLICATION satchel;
    END IF;
    IF satchel_private.membership('satchel_private.published'::regclass) IS NULL THEN
        PERFORM satchel_private.leave_publication('satchel_private.published');
        ALTER PUBLICATION satchel ADD TABLE satchel_private.published;
    END IF;
    ALTER PUBLICATION satchel SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);
    -- From 18 on, a table with REPLICA IDENTITY FULL refuses updates without this.
    IF current_setting('server_version_num')::int >= 180000 THEN
        EXECUTE 'ALTER PUBLICATION satchel SET (publish_generated_columns = stored)';
    END IF;
    UPDATE satchel_private.database
    SET membership = satchel_private.membership('satchel_private.published'::regclass),
        publication_xmin = (SELECT xmin FROM pg_publication WHERE pubname = 'satchel');
    PERFORM satchel_private.end_nested();
END $$;

-- Refuses a statement on these objects if it has left the publication unable to carry every change.
CREATE OR REPLACE FUNCTION satchel_private.protect_publication(objects oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF satchel_private.is_same_database() AND EXISTS (
        SELECT FROM satchel_private.database d
        LEFT JOIN pg_publication_rel r ON r.oid = d.membership
        LEFT JOIN pg_publication p ON p.oid = r.prpubid
        WHERE d.membership = ANY (objects)
           OR p.oid = ANY (objects) AND NOT (p.pubname = 'satchel' AND satchel_private.has_right_options(p))) THEN
        RAISE object_in_use USING
            MESSAGE = 'publication "satchel" carries this database''s changes to its replicas, which would miss them after this statement',
            HINT = 'Edit [[tables]] and [[projections]] to choose what is replicated, or stop the node and run "satchel remove".';
    END IF;
END $$;
