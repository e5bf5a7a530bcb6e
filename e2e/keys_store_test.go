package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"satchel/internal/testbed"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

// A music store whose keys lead from each site's tables to each other site's.
const (
	storeTables = `
		CREATE TABLE employee (id int PRIMARY KEY, boss int, favourite int);
		CREATE TABLE customer (id int PRIMARY KEY, helper int);
		CREATE TABLE album (id int PRIMARY KEY, buyer int);
		CREATE TABLE track (id int PRIMARY KEY, album int NOT NULL);
		CREATE TABLE invoice (id int PRIMARY KEY, customer int NOT NULL);
		CREATE TABLE line (invoice int, track int, PRIMARY KEY (invoice, track));`
	// NOT VALID lets a site declare them while its replicas are empty.
	storeKeys = `
		ALTER TABLE employee ADD FOREIGN KEY (boss) REFERENCES employee NOT VALID, ADD FOREIGN KEY (favourite) REFERENCES track NOT VALID;
		ALTER TABLE customer ADD FOREIGN KEY (helper) REFERENCES employee NOT VALID;
		ALTER TABLE album ADD FOREIGN KEY (buyer) REFERENCES employee NOT VALID;
		ALTER TABLE track ADD FOREIGN KEY (album) REFERENCES album NOT VALID;
		ALTER TABLE invoice ADD FOREIGN KEY (customer) REFERENCES customer NOT VALID;
		ALTER TABLE line ADD FOREIGN KEY (invoice) REFERENCES invoice NOT VALID, ADD FOREIGN KEY (track) REFERENCES track NOT VALID;`
	validateKeys = `DO $$ DECLARE k record; BEGIN
		FOR k IN SELECT conrelid::regclass AS rel, conname FROM pg_constraint WHERE NOT convalidated LOOP
			EXECUTE format('ALTER TABLE %s VALIDATE CONSTRAINT %I', k.rel, k.conname); END LOOP; END $$`
)

func TestKeysStoreStartsFromEmptyReplicas(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	staff, music, sales := c.Site("staff"), c.Site("music"), c.Site("sales")
	staff.Exec(storeTables + `INSERT INTO employee SELECT n, nullif(n - 1, 0), n FROM generate_series(1, 9) n;
		INSERT INTO customer SELECT n, n % 9 + 1 FROM generate_series(1, 50) n;` + storeKeys)
	music.Exec(storeTables + `INSERT INTO album SELECT n, n % 9 + 1 FROM generate_series(1, 30) n;
		INSERT INTO track SELECT n, n % 30 + 1 FROM generate_series(1, 300) n;` + storeKeys)
	sales.Exec(storeTables + `INSERT INTO invoice SELECT n, n % 50 + 1 FROM generate_series(1, 100) n;
		INSERT INTO line SELECT n % 100 + 1, n FROM generate_series(1, 300) n;` + storeKeys)
	c.Map(testbed.Rule("public.employee public.customer", "staff", "music", "sales"),
		testbed.Rule("public.album public.track", "music", "staff", "sales"), testbed.Rule("public.invoice public.line", "sales", "staff", "music"))
	c.Start()
	c.Sync()
	sites := []testbed.Site{staff, music, sales}
	for _, site := range sites {
		site.Exec(validateKeys)
	}

	music.Exec(`INSERT INTO album VALUES (100, 1); INSERT INTO track VALUES (1000, 100)`)
	staff.Node.Wait()
	staff.Exec(`INSERT INTO employee VALUES (100, 1, 1000); INSERT INTO customer VALUES (100, 100)`)
	sales.Node.Wait()
	sales.Exec(`INSERT INTO invoice VALUES (1000, 100); INSERT INTO line VALUES (1000, 1000), (1000, 1)`)
	music.Fails("23503", `SELECT satchel.delete('track', '{"id": 1000}')`)
	c.Sync() // a child that reaches a parent's database during the cascade would stop that
	requireWords(t, sales.Node.Exits(0, "delete", "--cascade", "public.album", "id=100"),
		"2 rows of public.line", "1 row of public.invoice", "1 row of public.customer", "1 row of public.employee", "1 row of public.track", "1 row of public.album")
	c.Sync()
	for _, site := range sites {
		site.Equal(staff.DB, "public.*")
		site.Expect(`SELECT count(*) FROM line`, "300")
		requireRestores(t, site.DB)
	}
}

