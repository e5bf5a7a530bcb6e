-- Xml that starts with newlines, inside other types, without a key, in bulk, and as the value of old rows.
-- @schema
CREATE SCHEMA c_72;
CREATE DOMAIN c_72.page AS xml;
CREATE TYPE c_72.note AS (title text, body c_72.page, drafts xml[]);
CREATE TABLE c_72.loose (label text, x xml, many xml[], notes c_72.note[], size int GENERATED ALWAYS AS (length(label)) STORED);
CREATE TABLE c_72.keyed (id int PRIMARY KEY, x c_72.page);
-- @before
INSERT INTO c_72.loose VALUES (E'\n\n', E'\n\n\n<a b="\\"/>\t', ARRAY[[E'\n\n<a/>', NULL], [E'\n', E'\n\n']]::xml[],
    ARRAY[(E'\n,"', E'\n\n<b c="d"/>', ARRAY[E'\n\n\\'::xml])::c_72.note]);
INSERT INTO c_72.keyed VALUES (0, E'\n\n<a/>');
-- @after
INSERT INTO c_72.loose SELECT 'copy', x, many, notes FROM c_72.loose, generate_series(1, 2);
UPDATE c_72.loose SET label = label || '!';
DELETE FROM c_72.loose WHERE ctid = (SELECT max(ctid) FROM c_72.loose);
INSERT INTO c_72.keyed SELECT n, (E'\n\n' || n)::xml FROM generate_series(1, 6000) AS n;
UPDATE c_72.keyed SET x = E'\n\n\n<c/>' WHERE id = 1;
ALTER TABLE c_72.keyed ADD old xml[] DEFAULT ARRAY[E'\n\n<old/>'::xml];
ALTER TABLE c_72.loose ADD luck float DEFAULT random();
