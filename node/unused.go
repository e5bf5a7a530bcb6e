package node

import (
	"context"
	"sync"
	"time"

	"satchel/internal/admin/preflight"
)

// unusedEvery is how old a list of unused names and slots may be for the dashboard and the metrics.
const unusedEvery = 30 * time.Second

// unusedCache keeps the polls of the dashboard and of other nodes from querying the databases each time.
type unusedCache struct {
	mu       sync.Mutex
	problems []string
	at       time.Time
}

// unused has a sentence for each name in the map and each slot that does nothing.
// With fresh, it asks the databases even if it did so a moment ago.
func (n *node) unused(ctx context.Context, fresh bool) []string {
	n.unusedCache.mu.Lock()
	problems := n.unusedCache.problems
	at := n.unusedCache.at
	n.unusedCache.mu.Unlock()
	if !fresh && time.Since(at) < unusedEvery {
		return problems
	}
	problems = nil
	for _, finding := range preflight.Unused(ctx, n.currentConfig().Tables, n.pools()) {
		problems = append(problems, finding.String())
	}
	n.unusedCache.mu.Lock()
	defer n.unusedCache.mu.Unlock()
	n.unusedCache.problems = problems
	n.unusedCache.at = time.Now()
	return problems
}
