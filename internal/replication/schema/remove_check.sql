-- The CASCADE in remove.sql must take nothing of the user's along.
DO $$
DECLARE
    dependents text;
BEGIN
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ') INTO dependents
    FROM pg_depend d, pg_identify_object(d.refclassid, d.refobjid, 0) AS used, pg_identify_object(d.classid, d.objid, 0) AS by
    WHERE d.deptype = 'n' AND d.objid >= 16384 AND used.schema IN ('satchel', 'satchel_private', 'satchel_sealed')
      AND NOT EXISTS (SELECT FROM pg_event_trigger WHERE d.classid = tableoid AND oid = d.objid AND evtname LIKE 'satchel\_%')
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE d.classid = tableoid AND oid = d.objid AND tgfoid = 'satchel_private.refuse_write'::regproc)
      AND coalesce(by.schema, by.identity) !~ '(^| on )satchel(_private|_sealed)?($|\.)';
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('these objects use the satchel schema: %s. Drop or change them first', dependents);
    END IF;
END $$;
