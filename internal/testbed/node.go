package testbed

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/sandbox/site"
	"satchel/internal/testbed/testdb"
)

// Node is a node under test. Edit Config, then Start or Reload. Its methods end
// the test when they fail; those of the embedded Node return errors instead.
type Node struct {
	*site.Node
	Name   string
	Server *testdb.Server

	t       testing.TB
	cluster *Cluster
	// started is set between Start and Stop or Kill, when the node must not end.
	started bool
}

// Database creates an empty database on the node's server and adds it to Config.
func (n *Node) Database(name string) *DB {
	n.t.Helper()
	db := n.Server.Database(name)
	n.Config.Databases[name] = db.URL
	return db
}

// Address is where peers reach the node.
func (n *Node) Address() string { return cmp.Or(n.Config.Advertise, n.Config.Listen) }

// Running reports whether the node's process exists.
func (n *Node) Running() bool { return n.Process().Running() }

// Start returns once the node answers commands.
func (n *Node) Start() {
	n.t.Helper()
	Must(n.t, n.Node.Start(Context(n.t)))
	n.started = true
}

// Stop sends SIGTERM and requires a clean exit.
func (n *Node) Stop() {
	n.t.Helper()
	n.started = false
	Must(n.t, n.Node.Stop(Context(n.t)))
}

// Kill is kill -9.
func (n *Node) Kill() {
	n.t.Helper()
	n.checkAlive()
	n.started = false
	Must(n.t, n.Node.Kill())
}

// Restart is Stop and Start.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// Freeze suspends the process, leaving its connections open.
func (n *Node) Freeze() {
	n.t.Helper()
	Must(n.t, n.Process().Signal(syscall.SIGSTOP))
}

// Thaw ends a Freeze.
func (n *Node) Thaw() {
	n.t.Helper()
	Must(n.t, n.Process().Signal(syscall.SIGCONT))
}

// Reload writes Config, sends SIGHUP, and returns once the node has accepted or
// refused the file. Only Wait tells that its databases have followed.
func (n *Node) Reload() {
	n.t.Helper()
	before := len(n.Log())
	Must(n.t, n.Node.Reload())
	Eventually(n.t, func() error { return Mentions(n.Log()[before:], "the file was re") }) // reloaded, or refused
}

// Map replaces this node's rules alone, and reloads it if it runs.
func (n *Node) Map(rules ...placement.Rule) {
	n.t.Helper()
	n.Config.Tables = slices.Clone(rules)
	if n.Running() {
		n.Reload()
	}
}

// Run runs `satchel COMMAND -c FILE ARGS...`, whatever its exit code. While the
// node is stopped it writes Config first.
func (n *Node) Run(command string, args ...string) site.Result {
	n.t.Helper()
	if !n.Running() {
		Must(n.t, n.Write())
	}
	result, err := n.Node.Run(Context(n.t), command, args...)
	if err != nil || crashed(result.Stderr) {
		n.t.Fatalf("%s: satchel %s %v: %v\n%s", n.Name, command, args, err, result.Output())
	}
	return result
}

// Exits runs a command that must end with the code, and returns its output.
func (n *Node) Exits(code int, command string, args ...string) string {
	n.t.Helper()
	result := n.Run(command, args...)
	if result.Code != code {
		n.t.Fatalf("%s: satchel %s %v: exit code %d, want %d\n%s", n.Name, command, args, result.Code, code, result.Output())
	}
	return result.Output()
}

// Wait runs `satchel wait`, which must succeed.
func (n *Node) Wait() {
	n.t.Helper()
	n.Exits(0, "wait", "--timeout", (testdb.Patience - 10*time.Second).String())
}

// Status is the parsed output of `satchel status --json`.
func (n *Node) Status() status.Report {
	n.t.Helper()
	report, err := n.Node.Status(Context(n.t))
	Must(n.t, err)
	return report
}

// AwaitStatus polls the status until check accepts it.
func (n *Node) AwaitStatus(check func(status.Report) error) {
	n.t.Helper()
	Eventually(n.t, func() error { return check(n.Status()) })
}

// Stream picks one stream out of a report. Its State is empty if there is none.
func Stream(report status.Report, origin, replica string) status.Stream {
	for _, stream := range report.Streams {
		if stream.Origin == origin && stream.Replica == replica {
			return stream
		}
	}
	return status.Stream{Origin: origin, Replica: replica}
}

// AwaitStream waits until this node reports a stream in a state, with an error
// that holds each of the words.
func (n *Node) AwaitStream(origin, replica string, state status.StreamState, words ...string) (stream status.Stream) {
	n.t.Helper()
	n.AwaitStatus(func(report status.Report) error {
		stream = Stream(report, origin, replica)
		if stream.State != state {
			return fmt.Errorf("%s: want %s, got %+v", n.Name, state, stream)
		}
		return Mentions(stream.Error, words...)
	})
	return stream
}

// AwaitMember waits until this node reports another in a state.
func (n *Node) AwaitMember(name string, state status.MemberState) {
	n.t.Helper()
	n.AwaitStatus(func(report status.Report) error {
		if slices.ContainsFunc(report.Members, func(m status.Member) bool { return m.Name == name && m.State == state }) {
			return nil
		}
		return fmt.Errorf("%s: want %s %s, got %+v", n.Name, name, state, report.Members)
	})
}

// Log returns all that the node has logged, over all its runs.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.LogFile()) // a node that never ran has none
	return string(text)
}

// AwaitLog waits until the log holds each of the words.
func (n *Node) AwaitLog(words ...string) {
	n.t.Helper()
	Eventually(n.t, func() error { return Mentions(n.Log(), words...) })
}

// Mentions returns an error unless text holds each of the words.
func Mentions(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("%q is missing from: %.2000s", word, text)
		}
	}
	return nil
}

var crashMarks = []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "panic serving"}

// crashReport returns the log from its first race report or panic on.
func crashReport(log string) string {
	log = "\n" + log
	for _, mark := range crashMarks {
		if at := strings.Index(log, mark); at >= 0 {
			return log[at:]
		}
	}
	return ""
}

func crashed(log string) bool { return crashReport(log) != "" }

func (n *Node) checkAlive() {
	if n.started && !n.Running() {
		n.t.Errorf("node %s ended by itself: %v", n.Name, n.Process().Result())
	}
}

// finish runs after the test, before the node's server is removed.
func (n *Node) finish() {
	n.cluster.inspected.Do(n.cluster.inspect)
	Must(n.t, n.Node.Kill())
	Must(n.t, os.RemoveAll(n.Dir))
}

// inspect comes before any node is taken down, which would show in the others' status.
func (c *Cluster) inspect() {
	nodes := slices.Concat(c.Nodes, c.clones)
	for _, n := range nodes {
		n.checkAlive()
		if report := crashReport(n.Log()); report != "" {
			c.t.Errorf("node %s raced or panicked:\n%.6000s", n.Name, report)
		}
	}
	if c.t.Failed() {
		for _, n := range nodes {
			n.show()
		}
	}
}

func (n *Node) show() {
	n.t.Logf("log of node %s:\n%s", n.Name, localpg.Tail(n.LogFile(), 40))
	if n.Running() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		result, _ := n.Node.Run(ctx, "status") // a frozen node does not answer
		n.t.Logf("status of node %s:\n%s", n.Name, result.Output())
	}
}
