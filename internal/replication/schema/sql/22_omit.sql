-- What a replica does without, and the checks that it keeps from judging the stream's rows.

-- The parts of its primary's definition that a table or domain here lacks.
CREATE TABLE IF NOT EXISTS satchel_private.left_out (
    rel    regclass NOT NULL, -- one of rel and domain is 0
    domain regtype NOT NULL,
    kind   text NOT NULL,
    name   text NOT NULL,
    reason text NOT NULL,
    PRIMARY KEY (rel, domain, kind, name)
);

-- Those that have not been added by hand since, and the waived checks. It locks no application's table.
CREATE OR REPLACE FUNCTION satchel_private.list_left_out() RETURNS TABLE (owner text, kind text, name text, reason text)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(cn.nspname || '.' || c.relname, tn.nspname || '.' || t.typname), l.kind, l.name, l.reason
    FROM (
        SELECT rel::oid, domain::oid, kind, name, reason FROM satchel_private.left_out o
        WHERE (rel = 0 OR EXISTS (SELECT FROM satchel_private.replica r WHERE r.rel = o.rel)) AND NOT CASE kind
            WHEN 'check' THEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = rel AND contypid = domain AND conname = name::name AND contype = 'c')
            WHEN 'index' THEN EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = rel AND relname = name::name)
            ELSE EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attname = name::name
                         AND CASE kind WHEN 'not null' THEN attnotnull ELSE atthasdef END) END
        UNION ALL
        SELECT rel::oid, 0, 'rows', 'since SET UNLOGGED', 'nothing feeds this table until its primary runs SET LOGGED, and wait and locks do not cover it'
        FROM satchel_private.replica WHERE NOT live AND held ? 'passed_over' AND stopped IS NULL
        UNION ALL
        SELECT rel::oid, 0, 'rows', 'since its primary moved', 'the map does not send it back here; drop it, or list this database in its replicas'
        FROM satchel_private.replica WHERE held ? 'passed_over' AND stopped IS NOT NULL
        UNION ALL
        SELECT conrelid, contypid, 'check', conname, 'it could refuse rows that the primary has accepted, so here it holds only for other writers'
        FROM pg_constraint WHERE contype = 'c' AND coninhcount = 0 AND satchel_private.is_waived(conbin::text)) AS l
    LEFT JOIN pg_class c ON c.oid = l.rel LEFT JOIN pg_namespace cn ON cn.oid = c.relnamespace
    LEFT JOIN pg_type t ON t.oid = l.domain LEFT JOIN pg_namespace tn ON tn.oid = t.typnamespace
    WHERE c.oid IS NOT NULL OR t.oid IS NOT NULL
    ORDER BY 1, 2, 3
$$;

-- The checks that judge what the stream writes to a table: its own, and those of its domains.
CREATE OR REPLACE FUNCTION satchel_private.checks_in_force(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    types oid[] := ARRAY(SELECT type FROM satchel_private.types_under(ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0)));
BEGIN
    RETURN (
        SELECT jsonb_agg(satchel_private.describe_check(k) || jsonb_build_object(
            'owner', greatest(conrelid, contypid)::bigint, 'table', (SELECT relname FROM pg_class WHERE oid = conrelid),
            'has_domain_literal', EXISTS (
                SELECT FROM satchel_private.types_under(ARRAY(SELECT m[1]::oid FROM regexp_matches(conbin::text, ':consttype (\d+)', 'g') AS m))
                JOIN pg_type t ON t.oid = type WHERE typtype = 'd')))
        FROM pg_constraint k
        WHERE k.oid = ANY (ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = rel UNION ALL SELECT oid FROM pg_constraint WHERE contypid = ANY (types)))
          AND contype = 'c' AND NOT satchel_private.is_waived(conbin::text));
END $$;

-- Gives a check another definition, as NOT VALID so that none of its code runs. A table's check
-- changes in all the tables that share it by inheritance. The caller hides this from the event triggers.
CREATE OR REPLACE FUNCTION satchel_private.replace_check(id oid, definition text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    k pg_constraint := (SELECT x FROM pg_constraint x WHERE oid = id);
    members oid[] := ARRAY[k.conrelid];
    wider oid[];
    owners regclass[];
    member regclass;
BEGIN
    IF k.oid IS NULL THEN
        RETURN; -- it was replaced along with its parent's
    ELSIF k.contypid <> 0 THEN
        EXECUTE format('ALTER DOMAIN %s DROP CONSTRAINT %I; ALTER DOMAIN %1$s ADD CONSTRAINT %2$I %s NOT VALID', k.contypid::regtype, k.conname, definition);
        RETURN;
    END IF;
    WHILE NOT k.connoinherit LOOP
        wider := satchel_private.family(members || ARRAY(
            SELECT inhparent FROM pg_inherits JOIN pg_constraint ON conrelid = inhparent
            WHERE inhrelid = ANY (members) AND conname = k.conname AND contype = 'c' AND NOT connoinherit));
        EXIT WHEN cardinality(wider) = cardinality(members);
        members := wider;
    END LOOP;
    -- A parent has a larger family than any of its children.
    owners := ARRAY(
        SELECT conrelid FROM pg_constraint WHERE conrelid = ANY (members) AND conname = k.conname AND conislocal
        ORDER BY cardinality(satchel_private.family(ARRAY[conrelid])) DESC);
    FOREACH member IN ARRAY owners LOOP
        EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', member, k.conname);
    END LOOP;
    FOREACH member IN ARRAY owners LOOP
        EXECUTE format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', member, k.conname, definition);
    END LOOP;
END $$;

-- Does what the event triggers would have done, after statements on these objects were hidden from them.
CREATE OR REPLACE FUNCTION satchel_private.announce_change(objects oid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO satchel_private.ddl VALUES (1);
    IF satchel_private.is_origin() THEN
        PERFORM satchel_private.refresh(satchel_private.tables_touching(objects));
    END IF;
END $$;
