package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

// manyTables takes more than half of smallLockTable, at three locks each and those on the catalogs.
const manyTables = 64

// smallLockTable has room for 510 locks.
var smallLockTable = testbed.Options{ServerPerNode: true, Server: localpg.Options{Settings: localpg.Settings{
	"max_locks_per_transaction": "15", "max_connections": "28", "max_prepared_transactions": "0",
	"max_worker_processes": "1", "max_wal_senders": "4", "autovacuum_max_workers": "1", "autovacuum": "off",
}}}

// forEachTable runs a statement for t0, t1 and so on, each in a transaction of its own. It has %[1]d for the number.
func forEachTable(db *testbed.DB, sql string) {
	for i := range manyTables {
		db.Exec(fmt.Sprintf(sql, i))
	}
}

// watchLocks requires of a server, until stop is called, that the node leaves half of its lock table free.
func watchLocks(t *testing.T, db *testbed.DB) (stop func()) {
	t.Helper()
	server, err := pg.ReadLockTable(testbed.Context(t), db.Pool())
	testbed.Must(t, err)
	return watch(t, func() error {
		var held int
		err := db.Pool().QueryRow(context.Background(), `
			SELECT count(DISTINCT (locktype, relation, classid, objid)) FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE application_name IN ('satchel apply', 'satchel copy', 'satchel verify')`).Scan(&held)
		if err == nil && held > server.Limit() {
			return fmt.Errorf("the node holds %d locks in %s, and may hold %d", held, db.Name, server.Limit())
		}
		return err
	})
}

