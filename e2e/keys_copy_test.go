package e2e

import (
	"strings"
	"testing"

	"satchel/internal/testbed"
)

func TestKeysCopyKeepsTheChildrenOfChangedRows(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", mirroredPeople, customers+mirrorTrigger("person", "AFTER", "ROW", "REPLICA"))
	tamper(library.DB, `UPDATE person SET region = 5`)
	report := library.Node.Exits(0, "resync")
	library.Equal(hr.DB, "public.person")
	library.Expect(`SELECT * FROM sale, note`, "1|1|2")
	requireWords(t, savedRows(t, library.Node, report), "('1', '5')", "('2', '5')")

	t.Log("so does the copy that a rewrite brings")
	hr.Exec(`ALTER TABLE person ADD token float8 DEFAULT random()`)
	library.AwaitEqual(hr.DB, "public.person")
	library.Expect(`SELECT * FROM sale, note`, "1|1|2")

	t.Log("remove puts the internal triggers back")
	const always = `SELECT count(*) > 0 FROM pg_trigger WHERE tgisinternal AND tgenabled <> 'O'`
	library.Expect(always, "t")
	library.Node.Stop()
	library.Node.Exits(0, "remove")
	library.Expect(always, "f")
}

func TestKeysCopySavesAllThatActionsTakeAlong(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", `CREATE TABLE person (id int PRIMARY KEY, boss int); INSERT INTO person VALUES (1, 99)`, `
		ALTER TABLE person ADD FOREIGN KEY (boss) REFERENCES person NOT VALID;
		CREATE TABLE card (id int PRIMARY KEY, person int REFERENCES person ON DELETE CASCADE, spare int REFERENCES card ON DELETE CASCADE);
		CREATE TABLE locker (card int UNIQUE REFERENCES card ON DELETE SET NULL, label text);
		CREATE TABLE tag (card int REFERENCES locker (card) ON UPDATE CASCADE, label text)`)
	// The old orphan, person 1, must not keep the missing person 2 from being loaded.
	hr.Exec(`INSERT INTO person VALUES (2)`)
	library.Node.Wait()
	tamper(library.DB, `DELETE FROM person WHERE id = 2; INSERT INTO person VALUES (50); INSERT INTO card VALUES (7, 50, 8), (8, 1, 7), (9, 1, NULL);
		INSERT INTO locker VALUES (8, 'blue'), (9, 'red'); INSERT INTO tag VALUES (8, 'brass')`)
	saved := savedRows(t, library.Node, library.Node.Exits(0, "resync"))
	library.Equal(hr.DB, "public.person")
	library.Expect(`SELECT id FROM card`, "9")
	for text, want := range map[string]int{"('7', '50', '8')": 1, "('8', '1', '7')": 1, "('8', 'blue')": 1, "('8', 'brass')": 1, "'9'": 0} {
		if got := strings.Count(saved, text); got != want {
			t.Errorf("%s is saved %d times, want %d: %s", text, got, want, saved)
		}
	}
}

func TestKeysCopyLoadsParentsFirst(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	const tables = `CREATE TABLE badge (id int PRIMARY KEY, person int); CREATE TABLE person (id int PRIMARY KEY);`
	hr.Exec(tables + `ALTER TABLE badge ADD FOREIGN KEY (person) REFERENCES person; INSERT INTO person VALUES (1); INSERT INTO badge VALUES (1, 1)`)
	library.Exec(tables + `CREATE SCHEMA own; CREATE TABLE own.person (id int PRIMARY KEY); CREATE TABLE own.badge (id int, person int REFERENCES own.person);
		CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('INSERT INTO own.%I SELECT ($1).*', TG_TABLE_NAME) USING NEW; RETURN NULL; END $$;` +
		mirrorTrigger("badge", "AFTER", "ROW", "REPLICA") + mirrorTrigger("person", "AFTER", "ROW", "REPLICA"))
	c.Map(testbed.Rule("public.*", "hr", "library"))
	c.Start()
	library.Await(`TABLE own.badge`, "1|1")
}
