-- Tells which statement is about to run. PostgreSQL shows an event trigger only its tag, so this goes by the text.

-- The statements of a script, without their comments and strings.
CREATE OR REPLACE FUNCTION satchel_private.bare_statements(script text) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    token text;
    previous text := '';
    closer text;      -- what ends the comment, string or name that is open
    depth int := 0;   -- of comments
    escapes boolean;  -- whether a backslash in the open string takes the next character
    escaped boolean := false;
    pieces text[] := '{}';
BEGIN
    FOR token IN SELECT m[1] FROM regexp_matches(script, $re$--|/\*|\*/|\$(?:[^\W\d]\w*)?\$|[^-/*$'";\\\n]+|.$re$, 'g') AS m LOOP
        IF escaped THEN
            escaped := false;
        ELSIF closer = '"' THEN
            pieces := pieces || token;
            closer := nullif(closer, token);
        ELSIF depth > 0 THEN
            depth := depth + CASE token WHEN '/*' THEN 1 WHEN '*/' THEN -1 ELSE 0 END;
        ELSIF closer IS NOT NULL THEN
            escaped := closer = '''' AND escapes AND token = E'\\';
            closer := nullif(closer, token);
        ELSIF token = ';' THEN
            RETURN NEXT array_to_string(pieces, '');
            pieces := '{}';
        ELSIF token = '/*' THEN
            pieces := pieces || ' '::text;
            depth := 1;
        ELSIF token IN ('--', '''') OR token LIKE '$%$' AND right(previous, 1) !~ '\w' THEN
            pieces := pieces || ' '::text;
            closer := CASE token WHEN '--' THEN E'\n' ELSE token END;
            IF previous <> '''' THEN -- a doubled quote goes on with the same string
                escapes := right(previous, 2) ~* '\me$' OR NOT current_setting('standard_conforming_strings')::boolean;
            END IF;
        ELSE
            pieces := pieces || token;
            closer := CASE token WHEN '"' THEN token END;
        END IF;
        previous := token;
    END LOOP;
    RETURN NEXT array_to_string(pieces, '');
END $$;

-- Whether a script may have a statement that tables_in_the_way knows. It is far cheaper than reading the script.
CREATE OR REPLACE FUNCTION satchel_private.may_need_way(script text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT lower(script COLLATE "C") LIKE ANY (ARRAY['%unlogged%', '%set%expression%', '%publication%satchel%add%'])
$$;

-- The names, as written, of the tables that must be out of the publication for a bare statement to pass.
CREATE OR REPLACE FUNCTION satchel_private.tables_in_the_way(statement text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    word CONSTANT text := '(?:(?:"[^"]*")+|[^\s".,()*]+)';
    name CONSTANT text := format('(%s(?:\s*\.\s*%1$s)*)', word);
    parts text[];
BEGIN
    parts := regexp_match(statement, '^\s*alter\s+table\M\s*(?:if\s+exists\M\s*)?(?:only\M\s*)?\(?\s*' || name || '(.*)', 'i');
    IF regexp_replace(parts[2], '"[^"]*"', ' ', 'g') ~* '(^[\s*)]*|,\s*)set\s+unlogged\M|\mset\s+expression\s+as\M' THEN
        RETURN parts[1:1];
    END IF;
    -- A dump has this for each table. If only some tables are restored, the event triggers have added them by then.
    RETURN regexp_match(statement, '^\s*alter\s+publication\s+"?satchel"?\s+add\s+table\s+(?:only\s+)?' || name || '\s*$', 'i');
END $$;

-- Returns tables_in_the_way for the ALTER TABLE or ALTER PUBLICATION that the client's query has come to. A query may
-- have thousands, so it is read once, and settings keep the outcome and the count of those that have begun.
-- A ROLLBACK or RESET in the query sets that count back; then every later statement may be the one.
CREATE OR REPLACE FUNCTION satchel_private.in_the_way_of_query() RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    query_id CONSTANT text := extract(epoch FROM statement_timestamp());
    begun int := 1;
    found jsonb := '{}';
BEGIN
    IF current_setting('satchel.query', true) = query_id THEN
        begun := current_setting('satchel.query_begun')::int + 1;
        found := current_setting('satchel.query_tables');
    ELSE
        IF satchel_private.may_need_way(current_query()) THEN
            WITH statement AS (SELECT * FROM satchel_private.bare_statements(current_query()) WITH ORDINALITY AS s(text, place))
            SELECT coalesce(jsonb_object_agg(number, names) FILTER (WHERE names IS NOT NULL), '{}')
                   || jsonb_build_object('unsure', EXISTS (SELECT FROM statement WHERE text ~* '^\s*(rollback|abort|reset\s+all)\M'))
            INTO found
            FROM (SELECT row_number() OVER (ORDER BY place), satchel_private.tables_in_the_way(text)
                  FROM statement WHERE text ~* '^\s*alter\s+(table|publication)\M') AS altering(number, names);
        END IF;
        PERFORM set_config('satchel.query', query_id, false), set_config('satchel.query_tables', found::text, false);
    END IF;
    PERFORM set_config('satchel.query_begun', begun::text, false);
    IF found -> 'unsure' = 'true' THEN
        RETURN ARRAY(SELECT jsonb_array_elements_text(value) FROM jsonb_each(found - 'unsure') WHERE key::int >= begun);
    END IF;
    RETURN ARRAY(SELECT jsonb_array_elements_text(found -> begun::text));
END $$;

-- The same for a statement that a function runs. The call stack, in the server's language, begins with its
-- text. For a function in SQL it has only the name, and any statement of that function may be the one.
CREATE OR REPLACE FUNCTION satchel_private.in_the_way_of_call(stack text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    script text := substring(stack FROM '(?i)\malter\s+(?:table|publication)\M.*');
BEGIN
    IF script IS NULL THEN
        SELECT string_agg(prosrc, E'\n;') INTO script FROM pg_proc f JOIN pg_language l ON l.oid = f.prolang
        WHERE l.lanname = 'sql' AND f.oid >= 16384 AND strpos(split_part(stack, E'\n', 1), f.proname) > 0;
    END IF;
    IF satchel_private.may_need_way(script) IS NOT TRUE THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT unnest(satchel_private.tables_in_the_way(text)) FROM satchel_private.bare_statements(script) AS s(text));
END $$;
