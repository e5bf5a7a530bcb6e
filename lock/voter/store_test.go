package voter

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
)

// A store that opens after damage must hold what was written. Only damage to one of bbolt's two first pages
// may lose the last write, as it looks like a crash during that.
func TestDamageToAnyPageIsAnErrorOrHarmless(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, err := openStore(dir)
	testdb.Must(t, err)
	var entries []*raft.Log
	for i := range uint64(300) {
		entries = append(entries, &raft.Log{Index: i + 1, Term: 2, Data: fmt.Appendf([]byte{ledger.FirstFormat}, `{"forget": "node %d"}`, i)})
	}
	testdb.Must(t, s.StoreLogs(entries))
	s.close()
	whole, err := os.ReadFile(filepath.Join(dir, logFile))
	testdb.Must(t, err)

	pageSize := os.Getpagesize()
	noise := rand.NewChaCha8([32]byte{})
	for name, damage := range map[string]func(file []byte, at int) []byte{
		"zeros": func(file []byte, at int) []byte { clear(file[at : at+pageSize]); return file },
		"noise": func(file []byte, at int) []byte { _, _ = noise.Read(file[at : at+pageSize]); return file },
		"cut":   func(file []byte, at int) []byte { return file[:at] },
		"letter": func(file []byte, at int) []byte {
			copy(file[at:], bytes.Replace(file[at:at+pageSize], []byte("node"), []byte("mode"), 1))
			return file
		},
	} {
		refused := 0
		for at := 2 * pageSize; at < len(whole); at += pageSize {
			dir := t.TempDir()
			testdb.Must(t, os.WriteFile(filepath.Join(dir, logFile), damage(slices.Clone(whole), at), 0o600))
			s, err := openStore(dir)
			if err != nil {
				refused++
				continue
			}
			for _, want := range entries {
				var got raft.Log
				if err := s.GetLog(want.Index, &got); err != nil || !bytes.Equal(got.Data, want.Data) {
					t.Fatalf("%s at %d: entry %d is %q (%v)", name, at, want.Index, got.Data, err)
				}
			}
			s.close()
		}
		if refused == 0 {
			t.Errorf("%s was never noticed", name)
		}
	}
}

func TestFailedStoreSavesNoVoteAndNoEntry(t *testing.T) {
	t.Parallel()
	s, err := openStore(t.TempDir())
	testdb.Must(t, err)
	testdb.Must(t, s.file.Close())
	testdb.Must(t, s.SetUint64([]byte(currentTermKey), 2))
	<-s.failed
	if s.SetUint64([]byte("LastVoteTerm"), 2) == nil || s.StoreLog(&raft.Log{Index: 1}) == nil {
		t.Error("a write succeeded")
	}
	if last, _ := s.LastIndex(); last != 0 {
		t.Error("an entry that is not on disk can be read")
	}
}

func TestDamageUnderARunningLeaderCostsOnlyItsVote(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	n := c.leader()
	n.expect("k", ledger.Granted)
	file, err := os.OpenFile(filepath.Join(n.dir, logFile), os.O_WRONLY, 0)
	testdb.Must(t, err)
	_, err = file.WriteAt(make([]byte, 1<<20), int64(2*os.Getpagesize()))
	testdb.Must(t, err)
	testdb.Must(t, file.Close())

	n.expect("other", ledger.Granted)
	n.awaitProblem("delete the folder raft")
	n.expect("k", ledger.Busy)
	n.wipe()
	c.start(n.name)
	c.awaitVoters(abc...)
	n.expect("k", ledger.Busy)
}

func TestSnapshotFaultsCostOnlyTheVote(t *testing.T) {
	c := newCluster(t, abc)
	c.start(abc...)
	c.awaitVoters(abc...)
	b := c.nodes["b"]
	b.expect("k", ledger.Granted)
	node := b.q.Load().server.node.Load()

	// A file in the folder's place stops root too.
	folder := filepath.Join(b.dir, "snapshots")
	testdb.Must(t, os.Remove(folder))
	testdb.Must(t, os.WriteFile(folder, nil, 0o600))
	testdb.Eventually(t, func() error {
		_ = node.raft.Snapshot().Error() // the problem is what is checked
		return mentions(strings.Join(b.q.Load().server.Problems(), "\n"), "cannot save a snapshot")
	})
	testdb.Must(t, os.Remove(folder))
	testdb.Eventually(t, func() error { return node.raft.Snapshot().Error() })
	testdb.Must(t, node.snapshots.failure())

	// Without the log's beginning, the snapshot is needed.
	testdb.Must(t, node.store.DeleteRange(1, 1))
	b.kill()
	saved, err := filepath.Glob(filepath.Join(folder, "*", "*"))
	testdb.Must(t, err)
	for _, path := range saved {
		testdb.Must(t, os.WriteFile(path, []byte("damaged"), 0o600))
	}
	c.start("b")
	b.awaitProblem("delete the folder raft")
	b.expect("k", ledger.Busy)
}
