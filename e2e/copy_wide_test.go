package e2e

import (
	"fmt"
	"strings"
	"testing"

	"satchel/internal/testbed"
)

// wideColumns declares n columns, which take their definitions in turn.
func wideColumns(n int, definitions ...string) string {
	columns := make([]string, n)
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d %s", i, definitions[i%len(definitions)])
	}
	return strings.Join(columns, ", ")
}

func TestWideTablesAreCopiedMergedAndSaved(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	tables := map[string]string{
		"full_page":      "id int PRIMARY KEY, " + wideColumns(1015, "float8 DEFAULT random()"),
		"full_page_text": "id int PRIMARY KEY, tags text[], " + wideColumns(998, "float8 DEFAULT random()"),
		"most_columns": "id int PRIMARY KEY, doc xml DEFAULT E'\\n\\n<a/>', " + wideColumns(1598,
			"real DEFAULT random()", "date DEFAULT now()", "int2 DEFAULT -32000", `text DEFAULT E'"\\'`, "bool DEFAULT true", "xml", "interval"),
		"keyless": "id int, " + wideColumns(1599, "int DEFAULT -2000000000", `"char" DEFAULT 'x'`),
	}
	for name, columns := range tables {
		hr.Exec(fmt.Sprintf(`CREATE TABLE %s (%s); INSERT INTO %[1]s (id) VALUES (1), (2), (3)`, name, columns))
	}
	hr.Exec(`CREATE TABLE nothing (); INSERT INTO nothing SELECT FROM generate_series(1, 2)`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	c.Start()
	c.Sync()
	library.Node.Exits(0, "verify")

	for name := range tables {
		tamper(library.DB, fmt.Sprintf(`DELETE FROM %s WHERE id = 1; UPDATE %[1]s SET id = 4 WHERE id = 2`, name))
	}
	library.Node.Exits(1, "verify")
	saved := savedRows(t, library.Node, library.Node.Exits(0, "resync"))
	hr.Equal(library.DB, everyTable)
	library.Node.Exits(0, "verify")

	hr.Exec(saved)
	c.Sync()
	for name := range tables {
		library.Expect(`SELECT count(*) FROM `+name+` WHERE id = 4`, "1")
	}
	hr.Exec(`ALTER TABLE full_page_text ALTER id TYPE bigint`)
	c.Sync()
	hr.Equal(library.DB, everyTable)
}
