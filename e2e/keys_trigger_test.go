package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// The library keeps a customer for each person of the replica table. Customer 1 has a sale, and 2 a note.
const (
	mirroredPeople = `CREATE TABLE person (id int PRIMARY KEY, region int); INSERT INTO person VALUES (1, 1), (2, 1);`
	customers      = `CREATE TABLE region (id int PRIMARY KEY); INSERT INTO region VALUES (1);
		CREATE TABLE customer (id int PRIMARY KEY, region int CONSTRAINT located REFERENCES region); INSERT INTO customer VALUES (1, 1), (2, 1);
		CREATE TABLE sale (customer int CONSTRAINT sold REFERENCES customer); INSERT INTO sale VALUES (1);
		CREATE TABLE note (id int PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE); INSERT INTO note VALUES (1, 2);
		CREATE TABLE tag (note int REFERENCES note ON DELETE SET NULL); INSERT INTO tag VALUES (1);
		CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
			IF TG_LEVEL = 'STATEMENT' THEN
				DELETE FROM customer WHERE id NOT IN (SELECT id FROM person);
				INSERT INTO customer SELECT * FROM person WHERE id NOT IN (SELECT id FROM customer);
			ELSIF TG_OP = 'DELETE' THEN DELETE FROM customer WHERE id = OLD.id;
			ELSE INSERT INTO customer VALUES (NEW.id, NEW.region);
			END IF;
			RETURN coalesce(NEW, OLD);
		END $$;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'an ordinary trigger has fired'; END $$;
		CREATE TRIGGER ordinary AFTER INSERT OR DELETE ON person FOR EACH ROW EXECUTE FUNCTION refuse();`
)

func withPath(schema, sql string) string { return "SET LOCAL search_path = " + schema + "; " + sql }

func mirrorTrigger(table, timing, level, mode string) string {
	return fmt.Sprintf(`CREATE TRIGGER mirror %s INSERT OR DELETE ON %s FOR EACH %s EXECUTE FUNCTION mirror();
		ALTER TABLE %[2]s ENABLE %[4]s TRIGGER mirror;`, timing, table, level, mode)
}

// Each way of writing has an origin of its own, so that all are blocked at once.
func TestKeysHoldForWhatTriggersWrite(t *testing.T) {
	t.Parallel()
	ways := map[string]string{
		"after":     mirrorTrigger("person", "AFTER", "ROW", "REPLICA"),
		"before":    mirrorTrigger("person", "BEFORE", "ROW", "REPLICA"),
		"statement": mirrorTrigger("person", "AFTER", "STATEMENT", "ALWAYS"),
		"late": `CREATE CONSTRAINT TRIGGER mirror AFTER INSERT OR DELETE ON person INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION mirror();
			ALTER TABLE person ENABLE REPLICA TRIGGER mirror`,
		"nested": `CREATE TABLE relay AS TABLE person;
			CREATE FUNCTION relay() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
				DELETE FROM relay WHERE id = OLD.id; INSERT INTO relay SELECT NEW.* WHERE TG_OP = 'INSERT'; RETURN NULL; END $$;
			CREATE TRIGGER relay AFTER INSERT OR DELETE ON person FOR EACH ROW EXECUTE FUNCTION relay();
			ALTER TABLE person ENABLE REPLICA TRIGGER relay;` + mirrorTrigger("relay", "AFTER", "ROW", "REPLICA"),
		"rules": `CREATE RULE added AS ON INSERT TO person DO ALSO INSERT INTO customer VALUES (NEW.id, NEW.region);
			CREATE RULE removed AS ON DELETE TO person DO ALSO DELETE FROM customer WHERE id = OLD.id;
			ALTER TABLE person ENABLE REPLICA RULE added, ENABLE REPLICA RULE removed`,
		"owned": mirrorTrigger("person", "BEFORE", "ROW", "ALWAYS") + `ALTER TABLE person OWNER TO clerk;
			GRANT USAGE ON SCHEMA owned TO clerk; GRANT ALL ON customer TO clerk`,
	}
	c := testbed.New(t, testbed.Options{})
	node, library := c.Node("origins"), c.Site("library")
	origins := map[string]*testbed.DB{}
	var rules placement.Map
	for name := range ways {
		origins[name] = node.Database(name)
		origins[name].Exec("CREATE SCHEMA " + name + "; " + withPath(name, mirroredPeople))
		rules = append(rules, testbed.Rule(name+".person", name, "library"))
	}
	c.Map(rules...)
	c.Start()
	library.Node.Wait()
	library.Exec(`CREATE ROLE clerk`)
	for name, sql := range ways {
		library.Exec(withPath(name, customers+sql))
	}
	atOrigins := func(sql string) {
		for name, origin := range origins {
			origin.Exec(withPath(name, sql))
		}
	}
	blockedUntil := func(mend string, words ...string) {
		t.Helper()
		for name := range ways {
			library.Node.AwaitStream(name, "library", status.Blocked, append(words, "triggers or rules", "Remedy")...)
		}
		for name := range ways {
			library.Exec(withPath(name, mend))
		}
		library.Node.Wait()
	}
	expect := func(sql, want string) {
		t.Helper()
		for name := range ways {
			library.Expect(strings.ReplaceAll(sql, "@", name+"."), want)
		}
	}

	t.Log("actions run, and a parent with children stays")
	atOrigins(`DELETE FROM person WHERE id = 2`)
	atOrigins(`DELETE FROM person WHERE id = 1`)
	blockedUntil(`DELETE FROM sale`, "sold", "(id)=(1)")
	expect(`SELECT (SELECT count(*) FROM @customer), (SELECT count(*) FROM @note), note FROM @tag`, "0|0|")

	t.Log("the children of a bulk load need their parents")
	atOrigins(`INSERT INTO person SELECT n, 1 + n / 300 FROM generate_series(1, 300) n`)
	blockedUntil(`INSERT INTO region VALUES (2)`, "located", "(region)=(2)")
	expect(`SELECT count(*) FROM @customer`, "300")
	requireRestores(t, library.DB)
}

