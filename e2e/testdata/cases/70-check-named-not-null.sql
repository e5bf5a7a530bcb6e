-- A PostgreSQL 18 replica: a check has the name that 18 gives to the column's NOT NULL constraint,
-- left over from the usual recipe for SET NOT NULL without a long lock.
-- @schema
CREATE SCHEMA c_70;
CREATE TABLE c_70.users (id int PRIMARY KEY, email text CONSTRAINT users_email_not_null CHECK (email IS NOT NULL));
ALTER TABLE c_70.users ALTER email SET NOT NULL;
-- @before
INSERT INTO c_70.users VALUES (1, 'a');
-- @after
INSERT INTO c_70.users VALUES (2, 'b');
