package voter

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/platform/disk"
	"satchel/internal/testbed/testdb"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

func openSolo(t *testing.T, dir string) (*Solo, error) {
	return OpenSolo(testdb.Context(t), dir, quorum.NewPeers(quorum.Config{Name: "a"}, nil), unusedIssuer{}, slog.New(slog.DiscardHandler))
}

// unusedIssuer is for a ledger that gets no claim.
type unusedIssuer struct{ Issuer }

// savedSolo returns the folder of a ledger that has a snapshot.
func savedSolo(t *testing.T) string {
	dir := t.TempDir()
	solo, err := openSolo(t, dir)
	testdb.Must(t, err)
	defer solo.Close()
	testdb.Must(t, solo.node.raft.Snapshot().Error())
	return dir
}

// A home recovers its keys from the other sites only if the error says that its state is damaged.
func TestDamageToAHomesLedgerIsCalledDamage(t *testing.T) {
	t.Parallel()
	for _, damage := range []struct {
		files   string
		content []byte
	}{
		{logFile, []byte("short")},
		{logFile, bytes.Repeat([]byte("damage"), 10_000)},
		{logFile, make([]byte, 1<<16)},
		{"snapshots/*/state.bin", []byte("damage")},
		{"snapshots/*/meta.json", []byte("damage")},
	} {
		dir := savedSolo(t)
		paths, err := filepath.Glob(filepath.Join(dir, damage.files))
		testdb.Must(t, err)
		testdb.Must(t, os.WriteFile(paths[0], damage.content, 0o600))
		if _, err := openSolo(t, dir); !errors.Is(err, disk.ErrBroken) {
			t.Errorf("with %d wrong bytes in %s: %v", len(damage.content), damage.files, err)
		}
	}
}

func TestLedgerThatTheSystemCannotReadIsNotDamaged(t *testing.T) {
	t.Parallel()
	for _, files := range []string{"snapshots", "snapshots/*/state.bin", "snapshots/*/meta.json"} {
		dir := savedSolo(t)
		paths, err := filepath.Glob(filepath.Join(dir, files))
		testdb.Must(t, err)
		// A link to itself stops root too.
		testdb.Must(t, os.RemoveAll(paths[0]))
		testdb.Must(t, os.Symlink(paths[0], paths[0]))
		if _, err := openSolo(t, dir); err == nil || errors.Is(err, disk.ErrBroken) {
			t.Errorf("without access to %s: %v", files, err)
		}
	}
}

func TestLedgerThatIsInUseOrOfALaterReleaseIsNotDamaged(t *testing.T) {
	t.Parallel()
	dir := savedSolo(t)
	s, err := openStore(dir)
	testdb.Must(t, err)
	if _, err := openSolo(t, dir); err == nil || errors.Is(err, disk.ErrBroken) {
		t.Errorf("while another process has the file: %v", err)
	}
	testdb.Must(t, s.SetUint64([]byte(versionKey), ledger.LatestFormat+1))
	s.close()
	if _, err := openSolo(t, dir); !errors.Is(err, ledger.NewerError(ledger.LatestFormat+1)) || errors.Is(err, disk.ErrBroken) {
		t.Errorf("with a later format: %v", err)
	}
}
