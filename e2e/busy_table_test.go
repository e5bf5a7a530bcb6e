package e2e

import (
	"testing"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

// createVacuumed makes a table whose autovacuum would outlast the test.
const createVacuumed = `
	CREATE TABLE vacuumed (id int PRIMARY KEY, note text) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
	INSERT INTO vacuumed SELECT n, repeat('x', 1900) FROM generate_series(1, 3000) n`

func awaitAutovacuum(db *testbed.DB) {
	db.Await(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'autovacuum:%vacuumed%'`, "1")
}

func TestBusyTableHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{"autovacuum_naptime": "1s"}}})
	s.hr.Exec(createVacuumed + `; CREATE TABLE frozen (id int PRIMARY KEY)`)
	s.library.Exec(createVacuumed)
	awaitAutovacuum(s.hr.DB)
	awaitAutovacuum(s.library.DB)
	// A vacuum against wraparound has this lock, and does not give way either.
	const vacuumFrozen = `BEGIN; LOCK frozen IN SHARE UPDATE EXCLUSIVE MODE`
	vacuum := s.hr.Connect()
	execOn(t, vacuum, vacuumFrozen)
	s.Start()
	s.hr.AwaitEqual(s.library.DB, "public.person", "public.vacuumed")
	s.requireUnfed(t, "public.frozen")

	// The row is written while the node waits for the table, and would time out if it queued behind the node.
	s.hr.Await(`SELECT count(*) > 0 FROM pg_locks WHERE relation = 'frozen'::regclass AND mode = 'ShareUpdateExclusiveLock' AND NOT granted`, "t")
	s.hr.Exec(`SET LOCAL lock_timeout = '100ms'; INSERT INTO frozen VALUES (1)`)
	execOn(t, vacuum, `COMMIT`)
	s.converge()

	t.Log("remove needs no lock on a table with a key at its primary, and frees a replica's other tables first")
	execOn(t, vacuum, vacuumFrozen)
	s.hr.Node.Stop()
	s.hr.Node.Exits(0, "remove")
	vacuum = s.library.Connect()
	execOn(t, vacuum, vacuumFrozen)
	s.library.Node.Stop()
	awaitAutovacuum(s.library.DB)
	removed := make(chan int, 1)
	go func() { removed <- s.library.Node.Run("remove").Code }()
	s.library.Await(`SELECT DISTINCT tgrelid::regclass FROM pg_trigger`, "frozen")
	execOn(t, vacuum, `COMMIT`)
	if code := <-removed; code != 0 {
		t.Errorf("remove exits %d", code)
	}
	s.library.Exec(`DELETE FROM frozen`)
}
