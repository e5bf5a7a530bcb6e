-- ENABLE ALWAYS, because migrations and the applier may run in replica mode.
DO $$
DECLARE
    event text;
BEGIN
    FOREACH event IN ARRAY ARRAY['ddl_command_end', 'sql_drop', 'table_rewrite'] LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'satchel_' || event) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION satchel_private.on_ddl()', 'satchel_' || event, event);
        END IF;
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', 'satchel_' || event);
    END LOOP;
END $$;

-- The database's default privileges may have taken these away.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA satchel TO PUBLIC;
GRANT EXECUTE ON FUNCTION satchel_private.stream_staleness TO PUBLIC; -- for the view

SELECT satchel_private.bind_to_schema();

DELETE FROM satchel_private.nested;