// watch repeats a check until stop is called, which fails the test if the check has failed.
func watch(t *testing.T, check func() error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for wake.After(ctx, 50*time.Millisecond) {
			if err := check(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		watching.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// requireSameValues compares the tables one at a time, as one transaction could not lock them all.
func requireSameValues(a, b *testbed.DB) {
	for i := range manyTables {
		sql := fmt.Sprintf(`SELECT string_agg(t::text, ' ' ORDER BY id) FROM t%d t`, i)
		b.Expect(sql, a.Text(sql))
	}
}

// requireRoomyLog fails if a statement has found the server's lock table full.
func requireRoomyLog(t *testing.T, sites ...testbed.Site) {
	t.Helper()
	for _, site := range sites {
		log, err := os.ReadFile(site.Server.LogFile())
		testbed.Must(t, err)
		if strings.Contains(string(log), "out of shared memory") {
			t.Errorf("the lock table of %s has overflowed", site.Name)
		}
	}
}

// raiseLockTable follows a remedy.
func raiseLockTable(site testbed.Site, remedy string) {
	site.Exec(regexp.MustCompile(`ALTER SYSTEM[^;]*`).FindString(remedy))
	site.Server.Restart()
	site.Node.Wait()
}

func TestManyTablesArriveInRounds(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, smallLockTable)
	hr, library := c.Site("hr"), c.Site("library")
	hr.Exec(`CREATE TABLE tree (id int PRIMARY KEY, v text) PARTITION BY HASH (id)`)
	forEachTable(hr.DB, `CREATE TABLE t%[1]d (id serial PRIMARY KEY, v text UNIQUE, other int); INSERT INTO t%[1]d (v) VALUES ('0')`)
	for i := range 8 {
		hr.Exec(fmt.Sprintf(`CREATE TABLE leaf%d PARTITION OF tree FOR VALUES WITH (MODULUS 8, REMAINDER %[1]d)`, i))
	}
	hr.Exec(`INSERT INTO tree SELECT generate_series(1, 100);
		ALTER TABLE t0 ADD FOREIGN KEY (other) REFERENCES t63; ALTER TABLE t63 ADD FOREIGN KEY (other) REFERENCES t0;
		ALTER TABLE t1 ADD FOREIGN KEY (other) REFERENCES t62`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	hr.Node.Start()
	writes := hr.StartWrites(`WITH first AS (UPDATE t2 SET v = v::int + 1) UPDATE t61 SET v = v::int + 1`)

	stopOrigin, stopReplica := watchLocks(t, hr.DB), watchLocks(t, library.DB)
	stopReader := watch(t, func() error {
		return library.Try(`DO $$
			DECLARE here name[] := ARRAY(SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p'));
			BEGIN
				ASSERT ('t0' = ANY (here)) = ('t63' = ANY (here)) AND ('t1' <> ALL (here) OR 't62' = ANY (here)), 'a foreign key is broken';
				IF 'tree' = ANY (here) THEN ASSERT (SELECT count(*) FROM tree) = 100, 'the tree is not whole'; END IF;
				IF here @> '{t2, t61}' THEN ASSERT (SELECT t2.v = t61.v FROM t2, t61), 'one table is ahead'; END IF;
			END $$`)
	})

	// A transaction that is about to take a late table's name holds the copy up between two rounds.
	holder := library.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; CREATE TABLE t50 ()`)
	testbed.Must(t, err)
	library.Node.Start()
	library.Await(`SELECT to_regclass('t30') IS NOT NULL`, "t")
	library.Node.Kill()
	pg.Close(holder)
	library.Expect(`SELECT state <> 'streaming' AND staleness > '1 day' FROM satchel.streams`, "t")
	library.Node.Start()
	library.Node.Wait()
	library.Node.AwaitLog("going on with a copy that is partly loaded")
	writes.Stop()
	library.Node.Wait()
	stopReader()
	requireSameValues(hr.DB, library.DB)
	library.Node.Exits(0, "verify")

	t.Log("a resync changes together only the tables that differ")
	tamper(library.DB, `UPDATE t3 SET v = 'wrong'; DELETE FROM t55`)
	testbed.Must(t, testbed.Mentions(savedRows(t, library.Node, library.Node.Exits(0, "resync")), "wrong"))
	requireSameValues(hr.DB, library.DB)

	t.Log("so does adoption in a new epoch")
	hr.Node.Stop()
	hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "0")
	hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	hr.Exec(`INSERT INTO t4 (v) VALUES ('new')`)
	hr.Node.Start()
	library.Await(`SELECT count(*) FROM t4`, "2")
	library.Node.Wait()
	requireSameValues(hr.DB, library.DB)

	t.Log("the changes that lead up to a new table's copy are committed in parts")
	withLate := testbed.Rule(everyTable+" late.*", "hr", "library")
	hr.Exec(`CREATE SCHEMA late; CREATE TABLE late.t AS SELECT 1 AS id`)
	hr.Node.Map(withLate)
	hr.Await(`SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'late'`, "1")
	hr.Exec(`INSERT INTO t4 (v) VALUES ('last')`)
	library.Await(`SELECT count(*) FROM t4`, "3")
	library.Node.Stop()
	forEachTable(hr.DB, `INSERT INTO t%d (v) VALUES ('later')`)
	library.Node.Map(withLate)
	library.Node.Start()
	library.Node.Wait()
	library.Expect(`TABLE late.t`, "1")

	t.Log("how many locks it takes to repair all tables shows only on trying")
	forEachTable(library.DB, `SET LOCAL session_replication_role = replica; DELETE FROM t%d WHERE v = 'later'`)
	refusal := library.Node.Exits(1, "resync")
	library.Expect(`SELECT count(*) FROM t0`, "1")
	stopOrigin()
	stopReplica()
	raiseLockTable(library, refusal)
	library.Node.Exits(0, "resync")
	requireSameValues(hr.DB, library.DB)
	requireRoomyLog(t, hr, library)
}

func TestTooManyTablesToFillAtOnceNameTheSetting(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, smallLockTable)
	hr, library, web := c.Site("hr"), c.Site("library"), c.Site("web")
	for _, site := range []testbed.Site{hr, library, web} {
		forEachTable(site.DB, `CREATE TABLE t%d (id int, v int)`)
	}
	forEachTable(hr.DB, `ALTER TABLE t%[1]d ADD PRIMARY KEY (id), ADD UNIQUE (v); INSERT INTO t%[1]d VALUES (1)`)
	c.Map(testbed.Rule(everyTable, "hr", "library", "web"))
	c.Start()

	stream := library.Node.AwaitStream("hr", "library", status.Blocked, "more than half of this server's lock table")
	library.Expect(`SELECT count(*) FROM t0`, "0")
	raiseLockTable(library, stream.Remedy)
	requireSameValues(hr.DB, library.DB)

	web.Node.AwaitStream("hr", "web", status.Blocked, "drop those of the tables here")
	forEachTable(web.DB, `DROP TABLE IF EXISTS t%d`)
	web.Node.Wait()
	requireSameValues(hr.DB, web.DB)
	requireRoomyLog(t, hr, library, web)
}

func TestTreeTooLargeForOneRoundAppearsWhole(t *testing.T) {
	t.Parallel()
	options := smallLockTable
	options.Server.Settings = maps.Clone(options.Server.Settings)
	options.Server.Settings["max_locks_per_transaction"] = "20"
	c := testbed.New(t, options)
	hr, library := c.Site("hr"), c.Site("library")
	const partitions = 56
	hr.Exec(`CREATE TABLE tree (id serial PRIMARY KEY CHECK (id > 0), v text DEFAULT 'x', n int GENERATED ALWAYS AS IDENTITY) PARTITION BY HASH (id)`)
	for i := range partitions {
		hr.Exec(fmt.Sprintf(`CREATE TABLE leaf%d PARTITION OF tree FOR VALUES WITH (MODULUS %d, REMAINDER %[1]d)`, i, partitions))
	}
	hr.Exec(`INSERT INTO tree SELECT FROM generate_series(1, 300)`)
	c.Map(testbed.Rule(everyTable, "hr", "library"))
	stop := watchLocks(t, library.DB)

	// The node is killed when only some of the partitions have been loaded.
	holder := library.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; CREATE TABLE leaf30 ()`)
	testbed.Must(t, err)
	c.Start()
	library.Await(`SELECT to_regclass('leaf0') IS NOT NULL`, "t")
	library.Node.Kill()
	pg.Close(holder)
	library.Node.Start()
	library.Await(`SELECT to_regclass('tree') IS NOT NULL`, "t")
	library.Expect(`SELECT count(*) FROM tree`, "300")
	library.Node.Wait()
	stop()
	const shape = `SELECT string_agg(concat(conrelid::regclass, pg_get_constraintdef(oid), coninhcount), ' ' ORDER BY conrelid::regclass::text, contype, conkey)
		FROM pg_constraint WHERE connamespace = 'public'::regnamespace`
	library.Expect(shape, hr.Text(shape))
	library.Fails("25006", `INSERT INTO tree (id) VALUES (1000)`)
	hr.Exec(`UPDATE tree SET v = 'y' WHERE id < 5`)
	library.Node.Wait()
	hr.Equal(library.DB, everyTable)
}
