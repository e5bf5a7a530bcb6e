-- PostgreSQL 15: REINDEX makes a failed unique index valid without an event.
-- @schema
CREATE SCHEMA c_59;
CREATE TABLE c_59.t (a int);
-- @before
INSERT INTO c_59.t VALUES (1), (1);
-- @after
\set ON_ERROR_STOP off
CREATE UNIQUE INDEX CONCURRENTLY u ON c_59.t (a);
\set ON_ERROR_STOP on
DELETE FROM c_59.t WHERE ctid = '(0,2)';
REINDEX INDEX CONCURRENTLY c_59.u;
