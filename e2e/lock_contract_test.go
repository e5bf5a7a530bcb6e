package e2e

import (
	"strings"
	"testing"

	"satchel/internal/model/homes"
	"satchel/internal/testbed"
)

func TestLockIsFirstComeFirstServed(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		holder, queue := s.hold(s.a, "k"), "k: a"
		var waiters []lockSession
		var grants []<-chan error
		for _, site := range []testbed.Site{s.c, s.a, s.b, s.c} {
			waiter := s.begin(site)
			waiters, grants = append(waiters, waiter), append(grants, waiter.startLock("k"))
			queue += " " + site.Name
			s.awaitLocks(s.b, queue)
		}
		for i, waiter := range waiters {
			holder.exec(`COMMIT`)
			testbed.Must(t, <-grants[i])
			holder = waiter
		}
	})
}

func TestLockDeadlockAcrossSites(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		a, b, c := s.hold(s.a, "a"), s.hold(s.b, "b"), s.hold(s.c, "c")
		aGranted, bGranted := a.startLock("b"), b.startLock("c")
		s.awaitLocks(s.a, "a: a\nb: b a\nc: c b")
		lockFailsWith(t, c.startLock("a"), "40P01")
		testbed.Must(t, <-bGranted)
		b.exec(`COMMIT`)
		testbed.Must(t, <-aGranted)
	})
}

func TestTryLock(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		holder := s.hold(s.a, "k")
		s.a.Expect(`SELECT satchel.try_lock('k')`, "f")
		s.b.Expect(`SELECT satchel.try_lock('k'), satchel.try_lock('other'), satchel.try_lock('other')`, "f|t|t")
		holder.exec(takeSeat + `; COMMIT`)
		// No try may trip over a holder that has just committed.
		for range 10 {
			for _, site := range s.all() {
				session := s.begin(site)
				if session.number(`SELECT satchel.try_lock('k')::int`) != 1 {
					t.Fatalf("a try at %s found a free key held", site.Name)
				}
				session.expectSeats(1)
				session.exec(`COMMIT`)
			}
		}
	})
}

func TestLockArgumentsAndRights(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		for _, key := range []string{"", "O'Neil \"\\\n São 日本", strings.Repeat("é", 512)} {
			holder := s.hold(s.a, key)
			s.awaitLocks(s.b, key+": a")
			holder.exec(`COMMIT`)
		}
		s.a.Fails("54000", `SELECT satchel.lock(repeat('é', 513))`)
		s.a.Fails("22004", `SELECT satchel.lock(NULL)`)
		s.a.Fails("22004", `SELECT satchel.try_lock(NULL)`)
		s.a.Fails("22023", `SELECT satchel.lock('k', NULL)`)
		s.a.Fails("22023", `SELECT satchel.lock('k', '-1s')`)
		for _, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
			for _, call := range []string{`lock('k')`, `try_lock('k')`, `wait_for('b:1/1')`} {
				s.a.Fails("25000", `SET TRANSACTION ISOLATION LEVEL `+level+`; SELECT satchel.`+call)
			}
		}
		s.a.Exec(`SET TRANSACTION READ ONLY; SELECT satchel.lock('k')`)

		s.a.Exec(`CREATE ROLE clerk LOGIN`)
		calls := []string{`lock('k')`, `try_lock('k')`, `current_position()`, `wait_for('a:1/1')`}
		for _, call := range calls {
			s.a.As("clerk").Fails("42501", `SELECT satchel.`+call)
		}
		s.a.Exec(`GRANT satchel_user TO clerk`)
		for _, call := range calls {
			s.a.As("clerk").Exec(`SELECT satchel.` + call)
		}
	})
}

func TestLockInACopyOfTheDatabaseIsRefused(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		clone := s.a.Server.Database("clone")
		clone.Script(s.a.Tool("pg_dump"))
		testbed.Must(t, testbed.Mentions(clone.Fails("55000", `SELECT satchel.lock('k')`).Message, "copy of a"))
		s.hold(s.a, "k")
	})
}
