package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/homes"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// lockSites is three voters. Each writes one partition of the table seat, and
// reads all three.
type lockSites struct {
	*testbed.Cluster
	t       *testing.T
	a, b, c testbed.Site
}

const createSeats = `
	CREATE TABLE seat (site text DEFAULT current_database(), n int, token bigint) PARTITION BY LIST (site);
	CREATE TABLE seat_a PARTITION OF seat FOR VALUES IN ('a');
	CREATE TABLE seat_b PARTITION OF seat FOR VALUES IN ('b');
	CREATE TABLE seat_c PARTITION OF seat FOR VALUES IN ('c')`

const takeSeat = `INSERT INTO seat (n) SELECT coalesce(max(n), 0) + 1 FROM seat`

func newLockSites(t *testing.T, o testbed.Options) *lockSites {
	t.Parallel()
	s := &lockSites{Cluster: testbed.New(t, o), t: t}
	s.a, s.b, s.c = s.Site("a"), s.Site("b"), s.Site("c")
	for _, site := range s.all() {
		site.Exec(createSeats)
	}
	s.Voters("a", "b", "c")
	s.Map(seatRules()...)
	return s
}

func seatRules() []placement.Rule {
	return []placement.Rule{
		testbed.Rule("public.seat_a", "a", "b", "c"),
		testbed.Rule("public.seat_b", "b", "a", "c"),
		testbed.Rule("public.seat_c", "c", "a", "b"),
	}
}

func startLockSites(t *testing.T, o testbed.Options, locks ...homes.Rule) *lockSites {
	s := newLockSites(t, o)
	s.Locks(locks...)
	s.Start()
	s.Sync()
	s.AwaitHomes()
	for _, site := range s.all() {
		site.Exec(`SELECT satchel.lock('ready', '80s')`)
	}
	s.awaitLocks(s.a, "")
	return s
}

// The ways in which a test's keys are granted. Most tests have their holder at a.
const (
	byVoters     = "voters"
	byHolderSite = "a"
	byOtherSite  = "c"
)

// forEachGrantor runs a test with all keys granted in each of some ways. It gets the [[locks]] for that.
func forEachGrantor(t *testing.T, grantors []string, test func(t *testing.T, locks ...homes.Rule)) {
	t.Parallel()
	for _, grantor := range grantors {
		t.Run(grantor, func(t *testing.T) {
			if grantor == byVoters {
				test(t)
			} else {
				test(t, testbed.Home(grantor, "*"))
			}
		})
	}
}

var (
	bothKinds   = []string{byVoters, byHolderSite}
	allGrantors = []string{byVoters, byHolderSite, byOtherSite}
)

func (s *lockSites) all() []testbed.Site { return []testbed.Site{s.a, s.b, s.c} }

// awaitLocks waits until `satchel locks` gives lines such as "key: holder waiter", of node names.
func (s *lockSites) awaitLocks(at testbed.Site, want string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		result := at.Node.Run("locks", "--json")
		var locks []status.Lock
		if err := json.Unmarshal([]byte(result.Stdout), &locks); err != nil {
			return fmt.Errorf("%w: %s", err, result.Output())
		}
		var lines []string
		for _, lock := range locks {
			line := lock.Key + ": " + lock.Holder.Node
			for _, waiter := range lock.Waiters {
				line += " " + waiter.Node
			}
			lines = append(lines, line)
		}
		if got := strings.Join(lines, "\n"); got != want {
			return fmt.Errorf("the locks are %q, want %q", got, want)
		}
		return nil
	})
}

// lockTimesOut waits until a short attempt fails for the expected reason. It must
// never succeed; on a busy machine it may first run out at an earlier step.
func (s *lockSites) lockTimesOut(at testbed.Site, key string, words ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		err := at.Try(`SELECT satchel.lock($1, '1500ms')`, key)
		if testdb.SQLState(err) != "55P03" {
			s.t.Fatalf("locking %q at %s: %v, want a time-out", key, at.Name, err)
		}
		return testbed.Mentions(pg.Explain(err), words...)
	})
}

// lockSession is an open transaction.
type lockSession struct {
	t    *testing.T
	conn *pgx.Conn
}

func (s *lockSites) begin(at testbed.Site) lockSession {
	session := lockSession{s.t, at.Connect()}
	session.exec(`BEGIN`)
	return session
}

// hold begins a transaction that holds a key.
func (s *lockSites) hold(at testbed.Site, key string) lockSession {
	s.t.Helper()
	awaitEndpoint(at)
	session := s.begin(at)
	session.lock(key)
	return session
}

// awaitEndpoint waits until SQL reaches a site's node. One that has just started answers commands first, and
// SQL gives it only 2 s, whatever the call's time-out.
func awaitEndpoint(at testbed.Site) { at.Await(`SELECT satchel.wait_for('nobody:1/1')`, "") }

func (s lockSession) exec(sql string) {
	s.t.Helper()
	testbed.Must(s.t, <-s.start(sql))
}

func (s lockSession) number(sql string, args ...any) (n int64) {
	s.t.Helper()
	testbed.Must(s.t, s.conn.QueryRow(testbed.Context(s.t), sql, args...).Scan(&n))
	return n
}

func (s lockSession) lock(key string) int64 {
	s.t.Helper()
	return s.number(`SELECT satchel.lock($1, '80s')`, key)
}

func (s lockSession) start(sql string) <-chan error {
	done, ctx := make(chan error, 1), testbed.Context(s.t)
	go func() {
		_, err := s.conn.Exec(ctx, sql)
		done <- err
	}()
	return done
}

func (s lockSession) startLock(key string) <-chan error {
	return s.start(`SELECT satchel.lock(` + pg.Literal(key) + `, '80s')`)
}

func (s lockSession) pid() uint32 { return s.conn.PgConn().PID() }

func (s lockSession) expectSeats(want int64) {
	s.t.Helper()
	if got := s.number(`SELECT count(*) FROM seat`); got != want {
		s.t.Fatalf("the holder sees %d seats, want %d", got, want)
	}
}

func lockFailsWith(t *testing.T, done <-chan error, sqlstate string) {
	t.Helper()
	if err := <-done; testdb.SQLState(err) != sqlstate {
		t.Fatalf("got %v, want SQLSTATE %s", err, sqlstate)
	}
}
