-- The settings of satchel_private.describe, so that a definition is printed as in a description.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL DateStyle = 'ISO,YMD';
SET LOCAL IntervalStyle = postgres;
SET LOCAL TimeZone = 'UTC';
SET LOCAL extra_float_digits = 3;
SET LOCAL bytea_output = hex;
SET LOCAL lc_monetary = 'C';
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
-- The catalog's statistics may be far behind, and a scan of it for each table would take quadratic time.
SET LOCAL enable_seqscan = off;
SET LOCAL jit = off;
