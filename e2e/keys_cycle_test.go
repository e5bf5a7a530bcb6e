package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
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
			logs := s.hr.Node.Log() + s.library.Node.Log()
			file := regexp.MustCompile(`run ahead.* file=(\S+)`).FindStringSubmatch(logs)
			if file == nil {
				t.Fatal("no log names a file of saved rows")
			}
			rows, err := os.ReadFile(file[1])
			testbed.Must(t, err)
			testbed.Must(t, testbed.Mentions(string(rows), "VALUES ('2', '2')"))
			s.hr.Expect(`SELECT string_agg(concat(id, ':', person), ' ' ORDER BY id) FROM loan`, left)
			s.hr.Expect(`SELECT string_agg(concat(id, ':', course), ' ' ORDER BY id) FROM teaches`, left)
		})
	}
}

// Each script of library's is held up at hr by a loan whose person comes late. What is left of exam must be what it would be otherwise.
func TestEarlyActionsTakeOnlyWhatTheirDeletesWould(t *testing.T) {
	t.Parallel()
	s := startCrossedSites(t, "ON DELETE CASCADE")
	s.library.Exec(`ALTER TABLE teaches DROP CONSTRAINT teaches_course_fkey; CREATE TABLE room (id numeric PRIMARY KEY, merged_into int)`)
	s.Map(append(s.hr.Node.Config.Tables, testbed.Rule("public.room", "library", "hr"))...)
	for i, c := range []struct{ name, exam, script, left string }{
		{
			"a key has passed to another row, in another spelling", `(x numeric REFERENCES room ON DELETE CASCADE ON UPDATE CASCADE)`,
			`UPDATE room SET id = 50 WHERE id = 5; INSERT INTO room VALUES (5.0); DELETE FROM room WHERE id = 5;`, "50",
		},
		{
			"an earlier action has taken the reference out", `(x int REFERENCES course ON DELETE CASCADE REFERENCES room ON DELETE SET NULL)`,
			`DELETE FROM course WHERE id = 4; DELETE FROM room WHERE id = 5; DELETE FROM course WHERE id = 5;`, "null",
		},
		{
			"the default is deleted and inserted again", `(x int DEFAULT 5 REFERENCES room ON DELETE SET DEFAULT)`,
			`WITH gone AS (DELETE FROM room WHERE id = 5 RETURNING id) INSERT INTO room TABLE gone;`, "5",
		},
		{
			"a trigger repoints the children first", `(x int REFERENCES room ON DELETE CASCADE);
				CREATE FUNCTION repoint() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE public.exam SET x = NEW.merged_into; RETURN NULL; END';
				CREATE TRIGGER repoint AFTER UPDATE ON room FOR EACH ROW EXECUTE FUNCTION repoint(); ALTER TABLE room ENABLE REPLICA TRIGGER repoint`,
			`UPDATE room SET merged_into = 6 WHERE id = 5; DELETE FROM room WHERE id = 5;`, "6",
		},
	} {
		t.Log(c.name)
		s.library.Exec(`INSERT INTO room VALUES (5), (6) ON CONFLICT DO NOTHING; INSERT INTO course VALUES (1), (5) ON CONFLICT DO NOTHING`)
		s.Sync()
		s.hr.Exec(`CREATE TABLE exam ` + c.exam + `; INSERT INTO exam VALUES (5); INSERT INTO teaches VALUES (1, 1)`)
		s.Sync()
		late := 1000 + i
		s.library.Script(fmt.Sprintf(`SET session_replication_role = replica; INSERT INTO loan VALUES (%[1]d, %[1]d); RESET session_replication_role;
			DELETE FROM course WHERE id = 1;`, late) + c.script)
		s.hr.Node.AwaitStream("library", "hr", status.Blocked, "loan_person_fkey")
		s.hr.Await(`SELECT count(*) FROM teaches`, "0")
		s.hr.Exec(`INSERT INTO person VALUES ($1, 'late')`, late)
		s.Sync()
		s.hr.Expect(`SELECT coalesce(x::text, 'null') FROM exam`, c.left)
		s.hr.Exec(`DROP TABLE exam`)
	}
}

func TestNoActionRunsEarlyBehindWhatNeedsAnOperator(t *testing.T) {
	t.Parallel()
	s := startCrossedSites(t, "ON DELETE CASCADE")
	s.hr.Exec(`INSERT INTO teaches VALUES (7, 7), (8, 8); CREATE TABLE exam (course int REFERENCES course); INSERT INTO exam VALUES (7)`)
	s.Sync()
	s.library.Exec(`ALTER TABLE teaches DROP CONSTRAINT teaches_course_fkey`)
	s.apart(`DELETE FROM person WHERE id = 2;`, `INSERT INTO loan VALUES (2, 2); DELETE FROM course WHERE id = 7; DELETE FROM course WHERE id = 8;`)
	s.hr.Node.AwaitStream("library", "hr", status.Blocked, "exam_course_fkey")
	s.hr.Expect(`SELECT count(*) FROM teaches`, "2")
	s.hr.Exec(`DELETE FROM exam`)
	s.hr.Await(`SELECT count(*) FROM teaches`, "0")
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
