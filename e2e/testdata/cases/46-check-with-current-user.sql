-- A check names the writing role.
-- @schema
CREATE SCHEMA c_46;
DO $$ BEGIN CREATE ROLE c_46_app; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
CREATE TABLE c_46.t (id int PRIMARY KEY, author name DEFAULT current_user CHECK (author = current_user));
GRANT USAGE ON SCHEMA c_46 TO c_46_app; GRANT ALL ON c_46.t TO c_46_app;
-- @before

-- @after
SET ROLE c_46_app;
INSERT INTO c_46.t VALUES (1);
