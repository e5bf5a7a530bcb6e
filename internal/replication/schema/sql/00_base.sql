-- Every file in this folder runs again whenever one of them or the database has
-- changed, so each statement must be harmless to repeat.

-- What applications call.
CREATE SCHEMA IF NOT EXISTS satchel;
GRANT USAGE ON SCHEMA satchel TO PUBLIC;

-- Satchel's own tables and functions. Any role can read these tables, or its pg_dump would
-- fail. So they must hold no secret, and nothing that is made from the application's rows.
CREATE SCHEMA IF NOT EXISTS satchel_private;

-- What ordinary roles must not be able to name. It can have no table, as pg_dump would want to lock that.
CREATE SCHEMA IF NOT EXISTS satchel_sealed;

-- Holds a row, which only its own transaction ever sees, while Satchel's own
-- DDL runs, which the event triggers then pass over.
-- A setting could be forged by any role.
CREATE UNLOGGED TABLE IF NOT EXISTS satchel_private.nested ();
INSERT INTO satchel_private.nested DEFAULT VALUES; -- until the last file

-- A long transaction fills the table with rows that it has deleted, and that nothing can clear
-- away yet. So a setting leads past them, to the last row. Forging it cannot make a row appear.
ALTER TABLE satchel_private.nested ADD COLUMN IF NOT EXISTS began numeric
    DEFAULT set_config('satchel.nested', extract(epoch FROM clock_timestamp())::text, true)::numeric;
CREATE INDEX IF NOT EXISTS nested_began ON satchel_private.nested (began);

CREATE OR REPLACE FUNCTION satchel_private.last_nesting() RETURNS numeric
LANGUAGE sql STABLE AS $$ SELECT coalesce(nullif(current_setting('satchel.nested', true), ''), '0')::numeric $$;

CREATE OR REPLACE FUNCTION satchel_private.is_nested() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM satchel_private.nested WHERE began >= satchel_private.last_nesting());
END $$;

CREATE OR REPLACE FUNCTION satchel_private.end_nested() RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM satchel_private.nested WHERE began >= satchel_private.last_nesting();
    IF NOT FOUND THEN
        DELETE FROM satchel_private.nested;
    END IF;
END $$;

-- One row: who this database is. The epoch, system and oid are set while it is
-- an origin; a restored dump has another system or oid, and lies dormant.
CREATE TABLE IF NOT EXISTS satchel_private.database (
    name    text PRIMARY KEY,
    version int NOT NULL,
    install text, -- a fingerprint of the last run of these files
    map     jsonb NOT NULL DEFAULT '[]',
    epoch   bigint,
    system  bigint,
    oid     oid
);

-- A dump that is restored in place keeps the system and oid. So an origin also notes
-- the row that puts its descriptions in the publication, which no restore can bring
-- back, and the version of the publication's own row.
ALTER TABLE satchel_private.database
    ADD COLUMN IF NOT EXISTS membership oid,
    ADD COLUMN IF NOT EXISTS publication_xmin xid;

-- The timeline on which the epoch's changes are captured, and the switch point of each earlier epoch that a failover ended.
ALTER TABLE satchel_private.database
    ADD COLUMN IF NOT EXISTS timeline bigint,
    ADD COLUMN IF NOT EXISTS ancestors jsonb NOT NULL DEFAULT '{}';

-- The node that last served the database. The map is from its file.
ALTER TABLE satchel_private.database ADD COLUMN IF NOT EXISTS node text;

-- The latest term of any table that is known here. A table that is new gets a later one, so no earlier move of its name applies to it.
ALTER TABLE satchel_private.database ADD COLUMN IF NOT EXISTS latest_term bigint NOT NULL DEFAULT 0;

-- The rules that concern this database, as LIKE patterns, so that tables find
-- their role while the node is down.
CREATE TABLE IF NOT EXISTS satchel_private.rule (
    is_primary boolean NOT NULL,
    names      text[] NOT NULL,
    wildcards  text[] NOT NULL,
    excluded   text[] NOT NULL
);

-- A projection's rule names its table at the origin, and the table that it makes at a replica.
ALTER TABLE satchel_private.rule
    ADD COLUMN IF NOT EXISTS is_projection boolean NOT NULL DEFAULT false,
    ADD COLUMN IF NOT EXISTS local_columns text[] NOT NULL DEFAULT '{}';

-- Set in a rule that keeps some tables primary here until they are handed over.
ALTER TABLE satchel_private.rule ADD COLUMN IF NOT EXISTS narrowed_to text[];

