package bench

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// startPair replicates the schema public, after running the SQL at the origin.
func startPair(b *testing.B, sql string) (origin, replica testbed.Site) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned})
	origin = c.Site("origin")
	replica = c.Site("replica")
	exec(b, origin.DB, sql)
	c.Map(testbed.Rule("public.*", "origin", "replica"))
	c.Start()
	wait(b, replica.Node)
	return origin, replica
}

// sayLag reports how long the replica takes to catch up with one statement, and the node's memory meanwhile.
func sayLag(b *testing.B, work string, origin, replica testbed.Site, sql string) {
	exec(b, origin.DB, sql)
	var took time.Duration
	megabytes := peakHeap([]*testbed.Node{replica.Node}, func() {
		took = timed(func() { wait(b, replica.Node) })
	})
	say(work, fmt.Sprintf("%.2f s, largest heap %.0f MB", took.Seconds(), megabytes))
}

// BenchmarkGrowthOfPartitions updates a row in each partition, when all must be inspected again.
func BenchmarkGrowthOfPartitions(b *testing.B) {
	for _, partitions := range []int{100, 1000} {
		origin, replica := startPair(b, fmt.Sprintf(`
			CREATE TABLE kind (id int PRIMARY KEY); INSERT INTO kind VALUES (1);
			CREATE TABLE whole (id int PRIMARY KEY, kind int, n int) PARTITION BY LIST (id);
			DO $$ BEGIN FOR i IN 1..%[1]d LOOP EXECUTE format('CREATE TABLE part_%%s PARTITION OF whole FOR VALUES IN (%%1$s)', i); END LOOP; END $$;
			INSERT INTO whole SELECT generate_series(1, %[1]d), 1, 0`, partitions))
		exec(b, replica.DB, `ALTER TABLE whole ADD FOREIGN KEY (kind) REFERENCES kind`)
		sayLag(b, fmt.Sprintf("an update of %d partitions after DDL", partitions), origin, replica, `UPDATE whole SET n = 1`)
		requireEqual(b, origin.DB, replica.DB, "whole")
	}
}

// BenchmarkGrowthOfKeylessUpdates updates one row in a hundred, where the replica has a column of its own.
func BenchmarkGrowthOfKeylessUpdates(b *testing.B) {
	for _, rows := range []int{200_000, 2_000_000} {
		origin, replica := startPair(b, fmt.Sprintf(`CREATE TABLE visit AS SELECT n, md5(n::text) AS page, 0 AS seen FROM generate_series(1, %d) n`, rows))
		exec(b, replica.DB, `ALTER TABLE visit ADD note text`)
		sayLag(b, fmt.Sprintf("an update of %d keyless rows in %d", rows/100, rows), origin, replica, `UPDATE visit SET seen = 1 WHERE n % 100 = 0`)
		replica.Expect(`SELECT sum(seen) FROM visit`, fmt.Sprint(rows/100))
	}
}

// BenchmarkGrowthOfBlockedWAL measures what a stream writes while the end of a transaction blocks it.
func BenchmarkGrowthOfBlockedWAL(b *testing.B) {
	const lsn = `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`
	for _, rows := range []int{20_000, 200_000} {
		origin, replica := startPair(b, `CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person VALUES (1); CREATE TABLE visit (n int PRIMARY KEY, page text)`)
		exec(b, replica.DB, `CREATE TABLE loan (person int REFERENCES person); INSERT INTO loan VALUES (1)`)
		exec(b, origin.DB, fmt.Sprintf(`INSERT INTO visit SELECT n, md5(n::text) FROM generate_series(1, %d) n; DELETE FROM person`, rows))
		replica.Node.AwaitStream("origin", "replica", status.Blocked)
		before := replica.Int(lsn)
		time.Sleep(3 * time.Minute)
		written := replica.Int(lsn) - before
		exec(b, replica.DB, `DELETE FROM loan`)
		took := timed(func() { await(b, replica.DB, 50*time.Millisecond, `SELECT count(*) = 0 FROM person`) })
		say(fmt.Sprintf("blocked behind %d rows", rows), fmt.Sprintf("%d MB of WAL in three minutes, resumes %.1f s after the remedy", written/1e6, took.Seconds()))
	}
}
