package e2e

import (
	"testing"

	"satchel/internal/testbed"
)

// The server has no standby, so only Satchel's connection could release the commit.
func TestNodeNeverCountsAsASynchronousStandby(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{ServerPerNode: true})
	admin := s.hr.Connect()
	execOn(t, admin, `SET synchronous_commit = local`)
	setStandbys := func(names string) {
		execOn(t, admin, `ALTER SYSTEM SET synchronous_standby_names = '`+names+`'`)
		execOn(t, admin, `SELECT pg_reload_conf()`)
		s.hr.Await(`SHOW synchronous_standby_names`, names)
		s.hr.Exec(`CHECKPOINT`) // the checkpointer tells the other processes
	}
	const waiters = `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	setStandbys("gone")
	committed := make(chan error, 1)
	go func() { committed <- s.hr.Try(`INSERT INTO person VALUES (101, 'waiting')`) }()
	s.hr.Await(waiters, "1")

	for _, names := range []string{"*", "ANY 1 (gone, *)", `"satchel capture"`} {
		setStandbys(names)
		// By the time of this status, the node has long had the commit on disk.
		later := s.hr.Text(`SELECT now() + '3 s'`)
		s.hr.Await(`SELECT reply_time > '`+later+`' FROM pg_stat_replication`, "t")
		s.hr.Expect(waiters, "1")
	}
	s.hr.Await(`SELECT sync_state FROM pg_stat_replication`, "async")

	// Capture goes on, and so does the slot once no commit waits.
	setStandbys("*")
	s.hr.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	testbed.Must(t, <-committed)
	execOn(t, admin, editPeople)
	s.converge()
	awaitSlot(s.hr.DB)
}
