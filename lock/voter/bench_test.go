package voter

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"satchel/lock/ledger"
)

// BenchmarkClaimAndRelease spreads its clients over three voters.
func BenchmarkClaimAndRelease(b *testing.B) {
	for _, load := range []struct{ clients, keys int }{{1, 1}, {16, 16}, {8, 1}} {
		b.Run(fmt.Sprintf("%d clients on %d keys", load.clients, load.keys), func(b *testing.B) {
			c := newCluster(b, abc)
			c.start(abc...)
			c.awaitVoters(abc...)
			var started atomic.Int64
			var clients sync.WaitGroup
			b.ResetTimer()
			for i := range load.clients {
				n := c.nodes[abc[i%len(abc)]]
				clients.Go(func() {
					for started.Add(1) <= int64(b.N) {
						ticket := n.ticket(fmt.Sprint(i % load.keys))
						if got, err := n.claim(b.Context(), ledger.Acquire{Ticket: ticket}); got.Verdict != ledger.Granted {
							b.Error(got, err)
						}
						if err := n.q.Load().Submit(b.Context(), ledger.Command{Release: &ledger.Release{Txn: ticket.Txn}}); err != nil {
							b.Error(err)
						}
					}
				})
			}
			clients.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "locks/s")
		})
	}
}
