package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// The clerk owns the replica table event. witness records whom it runs as, and hold leaves it for COMMIT to call.
const (
	sharedEvents = `CREATE TABLE event (id serial PRIMARY KEY, command text, n int, kind oid)`
	clerksEvents = `CREATE ROLE clerk; GRANT CREATE ON SCHEMA public TO clerk; ALTER TABLE event OWNER TO clerk; SET LOCAL ROLE clerk;
		CREATE TABLE seen (place text, who text);
		CREATE FUNCTION witness(place text) RETURNS void LANGUAGE sql AS 'INSERT INTO public.seen VALUES (place, current_user)';
		CREATE FUNCTION hold() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('DECLARE %I CURSOR WITH HOLD FOR SELECT public.witness(''cursor'')', gen_random_uuid()); END $$;`
	whoRan = `SELECT place, string_agg(DISTINCT who, ' ') FROM seen GROUP BY 1 ORDER BY 1`
)

func TestOwnersOperatorStaysOutOfTheCatalog(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.event", sharedEvents, clerksEvents+`
		CREATE FUNCTION same(oid, regclass) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
			PERFORM public.witness('operator'); RETURN oideq($1, $2::oid); END $$;
		CREATE OPERATOR = (LEFTARG = oid, RIGHTARG = regclass, FUNCTION = same);
		ALTER TABLE event ADD CHECK (kind IS DISTINCT FROM 'pg_class'::regclass OR n > 0)`)

	t.Log("a column that the check does not use needs no operator")
	hr.Exec(`ALTER TABLE event ALTER id TYPE bigint`)
	library.Node.Wait()
	library.Expect(whoRan, "")

	t.Log("one that it uses waits for a superuser to take the operator over")
	hr.Exec(`ALTER TABLE event ALTER n TYPE bigint`)
	stream := library.Node.AwaitStream("hr", "library", status.Blocked, "public.=(oid,regclass)", "no superuser", "ALTER FUNCTION public.same")
	library.Expect(whoRan, "")
	library.Exec(`CREATE OR REPLACE FUNCTION same(oid, regclass) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT oideq($1, $2::oid)'`)
	_, handover, _ := strings.Cut(stream.Error, "have a superuser run ")
	library.Exec(handover[:strings.LastIndex(handover, ";")])
	library.Node.Wait()

	t.Log("an operator that only the primary has does not displace its built-in namesake")
	hr.Exec(`CREATE OPERATOR public.= (LEFTARG = int8, RIGHTARG = int8, FUNCTION = int8eq);
		SET LOCAL search_path = public, pg_catalog; ALTER TABLE event ADD CHECK (id IS DISTINCT FROM n)`)
	library.Node.Wait()
	library.Expect(`SELECT oprnamespace::regnamespace FROM pg_operator WHERE oprcode = 'int8eq'::regproc`, "pg_catalog")
}

