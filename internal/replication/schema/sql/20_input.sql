-- What it takes for a column here to read a value's text back as the same value.

-- Where a type's values have xml, in the form that package xmltext reads; NULL if nowhere.
CREATE OR REPLACE FUNCTION satchel_private.xml_layout(type oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type;
    inner_layout jsonb;
BEGIN
    IF type = 'xml'::regtype THEN
        RETURN '{}';
    ELSIF type < 16384 AND type <> 'xml[]'::regtype THEN
        RETURN NULL;
    END IF;
    SELECT * INTO t FROM pg_type WHERE oid = type;
    IF t.typbasetype <> 0 THEN
        RETURN satchel_private.xml_layout(t.typbasetype);
    ELSIF t.typelem <> 0 THEN
        inner_layout := satchel_private.xml_layout(t.typelem);
        RETURN CASE WHEN inner_layout IS NOT NULL THEN jsonb_build_object('element', inner_layout) END;
    END IF;
    RETURN (
        SELECT jsonb_build_object('fields', jsonb_agg(layout ORDER BY attnum))
        FROM pg_attribute, satchel_private.xml_layout(atttypid) AS layout
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped HAVING count(layout) > 0);
END $$;

-- A cast from text need not do what the type's input function does. For a type that has
-- such a cast, this names a type of string from which it has none, to go through instead.
CREATE OR REPLACE FUNCTION satchel_private.input_detour(type oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    base oid := (SELECT typbasetype FROM pg_type WHERE oid = type);
BEGIN
    IF base <> 0 THEN
        RETURN satchel_private.input_detour(base);
    END IF;
    RETURN (
        SELECT min('pg_catalog.' || typname) FROM pg_type detour
        WHERE detour.oid IN ('varchar'::regtype, 'bpchar'::regtype)
          AND EXISTS (SELECT FROM pg_cast WHERE castsource = 'text'::regtype AND casttarget = type AND castmethod = 'f')
          AND NOT EXISTS (SELECT FROM pg_cast WHERE castsource = detour.oid AND casttarget = type));
END $$;

-- Where a type's values have parts that PostgreSQL keeps sorted by their bytes, and so prints in an order
-- that depends on the database's encoding. It is in the form that package digest reads; NULL if nowhere.
CREATE OR REPLACE FUNCTION satchel_private.sorted_layout(type oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type;
    bound oid;
    inner_layout jsonb;
BEGIN
    IF type < 16384 AND type NOT IN ('jsonb'::regtype, 'jsonb[]'::regtype, 'tsvector'::regtype, 'tsvector[]'::regtype) THEN
        RETURN NULL;
    END IF;
    SELECT * INTO t FROM pg_type WHERE oid = type;
    IF t.typbasetype <> 0 THEN
        RETURN satchel_private.sorted_layout(t.typbasetype);
    ELSIF t.typtype IN ('r', 'm') THEN
        SELECT rngsubtype INTO bound FROM pg_range WHERE type IN (rngtypid, rngmultitypid);
        inner_layout := satchel_private.sorted_layout(bound);
        RETURN CASE WHEN inner_layout IS NOT NULL THEN jsonb_build_object('bound', inner_layout) END;
    ELSIF t.typelem <> 0 THEN
        inner_layout := satchel_private.sorted_layout(t.typelem);
        RETURN CASE WHEN inner_layout IS NOT NULL THEN jsonb_build_object('element', inner_layout) END;
    ELSIF t.typtype = 'b' THEN
        RETURN (SELECT jsonb_build_object('printer', prosrc) FROM pg_proc
                WHERE oid = t.typoutput AND prosrc IN ('jsonb_out', 'hstore_out', 'tsvectorout'));
    END IF;
    RETURN (
        SELECT jsonb_build_object('fields', jsonb_agg(layout ORDER BY attnum))
        FROM pg_attribute, satchel_private.sorted_layout(atttypid) AS layout
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped HAVING count(layout) > 0);
END $$;

-- All of the above, by column name, for the columns that may need any.
CREATE OR REPLACE FUNCTION satchel_private.inputs(rel oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_object_agg(attname, jsonb_build_object(
            'xml', satchel_private.xml_layout(atttypid), 'detour', satchel_private.input_detour(atttypid),
            'sorted', satchel_private.sorted_layout(atttypid) IS NOT NULL))
        FROM pg_attribute
        WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND (atttypid >= 16384 OR atttypid IN (
            'xml'::regtype, 'xml[]'::regtype, 'regclass'::regtype, 'jsonb'::regtype, 'jsonb[]'::regtype, 'tsvector'::regtype, 'tsvector[]'::regtype)));
END $$;
