package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// failoverSites is the origin hr on a primary and a standby, and its replica library, which is the only voter.
type failoverSites struct {
	*testbed.Cluster
	t       *testing.T
	hr      *testbed.Pair
	library testbed.Site
}

// layout is one of the two ways to give a database a standby.
type layout func(testbed.Site) *testbed.Pair

func nodeBesideEach(s testbed.Site) *testbed.Pair { return s.WithStandbyNode(s.Name + "2") }

func oneNode(s testbed.Site) *testbed.Pair { return s.WithStandbyHost() }

func inBothLayouts(t *testing.T, test func(*testing.T, layout)) {
	t.Parallel()
	for name, l := range map[string]layout{"a node beside each": nodeBesideEach, "one node": oneNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, l)
		})
	}
}

func newFailoverSites(t *testing.T, l layout) failoverSites {
	c := testbed.New(t, testbed.Options{ServerPerNode: true, Server: testbed.Failovers})
	hr := c.Site("hr")
	hr.Exec(createPeople + `; CREATE TABLE counter (n int PRIMARY KEY); INSERT INTO counter VALUES (0)`)
	s := failoverSites{Cluster: c, t: t, hr: l(hr), library: c.Site("library")}
	c.Voters("library")
	s.feed("library")
	return s
}

func startFailoverSites(t *testing.T, l layout) failoverSites {
	s := newFailoverSites(t, l)
	s.Start()
	s.converge(s.library)
	return s
}

// feed maps all of hr's tables, and a projection.
func (s failoverSites) feed(replicas ...string) {
	even := placement.Projection{From: "public.person", Columns: []string{"id", "upper(name) AS name"}, Where: "id % 2 = 0"}
	s.Map(testbed.Rule(everyTable, "hr", replicas...), testbed.Projection("given.even", even, "hr", replicas...))
}

func (s failoverSites) converge(replica testbed.Site) {
	s.t.Helper()
	replica.Node.Wait()
	s.hr.Primary.Equal(replica.DB, everyTable)
	replica.Expect(`SELECT count(*) FROM (SELECT id, upper(name) AS name FROM person WHERE id % 2 = 0) due
		FULL JOIN given.even USING (id, name) WHERE due.id IS NULL OR even.id IS NULL`, "0")
}

// flows requires that a transaction at the present primary arrives, with nothing asked of anybody.
func (s failoverSites) flows() {
	s.t.Helper()
	s.hr.Primary.Exec(editPeople)
	s.converge(s.library)
}

// awaitStandby waits until the cluster is green, with the standby shown as one if it has a node of its own.
func (s failoverSites) awaitStandby() {
	s.t.Helper()
	standby := s.hr.Standby.Node
	if standby != s.hr.Primary.Node {
		s.library.Node.AwaitStatus(func(report status.Report) error {
			for _, d := range report.Databases {
				if d.Node == standby.Name && d.State == status.Standby {
					return nil
				}
			}
			return fmt.Errorf("%s is no standby in %+v", standby.Name, report.Databases)
		})
		awaitStatusText(s.t, standby, "hr (standby)")
	}
	// A replica that is offline on purpose makes the command fail.
	for _, n := range s.Nodes {
		if !n.Running() {
			return
		}
	}
	awaitGreen(s.t, s.Nodes...)
}

// awaitDead waits until a node is dead to library and to the standby's node, as each must agree to forget it.
func (s failoverSites) awaitDead(name string) {
	s.t.Helper()
	for _, n := range []*testbed.Node{s.library.Node, s.hr.Primary.Node, s.hr.Standby.Node} {
		if n.Running() {
			n.AwaitMember(name, status.Dead)
		}
	}
}

func copiesLoaded(replica testbed.Site) int {
	return strings.Count(replica.Node.Log(), "the copy is in place")
}

// failoverLoad is pgbench and a locked counter at hr's primary, and a reader of that counter at library.
type failoverLoad struct {
	pgbench *testdb.Load
	stop    func()
	// committed is the counter's highest value that a holder of the lock has committed, and reads counts library's turns.
	committed, reads atomic.Int64
}

// startLoad returns once all three are under way. Library fails the test if it gets the lock, and does not see an
// earlier holder's write. It may be refused the lock.
func (s failoverSites) startLoad() *failoverLoad {
	primary := s.hr.Primary
	ctx, cancel := context.WithCancel(s.t.Context())
	var clients sync.WaitGroup
	l := &failoverLoad{pgbench: primary.StartPgbench("--rate=50"), stop: func() {
		cancel()
		clients.Wait()
	}}
	s.t.Cleanup(l.stop)
	locked := func(site testbed.Site, sql string) (n int64, err error) {
		err = pgx.BeginFunc(ctx, site.Pool(), func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SELECT satchel.lock('counter', '5s')`); err != nil {
				return err
			}
			return tx.QueryRow(ctx, sql).Scan(&n)
		})
		return n, err
	}
	clients.Go(func() {
		for wake.After(ctx, 30*time.Millisecond) {
			if n, err := locked(primary, `UPDATE counter SET n = n + 1 RETURNING n`); err == nil {
				l.committed.Store(n)
			}
		}
	})
	clients.Go(func() {
		for wake.After(ctx, 30*time.Millisecond) {
			due := l.committed.Load()
			n, err := locked(s.library, `TABLE counter`)
			if err == nil && n < due {
				s.t.Errorf("library has the lock and sees the counter at %d, after a holder has committed %d", n, due)
			}
			if err == nil && due > 0 {
				l.reads.Add(1)
			}
		}
	})
	l.awaitReads(s.t)
	return l
}

// awaitReads waits until library has had the lock a few times more.
func (l *failoverLoad) awaitReads(t *testing.T) {
	t.Helper()
	before := l.reads.Load()
	testbed.Eventually(t, func() error {
		if l.reads.Load() < before+3 {
			return fmt.Errorf("library has had the lock %d times", l.reads.Load()-before)
		}
		return nil
	})
}

func (l *failoverLoad) end() {
	l.pgbench.Abandon()
	l.stop()
}