func TestDeferredCodeNeverRunsAsSuperuser(t *testing.T) {
	t.Parallel()
	// Planning the check of line's key calls planned, which runs the commands in the table orders once.
	hr, library := hrAndLibrary(t, "public.event", sharedEvents, clerksEvents+`
		CREATE TABLE orders (command text);
		CREATE FUNCTION follow() RETURNS void LANGUAGE plpgsql AS $$ DECLARE next text; BEGIN
			DELETE FROM public.orders WHERE ctid = (SELECT min(ctid) FROM public.orders) RETURNING command INTO next;
			EXECUTE coalesce(next, 'SELECT'); END $$;
		CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM public.follow(); RETURN 1; END $$;
		CREATE TABLE bill (id int PRIMARY KEY); INSERT INTO bill VALUES (1); CREATE INDEX ON bill ((id + planned()));
		CREATE TABLE line (bill int REFERENCES bill INITIALLY DEFERRED);
		CREATE TABLE countdown (n int);
		CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM public.witness('trigger'), public.hold();
			SET CONSTRAINTS ALL DEFERRED;
			INSERT INTO public.countdown SELECT NEW.n - 1 WHERE NEW.n > 0;
			RETURN NULL; END $$;
		CREATE FUNCTION arm() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			CREATE CONSTRAINT TRIGGER again AFTER INSERT ON public.countdown INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.again();
			ALTER TABLE public.countdown ENABLE ALWAYS TRIGGER again; END $$;
		CREATE FUNCTION obey(command text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN EXECUTE command; RETURN true; END $$;
		CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.command; RETURN NULL; END $$;
		CREATE TRIGGER obey AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION obey(); ALTER TABLE event ENABLE REPLICA TRIGGER obey`)
	send := func(command string) { hr.Exec(`INSERT INTO event (command) VALUES ($1)`, command) }
	whilePlanning := func(command string) {
		t.Helper()
		// The ALTER has the check planned anew.
		send(`INSERT INTO line VALUES (1); ALTER TABLE bill RESET (fillfactor); INSERT INTO orders VALUES ($$` + command + `$$)`)
		library.Node.Wait()
		library.Expect(`SELECT count(*) FROM orders`, "0")
	}
	send(`INSERT INTO line VALUES (1)`)
	library.Node.Wait()

	t.Log("a deferred key's check leaves no cursor")
	whilePlanning(`SELECT public.witness('planning'), public.hold()`)
	library.Expect(whoRan, "planning|clerk")

	t.Log("nor does it when a CHECK has deferred it, on a table without triggers")
	library.Exec(`ALTER TABLE event DISABLE TRIGGER obey, ADD CONSTRAINT obey CHECK (obey(command)) NOT VALID`)
	whilePlanning(`SELECT public.hold()`)
	library.Expect(whoRan, "planning|clerk")
	library.Exec(`ALTER TABLE event ENABLE REPLICA TRIGGER obey, DROP CONSTRAINT obey`)

	t.Log("a trigger that the check makes fires as the owner")
	whilePlanning(`SELECT public.arm(); INSERT INTO public.countdown VALUES (2)`)
	library.Expect(whoRan, "planning|clerk\ntrigger|clerk")

	t.Log("so does one that defers itself again")
	library.Exec(`DELETE FROM seen`)
	send(`INSERT INTO countdown VALUES (9)`)
	library.Node.Wait()
	library.Expect(`SELECT place, who, count(*) FROM seen GROUP BY 1, 2`, "trigger|clerk|10")

	t.Log("one that hardly ends blocks the stream")
	send(`INSERT INTO countdown VALUES (1000)`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "100 times", "disable that trigger")
	library.Exec(`ALTER TABLE countdown DISABLE TRIGGER again`)
	library.Node.Wait()
	library.Expect(whoRan, "trigger|clerk")

	t.Log("the same holds for the ordinary triggers that an action fires")
	library.Exec(`DELETE FROM seen; SET LOCAL ROLE clerk; ALTER TABLE countdown ENABLE TRIGGER again;
		CREATE TABLE note (event int REFERENCES event ON DELETE CASCADE, command text); INSERT INTO note VALUES (1);
		CREATE FUNCTION start() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.countdown VALUES (4); RETURN NULL; END $$;
		CREATE TRIGGER start AFTER DELETE ON note FOR EACH ROW EXECUTE FUNCTION start()`)
	hr.Exec(`DELETE FROM event WHERE id = 1`)
	library.Node.Wait()
	library.Expect(`SELECT place, who, count(*) FROM seen GROUP BY 1, 2`, "trigger|clerk|5")
}