func TestKeysNoOrphansWhileLinksFail(t *testing.T) {
	t.Parallel()
	k := newKeySites(t, testbed.Options{Faults: true})
	k.everywhere(`CREATE TABLE person (id serial PRIMARY KEY)`)
	const student = `CREATE TABLE student (id serial PRIMARY KEY, person int NOT NULL REFERENCES person ON DELETE CASCADE);`
	k.school.Exec(student)
	k.library.Exec(student + `CREATE TABLE loan (id serial, person int REFERENCES person ON DELETE CASCADE, student int REFERENCES student ON DELETE SET NULL);
		CREATE TABLE hold (id serial, person int REFERENCES person)`)
	k.start(testbed.Rule("public.person", "hr", "library", "school"), testbed.Rule("public.student", "school", "library"))

	const orphanStudents = `SELECT count(*) FROM student c WHERE NOT EXISTS (SELECT FROM person WHERE id = c.person)`
	const orphans = `SELECT (` + orphanStudents + `)
		+ (SELECT count(*) FROM (SELECT person FROM loan UNION ALL SELECT person FROM hold) c WHERE NOT EXISTS (SELECT FROM person WHERE id = c.person))
		+ (SELECT count(student) FROM loan c WHERE NOT EXISTS (SELECT FROM student WHERE id = c.student))`
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var workers errgroup.Group
	var reads atomic.Int64
	repeat := func(db *testbed.DB, every time.Duration, sql string, check func(string) error) {
		workers.Go(func() error {
			for pace := time.Tick(every); ctx.Err() == nil; <-pace {
				text, err := db.TryText(sql)
				if err == nil && check != nil {
					err = check(text)
				}
				// An insert may lose its race with a delete, as it would in one database.
				if code := testdb.SQLState(err); err != nil && code != "23503" && code != "40P01" {
					return err
				}
			}
			return nil
		})
	}
	none := func(count string) error {
		if reads.Add(1); count != "0" {
			return fmt.Errorf("a reader saw %s orphans", count)
		}
		return nil
	}
	finish := sync.OnceFunc(func() {
		stop()
		testbed.Must(t, workers.Wait())
	})
	defer finish()
	const someone = `(SELECT id FROM person ORDER BY random() LIMIT 1)`
	repeat(k.library.DB, 5*time.Millisecond, orphans, none)
	repeat(k.school.DB, 10*time.Millisecond, orphanStudents, none)
	repeat(k.hr.DB, 20*time.Millisecond, `INSERT INTO person DEFAULT VALUES`, nil)
	repeat(k.hr.DB, 20*time.Millisecond, `DELETE FROM person WHERE id = `+someone+` AND (SELECT count(*) FROM person) > 8`, nil)
	repeat(k.school.DB, 15*time.Millisecond, `INSERT INTO student (person) `+someone, nil)
	repeat(k.library.DB, 15*time.Millisecond, `INSERT INTO loan (person, student) SELECT id, (SELECT max(id) FROM student) FROM `+someone+` p`, nil)
	repeat(k.library.DB, 40*time.Millisecond, `INSERT INTO hold (person) `+someone, nil)
	repeat(k.library.DB, 100*time.Millisecond, `DELETE FROM hold`, nil)

	random := rand.New(rand.NewPCG(6, 6))
	var links []*faultnet.Link
	k.EachLink(func(l *faultnet.Link) { links = append(links, l) })
	for range 10 {
		link := links[random.IntN(len(links))]
		for _, change := range []func(){link.Cut, link.Heal} {
			change()
			k.hr.Await(fmt.Sprintf(`SELECT last_value > %d FROM person_id_seq`, k.hr.Int(`SELECT last_value FROM person_id_seq`)+random.Int64N(30)), "t")
		}
	}
	finish()
	k.library.Exec(`DELETE FROM hold`)
	k.Sync()
	k.Sync() // the first may have set off cascades
	k.library.Equal(k.school.DB, "public.person", "public.student")
	k.library.Equal(k.hr.DB, "public.person")
	k.library.Expect(orphans, "0")
	k.library.Expect(`SELECT last_value > 50 FROM loan_id_seq`, "t")
	k.school.Expect(`SELECT (SELECT count(*) FROM student) < last_value / 2 FROM student_id_seq`, "t")
	t.Logf("%d reads", reads.Load())
}
