package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"satchel/internal/testbed"
	"satchel/internal/wake"
)

var (
	soakDuration = flag.Duration("soak.duration", 25*time.Second, "how long TestSoak injects faults")
	soakSeed     = flag.Uint64("soak.seed", 1, "the seed of TestSoak's faults; 0 picks one")
)

const readerPause = 20 * time.Millisecond

// In the soak's SQL, @ stands for the schema that one site is the primary of.
const (
	soakSchema = `
		CREATE SCHEMA @;
		CREATE TABLE @.account (id int PRIMARY KEY, balance bigint NOT NULL);
		CREATE TABLE @.total (balance bigint NOT NULL, moves bigint NOT NULL);
		CREATE TABLE @.history (account int, delta int);
		CREATE TABLE @.ticket (n int PRIMARY KEY);
		INSERT INTO @.account SELECT n, 0 FROM generate_series(1, 1000) n;
		INSERT INTO @.total VALUES (0, 0)`

	soakScript = `
		\set id random(1, 1000)
		\set delta random(1, 5000)
		BEGIN;
		UPDATE @.account SET balance = balance + :delta WHERE id = :id;
		INSERT INTO @.history VALUES (:id, :delta);
		UPDATE @.total SET balance = balance + :delta, moves = moves + 1;
		COMMIT;`

	// soakWhole is true after any number of whole transactions, each applied once.
	soakWhole = `
		SELECT (balance, balance, moves) = ((SELECT sum(balance) FROM @.account), h.sum, h.count)
		FROM @.total, (SELECT coalesce(sum(delta), 0) AS sum, count(*) FROM @.history) h`

	soakTickets = `(TABLE north.ticket UNION ALL TABLE south.ticket UNION ALL TABLE west.ticket) tickets`
)

// soak is three sites that each write their own schema and read the other two.
type soak struct {
	t       *testing.T
	cluster *testbed.Cluster
	sites   []testbed.Site
	random  *rand.Rand
	faults  map[string]int
	reads   atomic.Int64
}

func inSchema(sql string, s testbed.Site) string { return strings.ReplaceAll(sql, "@", s.Name) }

// The seed fixes the faults, their order and their lengths, but not what they interrupt.
func TestSoak(t *testing.T) {
	t.Parallel()
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("to repeat: make soak SEED=%d DURATION=%v", seed, *soakDuration)
	k := newSoak(t, seed)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, s := range k.sites {
		script := filepath.Join(t.TempDir(), "script.sql")
		testbed.Must(t, os.WriteFile(script, []byte(inSchema(soakScript, s)), 0o600))
		clients.Go(func() { k.write(ctx, s, script) })
		clients.Go(func() { k.sellTickets(ctx, s) })
		clients.Go(func() { k.read(ctx, s) })
	}
	for round, end := 1, time.Now().Add(*soakDuration); time.Now().Before(end) && !t.Failed(); round++ {
		k.disturb(time.Until(end))
		if round%25 == 0 {
			k.cluster.Sync()
			t.Logf("all sites caught up after %v", k.faults)
		}
	}
	k.cluster.Sync()
	// No fault may have left the lock stuck, or a site unable to take it.
	for _, s := range k.sites {
		sold := s.Int(inSchema(`SELECT count(*) FROM @.ticket`, s))
		s.Await(inSchema(fmt.Sprintf(`SELECT count(*) > %d FROM @.ticket`, sold), s), "t")
	}
	stop()
	clients.Wait()
	k.judge()
}

func newSoak(t *testing.T, seed uint64) *soak {
	c := testbed.New(t, testbed.Options{Faults: true, ServerPerNode: true})
	k := &soak{t: t, cluster: c, random: rand.New(rand.NewPCG(seed, 0)), faults: map[string]int{}}
	names := []string{"north", "south", "west"}
	for _, name := range names {
		s := c.Site(name)
		s.Exec(inSchema(soakSchema, s))
		k.sites = append(k.sites, s)
	}
	c.Voters(names...)
	c.Map(testbed.Rule("north.*", "north", "south", "west"),
		testbed.Rule("south.*", "south", "north", "west"),
		testbed.Rule("west.*", "west", "north", "south"))
	c.Start()
	c.Sync()
	return k
}

