package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

var (
	moveCount = flag.Int("moves.count", 6, "how many moves TestMovesUnderFaults makes")
	moveSeed  = flag.Uint64("moves.seed", 1, "the seed of TestMovesUnderFaults")
)

const (
	createLedger = `
		CREATE SCHEMA pay;
		CREATE TABLE pay.counter (id int PRIMARY KEY, n bigint NOT NULL);
		CREATE TABLE pay.slip (id bigserial, writer int, serial int, n bigint, PRIMARY KEY (id, writer)) PARTITION BY LIST (writer);
		CREATE TABLE pay.slip_even PARTITION OF pay.slip FOR VALUES IN (0);
		CREATE TABLE pay.slip_odd PARTITION OF pay.slip FOR VALUES IN (1);
		INSERT INTO pay.counter VALUES (1, 0)`

	// writeLedger numbers all transactions, so two writers at once would give two slips one number.
	writeLedger = `
		WITH counted AS (UPDATE pay.counter SET n = n + 1 RETURNING n)
		INSERT INTO pay.slip (writer, serial, n) SELECT $1, $2, n FROM counted`

	// wholeLedger is true of any state that a primary has had.
	wholeLedger = `
		SELECT (SELECT n FROM pay.counter) = ALL (ARRAY[count(*), count(DISTINCT id), count(DISTINCT n), count(DISTINCT (writer, serial)), coalesce(max(n), 0)])
		FROM pay.slip`
)

// writeWherever commits the writer's slips in order, each at whichever site takes it, and returns how many.
func writeWherever(ctx context.Context, sites []testbed.Site, writer int) (written int, _ error) {
	for at := 0; wake.After(ctx, 10*time.Millisecond); {
		err := sites[at].Try(writeLedger, writer, written)
		switch {
		case err == nil:
			written++
		case testdb.SQLState(err) == pgerrcode.ReadOnlySQLTransaction:
			at = (at + 1) % len(sites)
		default:
			return written, err
		}
	}
	return written, nil
}

func readWhole(ctx context.Context, sites []testbed.Site) error {
	for at := 0; wake.After(ctx, 200*time.Millisecond); at = (at + 1) % len(sites) {
		if isWhole, err := sites[at].TryText(wholeLedger); err != nil || isWhole != "t" {
			return errors.Join(err, fmt.Errorf("%s shows a state that no primary has had", sites[at].Node.Name))
		}
	}
	return nil
}

func TestMovesUnderFaults(t *testing.T) {
	t.Parallel()
	c := testbed.New(t, testbed.Options{Faults: true})
	s := moveSites{Cluster: c, t: t, hr: c.Site("hr"), finance: c.Site("finance"), library: c.Site("library")}
	sites := s.all()
	s.hr.Exec(createLedger)
	s.Map(payrollAt("hr"))
	s.Start()
	s.Sync()
	copies := s.copies()

	ctx, stop := context.WithCancel(t.Context())
	var work sync.WaitGroup
	defer work.Wait()
	defer stop()
	var written [2]int
	var failures [3]error
	for writer := range written {
		work.Go(func() { written[writer], failures[writer] = writeWherever(ctx, sites, writer) })
	}
	work.Go(func() { failures[2] = readWhole(ctx, sites) })

	random := rand.New(rand.NewPCG(*moveSeed, 0))
	primary := s.hr
	cutShort := 0
	for range *moveCount {
		others := slices.DeleteFunc(slices.Clone(sites), func(site testbed.Site) bool { return site == primary })
		third := random.IntN(2)
		next := others[1-third]
		if !s.moveDuringFault(random, primary, next, others[third]) {
			cutShort++
		}
		primary = next
	}
	stop()
	work.Wait()
	testbed.Must(t, errors.Join(failures[:]...))
	s.Start()
	s.Sync()
	for _, site := range sites {
		site.Expect(wholeLedger, "t")
		site.Expect(`SELECT count(*) FROM pay.slip GROUP BY writer ORDER BY writer`, fmt.Sprintf("%d\n%d", written[0], written[1]))
		primary.Equal(site.DB, payroll)
	}
	s.requireCopies(copies)
	awaitHealthy(t, primary.Node)
	t.Logf("%d moves, of which %d were cut short, under %d transactions", *moveCount, cutShort, written[0]+written[1])
}

// isBehind reports whether a site is down, or has not followed the last move.
func (s moveSites) isBehind(site, primary testbed.Site) bool {
	const origin = `SELECT string_agg(DISTINCT concat(origin, live, held #> '{table,term}'), ' ') FROM satchel_private.replica`
	const written = `SELECT string_agg(DISTINCT concat($1::text, true, term), ' ') FROM satchel_private.published`
	return !site.Node.Running() || site.Text(origin) != primary.Text(written, primary.Node.Name)
}

// moveDuringFault kills a node or cuts a link at some moment of a move, and then has the move finish. It reports
// whether the first command did. The third site may stay down into later moves.
func (s moveSites) moveDuringFault(random *rand.Rand, from, to, third testbed.Site) (wasWhole bool) {
	s.t.Helper()
	s.Map(payrollAt(to.Node.Name))
	// A site that has been down may lack a hand-over from either of the others.
	wasBehind := s.isBehind(to, from)
	if wasBehind {
		s.Start()
	}
	// The fault follows one of the move's steps closely, or comes at any time.
	watched := []*testbed.Node{from.Node, to.Node}[random.IntN(2)]
	step := []string{"tables were handed over", "has become the primary", "the stream is", "no such line"}[random.IntN(4)]
	delay := time.Duration(random.IntN(600)) * time.Millisecond
	before := len(watched.Log())
	ended := make(chan bool, 1)
	go func() {
		result, err := to.Node.Node.Run(testbed.Context(s.t), "promote", "--timeout", "2s")
		ended <- err == nil && result.Code == 0
	}()
	for began := time.Now(); time.Since(began) < delay && testbed.Mentions(watched.Log()[before:], step) != nil; {
		wake.After(s.t.Context(), 2*time.Millisecond)
	}
	victim := []testbed.Site{from, to, third}[random.IntN(3)]
	switch isKill := random.IntN(2) == 0; {
	case isKill && victim.Node.Running():
		victim.Node.Kill()
	case !isKill:
		s.Isolate(victim.Node)
	}
	wasWhole = <-ended
	s.Heal()
	if !victim.Node.Running() && (victim != third || wasBehind) {
		victim.Node.Start()
	}
	testbed.Eventually(s.t, func() error {
		if result := to.Node.Run("promote", "--timeout", "20s"); result.Code != 0 {
			return errors.New(result.Output())
		}
		return nil
	})
	to.Expect(`SELECT satchel.staleness('pay.slip'), satchel.staleness('pay.counter')`, "00:00:00|00:00:00")
	return wasWhole
}
