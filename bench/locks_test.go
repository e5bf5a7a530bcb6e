package bench

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/faultnet"
	"satchel/internal/testbed/testdb"
)

const sites = 3

// locker runs one transaction under a key, for one client at one site.
type locker func(ctx context.Context, key string, transaction func(first string) error) error

// lockers makes a client's locker.
type lockers func(site int) locker

func satchelLocks(int) locker {
	return func(_ context.Context, key string, transaction func(string) error) error {
		return transaction(`SELECT satchel.lock('` + key + `')`)
	}
}

// noLocks is the limit for any lock that is a statement of its own.
func noLocks(int) locker {
	return func(_ context.Context, _ string, transaction func(string) error) error {
		return transaction(`SELECT 1`)
	}
}

// homeLocks takes keys whose home is the client's own site.
func homeLocks(site int) locker {
	return func(_ context.Context, key string, transaction func(string) error) error {
		return transaction(fmt.Sprintf(`SELECT satchel.lock('s%d:%s')`, site, key))
	}
}

// peers starts the peers' servers, one of each per site.
type peers struct {
	b       *testing.B
	oneWay  time.Duration
	network *faultnet.Network
}

func (p peers) address() netip.AddrPort {
	port, err := testdb.Workspace(p.b).Port()
	testbed.Must(p.b, err)
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port))
}

// fromAfar returns the address at which other sites reach a server.
func (p peers) fromAfar(address netip.AddrPort) netip.AddrPort {
	if p.oneWay == 0 {
		return address
	}
	front := p.address()
	testbed.Must(p.b, p.network.Add("peer", front, address))
	p.network.Link("peer", "peer").Delay(p.oneWay)
	return front
}

func (p peers) start(program string, args ...string) {
	process, err := localpg.StartProcess(testdb.Workspace(p.b).Command(context.Background(), program, args...), filepath.Join(p.b.TempDir(), "log"))
	testbed.Must(p.b, err)
	p.b.Cleanup(func() { _ = process.End(context.Background(), syscall.SIGKILL) })
}

func (p peers) etcd() lockers {
	var clients, listens, fronts [sites]string
	var members []string
	for i := range sites {
		listen := p.address()
		clients[i], listens[i], fronts[i] = "http://"+p.address().String(), "http://"+listen.String(), "http://"+p.fromAfar(listen).String()
		members = append(members, fmt.Sprintf("m%d=%s", i, fronts[i]))
	}
	for i := range sites {
		p.start("etcd", fmt.Sprint("--name=m", i), "--data-dir="+p.b.TempDir(), "--initial-cluster="+strings.Join(members, ","),
			"--listen-client-urls="+clients[i], "--advertise-client-urls="+clients[i], "--listen-peer-urls="+listens[i], "--initial-advertise-peer-urls="+fronts[i])
	}
	return func(site int) locker {
		client, err := etcd.New(etcd.Config{Endpoints: []string{clients[site]}, Logger: zap.NewNop(), Context: long(p.b)})
		testbed.Must(p.b, err)
		p.b.Cleanup(func() { _ = client.Close() })
		session, err := concurrency.NewSession(client)
		testbed.Must(p.b, err)
		return func(ctx context.Context, key string, transaction func(string) error) error {
			mutex := concurrency.NewMutex(session, key)
			if err := mutex.Lock(ctx); err != nil {
				return err
			} else if err := transaction(""); err != nil {
				return err
			}
			return mutex.Unlock(ctx)
		}
	}
}

func (p peers) redlock() lockers {
	var near, far [sites]netip.AddrPort
	for i := range sites {
		near[i] = p.address()
		far[i] = p.fromAfar(near[i])
		p.start("redis-server", "--bind", "127.0.0.1", "--port", fmt.Sprint(near[i].Port()), "--save", "")
	}
	return func(site int) locker {
		var pools []redsyncredis.Pool
		for i, address := range far {
			if i == site {
				address = near[i]
			}
			client := redis.NewClient(&redis.Options{Addr: address.String()})
			p.b.Cleanup(func() { _ = client.Close() })
			testbed.Eventually(p.b, func() error { return client.Ping(long(p.b)).Err() })
			pools = append(pools, goredis.NewPool(client))
		}
		locks := redsync.New(pools...)
		return func(ctx context.Context, key string, transaction func(string) error) error {
			mutex := locks.NewMutex(key, redsync.WithTries(1<<20), redsync.WithRetryDelay(2*time.Millisecond))
			if err := mutex.LockContext(ctx); err != nil {
				return err
			} else if err := transaction(""); err != nil {
				return err
			}
			_, _ = mutex.UnlockContext(ctx) // it fails if a minority server never had the key
			return nil
		}
	}
}

// load is clients that are spread over some sites.
type load struct {
	name           string
	clients, sites int
	oneKey         bool
}

var (
	ordinaryLoads = []load{{"1 client", 1, sites, false}, {"16 clients, own keys", 16, sites, false}, {"8 clients, one key", 8, sites, true}}
	// One key has one home, so there its clients are all at one site, for the peers too.
	homeLoads = []load{{"1 client", 1, sites, false}, {"16 clients, own keys", 16, sites, false}, {"8 clients, one key", 8, 1, true}}
)

// medianRates runs each rival in turn, for several rounds.
func medianRates(b *testing.B, dbs []*testbed.DB, l load, rivals ...lockers) (medians []float64) {
	rates := make([][]float64, len(rivals))
	for range *rounds {
		for i, rival := range rivals {
			rates[i] = append(rates[i], throughput(b, dbs, rival, l))
		}
	}
	for _, rate := range rates {
		medians = append(medians, median(rate))
	}
	return medians
}

