package e2e

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/testbed"
)

func TestLocksPassACopyThatFillsTheSendLimit(t *testing.T) {
	t.Parallel()
	const limit, kilobytes = 20_000, 3000 // the copy would outlast the test's patience
	c := testbed.New(t, testbed.Options{Faults: true})
	hr, library, archive := c.Site("hr"), c.Site("library"), c.Site("archive")
	hr.Exec(`CREATE TABLE seat (id int PRIMARY KEY); CREATE TABLE noise (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, bytes bytea)`)
	addNoise(hr.DB, kilobytes)
	hr.Node.Config.SendLimit = fmt.Sprint(limit/1000, "kB/s")
	c.Voters("hr", "library", "archive")
	seats := testbed.Rule("public.seat", "hr", "library")
	c.Map(seats)
	c.Start()
	c.Sync()

	link := c.Link(hr.Node, archive.Node)
	began := time.Now()
	before := link.Bytes()
	c.Map(seats, testbed.Rule("public.noise", "hr", "archive"))
	awaitBytes := func(want int64) {
		testbed.Eventually(t, func() error {
			if sent := link.Bytes() - before; sent < want {
				return fmt.Errorf("only %d bytes have gone to the archive", sent)
			}
			return nil
		})
	}
	awaitBytes(3 * limit)
	for id := range 10 {
		hr.Exec(fmt.Sprintf(`SELECT satchel.lock('seat', '80s'); INSERT INTO seat VALUES (%d)`, id))
		library.Exec(`SELECT satchel.lock('seat', '80s')`)
		library.Expect(`SELECT max(id) FROM seat`, fmt.Sprint(id))
	}
	// The limit does not count handshakes, nor what gossip and Raft send each second.
	const handshakes, eachSecond = 200_000, 10_000
	sent := link.Bytes() - before
	if allowed := int64(time.Since(began).Seconds()*(limit+eachSecond)) + handshakes; sent > allowed || sent >= kilobytes*1000 {
		t.Errorf("%d bytes have gone to the archive, and the limit allows %d", sent, allowed)
	}

	hr.Node.Config.SendLimit = ""
	hr.Node.Reload()
	c.Sync()
	hr.Equal(archive.DB, "public.noise")
}
