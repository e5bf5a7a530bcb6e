package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"satchel/internal/model/homes"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

func TestLockEndsWithItsTransaction(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		var seats, token int64
		for name, end := range map[string]func(lockSession){
			"COMMIT":           func(h lockSession) { h.exec(`COMMIT`); seats++ },
			"ROLLBACK":         func(h lockSession) { h.exec(`ROLLBACK`) },
			"an error":         func(h lockSession) { lockFailsWith(t, h.start(`SELECT 1 / 0`), "22012") },
			"a killed backend": func(h lockSession) { s.a.Exec(`SELECT pg_terminate_backend($1)`, h.pid()) },
			"a lost client":    func(h lockSession) { testbed.Must(t, h.conn.PgConn().Conn().Close()) },
		} {
			holder, next := s.hold(s.a, "k"), s.begin(s.b)
			holder.exec(takeSeat)
			granted := next.startLock("k")
			s.awaitLocks(s.c, "k: a b")
			end(holder)
			if err := <-granted; err != nil {
				t.Fatalf("after %s: %v", name, err)
			}
			next.expectSeats(seats)
			previous := token
			if token = next.lock("k"); token <= previous {
				t.Errorf("token %d follows %d", token, previous)
			}
			next.exec(`COMMIT`)
		}
	})
}

func TestLockOutlastsASavepointAndPrepare(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{ServerPerNode: true,
			Server: localpg.Options{Settings: localpg.Settings{"max_prepared_transactions": "2"}}}, locks...)
		holder := s.begin(s.a)
		holder.exec(`SAVEPOINT s; SELECT satchel.lock('k'); ROLLBACK TO s`)
		s.lockTimesOut(s.b, "k", "its holder", "node a")

		holder.exec(takeSeat + `; PREPARE TRANSACTION 'sale'`)
		s.lockTimesOut(s.b, "k", "node a")
		s.a.Server.Crash()
		s.a.Server.Start()
		s.lockTimesOut(s.b, "k", "node a")
		testbed.Must(t, testbed.Mentions(s.b.Node.Exits(1, "locks", "--break", "k"), "COMMIT PREPARED"))

		s.a.Exec(`COMMIT PREPARED 'sale'`)
		s.hold(s.b, "k").expectSeats(1)
	})
}

// A transaction that has flushed nothing leaves no trace in a crash, and its ID is used again.
func TestLockEndsInACrashThatReusesItsTransactionID(t *testing.T) {
	for name, crash := range map[string]func(*lockSites, lockSession){
		"server": func(s *lockSites, _ lockSession) { s.a.Server.Crash(); s.a.Server.Start() },
		"backend": func(s *lockSites, holder lockSession) {
			witness := s.begin(s.a)
			testbed.Must(s.t, syscall.Kill(int(holder.pid()), syscall.SIGKILL))
			if <-witness.start(`SELECT pg_sleep(60)`) == nil {
				s.t.Fatal("the server did not restart")
			}
			s.a.Pool().Reset() // the server ends its backends one by one, so an old one may still answer
			s.a.Await(`SELECT 1`, "1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLockSites(t, testbed.Options{ServerPerNode: true,
				Server: localpg.Options{Settings: localpg.Settings{"autovacuum": "off", "wal_writer_delay": "10s"}}})
			s.Map() // replication would flush the log all the time
			s.Start()
			s.Sync()
			s.hold(s.b, "ready").exec(`COMMIT`)
			s.a.Await(`SELECT count(*) FROM satchel_private.lock_past`, "1")
			testbed.Eventually(t, func() error { return s.reuseID(crash) })
		})
	}
}

func (s *lockSites) reuseID(crash func(*lockSites, lockSession)) error {
	const ownID = `SELECT pg_current_xact_id()::text::bigint`
	holder := s.begin(s.a)
	token, id := holder.lock("k"), holder.number(ownID)
	s.a.Node.Freeze()
	crash(s, holder)
	heir := s.begin(s.a)
	for heir.number(ownID) < id {
		heir.exec(`ROLLBACK; BEGIN`)
	}
	s.a.Node.Thaw()
	defer heir.exec(`ROLLBACK`)
	if heir.number(ownID) != id {
		return errors.New("the ID reached the disk before the crash")
	}
	if next := heir.lock("k"); next <= token {
		s.t.Fatalf("the ID's new owner got token %d, after %d", next, token)
	}
	s.lockTimesOut(s.b, "k", fmt.Sprintf("pid %d", heir.pid()))
	return nil
}

func TestLockIsFreedWhenItsCrashedServerIsBack(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{ServerPerNode: true}, locks...)
		s.hold(s.a, "k").exec(takeSeat)
		s.a.Server.Crash()
		s.lockTimesOut(s.b, "k", "node a")
		s.a.Server.Start()
		s.hold(s.b, "k").expectSeats(0)
	})
}

func TestLockOutlastsItsNode(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true})
	holder := s.begin(s.a)
	token := holder.lock("k")
	s.Isolate(s.a.Node)
	s.lockTimesOut(s.b, "k", "its holder", "node a")
	s.Heal()

	s.a.Node.Kill()
	s.lockTimesOut(s.b, "k", "its holder", "node a")
	s.a.Node.Start()
	s.a.Node.Wait()
	if again := holder.lock("k"); again != token {
		t.Errorf("re-entry after a restart changed the token from %d to %d", token, again)
	}
	s.lockTimesOut(s.b, "k", "its holder", "node a")

	s.a.Node.Kill()
	holder.exec(takeSeat + `; COMMIT`)
	s.lockTimesOut(s.b, "k", "its holder", "node a")
	s.a.Node.Start()
	s.hold(s.b, "k").expectSeats(1)
}

func TestLockWaiterLeavesNothingBehind(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		holder := s.hold(s.a, "k")
		for _, way := range []struct{ sql, signal, sqlstate string }{
			{`SELECT satchel.lock('k', '200ms')`, "", "55P03"},
			{`SELECT satchel.lock('k', '0')`, "", "55P03"},
			{`SET statement_timeout = '200ms'; SELECT satchel.lock('k', '1 hour')`, "", "57014"},
			{`SELECT satchel.lock('k', '1 hour')`, "pg_cancel_backend", "57014"},
			{`SELECT satchel.lock('k', '1 hour')`, "pg_terminate_backend", "57P01"},
		} {
			// At a savepoint the transaction lives on, so its end cannot be what cleans up.
			waiter := s.begin(s.b)
			waiter.exec(`SAVEPOINT s`)
			failed := waiter.start(way.sql)
			if way.signal != "" {
				s.awaitLocks(s.c, "k: a b")
				s.b.Exec(`SELECT `+way.signal+`($1)`, waiter.pid())
			}
			lockFailsWith(t, failed, way.sqlstate)
			s.awaitLocks(s.c, "k: a")
		}

		lost := s.begin(s.b)
		failed := lost.start(`SELECT satchel.lock('k', '1 hour')`)
		s.awaitLocks(s.c, "k: a b")
		testbed.Must(t, lost.conn.PgConn().Conn().Close())
		if <-failed == nil {
			t.Fatal("a closed connection got an answer")
		}
		s.awaitLocks(s.c, "k: a")

		failed = s.begin(s.b).startLock("k")
		s.awaitLocks(s.c, "k: a b")
		s.b.Node.Kill()
		lockFailsWith(t, failed, "55P03")
		s.awaitLocks(s.c, "k: a")
		holder.exec(`COMMIT`)
		s.hold(s.c, "k")
	})
}
