package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"satchel/internal/testbed"
)

// underFakeClock restarts a site's server under libfaketime, and returns a function
// that sets its clock off the true time, at once and while it runs.
func underFakeClock(t *testing.T, site testbed.Site) (set func(time.Duration)) {
	t.Helper()
	library, err := exec.CommandContext(t.Context(), "faketime", "-f", "+0", "printenv", "LD_PRELOAD").Output()
	if err != nil {
		t.Fatalf("this test needs the package faketime: %v", err)
	}
	server := site.Node.Server
	offsetFile := filepath.Join(server.Dir, "offset")
	write := func(path, text string) {
		testbed.Must(t, os.WriteFile(path+".new", []byte(text), 0o755)) //nolint:gosec // The server may run as another user.
		testbed.Must(t, os.Rename(path+".new", path))
	}
	write(offsetFile, "+0")
	write(filepath.Join(server.Dir, "postgres"), fmt.Sprintf(
		"#!/bin/sh\nLD_PRELOAD='%s' FAKETIME_TIMESTAMP_FILE='%s' FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1 exec '%s' \"$@\"\n",
		strings.TrimSpace(string(library)), offsetFile, server.Binaries.Path("postgres")))
	installed := server.Binaries.Dir
	server.Binaries.Dir = server.Dir
	server.Restart()
	server.Binaries.Dir = installed

	return func(offset time.Duration) {
		t.Helper()
		write(offsetFile, fmt.Sprintf("%+.0f", offset.Seconds()))
		earliest := time.Now().Add(offset).Unix()
		if now := site.Int(`SELECT floor(extract(epoch FROM clock_timestamp()))::bigint`); now < earliest || now > time.Now().Add(offset).Unix() {
			t.Fatalf("the server's clock is %d, want %d", now, earliest)
		}
	}
}

// withEachWrongClock runs a test for each end of a stream, ahead and behind.
func withEachWrongClock(t *testing.T, test func(t *testing.T, c *testbed.Cluster, hr, library testbed.Site, skew func())) {
	t.Helper()
	for _, end := range []string{"origin", "replica"} {
		for direction, offset := range map[string]time.Duration{"ahead": time.Hour, "behind": -time.Hour} {
			t.Run(end+" "+direction, func(t *testing.T) {
				t.Parallel()
				c, hr, library := tickPair(t, testbed.Options{Faults: true, ServerPerNode: true})
				set := underFakeClock(t, map[string]testbed.Site{"origin": hr, "replica": library}[end])
				test(t, c, hr, library, func() { set(offset) })
			})
		}
	}
}

func TestFiguresWithSkewedClocks(t *testing.T) {
	t.Parallel()
	withEachWrongClock(t, func(t *testing.T, c *testbed.Cluster, hr, library testbed.Site, skew func()) {
		skew()
		c.Start()
		c.Sync()
		commit := commitTimed(hr, library, "", func() {})
		awaitFresh(t, library)
		expectFigures(t, hr, library, commit, 0)

		witness := startWitness(t, hr, library)
		c.Isolate(hr.Node)
		witness.awaitLag(3 * time.Second)
		c.Heal()
		awaitFresh(t, library)
	})
}

func TestFiguresWhenAClockJumps(t *testing.T) {
	t.Parallel()
	withEachWrongClock(t, func(t *testing.T, c *testbed.Cluster, hr, library testbed.Site, skew func()) {
		c.Start()
		c.Sync()
		skew()
		awaitFresh(t, library)
		expectFigures(t, hr, library, commitTimed(hr, library, "", func() {}), 0)
	})
}

func TestStalenessWhenAClockJumpsDuringAnOutage(t *testing.T) {
	t.Parallel()
	withEachWrongClock(t, func(t *testing.T, c *testbed.Cluster, hr, library testbed.Site, skew func()) {
		c.Start()
		c.Sync()
		witness := startWitness(t, hr, library)
		c.Isolate(hr.Node)
		witness.awaitLag(time.Second)
		skew()
		witness.awaitLag(3 * time.Second)
		if f := figuresInStatus(library.Node); f.staleness < 3 {
			t.Errorf("status reports %+v", f)
		}
		c.Heal()
		awaitFresh(t, library)
	})
}
