-- The OIDs of the relations that have the names in $1.
SELECT c.oid
FROM jsonb_to_recordset($1) AS wanted(schema name, name name)
JOIN pg_namespace n ON n.nspname = wanted.schema
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
