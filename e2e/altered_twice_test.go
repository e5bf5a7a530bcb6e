package e2e

import (
	"testing"

	"satchel/internal/testbed"
)

// Both versions of a catalog row that one transaction writes twice have the same xmin.
func TestPartitionedTableAlteredTwiceInOneTransaction(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{})
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(`CREATE TABLE loan (id int PRIMARY KEY, title text) PARTITION BY RANGE (id);
		CREATE TABLE loan_rest PARTITION OF loan DEFAULT; INSERT INTO loan VALUES (1, 'first')`)
	c.Map(testbed.Rule("public.*", "hr", "library"))
	c.Start()
	c.Sync()
	hr.Exec(`ALTER TABLE loan RENAME title TO name; UPDATE loan SET name = 'second'; ALTER TABLE loan RENAME name TO book`)
	c.Sync()
	library.Expect(`SELECT book FROM loan`, "second")
}