func TestKeysOfTriggersInCopiesAndTowardsReplicas(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(mirroredPeople + `INSERT INTO person VALUES (3, 2); CREATE TABLE badge (id int PRIMARY KEY, customer int)`)
	library.Exec(`CREATE TABLE person (id int PRIMARY KEY, region int);` + customers + mirrorTrigger("person", "AFTER", "ROW", "REPLICA") +
		`TRUNCATE customer CASCADE; CREATE TABLE badge (id int PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE, touched boolean)`)
	c.Map(testbed.Rule("public.person public.badge", "hr", "library"))
	c.Start()
	blocked := func(words ...string) { library.Node.AwaitStream("hr", "library", status.Blocked, words...) }

	t.Log("a first copy")
	blocked("located", "(region)=(2)")
	library.Exec(`INSERT INTO region VALUES (2)`)
	library.Node.Wait()
	library.Expect(`SELECT count(*) FROM customer`, "3")

	t.Log("a resync")
	tamper(library.DB, `INSERT INTO person VALUES (50, 1); INSERT INTO note VALUES (1, 50); INSERT INTO sale VALUES (50)`)
	requireWords(t, library.Node.Exits(1, "resync"), "sold", "(id)=(50)")
	library.Exec(`DELETE FROM sale`)
	library.Node.Exits(0, "resync")
	library.Expect(`SELECT count(*) FROM note`, "0")

	t.Log("no action changes a replica")
	hr.Exec(`INSERT INTO badge VALUES (1, 3)`)
	hr.Exec(`DELETE FROM person WHERE id = 3`)
	blocked("writes to a replica", "public.badge")
	library.Expect(`SELECT count(*) FROM badge`, "1")
	library.Exec(`ALTER TABLE person DISABLE TRIGGER mirror`)
	library.Node.Wait()

	t.Log("a trigger may update a replica's row, but not its keys")
	library.Exec(`CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			UPDATE public.badge SET touched = true, customer = CASE id WHEN 3 THEN 99 ELSE customer END WHERE id = NEW.id; RETURN NULL; END $$;
		CREATE TRIGGER touch AFTER INSERT ON badge FOR EACH ROW EXECUTE FUNCTION touch(); ALTER TABLE badge ENABLE REPLICA TRIGGER touch`)
	hr.Exec(`INSERT INTO badge VALUES (2, 1)`)
	library.Await(`SELECT touched FROM badge WHERE id = 2`, "t")
	hr.Exec(`INSERT INTO badge VALUES (3, 1)`)
	blocked("writes to a replica", "public.badge")
	library.Exec(`DROP TRIGGER touch ON badge`)
	library.Node.Wait()

	t.Log("a table that becomes a replica leaves its keys to the applier")
	const always = `SELECT count(*) > 0 FROM pg_trigger WHERE tgrelid = 'note'::regclass AND tgisinternal AND tgenabled = 'A'`
	library.Expect(always, "t")
	hr.Exec(`CREATE TABLE note (id int PRIMARY KEY, customer int); INSERT INTO note VALUES (7, 1)`)
	c.Map(testbed.Rule("public.person public.badge public.note", "hr", "library"))
	library.Await(`TABLE note`, "7|1")
	library.Expect(always, "f")
	requireRestores(t, library.DB)
}

