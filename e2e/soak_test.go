package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
)

var (
	soakDuration = flag.Duration("soak.duration", 25*time.Second, "how long TestSoak injects faults")
	soakFaults   = flag.Int("soak.faults", 0, "how many faults TestSoak injects at least, however long that takes")
	soakSeed     = flag.Uint64("soak.seed", 1, "the seed of TestSoak's faults; 0 picks one")
	soakMoves    = flag.Int("soak.moves", 4, "TestSoak moves a primary in one of this many rounds of faults")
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
		CREATE TABLE @.steady (token bigint PRIMARY KEY);
		CREATE TABLE @.migrated (token bigint PRIMARY KEY, amount bigint DEFAULT 1);
		CREATE TABLE @.remapped (token bigint PRIMARY KEY);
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

	// soakProjected is true if the projection of the accounts is of the same moment as the whole table.
	soakProjected = `
		SELECT count(*) = 0 FROM (SELECT id, balance / 7 AS share FROM @.account WHERE balance % 3 > 0) AS due
		FULL JOIN given_@.account AS given USING (id) WHERE due.share IS DISTINCT FROM given.share`

	soakTickets = `(TABLE north.ticket UNION ALL TABLE south.ticket UNION ALL TABLE west.ticket) tickets`
)

// soak is three sites that each write their own schema and read the other two, and take turns to write a ledger.
type soak struct {
	t       *testing.T
	cluster *testbed.Cluster
	sites   []*soakSite
	ledger  *soakLedger
	random  *rand.Rand
	// homeRandom is apart, so that a seed's faults do not depend on the changes of home.
	homeRandom *rand.Rand
	faults     map[string]int
	// recent has the latest faults, for a failure's report.
	recent []string

	mu     sync.Mutex
	counts map[string]int
}

type soakSite struct {
	testbed.Site
	*journal
	remapped mapping
	// stopClients returns once the site's applications have ended.
	stopClients func()
}

func inSchema(sql string, s testbed.Site) string { return strings.ReplaceAll(sql, "@", s.Name) }

// The seed fixes the faults, their order and their lengths, but not what they interrupt.
func TestSoak(t *testing.T) {
	t.Parallel()
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("to repeat: make soak SEED=%d DURATION=%v FAULTS=%d", seed, *soakDuration, *soakFaults)
	k := newSoak(t, seed)
	defer func() {
		if t.Failed() {
			t.Logf("the last faults:\n%s", strings.Join(k.recent, "\n"))
		}
	}()

	ctx, stop := context.WithCancel(t.Context())
	var observers sync.WaitGroup
	defer observers.Wait()
	defer stop()
	for i, s := range k.sites {
		k.startClients(s)
		defer func() { s.stopClients() }()
		observers.Go(func() { k.trustStaleness(ctx, s) })
		observers.Go(func() { k.trustWait(ctx, s) })
		observers.Go(func() { k.writeSlips(ctx, i) })
	}
	end := time.Now().Add(*soakDuration)
	for round := 1; (time.Now().Before(end) || k.injected() < *soakFaults) && !t.Failed(); round++ {
		left := time.Until(end)
		if k.injected() < *soakFaults {
			left = time.Hour
		}
		k.changeHome()
		k.disturb(left)
		if round%25 == 0 {
			k.cluster.Sync()
			t.Logf("all sites caught up after %d faults", k.injected())
		}
	}
	k.judge()
}

func newSoak(t *testing.T, seed uint64) *soak {
	c := testbed.New(t, testbed.Options{Faults: true, ServerPerNode: true, Server: testbed.Failovers})
	k := &soak{t: t, cluster: c, random: rand.New(rand.NewPCG(seed, 0)), faults: map[string]int{}, counts: map[string]int{}}
	names := []string{"north", "south", "west"}
	for _, name := range names {
		s := c.Site(name)
		s.Exec(inSchema(soakSchema, s))
		s.Node.Config.VerifyEvery = "20s"
		k.sites = append(k.sites, &soakSite{Site: s, journal: &journal{}})
	}
	k.ledger = newSoakLedger(k.sites, seed)
	k.homeRandom = rand.New(rand.NewPCG(seed, 2))
	c.Voters(names...)
	c.Locks(testbed.Home(names[0], "ticket"))
	c.Map(k.rules()...)
	c.Start()
	c.Sync()
	return k
}

