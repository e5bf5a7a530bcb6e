package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"satchel/internal/platform/wake"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// The soak's ledger is two tables whose primary moves. Each transaction raises a counter, and adds a slip with
// that count, a serial key and a token. Two primaries at once would give two slips one count.

const (
	soakLedgerTables = "ledger.*"

	soakLedgerSchema = `
		CREATE SCHEMA ledger;
		CREATE TABLE ledger.counter (id int PRIMARY KEY, n bigint NOT NULL);
		CREATE TABLE ledger.slip (id bigserial PRIMARY KEY, n bigint NOT NULL, token bigint NOT NULL);
		CREATE INDEX ON ledger.slip (token);
		INSERT INTO ledger.counter VALUES (1, 0)`

	// soakSlip draws its key while it holds the counter's row, so keys ascend with the count.
	soakSlip = `
		WITH counted AS (UPDATE ledger.counter SET n = n + 1 RETURNING n)
		INSERT INTO ledger.slip (n, token) SELECT n, $1 FROM counted`

	// soakLedgerWhole is true if the slips, in the order of their keys, count from 1 up to the counter.
	soakLedgerWhole = `
		SELECT count(*) = (SELECT n FROM ledger.counter) AND count(*) FILTER (WHERE n <> place) = 0
		FROM (SELECT n, row_number() OVER (ORDER BY id) AS place FROM ledger.slip) slips`
)

// soakLedger has one journal, whichever site took the commits.
type soakLedger struct {
	journal
	// primary is the one that the map names.
	primary *soakSite
	// random is apart from the soak's, so that a seed gives the same other faults however often the ledger moves.
	random *rand.Rand
	// endpoints are by the sites' names.
	endpoints map[string]*ledgerEndpoint
	// mayExist has as keys the tokens whose COMMIT was sent, whatever became of it.
	mayExist sync.Map
}

// ledgerEndpoint leads to the server that a site's clients run on. It is closed while they are stopped.
type ledgerEndpoint struct {
	// mu is held for reading during a write.
	mu sync.RWMutex
	// ctx ends when the clients stop.
	ctx  context.Context
	site *soakSite
}

func newSoakLedger(sites []*soakSite, seed uint64) *soakLedger {
	l := &soakLedger{primary: sites[0], random: rand.New(rand.NewPCG(seed, 1)), endpoints: map[string]*ledgerEndpoint{}}
	for _, s := range sites {
		l.endpoints[s.Name] = &ledgerEndpoint{}
	}
	l.primary.Exec(soakLedgerSchema)
	return l
}

// serveLedger opens a site to the ledger's writers. It returns when ctx has ended, and their writes there have.
func (k *soak) serveLedger(ctx context.Context, s *soakSite) {
	e := k.ledger.endpoints[s.Name]
	e.mu.Lock()
	e.ctx = ctx
	e.site = s
	e.mu.Unlock()
	<-ctx.Done()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.site = nil
}

// writeSlips starts each write at one site, so that a second primary would get some, and goes on to the next at 25006.
func (k *soak) writeSlips(ctx context.Context, home int) {
	for wake.After(ctx, 100*time.Millisecond) {
		for i := range k.sites {
			err := k.writeSlip(k.sites[(home+i)%len(k.sites)].Name)
			if testdb.SQLState(err) != pgerrcode.ReadOnlySQLTransaction {
				break
			}
		}
	}
}

// writeSlip makes one attempt, with a token of its own.
func (k *soak) writeSlip(site string) error {
	e := k.ledger.endpoints[site]
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.site == nil {
		return fmt.Errorf("the clients of %s are stopped", site)
	}
	token := k.ledger.nextToken()
	err := pgx.BeginFunc(e.ctx, e.site.Pool(), func(tx pgx.Tx) error {
		_, err := tx.Exec(e.ctx, soakSlip, token)
		if err == nil {
			k.ledger.mayExist.Store(token, true)
		}
		return err
	})
	if err == nil {
		k.ledger.committed(token, false)
	}
	if testdb.SQLState(err) == pgerrcode.UniqueViolation {
		k.t.Errorf("%s: %s has given out a key of the ledger again: %v", time.Now().Format(time.StampMilli), site, err)
	}
	return err
}

