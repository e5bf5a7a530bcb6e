package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
	"satchel/internal/testbed/testdb"
)

// These tests play a later release by giving what this one wrote the version 99.

func fileContent(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	testbed.Must(t, err)
	return content
}

func putFile(t *testing.T, path string, content []byte) {
	t.Helper()
	testbed.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testbed.Must(t, os.WriteFile(path, content, 0o600))
}

func requireContent(t *testing.T, path string, want []byte) {
	t.Helper()
	if !bytes.Equal(fileContent(t, path), want) {
		t.Fatalf("%s was changed", path)
	}
}

func laterJSON(text []byte) []byte {
	return bytes.Replace(text, []byte(`"version":1`), []byte(`"version":99`), 1)
}

// editBolt replaces one value in a bbolt file, and returns the file's new content.
func editBolt(t *testing.T, path, bucket, key string, edit func([]byte) []byte) []byte {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	testbed.Must(t, err)
	testbed.Must(t, errors.Join(db.Update(func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(bucket))
		return b.Put([]byte(key), edit(b.Get([]byte(key))))
	}), db.Close()))
	return fileContent(t, path)
}

func awaitProblem(n *testbed.Node, words ...string) {
	n.AwaitStatus(func(r status.Report) error { return testbed.Mentions(strings.Join(r.Problems, "\n"), words...) })
}

func TestReleaseRefusesALaterDataDir(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	s.library.Node.Stop()
	s.hr.Exec(editPeople)
	awaitSlot(s.hr.DB)
	n := s.hr.Node
	n.Stop()
	refused := func(path string) {
		t.Helper()
		later := fileContent(t, path)
		testbed.Must(t, testbed.Mentions(n.Exits(1, "run"), path, "version 99", "run the release that wrote it"))
		requireContent(t, path, later)
	}

	queue := filepath.Join(n.Config.DataDir, "queue", "hr.db")
	ours := fileContent(t, queue)
	editBolt(t, queue, "meta", "state", laterJSON)
	refused(queue)
	putFile(t, queue, ours)

	peers := filepath.Join(n.Config.DataDir, "peers.json")
	ours = fileContent(t, peers)
	putFile(t, peers, laterJSON(ours))
	refused(peers)
	putFile(t, peers, ours)

	for _, folder := range []string{"outgoing", "incoming"} {
		spool := filepath.Join(n.Config.DataDir, folder, "hr", "library")
		putFile(t, spool+".json", []byte(`{"version":99,"content":["another shape"]}`))
		putFile(t, spool+".rows", []byte("rows"))
		refused(spool + ".json")
		requireContent(t, spool+".rows", []byte("rows"))
		putFile(t, spool+".json", []byte(`{"vers`)) // a damaged copy stops nothing
	}

	// The backlog has come through all the refusals.
	s.Start()
	s.converge()
}

// Neither the vote nor the graphs are a reason to stop replicating.
func TestReleaseReplicatesBesideLaterLockStateAndHistory(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.Voters("hr")
	s.Start()
	s.converge()
	s.hr.Exec(`SELECT satchel.lock('payroll')`)
	n := s.hr.Node
	n.Stop()
	raft, history := filepath.Join(n.Config.DataDir, "raft", "raft.db"), filepath.Join(n.Config.DataDir, "history.db")
	laterRaft := editBolt(t, raft, "conf", "satchel version", func([]byte) []byte { return binary.BigEndian.AppendUint64(nil, 99) })
	laterHistory := editBolt(t, history, "meta", "version", func([]byte) []byte { return []byte("99") })

	n.Start()
	awaitProblem(n, "cannot vote", "format 99", "upgrade Satchel")
	n.AwaitLog("starts a new history", `version \"99\"`, history+".unreadable")
	s.flows()
	s.hr.Fails("55P03", `SELECT satchel.lock('payroll', '200ms')`)
	n.Stop()
	requireContent(t, raft, laterRaft)
	requireContent(t, history+".unreadable", laterHistory)
}

func TestReleaseRefusesALaterSchema(t *testing.T) {
	t.Parallel()
	s := startTwoSites(t, testbed.Options{})
	for _, site := range []testbed.Site{s.library, s.hr} {
		site.Node.Stop()
		site.Exec(`UPDATE satchel_private.database SET version = 99;
			CREATE OR REPLACE FUNCTION satchel_private.caller() RETURNS name LANGUAGE sql AS $$ SELECT session_user -- of 99
			$$`)
		s.hr.Exec(editPeople)
		state := func() string {
			return portableDump(site.DB) + site.Text(`SELECT count(*) FROM pg_replication_slots WHERE NOT temporary`)
		}
		before := state()
		words := []string{"version 99", "run the release that prepared it"}
		for _, command := range []string{"check", "remove"} {
			testbed.Must(t, testbed.Mentions(site.Node.Exits(1, command), words...))
		}
		site.Node.Start()
		testbed.Eventually(t, func() error { return testbed.Mentions(site.Node.Run("status").Stdout, words...) })
		site.Node.Stop()
		if state() != before {
			t.Fatalf("the database %s was changed", site.Name)
		}
		site.Exec(`UPDATE satchel_private.database SET version = 1`)
		site.Node.Start()
		s.converge()
	}
}

// laterPeer listens as a node that has the secret but no protocol in common, and returns its address.
func laterPeer(t *testing.T, secret []byte) string {
	t.Helper()
	seed, err := peer.DeriveKey(secret, "tls")
	testbed.Must(t, err)
	key, template := ed25519.NewKeyFromSeed(seed), &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
	})
	testbed.Must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				if n, _ := conn.Read(make([]byte, 1)); n > 0 {
					t.Error("the node spoke to a peer of another version")
				}
				_ = conn.Close()
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func TestReleaseRefusesALaterPeer(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	n := s.hr.Node
	secret := []byte(strings.TrimSpace(n.Secret))
	later := laterPeer(t, secret)
	n.Config.Join = append(n.Config.Join, later)
	s.Start()
	awaitProblem(n, fmt.Sprintf("cannot join %s: %v", later, peer.ErrVersion))

	caller, err := peer.Listen("127.0.0.1:0", secret, peer.Access{}, slog.New(slog.DiscardHandler))
	testbed.Must(t, err)
	defer caller.Close()
	if _, err := caller.Dial(testbed.Context(t), "satchel-h2/99", peer.At(s.library.Node.Address())); !errors.Is(err, peer.ErrVersion) {
		t.Fatalf("a caller of version 99 got %v", err)
	}
	s.library.Node.AwaitLog("wire version", "upgrade")
	s.flows()
}

func TestReleaseTellsSystemdWhenCommandsWork(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{}).Node("north")
	socket := filepath.Join(n.Dir, "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	testbed.Must(t, err)
	defer systemd.Close()
	n.Env = append(n.Env, "NOTIFY_SOCKET="+socket)
	testbed.Must(t, n.Write())
	process, err := localpg.StartProcess(n.Command(testbed.Context(t), "run"), n.LogFile())
	testbed.Must(t, err)
	defer func() { testbed.Must(t, process.End(testbed.Context(t), os.Interrupt)) }()

	testbed.Must(t, systemd.SetDeadline(time.Now().Add(testdb.Patience)))
	message := make([]byte, 64)
	size, _, err := systemd.ReadFrom(message)
	if err != nil || string(message[:size]) != "READY=1" {
		t.Fatalf("got %q, %v", message[:size], err)
	}
	n.Exits(0, "status")
}
