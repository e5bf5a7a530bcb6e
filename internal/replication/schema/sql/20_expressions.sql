-- What the printed form of an expression leaves unsaid, and another database may read otherwise.

-- PostgreSQL prints IS DISTINCT FROM, NULLIF, CASE and row comparisons without their
-- operators' schemas. If an expression has such an operator from outside pg_catalog, this
-- lists all its operators from outside pg_catalog. Otherwise it returns NULL.
CREATE OR REPLACE FUNCTION satchel_private.hidden_operators(tree text) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    compared oid[];
    hidden oid[];
BEGIN
    IF tree !~ '\{(DISTINCTEXPR|NULLIFEXPR|ROWCOMPAREEXPR|CASETESTEXPR) ' THEN
        RETURN NULL;
    END IF;
    compared := ARRAY(SELECT unnest(string_to_array(m[1], ' '))::oid FROM regexp_matches(tree, ':opnos \(o ([\d ]+)\)', 'g') AS m);
    hidden := compared || ARRAY(
        SELECT m[1]::oid FROM regexp_matches(tree, '\{(?:DISTINCTEXPR|NULLIFEXPR) :opno (\d+)', 'g') AS m
        UNION
        SELECT m[1]::oid FROM regexp_matches(tree, '\{CASEWHEN :expr \{OPEXPR :opno (\d+)[^}]*\{CASETESTEXPR', 'g') AS m);
    RETURN (
        SELECT jsonb_agg(jsonb_build_object('schema', oprnamespace::regnamespace::text, 'name', oprname,
                                            'operands', substring(oid::regoperator::text FROM length(oprnamespace::regnamespace::text || oprname) + 2))
                         ORDER BY oid::regoperator::text COLLATE "C")
        FROM pg_operator
        WHERE oid = ANY (compared || ARRAY(SELECT m[1]::oid FROM regexp_matches(tree, ':opno (\d+)', 'g') AS m))
          AND oprnamespace <> 'pg_catalog'::regnamespace
        HAVING bool_or(oid = ANY (hidden)));
END $$;

-- The calls in a stored expression, with the collation that each is made under. A comparison
-- that has no one function, such as GREATEST, counts as a call of text_lt.
CREATE OR REPLACE FUNCTION satchel_private.calls_in(tree text) RETURNS TABLE (callee oid, under oid, literal_pattern boolean)
LANGUAGE plpgsql STABLE ROWS 4 AS $$
DECLARE
    node text;
BEGIN
    -- Nodes are taken from the inside out, and each leaves one word in its parent's arguments.
    LOOP
        node := substring(tree FROM '\{[^{}]*\}');
        EXIT WHEN node IS NULL;
        tree := replace(tree, node, CASE WHEN node LIKE '{CONST %' THEN 'literal' ELSE 'computed' END);
        literal_pattern := node ~ ':args \(\w+( literal)+\)';
        callee := CASE WHEN node ~ '^\{(MINMAXEXPR|ROWCOMPAREEXPR) ' THEN 'text_lt'::regproc::oid
                       ELSE substring(node FROM ':(?:funcid|opfuncid) (\d+)')::oid END;
        CONTINUE WHEN callee IS NULL;
        FOREACH under IN ARRAY string_to_array(substring(node FROM ':inputcollids? (?:\(o )?([\d ]*\d)'), ' ')::oid[] LOOP
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;

