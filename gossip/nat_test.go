package gossip

import (
	"context"
	"testing"

	"satchel/internal/platform/peer"
	"satchel/internal/testbed/testdb"
)

// behindNAT has the node advertise an address at which nobody can dial it.
func (n *node) behindNAT(address string) *node {
	n.o.Advertise = address
	return n
}

func (n *node) serveRun() *node {
	run := n.self
	peer.Serve(n.o.Port, "/barrier", func(context.Context, string) (peer.Run, error) { return run, nil })
	return n
}

// askHost asks whichever node this one takes for a database's host who it is.
func (n *node) askHost(database string) (peer.Run, error) {
	host, err := n.Host(database)
	if err != nil {
		return "", err
	}
	return peer.Call[string, peer.Run](testdb.Context(n.t), n.o.Port, host.Peer(), "/barrier", "")
}

func (n *node) awaitAnswerFrom(host *node) {
	n.t.Helper()
	testdb.Eventually(n.t, func() error {
		run, err := n.askHost(host.o.Info.Name)
		if err == nil && run != host.self {
			n.t.Fatalf("%s answered in place of %s", run, host.self)
		}
		return err
	})
}

func startCampuses(t *testing.T) (hub, north, south *node) {
	t.Parallel()
	private := freePort(t, "127.0.0.1").String()
	hub = newNode(t, "hub").start()
	north = newNode(t, "north", hub).behindNAT(private).start().serveRun()
	south = newNode(t, "south", hub).behindNAT(private).start().serveRun()
	awaitView("hub north south", hub, north, south)
	north.awaitAccepted()
	south.awaitAccepted()
	return hub, north, south
}

func TestSitesWithOnePrivateAddress(t *testing.T) {
	hub, north, south := startCampuses(t)
	north.awaitAnswerFrom(south)
	south.awaitAnswerFrom(north)
	north.stop()
	awaitView("hub -north south", hub, south)
	north.start().serveRun()
	awaitView("hub north south", hub, north, south)
	for _, n := range []*node{hub, south} {
		n.awaitAnswerFrom(north)
	}
	north.awaitAnswerFrom(south)
	for _, n := range []*node{hub, north, south} {
		if problems := n.problems(); len(problems) > 0 {
			t.Errorf("%s has problems: %q", n.self, problems)
		}
	}
}

func TestCloneBehindNATIsFenced(t *testing.T) {
	hub, north, south := startCampuses(t)
	clone := copyOf(north, hub).behindNAT(north.Address()).start().serveRun()
	clone.awaitProblem("is fenced")
	clone.requireFenced()
	north.awaitAdmitted()
	for _, n := range []*node{hub, south} {
		n.awaitProblem("is fenced")
		n.awaitAnswerFrom(north)
	}

	north.stop()
	awaitView("hub -north south", hub, south)
	for _, n := range []*node{hub, south} {
		if run, err := n.askHost("north"); err == nil {
			t.Errorf("%s answered for the original", run)
		}
	}
	north.start().serveRun().awaitAdmitted()
	awaitView("hub north south", hub, south)
	for _, n := range []*node{hub, south} {
		n.awaitAnswerFrom(north)
	}
	clone.requireFenced()
}
