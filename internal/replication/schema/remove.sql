-- Runs as one transaction.
DROP EVENT TRIGGER IF EXISTS satchel_ddl_command_end;
DROP EVENT TRIGGER IF EXISTS satchel_sql_drop;
DROP EVENT TRIGGER IF EXISTS satchel_table_rewrite;
SELECT satchel_private.unpublish(rel, 0) FROM satchel_private.published;
SELECT satchel_private.unguard(rel) FROM satchel_private.replica;
-- A database that only version 1 has prepared lacks the function.
DO $$
BEGIN
    IF to_regproc('satchel_private.unenforce_keys') IS NOT NULL THEN
        PERFORM satchel_private.unenforce_keys(NULL);
    END IF;
END $$;
DROP PUBLICATION IF EXISTS satchel;

DO $$
DECLARE
    dependents text;
BEGIN
    -- CASCADE below must take nothing of the user's along.
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ') INTO dependents
    FROM pg_depend d, pg_identify_object(d.refclassid, d.refobjid, 0) AS used, pg_identify_object(d.classid, d.objid, 0) AS by
    WHERE d.deptype = 'n' AND d.objid >= 16384 AND used.schema IN ('satchel', 'satchel_private')
      AND coalesce(by.schema, by.identity) !~ '(^| on )satchel(_private)?($|\.)';
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('these objects use the satchel schema: %s. Drop or change them first', dependents);
    END IF;
END $$;

DROP SCHEMA satchel, satchel_private CASCADE;

DO $$
BEGIN
    IF to_regrole('satchel_owner') IS NOT NULL THEN
        REASSIGN OWNED BY satchel_owner TO CURRENT_USER;
        DROP OWNED BY satchel_owner;
    END IF;
END $$;
