package voter

import (
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
)

// A node clears its record that data_dir is an old copy as soon as Discard succeeds.
func TestDiscardFailsUntilTheStateCanBeOpened(t *testing.T) {
	for name, c := range map[string]struct {
		voters     []string
		keepsState bool
	}{
		"one of three": {abc, false},
		"one of two":   {[]string{"a", "b"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newCluster(t, c.voters)
			cluster.start(c.voters...)
			cluster.awaitVoters(c.voters...)
			cluster.nodes["a"].expect("k", ledger.Granted)
			b := cluster.nodes["b"]
			oldID := b.q.Load().server.Status().ID
			b.kill()

			// A folder in the file's place stops root too, which a wrong owner would not.
			file := filepath.Join(b.dir, logFile)
			testdb.Must(t, os.Rename(file, file+".aside"))
			testdb.Must(t, os.Mkdir(file, 0o700))
			cluster.start("b")
			for range 2 {
				if err := b.q.Load().server.Discard(); err == nil {
					t.Fatal("Discard succeeded, and the old state is still on disk")
				}
			}
			b.awaitProblem("old copy")
			b.awaitProblem("delete the folder raft")
			b.kill()

			testdb.Must(t, os.Remove(file))
			testdb.Must(t, os.Rename(file+".aside", file))
			cluster.start("b")
			testdb.Must(t, b.q.Load().server.Discard())
			cluster.awaitVoters(c.voters...)
			if id := b.q.Load().server.Status().ID; (id == oldID) != c.keepsState {
				t.Errorf("it voted as %s, and now votes as %s", oldID, id)
			}
			b.expect("k", ledger.Busy)
		})
	}
}