-- A collation as the options of CREATE COLLATION. The default one is the database's locale.
CREATE OR REPLACE FUNCTION satchel_private.collation_options(id oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- The columns' names differ between versions, and between the two catalogs only by their prefix.
    settings jsonb := (
        SELECT jsonb_object_agg(regexp_replace(key, '^(dat|coll)', ''), value) FROM jsonb_each(CASE id
            WHEN 100 THEN (SELECT to_jsonb(d) FROM pg_database d WHERE datname = current_database())
            ELSE (SELECT to_jsonb(c) FROM pg_collation c WHERE oid = id) END));
    locale text := coalesce(settings ->> 'locale', settings ->> 'iculocale');
BEGIN
    RETURN concat_ws(', ',
        CASE coalesce(settings ->> 'locprovider', settings ->> 'provider')
            WHEN 'i' THEN format('provider = icu, locale = %L', locale)
            WHEN 'b' THEN format('provider = builtin, locale = %L', locale)
            ELSE format('lc_collate = %L, lc_ctype = %L', settings ->> 'collate', settings ->> 'ctype') END,
        'rules = ' || quote_literal(settings ->> 'icurules'),
        CASE WHEN settings ->> 'isdeterministic' = 'false' THEN 'deterministic = false' END);
END $$;

-- Letters of several scripts that every supported server has known for long. Newer ones would
-- tell all versions of a library apart, for characters that hardly any table holds.
CREATE OR REPLACE FUNCTION satchel_private.sample_letters() RETURNS SETOF text
LANGUAGE sql IMMUTABLE ROWS 500 AS $$
    SELECT chr(n)
    FROM (VALUES (32, 126), (161, 383), (416, 417), (536, 539), (913, 929), (931, 937), (940, 974), (1024, 1119), (1488, 1490),
                 (1575, 1578), (1632, 1633), (3585, 3587), (7840, 7847), (12354, 12356), (19968, 19971), (44032, 44033)) AS block(first, last),
         generate_series(first, last) AS n
$$;

-- Sums up how a collation does one thing, so that two which do it alike count as equal whatever
-- their names. It returns NULL where the samples do not fit the database's encoding.
CREATE OR REPLACE FUNCTION satchel_private.sample_collation(id oid, use text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    outcome text;
    bytewise boolean;
BEGIN
    IF getdatabaseencoding() <> 'UTF8' THEN
        RETURN NULL;
    ELSIF use = 'comparison' THEN
        EXECUTE format($query$
            SELECT bool_and(place = byte_place) FROM (
                SELECT rank() OVER (ORDER BY s COLLATE %s), rank() OVER (ORDER BY s COLLATE "C")
                FROM (SELECT satchel_private.sample_letters() UNION ALL VALUES ('10'), ('a b'), ('ab')) AS samples(s)) AS ranks(place, byte_place)
            $query$, id::regcollation) INTO bytewise;
        -- No samples could find every rule that a language has for its order.
        RETURN CASE WHEN bytewise THEN 'bytes' ELSE md5(replace(lower(satchel_private.collation_options(id) COLLATE "C"), 'utf-8', 'utf8')) END;
    END IF;
    EXECUTE format('SELECT string_agg(%s, '' '') FROM (SELECT l COLLATE %s FROM satchel_private.sample_letters() AS l) AS samples(s)',
        CASE use
            WHEN 'pattern matching' THEN $e$concat(s ~ '\w', s ~ '\d', s ~ '\s', s ~ '[[:upper:]]', s ~ '[[:lower:]]', s ~ '[[:punct:]]', lower(s))$e$
            WHEN 'text search' THEN $e$to_tsvector('simple', 'a' || s || 'a')::text$e$
            ELSE rtrim(use, '()') || $e$(s || 'a' || s)$e$ END,
        id::regcollation) INTO outcome;
    RETURN md5(outcome);
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- a collation that cannot be used must not fail the application's DDL
END $$;

-- Sums up a text search configuration: its dictionaries, and what they make of words whose
-- stems have changed between versions of PostgreSQL.
CREATE OR REPLACE FUNCTION satchel_private.sample_search(config regconfig) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN md5(concat(
        (SELECT string_agg(concat_ws(' ', maptokentype, t.tmplname, d.dictinitoption), ';' ORDER BY maptokentype, mapseqno)
         FROM pg_ts_config_map JOIN pg_ts_dict d ON d.oid = mapdict JOIN pg_ts_template t ON t.oid = d.dicttemplate WHERE mapcfg = config),
        to_tsvector(config, 'the added evening university biologists systems haeuser divano jaloux educacion huset opheffende')));
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- a dictionary's missing file must not fail the application's DDL
END $$;

-- Sums up a time zone's rules, which governments change, by its offset in each week.
CREATE OR REPLACE FUNCTION satchel_private.sample_zone(zone text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT md5(string_agg(date_part('epoch', week AT TIME ZONE zone)::bigint::text, ' '))
        FROM generate_series(timestamp '2000-01-05', '2037-01-01', '7 days') AS week);
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN 'unknown';
END $$;

-- The users' own functions among those given, with those that their bodies seem to call.
-- PostgreSQL does not record what a body in text calls, so this goes by names.
CREATE OR REPLACE FUNCTION satchel_private.own_functions(roots oid[]) RETURNS TABLE (id oid, body text)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE own AS NOT MATERIALIZED (
        SELECT f.oid, f.proname, coalesce(pg_get_function_sqlbody(f.oid), f.prosrc) AS source FROM pg_proc f
        WHERE f.oid >= 16384 AND f.pronamespace::regnamespace::text !~ '^(satchel$|satchel_private$|satchel_sealed$|pg_temp_)'
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = f.oid AND deptype = 'e')
    ), reached AS (
        SELECT own.oid, own.source FROM own WHERE own.oid = ANY (roots)
        UNION
        SELECT own.oid, own.source
        FROM reached, regexp_matches(reached.source, '(\w+)"?\s*\(', 'g') AS m, own WHERE own.proname IN (m[1]::name, lower(m[1] COLLATE "C")::name))
    SELECT reached.oid, reached.source FROM reached;
END $$;

-- What an expression asks of which collations. Citext, pg_trgm and text search ask it of the
-- database's locale, whatever the collation of their arguments: for them, fixed is set.
CREATE OR REPLACE FUNCTION satchel_private.collation_uses(tree text, printed text) RETURNS TABLE (use text, id oid, fixed boolean)
LANGUAGE plpgsql STABLE ROWS 2 AS $$
DECLARE
    -- A regular expression needs the locale only for classes of characters, and to ignore case.
    has_classes CONSTANT text := $re$\[:|\\[wWdDsSmMyY]|\(\?\w*[ix]|, '[bcegmnpqstw]*[ix][a-z]*'(::text)?[,)]$re$;
BEGIN
    RETURN QUERY
    WITH call AS (
        SELECT c.*, f.proname::text AS name, f.oid < 16384 AS built_in,
               f.proargtypes::oid[] && '{jsonb,jsonpath}'::regtype[]::oid[] AS on_json,
               (SELECT string_agg(body, ' ') FROM satchel_private.own_functions(ARRAY[f.oid]) WHERE f.oid >= 16384) AS body,
               (SELECT e.extname::text FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
                WHERE d.classid = 'pg_proc'::regclass AND d.objid = f.oid AND d.deptype = 'e') AS extension
        FROM satchel_private.calls_in(tree) c JOIN pg_proc f ON f.oid = c.callee)
    SELECT DISTINCT u.use, CASE WHEN u.fixed OR under = 0 THEN 100 ELSE under END, u.fixed OR under = 0
    FROM call, LATERAL (
        SELECT name || '()', false WHERE built_in AND under <> 0 AND name IN ('lower', 'upper', 'initcap', 'casefold')
        UNION ALL SELECT 'lower()', false WHERE built_in AND name ~ 'icn?like$' OR body ~* '\milike\M|~~\*'
        UNION ALL SELECT lower(m[1] COLLATE "C") || '()', false FROM regexp_matches(body, '\m(lower|upper|initcap|casefold)\s*\(', 'gi') AS m
        UNION ALL SELECT 'pattern matching', false
            WHERE built_in AND (name ~ 'regex' OR name = 'substring' AND pg_get_function_arguments(callee) LIKE 'text, text%')
                  AND (name ~ 'icregex' OR NOT literal_pattern OR printed ~ has_classes)
               OR built_in AND name ~ '^jsonb_path' AND printed ~ 'like_regex'
               OR body ~* '~|regexp_|substring|similar' AND (body ~ has_classes OR body ~ '~\*')
        UNION ALL SELECT 'comparison', false
            WHERE name ~ '(lt|le|gt|ge|cmp|larger|smaller|sort)$' AND name !~ 'pattern' AND body IS NULL AND (under <> 0 OR on_json)
               OR under <> 0 AND body ~* '[^-=<>#@|]>(?![>@])|[^<]<(?![<>@-])|\m(between|greatest|least|order\s+by|min|max)\M'
               OR EXISTS (SELECT FROM pg_collation WHERE oid = under AND NOT collisdeterministic)
        UNION ALL SELECT 'lower()', true WHERE extension = 'citext' AND name <> 'citext' OR body ~* '\mcitext\M'
        UNION ALL SELECT 'text search', true WHERE built_in AND name ~ '(to_tsvector|to_tsquery|ts_headline)$' OR extension = 'pg_trgm' OR body ~* 'to_ts(vector|query)'
        ) AS u(use, fixed);
END $$;

-- What a generated column's values rest on, besides its expression and its row.
CREATE OR REPLACE FUNCTION satchel_private.reliances(tree text, printed text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    called oid[] := ARRAY(SELECT satchel_private.functions_in(tree));
    texts text := printed;
    found jsonb[] := '{}';
BEGIN
    IF 16384 <= ANY (called) THEN
        -- The key "oid" has the event triggers describe the table again when that object changes.
        SELECT coalesce(array_agg(jsonb_build_object(
                   'kind', 'function', 'name', id::regprocedure::text, 'oid', id::bigint,
                   'mark', md5(concat(regexp_replace(btrim(body, E' \t\r\n'), '\s*\n\s*', ' ', 'g'), f.proisstrict, f.proconfig)))), '{}'),
               concat_ws(' ', printed, string_agg(body, ' '))
        INTO found, texts FROM satchel_private.own_functions(called) JOIN pg_proc f ON f.oid = id;
    END IF;
    IF texts ~* 'to_ts(vector|query)|ts_headline' THEN
        found := found || ARRAY(
            SELECT jsonb_build_object('kind', 'search', 'name', oid::regconfig::text, 'oid', oid::bigint, 'mark', satchel_private.sample_search(oid))
            FROM pg_ts_config
            WHERE strpos(texts, quote_literal(oid::regconfig::text)) > 0
               -- Where a column names the configuration, it may name any. PostgreSQL's own change together.
               OR tree ~ ':(vartype|casetype|funcresulttype) 3734 ' AND (oid >= 16384 OR cfgname = 'english'));
    END IF;
    IF EXISTS (SELECT FROM pg_proc WHERE oid = ANY (called) AND oid < 16384 AND proargtypes[0] IN ('text'::regtype, 'bpchar'::regtype)
               AND proname IN ('md5', 'octet_length', 'bit_length', 'ascii', 'hashtext', 'hashtextextended')) THEN
        found := found || jsonb_build_object('kind', 'encoding', 'name', 'bytes', 'setting', getdatabaseencoding());
    END IF;
    -- That encoding takes each byte for a character.
    IF getdatabaseencoding() = 'SQL_ASCII' AND EXISTS (
        SELECT FROM satchel_private.calls_in(tree) WHERE under <> 0 AND callee::regproc::text NOT IN ('textcat', 'texteq', 'textne')) THEN
        found := found || jsonb_build_object('kind', 'encoding', 'name', 'characters', 'setting', 'SQL_ASCII');
    END IF;
    found := found || ARRAY(
        SELECT DISTINCT jsonb_build_object('kind', 'zone', 'name', m[1], 'mark', satchel_private.sample_zone(m[1]))
        FROM regexp_matches(texts, $re$(?:at time zone |timezone\()'(\w+/[^']+)'$re$, 'gi') AS m);
    found := found || ARRAY(
        SELECT jsonb_build_object('kind', 'locale', 'name', use, 'fixed', fixed, 'mark', satchel_private.sample_collation(id, use),
            'setting', satchel_private.collation_options(id) || CASE WHEN use = 'text search' AND satchel_private.collation_options(id) !~ 'lc_ctype'
                THEN (SELECT format(', lc_ctype = %L', datctype) FROM pg_database WHERE datname = current_database()) ELSE '' END)
        FROM satchel_private.collation_uses(tree, printed));
    RETURN (SELECT coalesce(jsonb_agg(r ORDER BY r::text COLLATE "C"), '[]') FROM unnest(found) AS r);
END $$;
