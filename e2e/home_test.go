package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/model/homes"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
)

// holdInDatabase is hold for a key that its home's database is to grant without the node. That begins a moment after each start.
func (s *lockSites) holdInDatabase(at testbed.Site, key string) lockSession {
	s.t.Helper()
	session := lockSession{s.t, at.Connect()}
	testbed.Eventually(s.t, func() error {
		session.exec(`BEGIN`)
		_, err := session.conn.Exec(testbed.Context(s.t), `SELECT satchel.lock($1, '80s')`, key)
		if err == nil && session.number(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`) == 0 {
			err = errors.New("the node has granted the key")
		}
		if err != nil {
			session.exec(`ROLLBACK`)
			at.Await(`SELECT count(*) FROM satchel_private.home_reserved WHERE id = `+advisoryID(key), "0")
		}
		return err
	})
	return session
}

// advisoryID is the SQL for the number of a key's advisory lock.
func advisoryID(key string) string {
	return `('x' || encode(sha256(` + pg.Literal(key) + `), 'hex'))::bit(64)::bigint`
}

// editHomes puts new [[locks]] in every running node's file.
func (s *lockSites) editHomes(rules ...homes.Rule) {
	s.t.Helper()
	s.Locks(rules...)
	for _, n := range s.Members() {
		if n.Running() {
			n.Reload()
		}
	}
}

// tokens requires that those of one key grow.
type tokens struct {
	t    *testing.T
	last int64
}

func (k *tokens) next(after string, token int64) {
	k.t.Helper()
	if token <= k.last {
		k.t.Errorf("after %s, token %d follows %d", after, token, k.last)
	}
	k.last = token
}

// take locks a key that the session holds, and commits.
func (k *tokens) take(after string, holder lockSession, key string) {
	k.t.Helper()
	k.next(after, holder.lock(key))
	holder.exec(`COMMIT`)
}

func TestHomeGrantsItsKeysOffline(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true, ServerPerNode: true}, testbed.Home("a", "a:*"))
	growing := tokens{t: t}
	s.b.Exec(`SELECT satchel.lock('a:arrived');` + takeSeat)
	growing.take("the start", s.hold(s.b, "a:own"), "a:own")
	s.holdInDatabase(s.a, "a:arrived").exec(`CHECKPOINT; COMMIT`)
	stalled := s.begin(s.a)
	stalled.exec(`LOCK TABLE seat_c IN SHARE MODE`)
	s.c.Exec(`SELECT satchel.lock('a:late');` + takeSeat)
	holder := s.hold(s.b, "a:held")
	s.awaitLocks(s.a, "a:held: b")

	s.Isolate(s.a.Node)
	for _, outage := range []struct {
		name  string
		begin func()
	}{
		{"the cut", func() {}},
		{"a crash", func() {
			s.a.Node.Kill()
			s.a.Server.Crash()
			s.a.Server.Start()
			s.a.Pool().Reset()
			s.a.Node.Start()
		}},
	} {
		outage.begin()
		growing.take(outage.name, s.hold(s.a, "a:own"), "a:own")
		seller := s.hold(s.a, "a:arrived")
		if n := seller.number(`SELECT count(*) FROM seat_b`); n != 1 {
			t.Errorf("after %s the holder sees %d of b's seats, want 1", outage.name, n)
		}
		seller.exec(takeSeat + `; COMMIT`)
		s.lockTimesOut(s.a, "a:held", "its holder", "node b")
		s.lockTimesOut(s.a, "a:late", `data: the stream from "c"`)
	}
	s.lockTimesOut(s.a, "ordinary", "quorum")
	s.lockTimesOut(s.b, "a:own", "its home, a")
	testbed.Must(t, testbed.Mentions(s.a.Node.Exits(1, "locks"), "a:held", "keys without a home are not listed"))

	s.Heal()
	holder.exec(takeSeat + `; COMMIT`)
	s.hold(s.a, "a:late").exec(`COMMIT`)
	s.holdInDatabase(s.a, "a:held").expectSeats(5)
	s.hold(s.c, "a:arrived").exec(`COMMIT`)
	growing.take("the outage", s.hold(s.c, "a:own"), "a:own")
}

func TestOtherSitesAskAHomeWithoutTheVoters(t *testing.T) {
	s := newLockSites(t, testbed.Options{})
	s.Voters("c")
	s.Locks(testbed.Home("a", "k"))
	s.Start()
	s.Sync()
	s.AwaitHomes()
	s.c.Node.Kill()
	s.b.Node.Restart()
	s.holdInDatabase(s.a, "k").exec(takeSeat + `; COMMIT`)
	holder := s.hold(s.b, "k")
	holder.expectSeats(1)
	holder.exec(takeSeat + `; COMMIT`)
	s.hold(s.a, "k").expectSeats(2)
}

func TestDeadlockThroughBothKindsOfKey(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "a:*"), testbed.Home("b", "b:*"))
	a, b, c := s.holdInDatabase(s.a, "a:1"), s.holdInDatabase(s.b, "b:1"), s.hold(s.c, "ordinary")
	bGranted, cGranted := b.startLock("ordinary"), c.startLock("a:1")
	s.awaitLocks(s.a, "a:1: a c\nb:1: b\nordinary: c b")
	lockFailsWith(t, a.startLock("b:1"), "40P01")
	testbed.Must(t, <-cGranted)
	c.exec(`COMMIT`)
	testbed.Must(t, <-bGranted)
	b.exec(`COMMIT`)

	first, second := s.holdInDatabase(s.a, "a:2"), s.holdInDatabase(s.a, "a:3")
	granted := first.startLock("a:3")
	s.awaitLocks(s.a, "a:2: a\na:3: a a")
	lockFailsWith(t, second.startLock("a:2"), "40P01")
	testbed.Must(t, <-granted)
}

func TestBusyHomeStarvesNoOtherSite(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "k"))
	selling, stop := context.WithCancel(testbed.Context(t))
	defer stop()
	var clients errgroup.Group
	for range 4 {
		conn := s.a.Connect()
		clients.Go(func() (err error) {
			for err == nil && selling.Err() == nil {
				_, err = conn.Exec(context.WithoutCancel(selling), `SELECT satchel.lock('k', '80s'), pg_sleep(0.005)`)
			}
			return err
		})
	}
	for range 3 {
		s.a.Await(`SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted`, "t")
		s.hold(s.b, "k").exec(`COMMIT`)
	}
	stop()
	testbed.Must(t, clients.Wait())
}

func TestHomeKeepsNothingOfPastKeys(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "a:*"))
	holder := s.holdInDatabase(s.a, "a:1")
	first := holder.lock("a:1")
	for from := 0; from < 10_000; from += 1000 {
		holder.number(`SELECT count(satchel.lock('a:' || $1::int + n)) FROM generate_series(1, 1000) n`, from)
	}
	if again := holder.lock("a:1"); again != first {
		t.Errorf("re-entry changed the token from %d to %d", first, again)
	}
	holder.exec(`SAVEPOINT s`)
	lockFailsWith(t, holder.startLock("a:one too many"), "54000")
	holder.exec(`ROLLBACK TO s`)
	s.b.Expect(`SELECT satchel.try_lock('a:2'), satchel.try_lock('a:10000')`, "f|f")
	if dump := s.a.Tool("pg_dump", "--data-only", "--schema=satchel_private"); strings.Contains(dump, "a:2") || strings.Contains(dump, "613a32") {
		t.Error("a dump shows a key")
	}
	holder.exec(`COMMIT`)
	s.a.Await(`SELECT (SELECT count(*) FROM satchel_private.home_reserved), (SELECT count(*) FROM satchel_private.home_call)`, "0|0")
	s.awaitLocks(s.b, "")
}

func TestHomesChangeUnderTheirHolders(t *testing.T) {
	s := startLockSites(t, testbed.Options{})
	growing := tokens{t: t}
	holder := s.hold(s.b, "k:held")
	token := holder.lock("k:held")
	requireHeld := func(after string, rules ...homes.Rule) {
		t.Helper()
		s.editHomes(rules...)
		s.AwaitHomes()
		for _, site := range s.all() {
			site.Expect(`SELECT satchel.try_lock('k:held')`, "f")
			growing.take(after, s.hold(site, "k:free"), "k:free")
		}
		s.awaitLocks(s.c, "k:held: b")
	}

	// One file does not decide.
	s.a.Node.Config.Locks = []homes.Rule{testbed.Home("a", "k:*")}
	s.a.Node.Reload()
	awaitStatusText(t, s.b.Node, "the [[locks]] in the files of a are not in force")
	requireHeld("the first home", testbed.Home("a", "k:*"))

	// A holder in the home's database delays the change, and no other key.
	own := s.holdInDatabase(s.a, "k:own")
	s.editHomes(testbed.Home("c", "k:*"))
	awaitStatusText(t, s.b.Node, "the home a is held up in giving its keys back", fmt.Sprintf("pid %d", own.pid()), "leaving", "pending")
	growing.take("the edit", s.hold(s.c, "k:free"), "k:free")
	s.c.Expect(`SELECT satchel.try_lock('k:own')`, "f")
	stalled := s.stall(s.c)
	own.exec(takeSeat + `; COMMIT`)
	s.AwaitHomes()
	s.lockTimesOut(s.c, "k:own", `data: the stream from "a"`)
	stalled.exec(`ROLLBACK`)
	requireHeld("a change of home", testbed.Home("c", "k:*"))
	requireHeld("a narrower pattern", testbed.Home("c", "k:*"), testbed.Home("b", "k:h*"))
	requireHeld("the last home")

	s.b.Node.Restart()
	awaitEndpoint(s.b)
	if again := holder.lock("k:held"); again != token {
		t.Errorf("the holder's token has changed from %d to %d", token, again)
	}
	holder.exec(takeSeat + `; COMMIT`)
	s.hold(s.c, "k:held").expectSeats(2)
}

func TestHomeThatIsOfflineKeepsItsKeysThroughAnEdit(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true}, testbed.Home("a", "k"))
	s.Isolate(s.a.Node)
	s.b.Node.AwaitMember("a", status.Dead)
	s.c.Node.AwaitMember("a", status.Dead)
	s.editHomes(testbed.Home("b", "k"), testbed.Home("c", "other"))
	s.holdInDatabase(s.c, "other")
	awaitStatusText(t, s.b.Node, "other sites cannot lock k", "pending")
	s.lockTimesOut(s.b, "k", "its home, a")
	s.holdInDatabase(s.a, "k").exec(takeSeat + `; COMMIT`)
	s.Heal()
	s.AwaitHomes()
	s.hold(s.b, "k").expectSeats(1)
}

func TestSeatNumbersNeverRepeatUnderAKeyWithAHome(t *testing.T) {
	s := startLockSites(t, testbed.Options{Faults: true}, testbed.Home("a", "course"))
	s.slowLinks("off")
	s.sellSeats(10, sellUnderLock)
	s.c.Expect(seatsInTokenOrder, "60|t")
	// Now the key goes back to the database between any two sales elsewhere.
	for _, site := range []testbed.Site{s.b, s.c, s.b} {
		s.holdInDatabase(s.a, "course").exec(`COMMIT`)
		for _, seller := range []testbed.Site{s.a, site} {
			testbed.Must(t, pgx.BeginFunc(t.Context(), seller.Pool(), func(tx pgx.Tx) error { return sellUnderLock(t.Context(), tx) }))
		}
	}
	s.Sync()
	s.c.Expect(seatsInTokenOrder, "66|t")
}

func TestSettingGivesNoKeyThatAnotherHolds(t *testing.T) {
	s := startLockSites(t, testbed.Options{}, testbed.Home("a", "a:*"))
	for _, key := range []string{"a:1", "ordinary"} {
		s.hold(s.b, key)
		session := s.begin(s.a)
		session.exec(`SELECT set_config('satchel.held', ARRAY[` + advisoryID(key) + `, 1]::text, true)`)
		if session.number(`SELECT satchel.try_lock($1)::int`, key) != 0 {
			t.Errorf("a setting has given %q a second holder", key)
		}
	}
}
