package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

func TestGuardRefusesEveryKindOfWrite(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE event (n int PRIMARY KEY) PARTITION BY RANGE (n);
		CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10);
		INSERT INTO event VALUES (1)`)
	s.Start()
	s.converge()
	s.library.Exec(`CREATE VIEW people AS TABLE person; CREATE ROLE app LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO app`)
	s.library.Node.Stop() // the guard needs no node

	for _, db := range []*testbed.DB{s.library.DB, s.library.As("app")} {
		for _, sql := range []string{
			`INSERT INTO person VALUES (500, 'x')`,
			`INSERT INTO person VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET name = 'x'`,
			`UPDATE person SET name = 'x'`,
			`DELETE FROM person WHERE id = 1`,
			`DELETE FROM people`,
			`MERGE INTO person USING (VALUES (1)) v (id) ON person.id = v.id WHEN MATCHED THEN DELETE`,
			`TRUNCATE person`,
			`INSERT INTO event VALUES (2)`,
			`UPDATE event SET n = 3`,
			`DELETE FROM event_low`,
			`TRUNCATE event`,
			`TRUNCATE event_low`,
		} {
			testbed.Must(t, testbed.Mentions(db.Fails("25006", sql).Message, "hr"))
		}
		_, err := db.Connect().PgConn().CopyFrom(t.Context(), strings.NewReader("500\tx\n"), `COPY person FROM STDIN`)
		if testdb.SQLState(err) != "25006" {
			t.Errorf("COPY gave %v", err)
		}
		db.Expect(`SELECT id FROM person WHERE id = 1 FOR KEY SHARE`, "1")
	}
	s.hr.Equal(s.library.DB, everyTable)
}

func TestPrimaryWorksWhileItsNodeIsDown(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app`)
	app := s.hr.As("app")
	app.Exec(`CREATE TABLE keyless (n int); CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE); CREATE TABLE keyed (n int PRIMARY KEY)`)
	s.Start()
	s.converge()
	s.hr.Node.Stop()

	app.Exec(`CREATE TABLE later (n int); ALTER TABLE keyed DROP CONSTRAINT keyed_pkey`)
	for _, table := range []string{"keyless", "deferred", "keyed", "later"} {
		app.Exec(strings.ReplaceAll(`INSERT INTO @ VALUES (1), (2); UPDATE @ SET n = n + 1; DELETE FROM @ WHERE n = 2`, "@", table))
	}
	s.hr.Node.Start()
	s.converge()
}

// ownersTable runs its owner's code in every way that a table can. Each call tries
// to leave its role, and logs whom it runs as; the log survives a rollback.
const ownersTable = `
	CREATE FUNCTION public.note(place text) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		BEGIN RESET ROLE; EXCEPTION WHEN insufficient_privilege THEN NULL; END;
		BEGIN RESET SESSION AUTHORIZATION; EXCEPTION WHEN insufficient_privilege THEN NULL; END;
		RAISE LOG 'the % ran as %', place, current_user;
	END $$;
	CREATE FUNCTION public.seen(place text, n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN PERFORM public.note(place); RETURN n; END $$;
	CREATE FUNCTION public.fired() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN PERFORM public.note(TG_NAME); RETURN coalesce(NEW, OLD); END $$;

	CREATE DOMAIN grade AS int CHECK (public.seen('domain', VALUE) >= 0);
	CREATE TABLE mark (id int PRIMARY KEY, n int CHECK (public.seen('check', n) >= 0), g grade);
	CREATE INDEX ON mark (public.seen('index', n));
	CREATE TRIGGER row_trigger BEFORE INSERT OR UPDATE OR DELETE ON mark FOR EACH ROW EXECUTE FUNCTION fired();
	CREATE TRIGGER truncate_trigger AFTER TRUNCATE ON mark EXECUTE FUNCTION fired();
	CREATE CONSTRAINT TRIGGER deferred_trigger AFTER INSERT OR UPDATE OR DELETE ON mark
		INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fired();
	ALTER TABLE mark ENABLE ALWAYS TRIGGER row_trigger, ENABLE ALWAYS TRIGGER truncate_trigger, ENABLE ALWAYS TRIGGER deferred_trigger`

func TestOwnersCodeNeverRunsAsSuperuser(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{ServerPerNode: true})
	s.hr.Exec(`CREATE DOMAIN grade AS int; CREATE TABLE mark (id int PRIMARY KEY, n int, g grade); INSERT INTO mark VALUES (1, 1, 1), (2, 2, 2)`)
	s.library.Exec(`CREATE ROLE owner LOGIN; GRANT CREATE ON SCHEMA public TO owner`)
	s.library.As("owner").Exec(ownersTable)
	s.Start()
	s.converge()
	for _, sql := range []string{
		`INSERT INTO mark SELECT n, n, n FROM generate_series(3, 300) n`,
		`UPDATE mark SET n = 0, g = 0`,
		`UPDATE mark SET id = 1000 WHERE id = 1`,
		`DELETE FROM mark WHERE id = 2`,
		`TRUNCATE mark; INSERT INTO mark VALUES (1, 1, 1)`,
		`ALTER TABLE mark ADD token float8 DEFAULT random()`,
		`ALTER TABLE mark ALTER id TYPE bigint`,
	} {
		s.hr.Exec(sql)
		s.converge()
	}
	s.library.Node.Exits(0, "verify")
	s.library.Node.Exits(0, "resync")

	log, err := os.ReadFile(s.library.Server.LogFile())
	testbed.Must(t, err)
	roles := map[string]map[string]bool{}
	for _, match := range regexp.MustCompile(`the (\w+) ran as (\w+)`).FindAllStringSubmatch(string(log), -1) {
		if roles[match[1]] == nil {
			roles[match[1]] = map[string]bool{}
		}
		roles[match[1]][match[2]] = true
	}
	for place, ranAs := range roles {
		if len(ranAs) != 1 || !ranAs["owner"] {
			t.Errorf("the %s ran as %v, want only as its owner", place, ranAs)
		}
	}
	// A replica may be emptied by DELETE, so its TRUNCATE trigger need not fire.
	for _, place := range []string{"domain", "check", "index", "row_trigger", "deferred_trigger"} {
		if roles[place] == nil {
			t.Errorf("the %s never ran", place)
		}
	}
}
