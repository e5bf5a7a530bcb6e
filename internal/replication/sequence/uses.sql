-- Each column with each sequence that it owns or that its default uses. Other kinds of relation may come too.
-- OFFSET 0 keeps the planner from reading the dependencies of all defaults for each table.
SELECT a.attrelid AS rel, a.attname, d.objid AS seq
FROM pg_attribute a
JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid AND d.refobjsubid = a.attnum
WHERE d.classid = 'pg_class'::regclass AND d.deptype IN ('a', 'i') AND a.attnum > 0
UNION ALL
SELECT a.attrelid, a.attname, d.refobjid
FROM pg_attrdef def
JOIN pg_attribute a ON a.attrelid = def.adrelid AND a.attnum = def.adnum,
LATERAL (SELECT * FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = def.oid OFFSET 0) AS d
WHERE d.refclassid = 'pg_class'::regclass AND d.refobjsubid = 0
UNION ALL
-- A domain over another has its own copy of the default.
SELECT a.attrelid, a.attname, d.refobjid
FROM pg_attribute a,
LATERAL (SELECT * FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = a.atttypid OFFSET 0) AS d
WHERE d.refclassid = 'pg_class'::regclass AND d.deptype = 'n' AND a.atttypid >= 16384 AND NOT a.atthasdef AND a.attidentity = ''
UNION ALL
-- nextval('name'::text) records no dependency. The application's search_path is not known, so a name without
-- a schema is looked for beside the table and then in public. PostgreSQL 15's to_regclass fails on a malformed name.
SELECT a.attrelid, a.attname,
    CASE WHEN name ~ '^("([^"]|"")+"|[^".\s]+)\.("([^"]|"")+"|[^".\s]+)$' THEN to_regclass(name)
         WHEN name ~ '^("([^"]|"")+"|[^".\s]+)$' THEN coalesce(
             to_regclass((SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = a.attrelid) || '.' || name),
             to_regclass('public.' || name))
    END::oid
FROM pg_attrdef def
JOIN pg_attribute a ON a.attrelid = def.adrelid AND a.attnum = def.adnum,
-- Function 1079 is the cast from text to regclass. With no table given, pg_get_expr takes no lock.
regexp_matches(CASE WHEN a.attgenerated = '' AND def.adbin::text LIKE '%:funcid 1079 %' THEN pg_get_expr(def.adbin, 0) END,
               $$nextval\(\('((?:[^']|'')+)'::(?:text|character varying)\)::regclass\)$$, 'g') AS literal,
replace(literal[1], $$''$$, $$'$$) AS name
