-- Runs as one transaction, once each table has been freed by itself.
DROP EVENT TRIGGER IF EXISTS satchel_ddl_command_start;
DROP EVENT TRIGGER IF EXISTS satchel_ddl_command_end;
DROP EVENT TRIGGER IF EXISTS satchel_sql_drop;
DROP EVENT TRIGGER IF EXISTS satchel_table_rewrite;
SELECT satchel_private.unpublish(rel, 0) FROM satchel_private.published WHERE identity IS NOT NULL;
SELECT satchel_private.unguard(rel) FROM satchel_private.replica;
-- A database that only version 1 has prepared lacks the function.
DO $$
BEGIN
    IF to_regproc('satchel_private.unenforce_keys') IS NOT NULL THEN
        PERFORM satchel_private.unenforce_keys(NULL);
    END IF;
END $$;
DROP PUBLICATION IF EXISTS satchel;

DROP SCHEMA IF EXISTS satchel, satchel_private, satchel_sealed CASCADE;

DO $$
BEGIN
    IF to_regrole('satchel_owner') IS NOT NULL THEN
        REASSIGN OWNED BY satchel_owner TO CURRENT_USER;
        DROP OWNED BY satchel_owner;
    END IF;
END $$;
