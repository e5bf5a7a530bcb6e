package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
	"satchel/internal/testbed/keykinds"
	"satchel/internal/testbed/testdb"
)

// The database "one" has both tables. The cluster has the parent at hr, and the child at the library.
func TestKeysDeleteAgreesWithPostgreSQL(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	one := hr.Server.Database("one")
	kinds := keykinds.For(keykinds.Version(one))
	for _, db := range []*testbed.DB{one, hr.DB, library.DB} {
		db.Exec(keykinds.Prerequisites)
	}
	random := rand.New(rand.NewPCG(13, 5))
	for _, kind := range kinds {
		schema := kind.Name + ", public"
		parent := kind.ParentTable(false)
		child := kind.ChildTable(random.IntN(3) == 0) + kind.Key(kind.Actions(random))
		one.Exec("CREATE SCHEMA " + kind.Name + "; " + withPath(schema, parent+child))
		accepted := func(table string, values []string) (sql string) {
			for id, value := range values {
				insert := fmt.Sprintf("INSERT INTO %s VALUES (%d, 1, '%s');", table, id, value)
				if one.Try(withPath(schema, insert)) == nil {
					sql += insert
				}
			}
			return sql
		}
		parent += accepted("parent", kind.Parent.Values)
		child += accepted("child", kind.Child.Values[random.IntN(2):])
		hr.Exec("CREATE SCHEMA " + kind.Name + "; " + withPath(schema, parent))
		library.Exec("CREATE SCHEMA " + kind.Name + "; " + withPath(schema, parent+child))
	}
	c.Map(testbed.Rule("*.parent", "hr", "library"))
	c.Start()
	library.Node.Wait()

	outcomes := map[string]int{}
	for _, kind := range kinds {
		for _, id := range strings.Fields(one.Text("SELECT id FROM " + kind.Name + ".parent ORDER BY id")) {
			want := testdb.SQLState(one.Try(fmt.Sprintf("DELETE FROM %s.parent WHERE id = %s", kind.Name, id)))
			want = strings.Replace(want, "23001", "23503", 1) // RESTRICT has a code of its own from 18 on
			err := hr.Try(fmt.Sprintf(`SELECT satchel.delete('%s.parent', '{"id": %s}')`, kind.Name, id))
			if testdb.SQLState(err) != want {
				t.Fatalf("%s, row %s: got %v, and PostgreSQL says %q", kind.Name, id, err, want)
			}
			outcomes[want]++
			library.AwaitEqual(one, kind.Name+".*")
		}
	}
	if outcomes[""] < 10 || outcomes["23503"] < 10 {
		t.Errorf("the test shows too little: %v", outcomes)
	}
}