-- The projections that have been made here, by their names at replicas. The id stands in for a table's OID, and
-- no application's table has one so low. The salt keeps a replica from guessing what a revision was made from.
CREATE TABLE IF NOT EXISTS satchel_private.projection (
    name text PRIMARY KEY,
    id   int NOT NULL UNIQUE CHECK (id BETWEEN 1 AND 16383),
    salt uuid NOT NULL DEFAULT gen_random_uuid()
);

-- The tables that are primary here. This table is published with them, so that
-- descriptions reach replicas in order with the rows.
CREATE TABLE IF NOT EXISTS satchel_private.published (
    rel      regclass PRIMARY KEY,
    entry    jsonb NOT NULL,
    uses     oid[] NOT NULL, -- the objects whose change can alter the description
    acl      text NOT NULL,
    identity "char"          -- the replica identity that FULL stands in for
);

-- The table's term, and what its description says of the earlier ones. See package move.
ALTER TABLE satchel_private.published
    ADD COLUMN IF NOT EXISTS term bigint NOT NULL DEFAULT 0,
    ADD COLUMN IF NOT EXISTS lineage jsonb;

-- What the catalog held when each published table was last described. The audit goes by it.
CREATE TABLE IF NOT EXISTS satchel_private.audited (
    rel        oid PRIMARY KEY,
    relations  oid[] NOT NULL,  -- whose catalog rows the description is made from
    types      oid[] NOT NULL,
    checksum   bigint NOT NULL, -- of those rows
    membership oid,             -- the table's row in pg_publication_rel
    filenode   oid,
    columns    text[] NOT NULL, -- a version of each column
    late       bigint           -- the last entry that came after the change that it describes
);

-- The tables that a statement has changed and could not describe, until they are described.
CREATE TABLE IF NOT EXISTS satchel_private.postponed (
    rel      oid NOT NULL,
    identity "char" -- the replica identity that FULL has replaced meanwhile
);
CREATE INDEX IF NOT EXISTS postponed_rel ON satchel_private.postponed (rel);

-- The digests of the published tables at the start of the epoch, each with its entry's version. A small
-- table's rows could be guessed from its digest. So this is a materialized view, which pg_dump does not
-- read, and store_baselines hands it its rows through a setting.
CREATE MATERIALIZED VIEW IF NOT EXISTS satchel_sealed.baseline AS
SELECT * FROM jsonb_to_recordset(nullif(current_setting('satchel.baselines', true), '')::jsonb) AS b(rel oid, version bigint, digest text);

