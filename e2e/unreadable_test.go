package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// startWithEncoding returns sites whose origin has another encoding, and the table note.
func startWithEncoding(t *testing.T, encoding string, o testbed.Options) twoSites {
	c := testbed.New(t, o)
	node := c.Node("hr")
	node.Server.Open("postgres").Exec(fmt.Sprintf(`CREATE DATABASE hr TEMPLATE template0 ENCODING '%s' LOCALE 'C'`, encoding))
	s := twoSites{Cluster: c, hr: testbed.Site{DB: node.Server.Open("hr"), Node: node}, library: c.Site("library")}
	node.Config.Databases["hr"] = s.hr.URL
	s.hr.Exec(createPeople + `; CREATE TABLE note (id int PRIMARY KEY, body text); INSERT INTO note VALUES (1, 'first'), (2, 'second')`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	c.Start()
	s.converge()
	return s
}

// withholds requires that a table is named, that person flows, and that nothing is called current.
func (s twoSites) withholds(table string) {
	s.blocked(table, "change or delete that value")
	s.hr.Exec(editPeople)
	s.hr.AwaitEqual(s.library.DB, "public.person")
	s.blocked(table, "change or delete that value")
	s.library.Node.Exits(1, "wait", "--timeout", "1s")
	awaitSlot(s.hr.DB)
}

func TestTextThatCannotBeSentHoldsOnlyItsTable(t *testing.T) {
	t.Parallel()
	s := startWithEncoding(t, "SQL_ASCII", testbed.Options{ServerPerNode: true})

	// The value is gone before the copy, so the replica never sees the transaction in part.
	s.hr.Exec(`CREATE TABLE quiet (id int PRIMARY KEY); INSERT INTO quiet VALUES (1)`)
	s.converge()
	tamper(s.library.DB, `INSERT INTO quiet VALUES (2)`)
	s.hr.Exec(`INSERT INTO person VALUES (200, 'before'); INSERT INTO note VALUES (3, E'caf\xe9'); DELETE FROM note WHERE id <> 2;
		INSERT INTO person VALUES (201, 'after')`)
	s.library.Await(`SELECT (SELECT count(*) FROM person WHERE id >= 200) || ' ' || (SELECT count(*) FROM note)`, "2 1")
	s.library.Expect(`SELECT count(*) FROM quiet`, "2") // it was not copied
	tamper(s.library.DB, `DELETE FROM quiet WHERE id = 2`)

	// A crash sets the slot back before that change.
	s.hr.Node.Server.Crash()
	s.hr.Node.Server.Start()
	s.flows()

	s.hr.Exec(`INSERT INTO note VALUES (4, E'caf\xe9'); UPDATE note SET body = 'changed' WHERE id = 2`)
	s.withholds("public.note")
	s.hr.Exec(`INSERT INTO note VALUES (5, E'\xff'); ALTER TABLE note ADD extra int DEFAULT 7; INSERT INTO note VALUES (6, 'fine')`)
	s.withholds("public.note")
	s.hr.Node.Restart()
	for id := range 20 {
		s.hr.Exec(`INSERT INTO note VALUES (100 + $1::int, E'\xfe')`, id)
	}
	s.withholds("public.note")
	testbed.Must(t, testbed.Mentions(s.library.Node.Exits(1, "resync", "public.note"), "public.note", "change or delete that value"))
	s.library.Node.Exits(0, "resync", "public.person")
	s.library.Expect(`SELECT string_agg(body, ' ') FROM note`, "second")

	s.hr.Exec(`UPDATE note SET body = 'mended' WHERE id >= 4`)
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	s.flows()
}

func TestFirstCopyGoesOnWithoutATableThatCannotBeRead(t *testing.T) {
	t.Parallel()
	s := startWithEncoding(t, "WIN1252", testbed.Options{})

	// This byte is no character in Unicode. A logical message with it belongs to no table.
	s.hr.Exec(`SELECT pg_logical_emit_message(false, E'\x81', '')`)
	s.hr.Exec(editPeople)
	s.hr.AwaitEqual(s.library.DB, everyTable)

	s.hr.Exec(`CREATE TABLE archive AS SELECT 1 AS id, E'\x81' AS body`)
	s.withholds("public.archive")

	// A new epoch sums up every table that it can.
	s.hr.Node.Stop()
	s.hr.Await(`SELECT bool_or(active) FROM pg_replication_slots`, "f")
	s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	s.hr.Node.Start()
	s.hr.Node.AwaitLog("the replication slot is gone")
	s.withholds("public.archive")

	s.hr.Exec(`UPDATE archive SET body = 'mended'`)
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	s.flows()
}

func TestParentOfANewPartitionThatCannotBeReadIsNotCalledCurrent(t *testing.T) {
	t.Parallel()
	s := startWithEncoding(t, "WIN1252", testbed.Options{})
	s.hr.Exec(`CREATE TABLE memo (year int, body text) PARTITION BY LIST (year); CREATE TABLE memo_1 PARTITION OF memo FOR VALUES IN (1)`)
	s.converge()
	s.hr.Exec(`CREATE TABLE memo_2 AS SELECT 2 AS year, E'\x81' AS body; ALTER TABLE memo ATTACH PARTITION memo_2 FOR VALUES IN (2)`)
	s.withholds("public.memo_2")
	s.hr.Exec(`INSERT INTO memo VALUES (1, 'flows'); ALTER TABLE memo_1 ADD CHECK (body <> '')`)
	s.library.Await(`SELECT body FROM memo`, "flows")
	s.library.Expect(`SELECT staleness > '1 year' FROM satchel.streams`, "t") // which outlasts a restart, and holds locks back

	s.hr.Exec(`UPDATE memo SET body = 'mended' WHERE year = 2`)
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	s.flows()
	s.library.Expect(`SELECT count(*) FROM memo`, "2")
}

// The output function of this type fails for every value, and it has no binary form. So capture cannot even
// tell which tables a transaction has written.
const createFailingType = `
	CREATE TYPE fragile;
	CREATE FUNCTION fragile_in(cstring) RETURNS fragile LANGUAGE internal IMMUTABLE STRICT AS 'int4in';
	CREATE FUNCTION fragile_out(fragile) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'enum_out';
	CREATE TYPE fragile (INPUT = fragile_in, OUTPUT = fragile_out, LIKE = int4)`

func TestOutputFunctionThatFailsHoldsOnlyItsTable(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(createFailingType + `; CREATE TABLE sample (id int PRIMARY KEY, value fragile); INSERT INTO sample VALUES (1), (2)`)
	s.library.Exec(createFailingType)
	s.Start()
	s.converge()

	s.hr.Exec(`INSERT INTO sample VALUES (3, '7'); DELETE FROM sample WHERE id = 1; ` + editPeople)
	s.withholds("public.sample")
	s.hr.Exec(`DELETE FROM sample WHERE id = 3`)
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	s.flows()

	// The other remedy is to do without the table.
	s.hr.Exec(`INSERT INTO sample VALUES (4, '7')`)
	s.withholds("public.sample")
	s.Map(testbed.Rule("public.person", "hr", "library"))
	s.library.Node.AwaitStream("hr", "library", status.Streaming)
	s.hr.Exec(editPeople)
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, "public.person")
}
