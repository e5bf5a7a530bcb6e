package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"satchel/internal/localpg"
	"satchel/internal/testbed"
)

// BenchmarkLockedTransaction spreads its clients over three sites, with fsync on.
func BenchmarkLockedTransaction(b *testing.B) {
	c := testbed.New(b, testbed.Options{ServerPerNode: true, Server: localpg.Options{Durable: true}})
	sites := []testbed.Site{c.Site("a"), c.Site("b"), c.Site("c")}
	for _, site := range sites {
		site.Exec(createSeats)
	}
	c.Voters("a", "b", "c")
	c.Map(seatRules()...)
	c.Start()
	c.Sync()
	sites[0].Exec(`SELECT satchel.lock('ready')`)
	for _, load := range []struct{ clients, keys int }{{1, 1}, {16, 16}, {8, 1}} {
		b.Run(fmt.Sprintf("%d clients on %d keys", load.clients, load.keys), func(b *testing.B) {
			conns := make([]*pgx.Conn, load.clients)
			for i := range conns {
				conns[i] = sites[i%len(sites)].With(b).Connect()
			}
			var started atomic.Int64
			clients, ctx := errgroup.WithContext(b.Context())
			b.ResetTimer()
			for i, conn := range conns {
				sale := fmt.Sprintf(`BEGIN; SELECT satchel.lock('%d'); INSERT INTO seat (n) VALUES (1); COMMIT`, i%load.keys)
				clients.Go(func() (err error) {
					for err == nil && started.Add(1) <= int64(b.N) {
						_, err = conn.Exec(ctx, sale)
					}
					return err
				})
			}
			testbed.Must(b, clients.Wait())
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "txn/s")
		})
	}
}
