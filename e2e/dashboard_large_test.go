package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/admin/dashboard/browsertest"
	"satchel/internal/testbed"
)

// The cluster has an institution's databases and tables. To be cheap, it has two nodes and four streams.
func TestDashboardOfThirtyTwoDatabases(t *testing.T) {
	t.Parallel()
	const databases, tables = 32, 1500
	c := testbed.New(t, testbed.Options{})
	north, south := c.Node("north"), c.Node("south")
	var names []string
	for i := range databases {
		name := fmt.Sprintf("unit_%02d", i)
		names = append(names, name)
		c.Nodes[2*i/databases].Database(name).Exec(fmt.Sprintf(`DO $$ BEGIN
			FOR n IN %d..%d BY %d LOOP EXECUTE format('CREATE TABLE t%%s (id int)', n); END LOOP; END $$`, i, tables-1, databases))
	}
	c.Map(testbed.Rule("public.t0", names[0], names[1], names[16]), testbed.Rule("public.t1", names[1], names[0], names[31]))
	c.Start()
	c.Sync()

	page := browsertest.Open(t, "http://"+north.Config.Dashboard)
	page.Await("h1", "All 4 streams are current")
	page.AwaitCount("#picture .grid [scope=row]", databases)
	page.AwaitCount("#picture .grid .stream.streaming", 4)
	page.Await("#tables", "1,500 tables")
	page.AwaitCount("#tables thead th", 1+databases)

	south.Stop()
	page.Await("h1", "2 of 4 streams are not current")
	page.AwaitCount("#picture .grid .stream.offline", 2)
	page.Await("#troubles .trouble:only-child", "site down", "south", "unit_01 → unit_31")
	page.Await("#tables .absence", "unit_16", "unit_31", "last known")
	page.Await("#tables", "1,500 tables")
	page.Click("#picture .grid .stream.offline")
	page.Await("#history h2", "unit_00 → unit_16")
	page.Screenshot("away")
	page.CheckLegible()

	page.Type("#tables input", "t1499")
	page.AwaitCount("#tables tbody tr", 1)
	page.Click("#tables summary")
	page.Await("#tables details[open]", "unit_27: unique (last known)")
}
