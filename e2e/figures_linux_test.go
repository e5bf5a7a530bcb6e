package e2e

import (
	"testing"
	"time"

	"satchel/internal/testbed"
)

func TestStalenessWhenTheClockIsSetBackWhileTheNodeIsDown(t *testing.T) {
	t.Parallel()
	c, _, library := tickPair(t, testbed.Options{ServerPerNode: true})
	setClock := underFakeClock(t, library)
	c.Start()
	c.Sync()
	library.Node.Stop()
	stopped := time.Now()
	library.Await(`SELECT staleness BETWEEN '5 s' AND '1 hour' FROM satchel.streams`, "t")
	setClock(-4 * time.Second)
	const tick = 0.02 // of the uptime
	if down, f := time.Since(stopped).Seconds(), figuresInSQL(t, library); f.staleness < down-tick || f.staleness > 3600 {
		t.Errorf("staleness is %v, %v s after the node stopped", f.staleness, down)
	}
}
