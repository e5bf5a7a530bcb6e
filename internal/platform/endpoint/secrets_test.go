package endpoint

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"satchel/internal/testbed/testdb"
)

func (f *fixture) secretsPath() string {
	return filepath.Join(f.Server.DataDir(), f.Text(`SELECT satchel_private.secrets_file()`))
}

func (f *fixture) requireNoSecretIn(place, text string) {
	f.t.Helper()
	s := f.server.clients["hr"].secrets.Load()
	for _, secret := range []string{s.innerKey, s.outerKey, s.password} {
		start := secret[:16] // a log may shorten a value
		if strings.Contains(text, start) || strings.Contains(text, hex.EncodeToString([]byte(start))) {
			f.t.Errorf("%s holds a secret", place)
		}
	}
}

func TestReaderOfAllDataCanDumpButLearnsNoSecret(t *testing.T) {
	f := newFixture(t, "")
	f.Exec(`CREATE ROLE backup LOGIN IN ROLE pg_read_all_data, pg_monitor`)
	backup := f.As("backup")
	f.requireNoSecretIn("the reader's dump", backup.Tool("pg_dump"))
	f.requireNoSecretIn("a superuser's dump", f.Tool("pg_dump"))
	for _, call := range []string{`secrets()`, `sign('')`, `renew_secrets()`, `ask('echo', '{}', '1s')`} {
		backup.Fails("42501", `SELECT satchel_private.`+call)
	}
}

func TestSecretsStayOutOfTheServersLog(t *testing.T) {
	f := newFixture(t, "")
	f.Exec(`ALTER DATABASE hr SET log_statement = 'all'; ALTER DATABASE hr SET log_parameter_max_length_on_error = -1;
		ALTER DATABASE hr SET session_preload_libraries = auto_explain; ALTER DATABASE hr SET auto_explain.log_min_duration = 0;
		ALTER DATABASE hr SET auto_explain.log_nested_statements = on; ALTER DATABASE hr SET auto_explain.log_verbose = on`)
	f.server.Close()
	f.listen()
	conn := f.Connect()
	echoes(t, conn, "logged")
	f.server.Close()
	_, err := conn.Exec(t.Context(), `SELECT ask('echo', '', '100ms')`)
	failsWith(t, err, CodeTimeout, "does not answer")
	log, err := os.ReadFile(f.Server.LogFile())
	testdb.Must(t, err)
	if !strings.Contains(string(log), "renew_secrets") || !strings.Contains(string(log), "Function Scan") {
		t.Fatal("the server logged no statements or no plans")
	}
	f.requireNoSecretIn("the log", string(log))
}

func TestSecretsLastForOneRunAndAreNeverReadInPart(t *testing.T) {
	f := newFixture(t, "")
	const password = `SELECT password FROM satchel_private.secrets()`
	first := f.Text(password)
	testdb.Must(t, f.server.Publish(t.Context(), "hr"))
	f.Expect(password, first)
	f.server.Close()
	f.listen()
	if f.Text(password) == first {
		t.Error("two runs have the same password")
	}
	for _, size := range []int64{192, 64, 0} {
		testdb.Must(t, os.Truncate(f.secretsPath(), size))
		f.Expect(`SELECT count(*) FROM satchel_private.secrets()`, "0")
	}
	testdb.Must(t, f.server.Publish(t.Context(), "hr"))
	f.Expect(`SELECT ask('echo', 'mended')`, "hr mended")
}

func TestCopyOfTheServersFilesIsTurnedAway(t *testing.T) {
	f := newFixture(t, "")
	clone := f.Server.BaseBackup().Open("hr")
	failsWith(t, clone.Try(`SELECT ask('echo', '')`), CodeUnavailable, "is a copy of hr")
}

func TestRemoveSecretsDeletesTheFile(t *testing.T) {
	f := newFixture(t, "")
	path := f.secretsPath()
	f.Exec(`SET client_min_messages = error; DROP SCHEMA satchel, satchel_private CASCADE`)
	for range 2 {
		testdb.Must(t, RemoveSecrets(t.Context(), f.Pool()))
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s is still there (%v)", path, err)
		}
	}
}
