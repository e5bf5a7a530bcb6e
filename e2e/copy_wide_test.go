package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// createWide makes a table of three rows, with an id and n further columns. Those take their values, and so their types, in turn.
func createWide(db *testbed.DB, name string, n int, values ...string) {
	columns := make([]string, n)
	for i := range columns {
		columns[i] = fmt.Sprintf("%s AS c%d", values[i%len(values)], i)
	}
	db.Exec(fmt.Sprintf(`CREATE TABLE %s AS SELECT id, %s FROM generate_series(1, 3) id`, name, strings.Join(columns, ", ")))
}

func TestWideTablesAreCopiedMergedAndSaved(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	createWide(hr.DB, "full_page", 1015, "random()")
	createWide(hr.DB, "most_columns", 1599, "random()::real", "current_date", "(-32000)::int2", `E'"\\'::text`, "true", `E'\n\n<a/>'::xml`, "NULL::interval")
	hr.Exec(`ALTER TABLE full_page ADD PRIMARY KEY (id); CREATE TABLE no_columns (); INSERT INTO no_columns SELECT FROM generate_series(1, 2)`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	c.Start()
	c.Sync()

	wide := []string{"full_page", "most_columns"}
	for _, name := range wide {
		tamper(library.DB, fmt.Sprintf(`DELETE FROM %s WHERE id = 1; UPDATE %[1]s SET id = 4 WHERE id = 2`, name))
	}
	tamper(library.DB, `DELETE FROM no_columns`)
	library.Node.Exits(1, "verify")
	file := regexp.MustCompile(`\S+\.sql`).FindString(library.Node.Exits(0, "resync"))
	hr.Equal(library.DB, everyTable)

	hr.Script(savedRows(t, library.Node, file))
	for _, name := range wide {
		library.Await(`SELECT count(*) FROM `+name+` WHERE id = 4`, "1")
	}
	library.Node.Exits(0, "verify")

	t.Log("a trigger makes the stream update a keyless row in place")
	library.Exec(`CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER pass AFTER UPDATE ON most_columns FOR EACH ROW EXECUTE FUNCTION pass(); ALTER TABLE most_columns ENABLE REPLICA TRIGGER pass`)
	hr.Exec(`UPDATE most_columns SET c2 = id`)
	library.Node.Wait()
	hr.Equal(library.DB, everyTable)
}