// write runs pgbench again and again, as it ends whenever its server does.
func (k *soak) write(ctx context.Context, s testbed.Site, script string) {
	for ctx.Err() == nil {
		_ = s.Server.Tool(ctx, "pgbench", "--no-vacuum", "--client=2", "--rate=100", "--time=60", "--file="+script, s.URL).Run()
		wake.After(ctx, 200*time.Millisecond)
	}
}

// sellTickets takes the next number across all sites. It may fail; it must never repeat one.
func (k *soak) sellTickets(ctx context.Context, s testbed.Site) {
	for ctx.Err() == nil {
		_ = pgx.BeginFunc(ctx, s.Pool(), func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SELECT satchel.lock('ticket', '5s')`); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, inSchema(`INSERT INTO @.ticket SELECT coalesce(max(n), 0) + 1 FROM `+soakTickets, s))
			return err
		})
		wake.After(ctx, 50*time.Millisecond)
	}
}

// read checks that a site shows only whole transactions of the others.
func (k *soak) read(ctx context.Context, s testbed.Site) {
	for ctx.Err() == nil {
		for _, origin := range k.sites {
			start := time.Now()
			whole, err := s.TryText(inSchema(soakWhole, origin))
			if err == nil && origin != s {
				k.reads.Add(1)
			}
			if err == nil && whole != "t" {
				k.t.Errorf("%s shows a state that %s never had", s.Name, origin.Name)
				return
			}
			// The history grows; the readers' share of the machine must not.
			wake.After(ctx, readerPause+min(10*time.Since(start), time.Second))
		}
	}
}

// disturb injects faults at one or two sites, holds them, and undoes them.
func (k *soak) disturb(left time.Duration) {
	var undo []func()
	order := k.random.Perm(len(k.sites))
	for i := range 1 + k.random.IntN(2) {
		undo = append(undo, k.inject(k.sites[order[i]], k.sites[order[i+1]]))
	}
	hold := k.between(100*time.Millisecond, 2*time.Second)
	if k.random.IntN(20) == 0 {
		hold = k.between(10*time.Second, 40*time.Second) // long enough for time-outs to fire
	}
	wake.After(k.t.Context(), min(hold, left))
	for _, f := range slices.Backward(undo) {
		f()
	}
	wake.After(k.t.Context(), k.between(0, 3*time.Second))
}

func (k *soak) between(least, most time.Duration) time.Duration {
	return least + time.Duration(k.random.Int64N(int64(most-least)))
}

func (k *soak) inject(s, peer testbed.Site) (undo func()) {
	c, link := k.cluster, k.cluster.Link(s.Node, peer.Node)
	faults := []struct {
		name     string
		do, undo func()
	}{
		{"node killed", s.Node.Kill, s.Node.Start},
		{"node frozen", s.Node.Freeze, s.Node.Thaw},
		{"server crashed", s.Server.Crash, s.Server.Start},
		{"power cut", func() { s.Node.Kill(); s.Server.Crash() }, func() { s.Node.Start(); s.Server.Start() }},
		{"site cut off", func() { c.Isolate(s.Node) }, c.Heal},
		{"site silent", func() { c.Blackhole(s.Node) }, c.Heal},
		{"link cut", link.Cut, link.Heal},
	}
	fault := faults[k.random.IntN(len(faults))]
	k.faults[fault.name]++
	fault.do()
	return fault.undo
}

func (k *soak) judge() {
	for _, s := range k.sites {
		s.Await(`SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench' OR query LIKE '%ticket%' AND state <> 'idle'
			AND application_name NOT LIKE 'satchel%' AND backend_type = 'client backend' AND pid <> pg_backend_pid()`, "0")
	}
	k.cluster.Sync()
	first := k.sites[0]
	var transactions int64
	for _, s := range k.sites {
		first.Equal(s.DB, "north.*", "south.*", "west.*")
		s.Expect(inSchema(soakWhole, s), "t")
		s.Node.Exits(0, "verify")
		transactions += s.Int(inSchema(`SELECT moves FROM @.total`, s))
	}
	first.Expect(`SELECT n FROM `+soakTickets+` GROUP BY n HAVING count(*) > 1`, "")
	if transactions == 0 || k.reads.Load() == 0 {
		k.t.Error("the clients did no work")
	}
	faults := 0
	for _, n := range k.faults {
		faults += n
	}
	k.t.Logf("%d faults %v; %d pgbench transactions, %d locked transactions, %d checked reads of replicas",
		faults, k.faults, transactions, first.Int(`SELECT count(*) FROM `+soakTickets), k.reads.Load())
}
