package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// startCrossedSites has hr write person and teaches, and library write course and loan. Both have the keys, with the given actions.
func startCrossedSites(t *testing.T, actions string) twoSites {
	s := newTwoSites(t, testbed.Options{})
	s.library.Exec(`CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL)`)
	for _, site := range []testbed.Site{s.hr, s.library} {
		site.Exec(`CREATE TABLE course (id int PRIMARY KEY);
			CREATE TABLE loan (id int PRIMARY KEY, person int REFERENCES person ` + actions + `);
			CREATE TABLE teaches (id int PRIMARY KEY, course int REFERENCES course ` + actions + `)`)
	}
	s.library.Exec(`INSERT INTO course SELECT generate_series(1, 9)`)
	s.Map(testbed.Rule("public.person", "hr", "library"), testbed.Rule("public.teaches", "hr", "library"),
		testbed.Rule("public.course", "library", "hr"), testbed.Rule("public.loan", "library", "hr"))
	s.Start()
	s.Sync()
	return s
}

// apart runs statements at each site, one transaction each, while neither hears of the other's.
func (s twoSites) apart(hr, library string) {
	s.library.Node.Stop()
	s.hr.Script(hr)
	s.library.Script(library)
	s.library.Node.Start()
}

func TestActionsThatWaitForEachOtherSettle(t *testing.T) {
	t.Parallel()
	for action, left := range map[string]string{"CASCADE": "3:3", "SET NULL": "2: 3:3"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			s := startCrossedSites(t, "ON DELETE "+action)
			s.apart(`INSERT INTO teaches VALUES (2, 2), (3, 3); DELETE FROM person WHERE id = 2;`,
				`INSERT INTO loan VALUES (2, 2), (3, 3); DELETE FROM course WHERE id = 2;`)
			s.Sync()
			s.Sync()
			s.hr.Equal(s.library.DB, everyTable)
			s.hr.Expect(`SELECT string_agg(concat(id, ':', person), ' ' ORDER BY id) FROM loan`, left)
			s.hr.Expect(`SELECT string_agg(concat(id, ':', course), ' ' ORDER BY id) FROM teaches`, left)
		})
	}
}

func TestEarlyActionsTakeOnlyWhatTheirDeletesWould(t *testing.T) {
	t.Parallel()
	s := startCrossedSites(t, "ON DELETE CASCADE ON UPDATE CASCADE")
	s.hr.Exec(`INSERT INTO teaches VALUES (5, 5), (7, 7); CREATE TABLE exam (course int REFERENCES course); INSERT INTO exam VALUES (7)`)
	s.Sync()
	s.library.Exec(`ALTER TABLE teaches DROP CONSTRAINT teaches_course_fkey`)
	s.library.Node.Stop()
	s.hr.Exec(`DELETE FROM person WHERE id = 2; INSERT INTO teaches VALUES (3, 3)`)
	s.hr.Node.Stop()
	s.library.Script(`
		INSERT INTO loan VALUES (2, 2);
		UPDATE course SET id = 50 WHERE id = 5;
		INSERT INTO course VALUES (5);
		DELETE FROM course WHERE id = 5;
		DELETE FROM course WHERE id = 3;
		DELETE FROM course WHERE id = 7;
		CREATE TABLE fine (person int REFERENCES person); INSERT INTO fine VALUES (2);`)
	s.hr.Node.Start()
	s.library.Node.Start()

	t.Log("the fine holds up library's action, the exam the delete of course 7, and key 5 has passed to another course")
	s.hr.Node.AwaitStream("library", "hr", status.Blocked, "loan_person_fkey")
	s.hr.Await(`SELECT string_agg(concat(id, ':', course), ' ' ORDER BY id) FROM teaches`, "5:5 7:7")

	s.library.Exec(`DROP TABLE fine`)
	s.hr.Node.AwaitStream("library", "hr", status.Blocked, "exam_course_fkey")
	s.hr.Expect(`SELECT string_agg(concat(id, ':', course), ' ' ORDER BY id) FROM teaches`, "5:5 7:7")

	s.hr.Exec(`DELETE FROM exam`)
	s.hr.Await(`SELECT string_agg(concat(id, ':', course), ' ' ORDER BY id) FROM teaches`, "5:50")
}

// Each of three sites writes parents, and children of both other sites' parents.
func TestRandomLoadOnACycleOfOriginsSettles(t *testing.T) {
	t.Parallel()
	const parents = 60
	k := newKeySites(t, testbed.Options{})
	sites := k.all()
	var rules []placement.Rule
	for i := range sites {
		k.everywhere(fmt.Sprintf(`CREATE TABLE parent_%d (id int PRIMARY KEY)`, i))
	}
	for i, site := range sites {
		k.everywhere(fmt.Sprintf(`CREATE TABLE child_%d (id int PRIMARY KEY,
			next int REFERENCES parent_%d ON DELETE CASCADE, previous int REFERENCES parent_%d ON DELETE SET NULL)`, i, (i+1)%3, (i+2)%3))
		site.Exec(fmt.Sprintf(`INSERT INTO parent_%d SELECT generate_series(1, %d)`, i, parents))
		rules = append(rules, testbed.Rule(fmt.Sprintf("public.*_%d", i), site.Name, sites[(i+1)%3].Name, sites[(i+2)%3].Name))
	}
	k.start(rules...)

	random := rand.New(rand.NewPCG(1, 2))
	write := func(id int) {
		i := random.IntN(3)
		sql := fmt.Sprintf(`INSERT INTO child_%d VALUES (%d, %d, %d)`, i, id, 1+random.IntN(parents), 1+random.IntN(parents))
		if random.IntN(6) == 0 {
			sql = fmt.Sprintf(`DELETE FROM parent_%d WHERE id = %d`, i, 1+random.IntN(parents))
		}
		err := sites[i].Try(sql)
		isRefused := err != nil && (strings.Contains(err.Error(), "23503") || strings.Contains(err.Error(), "25006"))
		if !isRefused {
			testbed.Must(t, err)
		}
	}
	for _, site := range sites {
		site.Node.Stop()
	}
	for id := range 300 {
		write(id)
	}
	for _, site := range sites {
		site.Node.Start()
	}
	for id := range 300 {
		write(300 + id)
	}
	k.Sync()
	k.Sync()
	for _, site := range sites[1:] {
		k.hr.Equal(site.DB, everyTable)
	}
	k.hr.Expect(`SELECT count(*) > 0 FROM child_0`, "t")
	k.hr.Expect(`SELECT count(*) FROM child_1 WHERE next NOT IN (TABLE parent_2) OR previous NOT IN (TABLE parent_0)`, "0")
}