CREATE OR REPLACE FUNCTION satchel_private.store_baselines(baselines jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('satchel.baselines', baselines::text, true);
    REFRESH MATERIALIZED VIEW satchel_sealed.baseline;
END $$;

-- The tables that have stopped being published in this epoch, each with its last entry, for
-- replicas that pass over the log by a copy. They drop a table only if its fate says so.
CREATE TABLE IF NOT EXISTS satchel_private.unpublished (
    rel   oid PRIMARY KEY,
    entry jsonb NOT NULL,
    at    timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS unpublished_at ON satchel_private.unpublished (at);

-- The tables that are replicas here. While not live, one is guarded but receives nothing.
CREATE TABLE IF NOT EXISTS satchel_private.replica (
    rel    regclass PRIMARY KEY,
    origin text NOT NULL,
    live   boolean NOT NULL DEFAULT false,
    held   jsonb
);

-- When a copy was last loaded into the table, and what comparisons have found. equal_as is the OID that it had then.
ALTER TABLE satchel_private.replica
    ADD COLUMN IF NOT EXISTS copied_at  timestamptz NOT NULL DEFAULT now(),
    ADD COLUMN IF NOT EXISTS equal_at   timestamptz,
    ADD COLUMN IF NOT EXISTS equal_as   oid,
    ADD COLUMN IF NOT EXISTS differs_at timestamptz;
-- Where a table stands that has left its last primary's stream, until it joins its origin's. Held is then that primary's.
ALTER TABLE satchel_private.replica
    ADD COLUMN IF NOT EXISTS stopped    jsonb,
    ADD COLUMN IF NOT EXISTS stopped_at timestamptz;
CREATE INDEX IF NOT EXISTS replica_differing ON satchel_private.replica (origin) WHERE differs_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS replica_halted ON satchel_private.replica (origin) WHERE NOT live;
CREATE INDEX IF NOT EXISTS replica_name ON satchel_private.replica ((held #>> '{table,name}')) WHERE live;

-- The replica tables that were dropped or displaced by hand, until a copy has been loaded. A table
-- that has such a name now, as after the restore of one table from a dump, may hold any rows.
CREATE TABLE IF NOT EXISTS satchel_private.lost (
    id     uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    origin text NOT NULL,
    name   text NOT NULL
);

-- One row per origin. The position is written in the same transaction as the
-- data, which makes delivery exactly-once. The rows change every second: the
-- low fill factor lets PostgreSQL reuse their space without a vacuum.
CREATE TABLE IF NOT EXISTS satchel_private.stream (
    origin       text PRIMARY KEY,
    batch        bigint NOT NULL DEFAULT 0, -- counts commits, to fence off a second applier
    epoch        bigint NOT NULL DEFAULT 0,
    lsn          bigint NOT NULL DEFAULT 0,
    commit_time  bigint NOT NULL DEFAULT 0,
    state        text NOT NULL DEFAULT 'copying',
    latency      interval,
    committed_at timestamptz, -- of the last transaction applied, by this server's clock
    fresh_at     timestamptz, -- the copy holds all that was committed before this
    fresh_uptime float8,      -- the same moment by the machine's uptime, which nobody can set
    seen_at      timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);

-- The OID that this table had when the row was last fresh. It differs after the restore of a dump,
-- which proves nothing: pg_dump shows a table as empty if that was rewritten just as the dump began.
ALTER TABLE satchel_private.stream ADD COLUMN IF NOT EXISTS fresh_in oid;

-- Of the origin's log, the tables hold nothing past written_lsn; lsn moves on with heartbeats too. After a failover,
-- a position in the new epoch stands for all of the earlier ones only from inherited_lsn on.
ALTER TABLE satchel_private.stream
    ADD COLUMN IF NOT EXISTS written_lsn bigint,
    ADD COLUMN IF NOT EXISTS inherited_lsn bigint NOT NULL DEFAULT 0;

-- The sum of n counts schema changes. Each adds a row, so that they never wait for each other.
CREATE TABLE IF NOT EXISTS satchel_private.ddl (n bigint NOT NULL);

-- A publication of the DBA's FOR ALL TABLES would refuse deletes from these.
ALTER TABLE satchel_private.rule REPLICA IDENTITY FULL;
ALTER TABLE satchel_private.ddl REPLICA IDENTITY FULL;
ALTER TABLE satchel_private.postponed REPLICA IDENTITY FULL;

-- A restore drops the event triggers first and creates them last, so none is half done while this holds.
-- These three are those that every version has.
CREATE OR REPLACE FUNCTION satchel_private.is_installed() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) = 3 FROM pg_event_trigger WHERE evtname IN ('satchel_ddl_command_end', 'satchel_sql_drop', 'satchel_table_rewrite'));
END $$;

-- Ends each transaction in which the node creates objects or rows unasked. A restore that
-- began a moment ago is about to create them too, and would fail.
CREATE OR REPLACE FUNCTION satchel_private.require_installed() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT satchel_private.is_installed() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the database is being restored, or Satchel''s event triggers were dropped',
            HINT = 'Wait a moment; the node prepares it again.';
    END IF;
END $$;

-- Lets DROP SCHEMA take Satchel's own objects along without CASCADE, as a table takes its indexes.
-- A dump that is restored with --clean drops the schema so, and knows nothing of what was added
-- to it since. The event triggers still keep the schema from being dropped by mistake.
CREATE OR REPLACE FUNCTION satchel_private.bind_to_schema() RETURNS void
LANGUAGE sql AS $$
    UPDATE pg_catalog.pg_depend SET deptype = 'a'
    WHERE refclassid = 'pg_catalog.pg_namespace'::regclass AND deptype = 'n'
      AND refobjid IN ('satchel_private'::regnamespace, 'satchel_sealed'::regnamespace)
$$;

CREATE OR REPLACE FUNCTION satchel_private.ensure_role(role name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        EXECUTE format('CREATE ROLE %I NOLOGIN', role);
    END IF;
EXCEPTION WHEN unique_violation OR duplicate_object THEN
    NULL; -- another database on this server was faster
END $$;

-- Inside a SECURITY DEFINER function, current_user no longer tells.
CREATE OR REPLACE FUNCTION satchel_private.caller() RETURNS name
LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;

-- A check and not a GRANT, so that a dump restores on a server without the role.
CREATE OR REPLACE FUNCTION satchel_private.require_user() RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_has_role(satchel_private.caller(), to_regrole('satchel_user')::oid, 'USAGE') IS NOT TRUE THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied: this call needs the role satchel_user',
            HINT = format('Run GRANT satchel_user TO %I.', satchel_private.caller());
    END IF;
END $$;
