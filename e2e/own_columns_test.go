package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// A copy replaces the rows that differ, and a change of type empties the table first.
func TestCopyKeepsTheReplicasOwnColumns(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE fee (id int PRIMARY KEY, cents int NOT NULL); INSERT INTO fee VALUES (1, 10), (2, 20)`)
	s.library.Exec(`CREATE ROLE app; CREATE DOMAIN remark AS text; ALTER DOMAIN remark OWNER TO app;
		CREATE TABLE fee (note remark DEFAULT 'new', id int PRIMARY KEY, cents int NOT NULL); INSERT INTO fee VALUES ('mine', 1, 10);
		CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL, seen int GENERATED ALWAYS AS IDENTITY)`)
	s.Start()
	s.library.Node.Wait()
	const people, notes = `SELECT id, seen FROM person ORDER BY id`, `SELECT string_agg(id || note, ' ' ORDER BY id) FROM fee`
	seen := s.library.Text(people)
	for _, step := range []struct{ migration, want string }{
		{`ALTER TABLE fee ADD luck float DEFAULT random(); INSERT INTO fee VALUES (3, 30)`, "1mine 2new 3new"},
		{`ALTER TABLE fee ALTER cents TYPE money USING cents / 100.0; DELETE FROM fee WHERE id = 2`, "1mine 3new"},
		{`ALTER TABLE person ALTER name TYPE int USING length(name); ALTER TABLE fee ALTER id TYPE text`, "1mine 3new"},
	} {
		s.hr.Exec(step.migration)
		s.library.Node.Wait()
		s.library.Expect(notes, step.want)
		s.library.Expect(people, seen)
	}
	// Under this type the keys print otherwise, so the rows cannot be matched until the key is converted here too.
	s.hr.Exec(`ALTER TABLE fee ALTER id TYPE numeric(10, 2) USING id::int, ALTER luck TYPE int`)
	pasteRemedy(t, s.library.Node, "hr", s.library.DB, "the key of public.fee has another type", "in note")
	s.library.Node.Wait()
	s.library.Expect(notes, "1.00mine 3.00new")
	tamper(s.library.DB, `UPDATE fee SET luck = 2`)
	s.library.Node.Exits(0, "verify", "--repair")
	s.library.Expect(notes, "1.00mine 3.00new")
	s.library.Node.Exits(0, "verify")

	// A conversion that depends on the time zone cannot be pasted before that is filled in.
	s.hr.Exec(`CREATE TABLE shift (at timestamp PRIMARY KEY); INSERT INTO shift VALUES ('2027-01-01 01:00'), ('2027-01-01 04:00')`)
	s.library.Node.Wait()
	s.library.Exec(`ALTER TABLE shift ADD hour int`)
	tamper(s.library.DB, `UPDATE shift SET hour = extract(hour FROM at)`)
	s.hr.Exec(`SET LOCAL timezone = 'America/Sao_Paulo'; ALTER TABLE shift ALTER at TYPE timestamptz`)
	_, remedy, _ := strings.Cut(s.library.Node.AwaitStream("hr", "library", status.Blocked, "the key of public.shift").Remedy, "and run ")
	s.library.Fails("22023", remedy)
	s.library.Exec(strings.Replace(remedy, "ZONE OF THE MIGRATION", "America/Sao_Paulo", 1))
	s.library.Node.Wait()
	s.library.Expect(`SELECT hour FROM shift ORDER BY at`, "1\n4")
}

// A copy cannot tell a row that has a new key from one that was deleted.
func TestCopySavesTheOwnColumnsOfKeysThatAreGone(t *testing.T) {
	t.Parallel()
	for name, migration := range map[string]string{
		"same type":     `ALTER id TYPE int USING id + 1`,
		"wider type":    `ALTER id TYPE bigint USING id + 1`,
		"emptied first": `ALTER id TYPE int USING id + 1, ALTER cents TYPE money USING cents / 100.0`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hr, library := hrAndLibrary(t, "public.fee", `CREATE TABLE fee (id int PRIMARY KEY, cents int); INSERT INTO fee VALUES (1, 10), (2, 20)`,
				`ALTER TABLE fee ADD note text DEFAULT 'it''s new', ADD seen int GENERATED ALWAYS AS IDENTITY`)
			tamper(library.DB, `UPDATE fee SET note = 'O''Hara ' || id`)
			const own = `SELECT string_agg(concat_ws(':', id, note, seen), ', ' ORDER BY id) FROM fee`

			hr.Exec(`ALTER TABLE fee ADD luck float DEFAULT random()`)
			library.Node.Wait()
			if text := savedText(t, library); text != "" {
				t.Errorf("a rewrite that kept every key has saved %s", text)
			}

			hr.Exec(`ALTER TABLE fee ` + migration)
			library.Node.Wait()
			library.Expect(own, "2:O'Hara 2:2, 3:it's new:3")
			library.Node.AwaitLog("saving the local values of the rows that a copy removes")

			scratch := library.Server.Database("scratch")
			scratch.Exec(`CREATE TABLE fee (id int, note text, seen int); INSERT INTO fee VALUES (1), (2)`)
			scratch.Script(savedText(t, library))
			scratch.Expect(own, "1:O'Hara 1:1, 2")
		})
	}
}

// Where triggers write tables that have foreign keys, a copy updates the rows that keep their key.
func TestCopySavesNoOwnColumnsOfRowsThatItUpdates(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", mirroredPeople,
		customers+mirrorTrigger("person", "AFTER", "ROW", "REPLICA")+`ALTER TABLE person ADD mark text DEFAULT 'mine'`)
	hr.Exec(`ALTER TABLE person ADD luck float DEFAULT random()`)
	library.Node.Wait()
	library.Expect(`SELECT count(luck) FROM person WHERE mark = 'mine'`, "2")
	if text := savedText(t, library); text != "" {
		t.Errorf("a rewrite that kept every key has saved %s", text)
	}
}