// throughput runs clients for a few seconds, and returns locked transactions per
// second. Each inserts a row into its site's table, which is replicated either way.
func throughput(b *testing.B, dbs []*testbed.DB, make lockers, l load) float64 {
	// A session's first calls compile and plan, which a pooled connection has long done.
	const warmUp, period = time.Second, 3 * time.Second
	ctx := long(b)
	var done atomic.Int64
	var loops []func(until time.Time) error
	for client := range l.clients {
		site, key := client%l.sites, fmt.Sprint("key", client)
		if l.oneKey {
			key = "shared"
		}
		conn, lock := dbs[site].Connect(), make(site)
		defer conn.Close(ctx)
		transaction := func(first string) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
				if first != "" {
					_, err = tx.Exec(ctx, first)
				}
				if err == nil {
					_, err = tx.Exec(ctx, fmt.Sprintf(`INSERT INTO sale%d (client) VALUES ($1)`, site), client)
				}
				return err
			})
		}
		testbed.Must(b, lock(ctx, key, transaction)) // connects, and waits for a leader
		loops = append(loops, func(until time.Time) (err error) {
			for ; err == nil && time.Now().Before(until); done.Add(1) {
				err = lock(ctx, key, transaction)
			}
			return err
		})
	}
	run := func(length time.Duration) float64 {
		var running errgroup.Group
		done.Store(0)
		began := time.Now()
		for _, loop := range loops {
			running.Go(func() error { return loop(began.Add(length)) })
		}
		testbed.Must(b, running.Wait())
		return float64(done.Load()) / time.Since(began).Seconds()
	}
	run(warmUp)
	return run(period)
}

func BenchmarkLocks(b *testing.B) {
	for _, oneWay := range []time.Duration{0, 15 * time.Millisecond} {
		b.Run(fmt.Sprint(2*oneWay), func(b *testing.B) {
			c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: tuned, Faults: oneWay > 0})
			var dbs []*testbed.DB
			for i := range sites {
				dbs = append(dbs, c.Site(fmt.Sprint("s", i)).DB)
				dbs[i].Exec(fmt.Sprintf(`CREATE TABLE sale%d (id bigserial PRIMARY KEY, client int)`, i))
			}
			c.Map(testbed.Rule("public.sale0", "s0", "s1", "s2"), testbed.Rule("public.sale1", "s1", "s0", "s2"), testbed.Rule("public.sale2", "s2", "s0", "s1"))
			c.Voters("s0", "s1", "s2")
			c.Locks(testbed.Home("s0", "s0:*"), testbed.Home("s1", "s1:*"), testbed.Home("s2", "s2:*"))
			c.Start()
			c.Sync()
			c.AwaitHomes()
			p := peers{b, oneWay, faultnet.New()}
			if b.Cleanup(p.network.Close); oneWay > 0 {
				c.EachLink(func(link *faultnet.Link) { link.Delay(oneWay) })
			}
			etcd, redlock := p.etcd(), p.redlock()
			b.Run("ordinary", func(b *testing.B) {
				for _, l := range ordinaryLoads {
					rates := medianRates(b, dbs, l, satchelLocks, etcd, redlock)
					say(fmt.Sprintf("ordinary keys, %s, %s round trip", l.name, 2*oneWay),
						fmt.Sprintf("Satchel %.0f/s, etcd %.0f/s, Redlock %.0f/s: %.2f times etcd", rates[0], rates[1], rates[2], rates[0]/rates[1]))
				}
			})
			b.Run("home", func(b *testing.B) {
				for _, l := range homeLoads {
					rates := medianRates(b, dbs, l, homeLocks, etcd, redlock, noLocks)
					say(fmt.Sprintf("keys at home, %s, %s round trip", l.name, 2*oneWay), fmt.Sprintf(
						"Satchel %.0f/s, etcd %.0f/s, Redlock %.0f/s, SELECT 1 %.0f/s: %.2f times Redlock", rates[0], rates[1], rates[2], rates[3], rates[0]/rates[2]))
				}
			})
			c.Sync()
			for _, db := range dbs[1:] {
				requireEqual(b, dbs[0], db, "sale0", "sale1", "sale2")
			}
		})
	}
}

// BenchmarkMillionKeys locks each key once, at its home, and watches what is kept of them.
func BenchmarkMillionKeys(b *testing.B) {
	c := testbed.New(b, testbed.Options{})
	home := c.Site("hr")
	c.Voters("hr")
	c.Locks(testbed.Home("hr", "order:*"))
	c.Start()
	c.AwaitHomes()
	done := make(chan error, 1)
	conn := home.Connect()
	began := time.Now()
	go func() {
		_, err := conn.Exec(long(b), `DO $$ BEGIN FOR n IN 1..1000000 LOOP PERFORM satchel.lock('order:' || n); COMMIT; END LOOP; END $$`)
		done <- err
	}()
	var largest int64
	for {
		largest = max(largest, home.Int(`SELECT sum(pg_total_relation_size(oid)) FROM pg_class
			WHERE relnamespace = 'satchel_private'::regnamespace AND relname LIKE 'home%' AND relkind = 'r'`))
		select {
		case <-time.After(time.Second):
		case err := <-done:
			testbed.Must(b, err)
			log, err := os.Stat(filepath.Join(home.Node.Config.DataDir, "homes", "hr", "raft.db"))
			testbed.Must(b, err)
			say("a million keys at home", fmt.Sprintf("%.0f s; tables of at most %d kB, ledger of %d kB", time.Since(began).Seconds(), largest/1000, log.Size()/1000))
			return
		}
	}
}
