package gossip

import (
	"fmt"
	"os"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/testbed/testdb"
)

// copyOf returns a node, not yet started, with a copy of another's data_dir as it is now.
func copyOf(n *node, join ...*node) *node {
	clone := newNode(n.t, n.o.Info.Name, join...)
	n.saving.Lock() // a running node renames files in there
	defer n.saving.Unlock()
	must(n.t, os.CopyFS(clone.o.DataDir, os.DirFS(n.o.DataDir)))
	return clone
}

func (n *node) restart() *node {
	n.stop()
	return n.start()
}

func (n *node) requireFenced() {
	n.t.Helper()
	if err := n.AwaitAdmission(testdb.Context(n.t)); status.AsFault(err) == nil {
		n.t.Fatalf("the standing of the node at %s is %v, want a fence", n.Address(), err)
	}
}

func (n *node) awaitAdmitted() {
	n.t.Helper()
	n.await(func() error {
		if n.DataDirStale() {
			n.ClearStale()
		}
		return n.Admission()
	})
}

func (n *node) awaitAccepted() {
	n.t.Helper()
	testdb.Eventually(n.t, func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.registry.own.MemberSince.IsZero() {
			return fmt.Errorf("no peer has accepted %s", n.self)
		}
		return nil
	})
}

func (n *node) awaitTakeOver(name, want string) {
	n.t.Helper()
	testdb.Eventually(n.t, func() error {
		if got, err := n.TakeOver(testdb.Context(n.t), name); got != want {
			return fmt.Errorf("the successor is %q (%w), want %q", got, err, want)
		}
		return nil
	})
}

func startPair(t *testing.T) (a, b *node) {
	t.Parallel()
	a = newNode(t, "a").start()
	b = newNode(t, "b", a).start()
	awaitView("a b", a, b)
	a.awaitAccepted()
	b.awaitAccepted()
	return a, b
}

func TestFenceOutlastsRestarts(t *testing.T) {
	a, b := startPair(t)
	b.stop()
	clone := copyOf(b, a)
	b.start().awaitAccepted()
	clone.start().awaitProblem("is fenced")
	b.restart().awaitAdmitted()
	b.stop()
	a.restart()

	clone.o.Listen = freePort(t, "127.0.0.1").String()
	clone.restart().requireFenced()
	a.awaitProblem(clone.Address())
	if got := a.view(); got != "a -b" {
		t.Fatalf("the members are %q", got)
	}
	b.start().awaitAdmitted()
	a.awaitHost("b", b.Address())

	clone.crash()
	testdb.Eventually(t, func() error {
		if problems := append(a.problems(), b.problems()...); len(problems) > 0 {
			return fmt.Errorf("the problems are %q", problems)
		}
		return nil
	})
}

func TestCloneMadeAfreshStaysFencedWhileTheFirstIsDown(t *testing.T) {
	a, b := startPair(t)
	clone := newNode(t, "b", a).start()
	a.awaitProblem("is fenced")
	b.stop()
	clone.stop()
	clone.o.DataDir = t.TempDir()
	clone.start().awaitProblem("is fenced")

	replacement := newNode(t, "b", a).start()
	a.awaitHost("b", replacement.Address())
	clone.requireFenced()
}

func TestCloneThatAdvertisesTheOriginalsAddress(t *testing.T) {
	a, b := startPair(t)
	clone := newNode(t, "b")
	clone.o.Advertise = b.Address()
	clone.start().awaitProblem("is fenced")
	a.awaitProblem("is fenced")
	b.restart().awaitAdmitted()
}

func TestCloneThatReachedNobodyIsTheLater(t *testing.T) {
	a, b := startPair(t)
	clone := newNode(t, "b").start()
	b.restart().awaitAccepted()
	clone.SetJoin([]string{a.Address()})
	clone.awaitProblem("is fenced")
	clone.requireFenced()
	a.awaitHost("b", b.Address())
}

func TestReplacedServerThatStartsAgainIsTheLater(t *testing.T) {
	a, old := startPair(t)
	old.stop()
	replacement := newNode(t, "b", a).start()
	replacement.awaitAccepted()
	old.start().awaitProblem("is fenced")
	old.requireFenced()
	a.awaitHost("b", replacement.Address())
}

func TestCloneIsFencedOnceAnOriginalThatWasCutOffReturns(t *testing.T) {
	t.Parallel()
	network := newNetwork(t)
	a := newNode(t, "a").behind(network, "127.0.0.11").start()
	b := newNode(t, "b", a).behind(network, "127.0.0.12").start()
	b.awaitAccepted()
	awaitView("a b", a)
	network.Link("a", "b").Cut()
	network.Link("clone", "b").Cut()
	clone := newNode(t, "clone", a).behind(network, "127.0.0.13")
	clone.o.Info = b.o.Info
	a.awaitHost("b", clone.start().Address())
	network.Link("a", "b").Heal()
	clone.awaitProblem("is fenced")
	clone.requireFenced()
	a.awaitHost("b", b.Address())
}

func TestTakeOverAtTheCloneItself(t *testing.T) {
	a, b := startPair(t)
	clone := newNode(t, "b", a).start()
	a.awaitProblem("is fenced")
	b.awaitProblem("is fenced")
	clone.awaitProblem("is fenced")
	for _, n := range []*node{a, b, clone} {
		_, err := n.TakeOver(testdb.Context(t), "b")
		requireError(t, err, "is alive")
	}
	b.crash()
	clone.awaitTakeOver("b", "b")
	clone.awaitAdmitted()
	clone.awaitAccepted()
	a.awaitHost("b", clone.Address())
	b.start().awaitProblem("is fenced")
	b.requireFenced()
}

func TestFenceEndsWhenTheFirstGivesTheDatabaseUp(t *testing.T) {
	a, b := startPair(t)
	c := newNode(t, "c", a)
	c.o.Info.Databases = []string{"b"}
	c.start().awaitProblem("is fenced")
	b.awaitProblem("is fenced")
	b.o.Info.Databases = nil
	b.restart()
	c.awaitAdmitted()
	a.awaitHost("b", c.Address())
}

func TestRestoredDataDirIsStale(t *testing.T) {
	a, b := startPair(t)
	b.stop()
	restored := copyOf(b, a)
	restored.o.Listen = b.o.Listen
	b.start().awaitAccepted()
	if b.DataDirStale() {
		t.Fatal("a restart is taken for a restore")
	}
	b.stop()
	restored.start().awaitAccepted()
	if !restored.restart().DataDirStale() || restored.Admission() == nil {
		t.Fatal("the restored node takes part with its old state")
	}
	restored.awaitAdmitted()
	restored.restart().awaitAccepted()
	if restored.DataDirStale() {
		t.Fatal("the restore is found twice")
	}
}
