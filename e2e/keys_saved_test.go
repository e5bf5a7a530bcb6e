package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// putBack runs the files that a cascade has listed, as the manual says.
func putBack(t *testing.T, output string, sites ...testbed.Site) {
	t.Helper()
	_, listing, found := strings.Cut(output, "FILE\n")
	if !found {
		t.Fatalf("no files are listed in: %s", output)
	}
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		for _, site := range sites {
			if len(fields) == 3 && fields[0] == site.Node.Name && fields[1] == site.Name {
				requireWords(t, fields[2], filepath.Join(site.Node.Config.DataDir, "saved"))
				site.Node.Wait()
				site.Tool("psql", "-1", "-v", "ON_ERROR_STOP=1", "-f", fields[2])
			}
		}
	}
}

func TestKeysCascadeSavesWhatItDestroys(t *testing.T) {
	t.Parallel()
	k := startUniversity(t)
	k.hr.Exec(`UPDATE person SET boss = CASE id WHEN 1 THEN 2 WHEN 2 THEN 1 WHEN 3 THEN 2 END`)
	k.school.Exec(`INSERT INTO student VALUES (1, 1), (3, 3), (4, 4);
		CREATE TABLE class (id int PRIMARY KEY, tutor int REFERENCES person ON DELETE SET NULL); INSERT INTO class VALUES (1, 2), (2, NULL);
		CREATE TABLE shelf (keeper int DEFAULT 4 REFERENCES person ON DELETE SET DEFAULT, plan json, at timestamptz);
		INSERT INTO shelf VALUES (5, '{}', '2030-01-01'), (1, '{}', '2030-01-01'), (1, '{}', '2030-01-01'), (3, NULL, NULL), (NULL, NULL, NULL);
		ALTER DATABASE school SET TimeZone = 'Asia/Kathmandu'`)
	k.Sync()
	k.library.Exec(`INSERT INTO loan VALUES (1, 1, 1), (2, NULL, 3), (4, 4, 4); INSERT INTO fine VALUES (2), (2), (4);
		CREATE TABLE card (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, person int REFERENCES person ON DELETE CASCADE,
			"it's" text, twice int GENERATED ALWAYS AS (2 * person) STORED, copy_of int REFERENCES card ON DELETE CASCADE);
		INSERT INTO card (person, "it's", copy_of) VALUES (4, NULL, 2), (1, E'a ''b''\\\n:c', 2), (4, '', NULL);
		ALTER TABLE card ADD form xml DEFAULT E'\n\n<a/>';
		CREATE TABLE locker (person int UNIQUE REFERENCES person ON DELETE SET NULL); INSERT INTO locker VALUES (1), (4);
		CREATE TABLE locker_key (person int UNIQUE REFERENCES locker (person) ON UPDATE CASCADE, n int); INSERT INTO locker_key VALUES (1, 1), (4, 2);
		CREATE TABLE spare_key (person int REFERENCES locker_key (person) ON UPDATE SET NULL); INSERT INTO spare_key VALUES (1), (4)`)
	contents := func() (all string) {
		k.Sync()
		for _, site := range k.all() {
			for _, table := range strings.Fields(site.Text(`SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`)) {
				all += table + "\n" + site.Text(`SELECT t::text FROM `+table+` t ORDER BY 1`) + "\n"
			}
		}
		return all
	}
	before := contents()

	t.Log("what cannot be saved is not deleted")
	folder := filepath.Join(k.library.Node.Config.DataDir, "saved")
	testbed.Must(t, os.WriteFile(folder, nil, 0o600))
	requireWords(t, k.hr.Node.Exits(1, "delete", "--cascade", "public.person", "id=1"), "cannot save", folder)
	k.library.Expect(`SELECT count(*) FROM fine`, "3")
	testbed.Must(t, os.Remove(folder))

	t.Log("the files put every row back")
	output := k.school.Node.Exits(0, "delete", "--cascade", "public.person", "id=1")
	k.hr.Expect(`SELECT min(id) FROM person`, "4")
	k.library.Expect(`SELECT count(person) FROM spare_key`, "1")
	k.Sync()
	putBack(t, output, k.all()...)
	if after := contents(); after != before {
		t.Errorf("the tables had\n%s\nand now have\n%s", before, after)
	}
}

// No single delete can go first here, so the declared actions do the work.
func TestKeysCascadeSavesWhatActionsTakeAlong(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(`CREATE TABLE person (id int PRIMARY KEY, card int); INSERT INTO person VALUES (1, 1)`)
	library.Exec(`CREATE TABLE card (id int PRIMARY KEY, person int, remark text); INSERT INTO card VALUES (1, 1, 'gold')`)
	c.Map(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.card", "library", "hr"))
	c.Start()
	c.Sync()
	hr.Exec(`ALTER TABLE person ADD FOREIGN KEY (card) REFERENCES card`)
	library.Exec(`ALTER TABLE card ADD FOREIGN KEY (person) REFERENCES person ON DELETE CASCADE;
		CREATE TABLE stamp (card int REFERENCES card ON DELETE CASCADE, person int REFERENCES person ON DELETE CASCADE, place text);
		INSERT INTO stamp VALUES (1, 1, 'desk')`)
	output := hr.Node.Exits(0, "delete", "--cascade", "public.person", "id=1")
	library.Await(`SELECT (SELECT count(*) FROM card), count(*) FROM stamp`, "0|0")
	if saved := savedRows(t, library.Node, output); strings.Count(saved, "'gold'") != 1 || strings.Count(saved, "'desk'") != 1 {
		t.Errorf("each row should be saved once: %s", saved)
	}
	requireWords(t, savedRows(t, hr.Node, output), "public.person", "('1', '1')")
}