func (k *soak) injected() (n int) {
	for _, count := range k.faults {
		n += count
	}
	return n
}

func (k *soak) count(what string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.counts[what]++
}

// startClients runs a site's applications until its stopClients.
func (k *soak) startClients(s *soakSite) {
	script := filepath.Join(k.t.TempDir(), "script.sql")
	testbed.Must(k.t, os.WriteFile(script, []byte(inSchema(soakScript, s.Site)), 0o600))
	ctx, stop := context.WithCancel(k.t.Context())
	var clients sync.WaitGroup
	clients.Go(func() { k.write(ctx, s, script) })
	clients.Go(func() { k.witness(ctx, s) })
	clients.Go(func() { k.sellTickets(ctx, s) })
	clients.Go(func() { k.read(ctx, s) })
	clients.Go(func() { k.serveLedger(ctx, s) })
	clients.Go(func() { k.readLedger(ctx, s) })
	s.stopClients = func() {
		stop()
		clients.Wait()
		if k.t.Failed() || !s.Server.Running() {
			return
		}
		s.Await(`SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'
			OR application_name = '' AND backend_type = 'client backend' AND backend_xid IS NOT NULL`, "0")
	}
}

// write runs pgbench again and again, as it ends whenever its server does.
func (k *soak) write(ctx context.Context, s *soakSite, script string) {
	for ctx.Err() == nil {
		_ = s.Server.Tool(ctx, "pgbench", "--no-vacuum", "--client=2", "--rate=100", "--time=60", "--file="+script, s.URL).Run()
		wake.After(ctx, 200*time.Millisecond)
	}
}

func (k *soak) judge() {
	for _, s := range k.sites {
		s.remapped = byWildcard
	}
	k.cluster.Map(k.rules()...)
	k.followRemedies(nil)
	// No fault may have left the lock stuck, or a site unable to take it.
	for _, s := range k.sites {
		sold := s.Int(inSchema(`SELECT count(*) FROM @.ticket`, s.Site))
		s.Await(inSchema(fmt.Sprintf(`SELECT count(*) > %d FROM @.ticket`, sold), s.Site), "t")
	}
	k.awaitSlip(k.ledger.primary)
	for _, s := range k.sites {
		s.stopClients()
	}
	k.cluster.Sync()
	k.judgeLedger()
	first := k.sites[0]
	var transactions int64
	for _, s := range k.sites {
		first.Equal(s.DB, "north.*", "south.*", "west.*")
		s.Expect(inSchema(soakWhole, s.Site), "t")
		for _, origin := range k.sites {
			for _, rule := range k.rules().Projections(origin.Name, s.Name) {
				testbed.Must(k.t, equalsQuery(origin.DB, s.DB, rule))
			}
		}
		if strings.Contains(s.Node.Log(), "a table differs from its primary") {
			k.t.Errorf("the background verification at %s has raised an alarm", s.Name)
		}
		for range s.Int(`SELECT count(equal_at) FROM satchel_private.replica`) {
			k.count("tables found equal in the background")
		}
		s.Node.Exits(0, "verify")
		transactions += s.Int(inSchema(`SELECT moves FROM @.total`, s.Site))
	}
	first.Expect(`SELECT n FROM `+soakTickets+` GROUP BY n HAVING count(*) > 1`, "")
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, check := range []string{"whole transactions", "projections", "staleness", "a lock", "whole ledgers", "the ledger's staleness"} {
		if transactions == 0 || k.counts[check] == 0 {
			k.t.Errorf("the clients did no work: %d transactions, and the checks %v", transactions, k.counts)
		}
	}
	k.t.Logf("%d faults %v; %d pgbench transactions, %d locked transactions; checks %v",
		k.injected(), k.faults, transactions, first.Int(`SELECT count(*) FROM `+soakTickets), k.counts)
}
