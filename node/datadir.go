package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"satchel/internal/admin/config"
	"satchel/internal/model/status"
	"satchel/internal/platform/disk"
)

// Replication's folders and files in data_dir.
const (
	queueDir    = "queue"    // <origin>.db
	outgoingDir = "outgoing" // <origin>/<replica>.*, copies for replicas
	incomingDir = "incoming" // <replica>/<origin>.*, copies from origins
	verifyDir   = "verify"   // <database>/{rounds,scans}/<origin>.* and <database>/served/<replica>.*
	grantsDir   = "grants"   // <origin>.json
	serversDir  = "servers"  // <database>.json
	mapsDir     = "maps"     // <database>.json
	movesFile   = "moves.json"
	keysFile    = "keys.json"
	tablesFile  = "tables.json"
	scratchDir  = "scratch"
	savedDir    = "saved"
)

// claimDataDir keeps any other node, or `remove`, out of data_dir until release.
func claimDataDir(c *config.Config) (release func(), _ error) {
	err := os.MkdirAll(c.DataDir, 0o700)
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(filepath.Join(c.DataDir, "in-use"), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, &status.Fault{
			Cause: c.Where("data_dir") + ": cannot use data_dir", Detail: err.Error(), Err: err,
			Remedy: "make it a folder that this user owns with all that is in it, or set data_dir to another",
		}
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(&status.Fault{
			Cause: fmt.Sprintf("%s: data_dir %s is in use by a running node", c.Where("data_dir"), c.DataDir), Err: err,
			Remedy: "stop that node first, or give each node a data_dir of its own",
		}, file.Close())
	}
	if err := checkCopies(c.DataDir); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil // the lock goes either way
}

// checkCopies refuses another release's spooled copies, which would otherwise be
// taken for damaged ones and thrown away.
func checkCopies(dataDir string) error {
	for _, folder := range []string{outgoingDir, incomingDir} {
		names, _ := fs.Glob(os.DirFS(dataDir), folder+"/*/*.json") // the pattern is well formed
		for _, name := range names {
			path := filepath.Join(dataDir, name)
			if fault := status.AsFault(disk.ReadJSON(path, &struct{}{})); fault != nil {
				fault.Remedy += "; or delete " + filepath.Dir(path) + ", and its copies are made again"
				return fault
			}
		}
	}
	return nil
}

// defaultQueueLimit applies when the file sets none.
const defaultQueueLimit = 20e9

// queueLimit returns the size that one queue, which has the given size, may have.
// The limit is for all of the node's queues together; when they pass it, those
// above an even share must shrink.
func (n *node) queueLimit(own *database, size int64) int64 {
	c := n.currentConfig()
	others := int64(0)
	count := int64(1)
	for _, db := range n.databases {
		if o := db.origin.Load(); o != nil && db != own {
			used, _ := o.queue.Usage()
			others += used
			count++
		}
	}
	limit := c.QueueLimit
	if limit == 0 {
		// The disk is often PostgreSQL's too, so half of what the queues could take stays free.
		limit = defaultQueueLimit
		var space syscall.Statfs_t
		if syscall.Statfs(c.DataDir, &space) == nil {
			limit = min(limit, (int64(space.Bavail)*int64(space.Bsize)+others+size)/2) //nolint:unconvert // the types differ by system
		}
	}
	return max(limit-others, limit/count)
}
