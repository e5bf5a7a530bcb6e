-- A Role for each of the names in $1 that the server has.
SELECT jsonb_build_object('name', rolname, 'login', rolcanlogin) FROM pg_roles WHERE rolname = ANY ($1::text[]) ORDER BY rolname
