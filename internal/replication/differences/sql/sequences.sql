-- A Sequence for each that is in $1, or belongs to a table in $1.
SELECT jsonb_build_object(
    'schema', n.nspname, 'name', c.relname, 'type', format_type(s.seqtypid, NULL), 'increment', s.seqincrement,
    'range', format('MINVALUE %s MAXVALUE %s START WITH %s%s', s.seqmin, s.seqmax, s.seqstart, CASE WHEN s.seqcycle THEN ' CYCLE' END)
) || coalesce((
    SELECT jsonb_build_object(
        'table', jsonb_build_object('schema', n.nspname, 'name', (SELECT relname FROM pg_class WHERE oid = d.refobjid)),
        'column', (SELECT attname FROM pg_attribute WHERE attrelid = d.refobjid AND attnum = d.refobjsubid),
        'identity', d.deptype = 'i')
    FROM (SELECT * FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid OFFSET 0) d
    WHERE d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')), '{}')
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE s.seqrelid = ANY ($1::oid[] || ARRAY(
    SELECT objid FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1::oid[]) AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i')))
ORDER BY n.nspname, c.relname
