package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/site"
	"satchel/internal/testbed"
)

// awaitNotes waits until a node's status has one note for each of some texts.
func awaitNotes(node *testbed.Node, want ...string) {
	node.AwaitStatus(func(report status.Report) error {
		if !slices.EqualFunc(report.Notes, want, strings.Contains) {
			return fmt.Errorf("%s has the notes %q, want %q", node.Name, report.Notes, want)
		}
		return nil
	})
}

func TestOneMapFileIsReloadedWithAnAnswer(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	s.hr.Exec(`CREATE TABLE room AS SELECT 1 AS id; CREATE UNLOGGED TABLE cache (id int)`)
	s.Map()
	putMap := func(node *testbed.Node, match string) {
		text := fmt.Sprintf("voters = ['hr']\n\n[[tables]]\nmatch = [%s]\nprimary = 'hr'\nreplicas = ['library']\n", match)
		testbed.Must(t, os.WriteFile(filepath.Join(node.Dir, "map.toml"), []byte(text), 0o600))
	}
	for _, node := range s.Nodes {
		node.Config.Include = []string{"map.toml"}
		putMap(node, `'public.person'`)
	}
	s.Start()
	s.Sync()
	awaitNotes(s.hr.Node)

	hr, library := s.hr.Node, s.library.Node
	for match, line := range map[string]string{`'public.person`: "map.toml:4: ", `'person'`: "map.toml:4: ", `'public.cache'`: "map.toml:3: "} {
		putMap(hr, match)
		testbed.Must(t, testbed.Mentions(hr.Exits(1, "reload"), line, "nothing was reloaded"))
		testbed.Must(t, testbed.Mentions(hr.Run("status").Stdout, "the edited file was refused", line, "streaming"))
	}
	testbed.Must(t, os.Remove(filepath.Join(hr.Dir, "map.toml")))
	testbed.Must(t, testbed.Mentions(hr.Exits(1, "reload"), "satchel.toml:", "map.toml"))
	s.hr.Exec(`UPDATE person SET name = 'still flowing'`)
	library.Wait()
	s.hr.Equal(s.library.DB, "public.person")

	putMap(hr, `'public.person', 'public.room'`)
	testbed.Must(t, testbed.Mentions(hr.Exits(0, "reload"), "Reloaded "+hr.ConfigFile()))
	awaitNotes(hr, "in force at library, with other [[tables]];")
	awaitNotes(library, "in force at hr, with other [[tables]];")
	testbed.Must(t, testbed.Mentions(hr.Run("status").Stdout, "NOTES", "  another map\n"))
	putMap(library, `'public.room', 'public.person'`)
	library.Exits(0, "reload")
	library.Wait()
	s.library.Expect(`TABLE room`, "1")
	awaitNotes(hr)

	// The command returns when the tables have their new roles, or says what they wait for.
	putMap(library, `'public.person'`)
	reader := s.library.Connect()
	_, err := reader.Exec(testbed.Context(t), `BEGIN; LOCK room IN SHARE MODE`)
	testbed.Must(t, err)
	testbed.Must(t, testbed.Mentions(library.Exits(0, "reload"), "not fully in force yet", `"library"`))
	_, err = reader.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	testbed.Eventually(t, func() error {
		if out := library.Exits(0, "reload"); strings.Contains(out, "not fully in force") {
			return fmt.Errorf("reload says: %s", out)
		}
		return nil
	})
	s.library.Exec(`DELETE FROM room`)
}

func TestSecretIsChangedUnderWritesAndLocks(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	finance := s.Site("finance")
	web := s.Guest("web", testbed.GuestDials)
	s.Map(testbed.Rule("public.person", "hr", "library", "finance", "web"))
	s.Voters("hr")
	s.Start()
	s.Sync()
	awaitEndpoint(s.library)
	hr, library := s.hr.Node, s.library.Node
	older := strings.TrimSpace(hr.Secret)
	newer, err := site.Keygen(t.Context(), testbed.Binary(t))
	testbed.Must(t, err)
	reloadWith := func(node *testbed.Node, lines ...string) string {
		node.Secret = strings.Join(lines, "\n")
		testbed.Must(t, node.Write())
		return node.Exits(0, "reload")
	}
	holder := s.library.Connect()
	_, err = holder.Exec(testbed.Context(t), `BEGIN; SELECT satchel.lock('payroll', '60s')`)
	testbed.Must(t, err)
	writes := s.hr.StartWrites(`UPDATE person SET name = clock_timestamp() WHERE id = 1`)
	locks := s.library.StartWrites(`SELECT satchel.lock('busy', '60s')`)

	reloadWith(hr, older, newer)
	awaitNotes(library, "missing at finance, library;", "guest_of at web;", "in use at finance, hr, library; leave")
	reloadWith(library, older, newer)
	reloadWith(finance.Node, older, newer)
	web.Node.Config.GuestOf = strings.Fields(hr.Exits(0, "key", "--all"))
	reloadWith(web.Node, web.Node.Secret)
	awaitNotes(hr, "in use at finance, hr, library; make")

	reloadWith(hr, newer, older)
	reloadWith(library, newer, older)
	// A node that starts in the middle of it joins, and still knows which secret is the new one.
	finance.Node.Restart()
	awaitNotes(finance.Node, "in use at finance; make")
	s.Sync()

	testbed.Must(t, testbed.Mentions(reloadWith(hr, newer), "is cut off from finance,"))
	reloadWith(library, newer)
	finance.Node.AwaitStream("hr", "finance", status.Offline, "secret")
	reloadWith(finance.Node, newer)
	awaitNotes(hr, "guest_of at web has a key that no member uses")
	web.Node.Config.GuestOf = []string{hr.Key()}
	reloadWith(web.Node, web.Node.Secret)
	awaitNotes(hr)
	writes.Stop()
	locks.Stop()
	s.Sync()
	for _, replica := range []testbed.Site{s.library, finance, web} {
		s.hr.Equal(replica.DB, "public.person")
	}
	s.hr.Expect(`SELECT satchel.try_lock('payroll')`, "f")
	_, err = holder.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.hr.Exec(`SELECT satchel.lock('payroll', '60s')`)

	// After a theft the secret is replaced at once. A guest that still trusts the stolen one must not look well.
	reloadWith(hr, older)
	hr.AwaitStream("hr", "web", status.Offline)
	web.Node.AwaitStream("hr", "web", status.Offline, "guest_of")
}
