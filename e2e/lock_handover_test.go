package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/homes"
	"satchel/internal/testbed"
	"satchel/internal/testbed/faultnet"
)

// sellSeats has two clients at each site run a transaction, some times over.
func (s *lockSites) sellSeats(times int, sell func(context.Context, pgx.Tx) error) {
	s.t.Helper()
	clients, ctx := errgroup.WithContext(testbed.Context(s.t))
	for _, site := range s.all() {
		for range 2 {
			conn := site.Connect()
			clients.Go(func() (err error) {
				for i := 0; i < times && err == nil; i++ {
					err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return sell(ctx, tx) })
				}
				return err
			})
		}
	}
	testbed.Must(s.t, clients.Wait())
	s.Sync()
}

func sellUnderLock(ctx context.Context, tx pgx.Tx) error {
	var token int64
	if err := tx.QueryRow(ctx, `SELECT satchel.lock('course', '80s')`).Scan(&token); err != nil {
		return err
	}
	// The further rows make the transaction slower to replicate than its lock is to pass on.
	_, err := tx.Exec(ctx, `INSERT INTO seat (n, token) SELECT coalesce(max(n), 0) + 1, $1::bigint FROM seat
		UNION ALL SELECT NULL, NULL FROM generate_series(1, 300)`, token)
	return err
}

const seatsInTokenOrder = `SELECT count(*), bool_and(n = place) FROM
	(SELECT n, row_number() OVER (ORDER BY token) AS place FROM seat WHERE n IS NOT NULL) seats`

// slowLinks makes one link slower than the others, so that a key can overtake its data by way of the third site.
func (s *lockSites) slowLinks(synchronousCommit string) {
	for _, site := range s.all() {
		site.Exec(`ALTER DATABASE ` + site.Name + ` SET synchronous_commit = ` + synchronousCommit)
	}
	s.EachLink(func(l *faultnet.Link) { l.Delay(2 * time.Millisecond) })
	s.Link(s.a.Node, s.b.Node).Delay(30 * time.Millisecond)
}

func TestLockedSeatNumbersNeverRepeat(t *testing.T) {
	for _, setting := range []string{"on", "off"} {
		t.Run("synchronous_commit="+setting, func(t *testing.T) {
			s := startLockSites(t, testbed.Options{Faults: true})
			s.slowLinks(setting)
			s.sellSeats(10, sellUnderLock)
			s.c.Expect(seatsInTokenOrder, "60|t")
			s.awaitLocks(s.a, "")
		})
	}
}

func TestSeatNumbersRepeatWithoutTheLock(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true})
	s.EachLink(func(l *faultnet.Link) { l.Delay(30 * time.Millisecond) })
	s.sellSeats(10, func(ctx context.Context, tx pgx.Tx) error {
		// Within each site the sales still take turns, so a repeat comes from a stale replica.
		_, err := tx.Exec(ctx, `LOCK TABLE ONLY seat IN SHARE UPDATE EXCLUSIVE MODE;`+takeSeat)
		return err
	})
	s.c.Expect(`SELECT count(*), count(DISTINCT n) < count(*) FROM seat`, "60|t")
}

// stall keeps a site from applying a's seats until the session ends.
func (s *lockSites) stall(at testbed.Site) lockSession {
	session := s.begin(at)
	session.exec(`LOCK TABLE seat_a IN SHARE MODE`)
	return session
}

func TestLockWaitsForTheDataOfEveryEarlierHolder(t *testing.T) {
	forEachGrantor(t, allGrantors, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		stalled := s.stall(s.c)
		s.a.Exec(`SELECT satchel.lock('k');` + takeSeat)
		s.b.Exec(`SELECT satchel.lock('k');` + takeSeat)
		s.lockTimesOut(s.c, "k", `an earlier holder's data: the stream from "a"`)
		s.awaitLocks(s.c, "")
		if len(locks) == 0 || locks[0].Home != "a" { // a home does not record under which keys it wrote
			s.c.Exec(`SELECT satchel.lock('another key')`)
		}

		next := s.begin(s.c)
		granted := next.startLock("k")
		s.awaitLocks(s.c, "k: c")
		stalled.exec(`ROLLBACK`)
		testbed.Must(t, <-granted)
		next.expectSeats(2)
	})
}

func TestLockHandsOverWritesWhenItsCallWasRolledBackToASavepoint(t *testing.T) {
	forEachGrantor(t, bothKinds, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{}, locks...)
		stalled := s.stall(s.b)
		s.a.Script(`BEGIN; SAVEPOINT s; SELECT satchel.lock('k'); ROLLBACK TO s; ` + takeSeat + `; COMMIT;`)
		s.lockTimesOut(s.b, "k", `data: the stream from "a"`)
		stalled.exec(`ROLLBACK`)
		s.hold(s.b, "k").expectSeats(1)
	})
}

// A slot waits for open transactions, and a lock's waiter is one.
func TestLockIsPassedOnWhileTheSlotIsBeingMade(t *testing.T) {
	s := newLockSites(t, testbed.Options{ServerPerNode: true})
	obstacle := s.begin(s.a)
	obstacle.number(`SELECT pg_current_xact_id()::text::bigint`)
	s.Start()
	s.a.Node.AwaitLog("creating the replication slot")
	s.a.Await(`SELECT count(*) FROM satchel_private.endpoint`, "1")
	s.hold(s.a, "k").exec(takeSeat + `; COMMIT`)
	s.hold(s.a, "k").exec(takeSeat + `; COMMIT`)
	s.b.Await(`SELECT count(*) FROM satchel_private.endpoint`, "1")
	s.lockTimesOut(s.b, "k", `data: the stream from "a"`)
	obstacle.exec(`ROLLBACK`)
	s.hold(s.b, "k").expectSeats(2)
}

func TestLockHoldsBackAReplicaThatWasRestored(t *testing.T) {
	forEachGrantor(t, allGrantors, func(t *testing.T, locks ...homes.Rule) {
		s := startLockSites(t, testbed.Options{ServerPerNode: true}, locks...)
		backup := s.c.Server.Backup()
		s.a.Exec(`SELECT satchel.lock('k');` + takeSeat)
		s.Sync()
		s.c.Server.Restore(backup)
		testbed.Eventually(t, func() error { return s.c.Try(`SELECT satchel.lock('k')`) })
		s.hold(s.c, "k").expectSeats(1)
	})
}

func TestWaitForReadsYourOwnWrites(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	stalled := s.stall(s.b)
	s.a.Exec(`SET LOCAL synchronous_commit = off;` + takeSeat)
	position := s.a.Text(`SELECT satchel.current_position()`)
	s.a.Exec(`SELECT satchel.wait_for($1)`, position)
	testbed.Eventually(t, func() error {
		return testbed.Mentions(s.b.Fails("55P03", `SELECT satchel.wait_for($1, '300ms')`, position).Message, "data of a")
	})
	stalled.exec(`ROLLBACK`)
	s.b.Exec(`SELECT satchel.wait_for($1)`, position)
	s.b.Expect(`SELECT count(*) FROM seat`, "1")

	s.a.Fails("25001", takeSeat+`; SELECT satchel.current_position()`)
	for _, bad := range []string{`NULL`, `''`, `'0/16B3748'`, `'a:'`, `repeat('x', 5000000)`} {
		s.b.Fails("22023", `SELECT satchel.wait_for(`+bad+`)`)
	}
}
