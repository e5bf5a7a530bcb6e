-- PostgreSQL 18: a parent's NOT NULL is NO INHERIT, and a child has NULLs.
-- @needs 18
-- @schema
CREATE SCHEMA c_64;
CREATE TABLE c_64.parent (a int, NOT NULL a NO INHERIT);
CREATE TABLE c_64.child () INHERITS (c_64.parent);
-- @before
INSERT INTO c_64.parent VALUES (1);
-- @after
INSERT INTO c_64.child VALUES (NULL);
