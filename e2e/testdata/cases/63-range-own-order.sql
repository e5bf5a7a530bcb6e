-- A range type has an order of its own.
-- @schema
CREATE SCHEMA c_63;
CREATE TYPE c_63.span AS RANGE (subtype = text, subtype_opclass = text_pattern_ops, collation = "en-x-icu");
CREATE TABLE c_63.t (id int PRIMARY KEY, s c_63.span);
-- @before
INSERT INTO c_63.t VALUES (1, '[a,b)');
-- @after
INSERT INTO c_63.t VALUES (2, '[Z,a)');
