package e2e

import (
	"fmt"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed"
)

// Each of these tables takes about 600 kB in a copy, and they are written one way or another.
const createPatched = `
	CREATE TABLE keyed (id int PRIMARY KEY, body text);
	INSERT INTO keyed SELECT n, (SELECT string_agg(md5(n || '/' || i), '') FROM generate_series(1, 6) i) FROM generate_series(1, 6000) n;
	CREATE TABLE keyless AS SELECT id / 2 AS id, ARRAY[body] AS body FROM keyed;
	INSERT INTO keyless SELECT * FROM keyless LIMIT 10;
	CREATE TABLE sorted (name text PRIMARY KEY, body text, size int GENERATED ALWAYS AS (length(body)) STORED);
	INSERT INTO sorted SELECT (ARRAY['é', 'E', 'f'])[1 + id % 3] || id, body FROM keyed;
	CREATE SCHEMA private;
	CREATE TABLE private.source AS SELECT *, 'withheld' AS secret FROM keyed`

const patchedTableSize = 600_000

func TestACopyIntoATableWithRowsSendsOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Faults: true})
	recreate(&s.library, brazilian)
	s.hr.Exec(createPatched)
	s.Map(testbed.Rule(everyTable, "hr", "library"), testbed.Projection("part.view", projectionOf("private.source", "id > 9", "id", "upper(body) AS body"), "hr", "library"))
	// This one is adopted, with a wider type and without some rows.
	s.library.Exec(`CREATE TABLE keyed (id bigint PRIMARY KEY, body text);
		INSERT INTO keyed SELECT n, (SELECT string_agg(md5(n || '/' || i), '') FROM generate_series(1, 6) i) FROM generate_series(5, 6000) n`)
	link := s.Link(s.hr.Node, s.library.Node)
	// sends runs some work, and requires that it takes so many whole tables and less than half of another.
	sends := func(tables int64, what string, work func()) {
		before := link.Bytes()
		work()
		s.converge()
		if sent := link.Bytes() - before; sent > tables*patchedTableSize*11/10+patchedTableSize/2 {
			t.Errorf("%s took %d bytes", what, sent)
		}
		s.library.Node.Exits(0, "verify")
	}
	sends(3, "the first copy", s.Start)

	tamper(s.library.DB, `
		DELETE FROM keyed WHERE id % 1000 = 1; UPDATE keyed SET body = 'edited' WHERE id % 1000 = 2; INSERT INTO keyed VALUES (-1, 'extra');
		DELETE FROM keyless WHERE ctid = '(0,1)'; INSERT INTO keyless SELECT * FROM keyless WHERE id = 77;
		UPDATE sorted SET body = 'edited' WHERE name IN ('é3', 'E4');
		DELETE FROM part.view WHERE id = 500; INSERT INTO part.view VALUES (1, 'outside the filter')`)
	sends(0, "a repair", func() {
		saved := savedRows(t, s.library.Node, s.library.Node.Exits(0, "verify", "--repair"))
		testbed.Must(t, testbed.Mentions(saved, "edited", "extra", "outside the filter"))
	})

	sends(0, "a lost slot", func() {
		s.hr.Node.Stop()
		s.hr.Await(`SELECT count(*) FROM pg_replication_slots WHERE active`, "0")
		s.hr.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
		s.hr.Exec(`INSERT INTO keyed VALUES (7000, 'new'); ALTER TABLE sorted ADD note text DEFAULT 'none'`)
		s.hr.Node.Start()
	})

	sends(0, "a migration that rewrites", func() {
		s.hr.Exec(`ALTER TABLE sorted RENAME name TO label; ALTER TABLE sorted RENAME TO renamed;
			ALTER TABLE renamed ALTER note TYPE varchar(9) USING CASE label WHEN 'f5' THEN 'five' ELSE note END`)
	})

	tamper(s.library.DB, `UPDATE keyed SET body = 'edited'`)
	sends(1, "a table that differs throughout", func() { s.library.Node.Exits(0, "resync") })
}

func TestCopyResumesInAPatch(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Faults: true})
	s.hr.Exec(createNoise)
	addNoise(s.hr.DB, 12000)
	s.hr.Exec(`CREATE SCHEMA private; ALTER TABLE noise SET SCHEMA private`)
	s.library.Script(s.hr.Tool("pg_dump", "--schema=private"))
	s.hr.Exec(`ALTER TABLE private.noise SET SCHEMA public`)
	s.library.Exec(`ALTER TABLE private.noise SET SCHEMA public; DELETE FROM noise WHERE id % 8 = 0`)
	const patch = 12000 / 8 * 1024
	link := s.Link(s.hr.Node, s.library.Node)
	link.Limit(120 << 10)
	s.Start()
	for i, interrupt := range []func(){
		func() { s.library.Node.Kill(); s.Start() },
		func() { s.Isolate(s.hr.Node); s.Heal() },
		func() { s.Crash(s.hr.Node); s.Start() },
	} {
		s.library.Node.AwaitStatus(func(report status.Report) error {
			stream := testbed.Stream(report, "hr", "library")
			if stream.State == status.Streaming {
				t.Fatal("the copy has ended before it could be interrupted")
			}
			if stream.Copy == nil || stream.Copy.Done < int64(i+1)*patch/5 {
				return fmt.Errorf("the stream is at %+v", stream)
			}
			return nil
		})
		// The origin holds no snapshot while the patch is on its way.
		s.hr.Expect(`SELECT count(*) FROM pg_stat_activity WHERE datname = 'hr' AND application_name = 'satchel copy'`, "0")
		interrupt()
	}
	link.Limit(0)
	s.converge()
	// Starting again each time would take 11/5 of the patch. The search and the restarts' handshakes add about half of it either way.
	if link.Bytes() > 2*patch {
		t.Errorf("%d bytes crossed the link for a patch of %d", link.Bytes(), patch)
	}
}

// The patch is made while a session holds the load up, and that session then changes a row outside the patch's ranges.
func TestRowThatChangesAfterItsPatchIsStillRepaired(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`INSERT INTO person SELECT n, md5(n::text) FROM generate_series(101, 20000) n`)
	s.Start()
	s.converge()
	tamper(s.library.DB, `UPDATE person SET name = 'early' WHERE id = 1`)
	holder := s.library.Connect()
	execOn(t, holder, `BEGIN; LOCK person IN EXCLUSIVE MODE; SET LOCAL session_replication_role = replica`)
	resync := s.library.Node.Command(testbed.Context(t), "resync")
	testbed.Must(t, resync.Start())
	// The server does the polling, as the command waits only a few seconds for the lock.
	execOn(t, holder, `DO $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'person'::regclass AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) LOOP
			PERFORM pg_sleep(0.01);
		END LOOP; END $$;
		UPDATE person SET name = 'late' WHERE id = 2; COMMIT`)
	testbed.Must(t, resync.Wait())
	s.library.Node.AwaitLog("only a part of a table was sent")
	s.converge()
}
