package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgerrcode"

	"satchel/internal/model/placement"
	"satchel/internal/testbed"
)

func projectionOf(from, where string, columns ...string) placement.Projection {
	return placement.Projection{From: from, Columns: columns, Where: where}
}

// A key that the origin has too goes unchecked while both its tables are whole.
func TestKeysHoldOnceEitherEndIsFiltered(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE badge (id int PRIMARY KEY, person int REFERENCES person); INSERT INTO badge VALUES (1, 1), (3, 3)`)
	s.Map(testbed.Rule("public.person public.badge", "hr", "web"))
	s.Start()
	s.web.Node.Wait()
	s.web.Exec(`ALTER TABLE badge DROP CONSTRAINT IF EXISTS badge_person_fkey, ADD FOREIGN KEY (person) REFERENCES person;
		CREATE TABLE page (person int REFERENCES person ON DELETE CASCADE); INSERT INTO page VALUES (2), (4), (5), (6);
		CREATE TABLE post (person int REFERENCES person); INSERT INTO post VALUES (7), (29)`)
	s.streams(`INSERT INTO badge VALUES (2, 1)`)
	mapPeople := func(where string, badges placement.Rule) {
		s.Map(testbed.Projection("public.person", projectionOf("public.person", where, "id", "name"), "hr", "web"), badges)
	}
	allBadges := testbed.Rule("public.badge", "hr", "web")

	t.Log("a whole table that becomes a projection keeps its keys")
	mapPeople("is_public", allBadges)
	s.blocked("badge_person_fkey", "would orphan rows of public.badge")
	s.hr.Exec(`DELETE FROM badge WHERE person = 3`)
	s.converge()
	s.web.Expect(`SELECT count(*) FROM pg_constraint WHERE confrelid = 'person'::regclass`, "3")
	s.web.Expect(`TABLE page ORDER BY 1`, "2\n4\n5")

	t.Log("in the stream")
	s.hr.Exec(`INSERT INTO badge VALUES (9, 9)`)
	s.blocked("badge_person_fkey", "waiting for their parents")
	s.streams(`UPDATE person SET is_public = true WHERE id = 9`)
	s.streams(`UPDATE person SET is_public = false WHERE id = 2`)
	s.web.Expect(`TABLE page ORDER BY 1`, "4\n5")
	s.hr.Exec(`UPDATE person SET is_public = false WHERE id = 7`)
	s.blocked("post_person_fkey", "would orphan rows of public.post")
	s.web.Exec(`DELETE FROM post WHERE person = 7`)
	s.converge()

	t.Log("a narrower filter")
	mapPeople("is_public AND id NOT IN (4, 29)", allBadges)
	s.blocked("post_person_fkey", "would orphan rows of public.post")
	s.web.Exec(`DELETE FROM post`)
	s.converge()
	s.web.Expect(`TABLE page`, "5")
	requireWords(t, savedText(t, s.web), "INSERT INTO public.page", "'4'")

	t.Log("a child that enters its filter")
	mapPeople("is_public", testbed.Projection("public.badge", projectionOf("public.badge", "id < 100"), "hr", "web"))
	s.converge()
	s.streams(`INSERT INTO badge VALUES (100, 3)`)
	s.hr.Exec(`UPDATE badge SET id = 10 WHERE id = 100`)
	s.blocked("badge_person_fkey", "waiting for their parents")
	s.streams(`DELETE FROM badge WHERE id = 10`)
}

// savedText returns all that a site's node has saved.
func savedText(t *testing.T, site testbed.Site) (all string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(site.Node.Config.DataDir, "saved", "*"))
	testbed.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		testbed.Must(t, err)
		all += string(text)
	}
	return all
}

func TestKeysFromLocalColumns(t *testing.T) {
	t.Parallel()
	s := newProjectionSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (1), (2), (3), (4)`)
	local := []string{"mentor", "club"}
	mapStaff := func(where string) {
		staff := projectionOf("public.person", where, "id", "name")
		staff.LocalColumns = local
		s.project(staff, testbed.Rule("public.team", "hr", "web"))
	}
	s.web.Exec(`CREATE TABLE team (id int PRIMARY KEY);
		CREATE TABLE staff (id int PRIMARY KEY, name text, mentor int REFERENCES staff ON DELETE SET NULL ON UPDATE CASCADE,
			club int REFERENCES team ON DELETE CASCADE, choir int REFERENCES team ON DELETE SET NULL)`)
	mapStaff("is_public")
	s.Start()
	s.converge()
	s.streams(`DELETE FROM team WHERE id = 4`) // the applier has now seen the keys, before choir is local
	local = append(local, "choir")
	mapStaff("is_public")
	s.converge()
	s.web.Exec(`UPDATE staff SET mentor = id + 9, club = 1, choir = 2 WHERE id IN (1, 2, 4, 5)`)
	s.web.Fails(pgerrcode.ForeignKeyViolation, `UPDATE staff SET mentor = 3`)
	const mentors = `SELECT string_agg(concat(id, ':', mentor), ' ' ORDER BY id) FROM staff WHERE id < 6`

	t.Log("an action that sets only local columns runs")
	s.streams(`UPDATE person SET is_public = false WHERE id = 10; UPDATE person SET id = 111 WHERE id = 11; DELETE FROM team WHERE id = 2`)
	s.web.Expect(mentors, "1: 2:111 4:13 5:14")
	s.web.Expect(`SELECT count(choir) FROM staff`, "0")

	t.Log("so it does in a copy, which first saves the rows")
	s.hr.Exec(`UPDATE person SET name = 'changed' WHERE id = 4`)
	mapStaff("is_public AND id <> 13")
	s.converge()
	s.web.Expect(mentors, "1: 2:111 4: 5:14")
	requireWords(t, savedText(t, s.web), "public.staff", "'13'")

	t.Log("no action deletes a projection's rows")
	s.hr.Exec(`DELETE FROM team WHERE id = 1`)
	requireWords(t, s.blocked("staff_club_fkey").Remedy, "update (club) of those rows of public.staff in this database")
	s.web.Exec(`UPDATE staff SET club = NULL`)
	s.converge()
	s.web.Expect(`TABLE team`, "3")
}