func TestKeysOfTriggersKeepTheirTiming(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.event", `CREATE TABLE event (id serial PRIMARY KEY, command text)`, `
		CREATE ROLE clerk; GRANT CREATE ON SCHEMA public TO clerk; ALTER TABLE event OWNER TO clerk; SET LOCAL ROLE clerk;
		CREATE TABLE bill (id int PRIMARY KEY, seat int, UNIQUE (id, seat) DEFERRABLE) PARTITION BY HASH (id);
		CREATE TABLE bill_all PARTITION OF bill FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		CREATE TABLE line (bill int PRIMARY KEY CONSTRAINT billed REFERENCES bill ON DELETE CASCADE INITIALLY DEFERRED);
		CREATE TABLE desk (seat int CONSTRAINT one_each UNIQUE INITIALLY DEFERRED);
		CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.command; RETURN NULL; END $$;
		CREATE TRIGGER obey AFTER INSERT OR UPDATE ON event FOR EACH ROW EXECUTE FUNCTION obey(); ALTER TABLE event ENABLE REPLICA TRIGGER obey;
		INSERT INTO bill VALUES (1); INSERT INTO line VALUES (1)`)
	// Each update is a statement of its own at the replica.
	send := func(commands ...string) {
		var sql string
		for _, command := range commands {
			sql += "UPDATE event SET command = $$" + command + "$$;"
		}
		hr.Exec(sql)
	}
	hr.Exec(`INSERT INTO event (command) VALUES ('SELECT')`)

	t.Log("an action runs before the trigger's next statement, which fails without it")
	send(`DELETE FROM bill; INSERT INTO bill VALUES (1); INSERT INTO line VALUES (1)`)
	library.Node.Wait()

	t.Log("a deferred key waits for the end of the transaction")
	send(`INSERT INTO line VALUES (2)`, `INSERT INTO bill VALUES (2)`)
	library.Node.Wait()
	library.Expect(`TABLE line ORDER BY 1`, "1\n2")
	send(`INSERT INTO desk VALUES (1), (1)`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "deferred constraint", "one_each")
	send(`DELETE FROM desk`)
	library.Node.Wait()
	requireRestores(t, library.DB)

	t.Log("an action takes no superuser's trigger to another role's code")
	library.Exec(`ALTER TABLE event OWNER TO CURRENT_USER; ALTER FUNCTION obey OWNER TO CURRENT_USER;
		CREATE TABLE seen (who text); GRANT ALL ON seen TO clerk; SET LOCAL ROLE clerk;
		CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.seen VALUES (current_user); RETURN NULL; END $$;
		CREATE TRIGGER see AFTER DELETE ON line FOR EACH ROW EXECUTE FUNCTION see(); ALTER TABLE line ENABLE ALWAYS TRIGGER see`)
	send(`DELETE FROM public.bill WHERE id = 1`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "another role's code on public.line", "ALTER TABLE public.event OWNER TO")
	library.Exec(`ALTER TABLE event OWNER TO clerk`)
	library.Await(`TABLE seen`, "clerk")
}

// Keys that a transaction makes are gone again when it is rolled back, so they cannot be prepared for it.
func TestKeysThatTheSameTransactionMakes(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.*", `CREATE TABLE event (command text)`, `
		CREATE SCHEMA own; CREATE TABLE own.region (id int PRIMARY KEY);
		CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.command; RETURN NULL; END $$;
		CREATE TRIGGER obey AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION obey(); ALTER TABLE event ENABLE REPLICA TRIGGER obey`)
	hr.Exec(`CREATE TABLE seat (id int PRIMARY KEY DEFERRABLE); INSERT INTO seat VALUES (1)`)
	library.Await(`TABLE seat`, "1")

	hr.Exec(`INSERT INTO event VALUES ('CREATE TABLE own.visit (region int REFERENCES own.region); INSERT INTO own.visit VALUES (4)')`)
	library.Node.AwaitStream("hr", "library", status.Blocked, "visit_region_fkey", "(region)=(4)")
	library.Exec(`INSERT INTO own.region VALUES (4)`)
	library.Await(`TABLE own.visit`, "4")
}
