-- ENABLE ALWAYS, because migrations and the applier may run in replica mode.
DO $$
DECLARE
    event text;
BEGIN
    FOREACH event IN ARRAY ARRAY['ddl_command_end', 'sql_drop', 'table_rewrite'] LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'satchel_' || event) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION satchel_private.on_ddl()', 'satchel_' || event, event);
        END IF;
    END LOOP;
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'satchel_ddl_command_start') THEN
        CREATE EVENT TRIGGER satchel_ddl_command_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'ALTER PUBLICATION')
            EXECUTE FUNCTION satchel_private.before_ddl();
    END IF;
    -- Altering one needlessly would fail a restore that drops it meanwhile.
    FOREACH event IN ARRAY ARRAY['ddl_command_start', 'ddl_command_end', 'sql_drop', 'table_rewrite'] LOOP
        IF EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'satchel_' || event AND evtenabled <> 'A') THEN
            EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', 'satchel_' || event);
        END IF;
    END LOOP;
END $$;

-- A dump of an earlier version may not know this trigger, so it must go with the schema when that is restored.
UPDATE pg_depend SET deptype = 'a'
WHERE classid = 'pg_event_trigger'::regclass AND refobjid = 'satchel_private.before_ddl'::regproc AND deptype = 'n';

SELECT satchel_private.bind_to_schema();

DELETE FROM satchel_private.nested;
