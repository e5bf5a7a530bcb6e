package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"satchel/internal/testbed"
)

// Commits that wait for the disk are overtaken by those that do not, so snapshots
// often see something other than a prefix of the log. The table has no key, so a
// row that is both copied and streamed shows, as does one that is neither.
func TestCopiesMeetTheStreamExactly(t *testing.T) {
	t.Parallel()
	options := testbed.Options{}
	options.Server.Durable = true
	s := newTwoSites(t, options)
	s.hr.Exec(`CREATE TABLE visit (n float8)`)
	s.Start()
	s.converge()
	open := s.hr.Connect()
	_, err := open.Exec(testbed.Context(t), `BEGIN; INSERT INTO visit VALUES (-1)`)
	testbed.Must(t, err)
	script := filepath.Join(t.TempDir(), "script.sql")
	testbed.Must(t, os.WriteFile(script, []byte(`INSERT INTO visit SELECT random() FROM set_config('synchronous_commit', (:client_id % 2)::text, true)`), 0o600))
	load := s.hr.StartPgbench("--client=6", "--rate=500", "--file="+script)
	for range 6 {
		s.library.Node.Exits(0, "resync", "public.visit")
		s.library.Node.Exits(0, "verify")
	}
	load.Stop()
	_, err = open.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.converge()
}
