-- The columns of a projection that its replica may update.

-- Those that the map names, but for any that the origin still fills.
CREATE OR REPLACE FUNCTION satchel_private.local_columns(target regclass) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM satchel_private.rule WHERE local_columns <> '{}') THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT name FROM satchel_private.replica r, satchel_private.rule, unnest(rule.local_columns) AS name
        WHERE r.rel = target AND coalesce(r.held #>> '{table,path,0}', (satchel_private.path(target))[1]) = ANY (rule.names)
          AND NOT coalesce(r.held #> '{table,columns}', '[]') @> jsonb_build_array(jsonb_build_object('name', name))
        ORDER BY name);
END $$;

-- Whether the table's guard lets through updates of exactly its local columns.
CREATE OR REPLACE FUNCTION satchel_private.guard_knows_local_columns(target regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    local text[] := satchel_private.local_columns(target);
    argument bytea := '\x00' || convert_to(local::text, getdatabaseencoding()) || '\x00';
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = target AND tgfoid = 'satchel_private.refuse_write'::regproc
          AND CASE WHEN local = '{}' THEN tgnargs > 1 ELSE position(argument IN tgargs) = 0 END);
END $$;

-- Keeps the application from updating local columns until the transaction ends, as a copy sets their values aside.
CREATE OR REPLACE FUNCTION satchel_private.hold_local_writes(target oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF satchel_private.local_columns(target) <> '{}' THEN
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', target::regclass);
    END IF;
END $$;
