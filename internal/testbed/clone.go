package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"satchel/internal/sandbox/site"
	"satchel/internal/testbed/testdb"
)

// Snapshot is a cold copy of a site's machine: its server's data and its node's data_dir.
type Snapshot struct{ server, dataDir string }

// Snapshot shuts the site down, copies it, and starts what was running again.
// Like the other methods in this file, it needs Options.ServerPerNode.
func (s Site) Snapshot() (snapshot Snapshot) {
	n := s.Node
	n.t.Helper()
	n.whileStopped(func() {
		folder, err := os.MkdirTemp(n.Dir, "snapshot")
		Must(n.t, err)
		snapshot = Snapshot{server: n.Server.Backup(), dataDir: filepath.Join(folder, "data")}
		Must(n.t, os.CopyFS(snapshot.dataDir, os.DirFS(n.Config.DataDir)))
	})
	return snapshot
}

// Restore puts the site back to one of its snapshots. Its node runs afterwards if it ran before.
func (s Site) Restore(snapshot Snapshot) {
	n := s.Node
	n.t.Helper()
	n.whileStopped(func() {
		n.Server.Restore(snapshot.server)
		n.loadDataDir(snapshot)
	})
}

// Clone returns a second machine made from one of the site's snapshots. Its server
// runs and its node does not. The node has the same file but for its own addresses,
// and is not among the cluster's Nodes, so Start, Sync, Map and Heal leave it alone.
func (s Site) Clone(snapshot Snapshot) Site {
	s.Node.t.Helper()
	clone := s.twin(s.Node.Server.Clone(snapshot.server))
	clone.Node.loadDataDir(snapshot)
	return clone
}

// BaseBackup is like Clone, with pg_basebackup of the running server and an empty data_dir.
func (s Site) BaseBackup() Site {
	s.Node.t.Helper()
	return s.twin(s.Node.Server.BaseBackup())
}

func (s Site) twin(server *testdb.Server) Site {
	original := s.Node
	c := s.Node.cluster
	c.t.Helper()
	process, err := site.New(testdb.Workspace(c.t), original.Binary, original.Config.Name, "127.0.0.1", original.Secret)
	Must(c.t, err)
	name := fmt.Sprintf("%s-clone%d", original.Name, len(c.clones)+1)
	n := &Node{Node: process, Name: name, Server: server, t: c.t, cluster: c}
	n.Env = slices.Clone(original.Env)
	n.Config.Join = slices.Clone(original.Config.Join)
	n.Config.Voters = original.Config.Voters
	n.Config.Locks = original.Config.Locks
	n.Config.Tables = slices.Clone(original.Config.Tables)
	n.Config.QueueLimit = original.Config.QueueLimit
	n.Config.SendLimit = original.Config.SendLimit
	n.Config.GuestOf = original.Config.GuestOf
	n.Config.Guests = slices.Clone(original.Config.Guests)
	for database := range original.Config.Databases {
		n.Config.Databases[database] = server.URL(database)
	}
	if c.options.Faults {
		n.Move()
	}
	c.clones = append(c.clones, n)
	c.t.Cleanup(n.finish)
	return Site{DB: server.Open(s.Name), Node: n}
}

func (n *Node) whileStopped(f func()) {
	n.t.Helper()
	if !n.cluster.options.ServerPerNode {
		n.t.Fatal("snapshots need Options.ServerPerNode")
	}
	wasRunning := n.Running()
	if wasRunning {
		n.Stop()
	}
	// A node that was killed leaves its socket, which cannot be copied.
	sockets, err := filepath.Glob(filepath.Join(n.Config.DataDir, "*.sock"))
	Must(n.t, err)
	for _, socket := range sockets {
		Must(n.t, os.Remove(socket))
	}
	f()
	if wasRunning {
		n.Start()
	}
}

func (n *Node) loadDataDir(snapshot Snapshot) {
	n.t.Helper()
	Must(n.t, os.RemoveAll(n.Config.DataDir))
	Must(n.t, os.Mkdir(n.Config.DataDir, 0o700))
	Must(n.t, os.CopyFS(n.Config.DataDir, os.DirFS(snapshot.dataDir)))
}