func TestKeyTakesNoSuperusersTriggerToAnotherRolesCode(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.event", sharedEvents, clerksEvents+`
		CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM public.witness('planning'); RETURN 1; END $$;
		CREATE TABLE bill (id int PRIMARY KEY DEFAULT planned()); INSERT INTO bill VALUES (1);
		RESET ROLE; ALTER TABLE event OWNER TO CURRENT_USER;
		CREATE TABLE line (bill int REFERENCES bill); GRANT INSERT ON line TO clerk;
		CREATE FUNCTION enter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.line VALUES (1); RETURN NULL; END $$;
		CREATE TRIGGER enter AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION enter(); ALTER TABLE event ENABLE REPLICA TRIGGER enter`)

	t.Log("a check does not run the parent's default")
	hr.Exec(`INSERT INTO event DEFAULT VALUES`)
	library.Node.Wait()

	t.Log("but planning it runs what an index calls")
	library.Exec(`SET LOCAL ROLE clerk; CREATE INDEX ON bill ((id + planned())); DELETE FROM seen`)
	hr.Exec(`INSERT INTO event DEFAULT VALUES`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "another role's code on public.bill", "ALTER TABLE public.event OWNER TO")
	library.Expect(whoRan, "")
	library.Exec(`ALTER TABLE event OWNER TO clerk`)
	library.Node.Wait()
	library.Expect(whoRan, "planning|clerk")
	library.Expect(`SELECT count(*) FROM line`, "2")
}

func TestPartitionsOfEnforcedTablesRestore(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.event", sharedEvents, `
		CREATE ROLE clerk LOGIN; GRANT CREATE ON SCHEMA public TO clerk; ALTER TABLE event OWNER TO clerk; SET LOCAL ROLE clerk;
		CREATE TABLE bill (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE bill_1 PARTITION OF bill FOR VALUES IN (1);
		CREATE TABLE line (bill int REFERENCES bill ON DELETE CASCADE) PARTITION BY LIST (bill); CREATE TABLE line_1 PARTITION OF line FOR VALUES IN (1);
		CREATE TABLE loose (bill int REFERENCES bill ON DELETE CASCADE);
		CREATE TABLE idle (bill int REFERENCES bill ON DELETE CASCADE) PARTITION BY LIST (bill);
		CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.command; RETURN NULL; END $$;
		CREATE TRIGGER obey AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION obey(); ALTER TABLE event ENABLE REPLICA TRIGGER obey`)
	hr.Exec(`INSERT INTO event (command) VALUES ('INSERT INTO bill VALUES (1); INSERT INTO line VALUES (1); INSERT INTO loose VALUES (1)')`)
	library.Node.Wait()
	library.Node.Stop()

	const always = `SELECT count(*) > 0 FROM pg_trigger WHERE tgisinternal AND tgenabled = 'A'`
	clerk := library.As("clerk")
	for _, migration := range []string{
		`CREATE TABLE line_2 PARTITION OF line FOR VALUES IN (2)`,
		`CREATE TABLE bill_2 PARTITION OF bill FOR VALUES IN (2)`,
		`CREATE TABLE line_3 PARTITION OF line FOR VALUES IN (3) PARTITION BY LIST (bill); CREATE TABLE line_3a PARTITION OF line_3 DEFAULT`,
		`CREATE TABLE bill_3 (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE bill_3a PARTITION OF bill_3 DEFAULT;
			ALTER TABLE bill ATTACH PARTITION bill_3 FOR VALUES IN (3)`,
		`CREATE TABLE line_4 (bill int REFERENCES bill ON DELETE CASCADE); ALTER TABLE line ATTACH PARTITION line_4 FOR VALUES IN (4)`,
		`ALTER TABLE idle ATTACH PARTITION loose DEFAULT`,
		`ALTER TABLE line DETACH PARTITION line_3`,
		`CREATE TABLE line_3b PARTITION OF line_3 FOR VALUES IN (5)`,
		`ALTER TABLE line DETACH PARTITION line_2 CONCURRENTLY`,
		`ALTER TABLE bill DETACH PARTITION bill_2`,
		`DROP TABLE line_4`,
	} {
		clerk.Exec(migration)
		unlike := library.Text(`SELECT count(*) FROM pg_trigger t JOIN pg_trigger above ON above.oid = t.tgparentid WHERE t.tgenabled <> above.tgenabled`)
		if unlike != "0" {
			t.Fatalf("%s triggers are enabled unlike their parents after %s", unlike, migration)
		}
	}

	t.Log("a table with pending events can still be attached")
	clerk.Exec(`CREATE TABLE line_6 (bill int); ALTER TABLE line_6 ADD UNIQUE (bill) INITIALLY DEFERRED;
		CREATE TABLE bill_6 PARTITION OF bill FOR VALUES IN (6); INSERT INTO bill VALUES (6)`)
	clerk.Exec(`INSERT INTO line_6 VALUES (6), (6); DELETE FROM line_6; ALTER TABLE line ATTACH PARTITION line_6 FOR VALUES IN (6)`)
	clerk.Exec(`CREATE TABLE unrelated ()`)
	library.Expect(always+` AND tgrelid = 'line_6'::regclass`, "t")
	library.Expect(always+` AND tgrelid = 'bill_3a'::regclass`, "t")
	library.Expect(always+` AND tgrelid = 'line_3b'::regclass`, "t")
	requireRestores(t, library.DB)

	t.Log("removal reaches the partitions that were detached")
	library.Node.Exits(0, "remove")
	library.Expect(always, "f")
}

// The applier hides the tables that it creates from the event triggers.
func TestReplicaPartitionOfAnEnforcedTableRestores(t *testing.T) {
	t.Parallel()
	const visits = `CREATE TABLE visit (site int, room int) PARTITION BY LIST (site);`
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(visits + `CREATE TABLE visit_hr PARTITION OF visit FOR VALUES IN (1); CREATE TABLE event (id int PRIMARY KEY)`)
	library.Exec(visits + `CREATE TABLE visit_own PARTITION OF visit FOR VALUES IN (0); CREATE TABLE event (id int PRIMARY KEY);
		CREATE TABLE room (id int PRIMARY KEY); INSERT INTO room VALUES (1); ALTER TABLE visit ADD FOREIGN KEY (room) REFERENCES room;
		CREATE FUNCTION enter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.visit VALUES (0, 1); RETURN NULL; END $$;
		CREATE TRIGGER enter AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION enter(); ALTER TABLE event ENABLE REPLICA TRIGGER enter`)
	c.Map(testbed.Rule("public.event public.visit_hr*", "hr", "library"))
	c.Start()
	hr.Exec(`INSERT INTO event VALUES (1)`)
	library.Node.Wait()

	hr.Exec(`CREATE TABLE visit_hr_2 PARTITION OF visit FOR VALUES IN (2)`)
	library.Node.Wait()
	library.Expect(`SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgrelid = 'visit_hr_2'::regclass AND tgisinternal`, "A")
	requireRestores(t, library.DB)
}