// awaitSlip requires that a site takes a write.
func (k *soak) awaitSlip(s *soakSite) {
	testbed.Eventually(k.t, func() error { return k.writeSlip(s.Name) })
}

// readLedger checks that a site shows only states that a primary has had, and none older than its staleness says.
func (k *soak) readLedger(ctx context.Context, s *soakSite) {
	for pause := time.Duration(0); wake.After(ctx, 200*time.Millisecond+pause); {
		hold := k.watchLedger(s)
		asked := time.Now()
		var seconds float64
		if s.Pool().QueryRow(ctx, `SELECT extract(epoch FROM satchel.staleness('ledger.slip'))`).Scan(&seconds) == nil {
			hold("staleness", asked.Add(-time.Duration(seconds*float64(time.Second))))
		}
		whole, err := s.TryText(soakLedgerWhole)
		if err == nil {
			k.count("whole ledgers")
		}
		if err == nil && whole != "t" {
			k.t.Errorf("%s: %s shows a ledger that no primary has had", time.Now().Format(time.StampMilli), s.Name)
			return
		}
		// The ledger grows; the readers' share of the machine must not.
		pause = min(10*time.Since(asked), 2*time.Second)
	}
}

// watchLedger comes before a claim that a site has all that was committed before some moment, and returns its check.
// The claim lapses if the site's clients stop meanwhile, or the primary is restored. A move is no excuse.
func (k *soak) watchLedger(s *soakSite) (hold func(claim string, moment time.Time)) {
	e := k.ledger.endpoints[s.Name]
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.site != s {
		return func(string, time.Time) {}
	}
	ctx := e.ctx
	disturbed := k.ledger.disturbances()
	return func(claim string, moment time.Time) {
		want := k.ledger.at(moment, false)
		var present, stale bool
		err := s.Pool().QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM ledger.slip WHERE token = $1), EXISTS (SELECT FROM ledger.slip WHERE token > $2 AND token <= $3)`,
			want.present, want.lostAfter, want.lostThrough).Scan(&present, &stale)
		if err != nil || want.present == 0 || ctx.Err() != nil || k.ledger.disturbances() != disturbed {
			return
		}
		k.count("the ledger's " + claim)
		if !present {
			k.t.Errorf("%s: by %s, the ledger at %s has token %d, and it has not", time.Now().Format(time.StampMilli), claim, s.Name, want.present)
		}
		if stale {
			k.t.Errorf("%s: by %s, the ledger at %s is newer than a restore, and it has tokens that this undid", time.Now().Format(time.StampMilli), claim, s.Name)
		}
	}
}

// judgeLedger expects that the clients have stopped and the sites are current. Each commit that returned must be
// there once, unless a restore undid it. One whose answer was lost may be there, and no other.
func (k *soak) judgeLedger() {
	l := k.ledger
	for _, s := range k.sites {
		l.primary.Equal(s.DB, soakLedgerTables)
		s.Expect(soakLedgerWhole, "t")
		if s != l.primary {
			s.Fails(pgerrcode.ReadOnlySQLTransaction, soakSlip, 0)
		}
	}
	rows, _ := l.primary.Pool().Query(testbed.Context(k.t), `SELECT token FROM ledger.slip`)
	tokens, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	testbed.Must(k.t, err)
	found := map[int64]bool{}
	for _, token := range tokens {
		if _, wasSent := l.mayExist.Load(token); !wasSent {
			k.t.Errorf("the ledger has token %d, whose write failed", token)
		}
		if found[token] {
			k.t.Errorf("the ledger has token %d twice", token)
		}
		found[token] = true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.commits {
		if !found[c.token] {
			k.t.Errorf("the ledger has lost token %d, whose commit returned at %s", c.token, c.returned.Format(time.StampMilli))
		}
	}
	k.t.Logf("the ledger has %d slips, of which %d had to be there", len(tokens), len(l.commits))
}