// Each case has an origin of its own, whose constraint only seems to be the one that the replica has.
func TestKeysThatTheOriginHasOtherwise(t *testing.T) {
	t.Parallel()
	const key = `ALTER TABLE child ADD CONSTRAINT held FOREIGN KEY (k) REFERENCES parent;`
	const plain = `CREATE TABLE parent (k varchar(5) PRIMARY KEY); CREATE TABLE child (k varchar(5));`
	type keyCase struct{ name, origin, replica, change, mend, word string }
	cases := []keyCase{
		{name: "caseless", word: "(k)=(A)", replica: plain + key,
			origin: strings.ReplaceAll(plain, "(5)", "(5) COLLATE public.caseless") + key,
			change: `INSERT INTO parent VALUES ('a'); INSERT INTO child VALUES ('A')`, mend: `UPDATE child SET k = 'a'`},
		{name: "nulls", word: "2 rows with (k)=(null)",
			origin:  `CREATE TABLE child (id int PRIMARY KEY, k int UNIQUE)`,
			replica: `CREATE TABLE child (id int PRIMARY KEY, k int, CONSTRAINT held UNIQUE NULLS NOT DISTINCT (k) DEFERRABLE)`,
			change:  `INSERT INTO child VALUES (1), (2)`, mend: `UPDATE child SET k = id`},
		{name: "overlap", word: "(k)=([1,5))",
			origin:  `CREATE TABLE child (id int PRIMARY KEY, k int4range UNIQUE)`,
			replica: `CREATE TABLE child (id int PRIMARY KEY, k int4range, CONSTRAINT held EXCLUDE USING gist (k WITH &&) DEFERRABLE)`,
			change:  `INSERT INTO child VALUES (1, '[1,5)'), (2, '[4,6)')`, mend: `DELETE FROM child WHERE id = 2`},
		{name: "migrated", word: "(j)=(a)", origin: plain, replica: plain + key, mend: `INSERT INTO parent VALUES ('a')`,
			change: `INSERT INTO child VALUES ('a'); ALTER TABLE child RENAME k TO j; ALTER TABLE child ALTER j TYPE varchar(9)`},
	}
	c := testbed.New(t, testbed.Options{})
	node, library := c.Node("origins"), c.Site("library")
	if keykinds.Version(library.DB) >= 18 {
		const tables = `CREATE TABLE parent (id int4range, k int4range, PRIMARY KEY (id, k WITHOUT OVERLAPS)); CREATE TABLE child (id int4range, k int4range);`
		cases = append(cases, keyCase{name: "shortened", word: "would orphan",
			origin:  tables + `INSERT INTO parent VALUES ('[1,1]', '[1,9)'); INSERT INTO child VALUES ('[1,1]', '[2,6)')`,
			replica: tables + `ALTER TABLE child ADD CONSTRAINT held FOREIGN KEY (id, PERIOD k) REFERENCES parent`,
			change:  `UPDATE parent SET k = '[1,4)'`, mend: `INSERT INTO parent VALUES ('[1,1]', '[4,6)')`})
	}
	library.Exec(keykinds.Prerequisites)
	origins := map[string]*testbed.DB{}
	for _, x := range cases {
		origins[x.name] = node.Database(x.name)
		origins[x.name].Exec(keykinds.Prerequisites + "; CREATE SCHEMA " + x.name + "; " + withPath(x.name, x.origin))
		library.Exec("CREATE SCHEMA " + x.name + "; " + withPath(x.name, x.replica))
		c.Map(append(node.Config.Tables, testbed.Rule(x.name+".*", x.name, "library"))...)
	}
	c.Start()
	library.Node.Wait()
	for _, x := range cases {
		origins[x.name].Exec(withPath(x.name, x.change))
	}
	for _, x := range cases {
		library.Node.AwaitStream(x.name, "library", status.Blocked, "held", x.word)
		origins[x.name].Exec(withPath(x.name, x.mend))
	}
	library.Node.Wait()
	requireRestores(t, library.DB)
}

func TestKeysRestrictForgivesOnlyALaterTransaction(t *testing.T) {
	t.Parallel()
	hr, library := hrAndLibrary(t, "public.person", keyedPeople, `
		CREATE TABLE loan (person int REFERENCES person ON DELETE RESTRICT); INSERT INTO loan VALUES (7)`)
	library.Node.Stop()
	hr.Exec(`DELETE FROM person WHERE id = 7`)
	hr.Exec(`INSERT INTO person VALUES (7, 'back')`)
	hr.Exec(`DELETE FROM person WHERE id = 7; INSERT INTO person VALUES (7, 'another')`)
	library.Node.Start()
	library.Node.AwaitStream("hr", "library", status.Blocked, "RESTRICT", "1 row with (person)=(7)", "NO ACTION")
	library.Expect(`SELECT email FROM person WHERE id = 7`, "back")
	library.Exec(`ALTER TABLE loan DROP CONSTRAINT loan_person_fkey, ADD FOREIGN KEY (person) REFERENCES person`)
	library.AwaitEqual(hr.DB, "public.person")
}
