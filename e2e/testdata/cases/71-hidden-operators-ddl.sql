-- PostgreSQL prints some operators without their schema, in every kind of expression that is carried.
-- @schema
CREATE SCHEMA c_71;
CREATE EXTENSION IF NOT EXISTS citext;
CREATE DOMAIN c_71.admin AS citext CHECK (nullif(VALUE, 'admin') IS NULL);
CREATE TABLE c_71.pair (id int PRIMARY KEY, a citext, b citext, who c_71.admin,
    sorted boolean GENERATED ALWAYS AS ((a, b) < (b, a)) STORED,
    listed boolean GENERATED ALWAYS AS (a IN ('ann', 'bob') AND a IN (b, 'x') AND nullif(a, b) IS NULL) STORED,
    quoted text GENERATED ALWAYS AS (CASE a WHEN b THEN 'OPERATOR(public.=)' END) STORED,
    CHECK (id > 1 OR a IS NOT DISTINCT FROM b));
CREATE UNIQUE INDEX ON c_71.pair (nullif(a, b));
CREATE TABLE c_71.mail (a citext, b citext) PARTITION BY LIST ((a IS DISTINCT FROM b));
CREATE TABLE c_71.same PARTITION OF c_71.mail FOR VALUES IN (false);
CREATE TABLE c_71.other PARTITION OF c_71.mail FOR VALUES IN (true);
-- @before
INSERT INTO c_71.pair VALUES (1, 'Ann', 'ann', 'ADMIN'), (2, 'Ann', 'ANN', NULL), (3, 'B', 'a', NULL);
INSERT INTO c_71.mail VALUES ('Ann', 'ann'), ('Ann', 'Bob');
-- @after
INSERT INTO c_71.pair VALUES (4, 'Ann', 'aNN', 'Admin');
ALTER TABLE c_71.pair ALTER id TYPE bigint;
UPDATE c_71.pair SET b = 'anN' WHERE id = 1;
ALTER TABLE c_71.mail ADD differs boolean GENERATED ALWAYS AS (a IS DISTINCT FROM b) STORED;
INSERT INTO c_71.mail VALUES ('Bob', 'bob');
