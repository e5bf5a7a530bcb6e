// Package e2e tests Satchel from outside: real nodes beside real servers, driven
// through the configuration file, the commands and SQL alone.
package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// everyTable is the pattern of the tests that keep their tables in schema public.
const everyTable = "public.*"

const createPeople = `
	CREATE TABLE person (id int PRIMARY KEY, name text NOT NULL);
	INSERT INTO person SELECT n, 'person ' || n FROM generate_series(1, 100) n`

// editPeople inserts, updates and deletes, so that a replica that missed it cannot be adopted.
const editPeople = `
	INSERT INTO person SELECT max(id) + 1, 'newcomer' FROM person;
	UPDATE person SET name = name || '+' WHERE id = 50;
	DELETE FROM person WHERE id = (SELECT min(id) FROM person)`

// twoSites is the smallest cluster: hr is the primary of its tables, library their replica.
type twoSites struct {
	*testbed.Cluster
	hr, library testbed.Site
}

// newTwoSites returns the sites before they start, with the table person at hr.
func newTwoSites(t *testing.T, o testbed.Options) twoSites {
	t.Helper()
	c := testbed.New(t, o)
	s := twoSites{Cluster: c, hr: c.Site("hr"), library: c.Site("library")}
	s.hr.Exec(createPeople)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	return s
}

// startTwoSites returns them after the first copy.
func startTwoSites(t *testing.T, o testbed.Options) twoSites {
	t.Helper()
	s := newTwoSites(t, o)
	s.Start()
	s.converge()
	return s
}

// converge requires that library is equal to hr once `wait` has returned.
func (s twoSites) converge() {
	s.library.Node.Wait()
	s.hr.Equal(s.library.DB, everyTable)
}

// flows requires that a new transaction arrives.
func (s twoSites) flows() {
	s.hr.Exec(editPeople)
	s.converge()
}

// blocked waits until the stream is blocked with an error that holds the words.
func (s twoSites) blocked(words ...string) status.Stream {
	return s.library.Node.AwaitStream("hr", "library", status.Blocked, words...)
}

// tamper writes to replica tables past their guard.
func tamper(db *testbed.DB, sql string) {
	db.Exec("SET LOCAL session_replication_role = replica; " + sql)
}

// awaitSlot waits until the database's slot has passed all WAL written so far, which is then in the queue.
func awaitSlot(db *testbed.DB) {
	position := db.Text(`SELECT pg_current_wal_lsn()`)
	db.Await(`SELECT bool_and(confirmed_flush_lsn >= '`+position+`') FROM pg_replication_slots
		WHERE database = current_database()`, "t")
}

const createNoise = `CREATE TABLE noise (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, bytes bytea)`

// addNoise commits that many kilobytes that do not compress.
func addNoise(db *testbed.DB, kilobytes int) {
	db.Exec(`INSERT INTO noise (bytes)
		SELECT (SELECT string_agg(sha512(gen_random_uuid()::text::bytea), '') FROM generate_series(n, n + 15))
		FROM generate_series(1, $1::int) n`, kilobytes)
}

// savedRows returns the content of the files in data_dir that a command's output names.
func savedRows(t *testing.T, node *testbed.Node, output string) string {
	t.Helper()
	var saved strings.Builder
	for _, word := range strings.Fields(output) {
		if path := strings.Trim(word, `.,;:()"`); strings.HasPrefix(path, node.Config.DataDir) {
			text, err := os.ReadFile(path)
			testbed.Must(t, err)
			saved.Write(text)
		}
	}
	if saved.Len() == 0 {
		t.Fatalf("no file of saved rows is named in: %s", output)
	}
	return saved.String()
}

// awaitDataSize waits until the files in a node's data_dir are smaller than limit.
func awaitDataSize(t *testing.T, node *testbed.Node, limit int64) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if size := dataSize(node); size >= limit {
			return fmt.Errorf("data_dir of %s holds %d bytes, want under %d", node.Name, size, limit)
		}
		return nil
	})
}

func dataSize(node *testbed.Node) (size int64) {
	// Files come and go during the walk.
	_ = filepath.Walk(node.Config.DataDir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}
