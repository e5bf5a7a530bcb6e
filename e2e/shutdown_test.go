package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/sandbox/localpg"
	"satchel/internal/testbed"
)

func countCopies(node *testbed.Node) int { return strings.Count(node.Log(), "the copy is in place") }

func TestSlotNamesTheTransactionsThatItWaitsFor(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{Server: localpg.Options{Settings: localpg.Settings{"max_prepared_transactions": "1"}}})
	other := s.hr.Node.Server.Database("shop")
	other.Script(`BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'order-17'`)
	session := other.Connect()
	_, err := session.Exec(testbed.Context(t), `SET application_name = 'till'; BEGIN; SELECT pg_current_xact_id(), 'card number'`)
	testbed.Must(t, err)
	s.Start()

	// The server decides which of the two is waited for first.
	terminate := fmt.Sprintf("SELECT pg_terminate_backend(%d)", session.PgConn().PID())
	remedies := map[string][]string{
		`ROLLBACK PREPARED 'order-17'`: {"order-17", "shop", "since", "ROLLBACK PREPARED"},
		terminate:                      {"till", "shop", "since", terminate},
	}
	for len(remedies) > 0 {
		s.hr.Node.AwaitStatus(func(report status.Report) error {
			for remedy, words := range remedies {
				if testbed.Mentions(fmt.Sprint(report.Databases), words...) == nil {
					s.hr.Node.AwaitLog(words...)
					other.Exec(remedy)
					delete(remedies, remedy)
					return nil
				}
			}
			return fmt.Errorf("no transaction is named in %v", report.Databases)
		})
	}
	if strings.Contains(s.hr.Node.Log(), "card number") {
		t.Error("the log has the transaction's query")
	}
	s.converge()
	s.hr.Node.Exits(0, "status")
}

func TestNodesStopBesideAFrozenServer(t *testing.T) {
	t.Parallel()
	s := newTwoSites(t, testbed.Options{})
	late := s.Site("late")
	s.Voters("hr")
	s.Start()
	s.converge()

	// One node holds a lock, one is in the middle of applying, and one starts once the server is frozen.
	holder := s.hr.Connect()
	_, err := holder.Exec(testbed.Context(t), `BEGIN; SELECT satchel.lock('k'); INSERT INTO person VALUES (1000, 'holder')`)
	testbed.Must(t, err)
	late.Node.Stop()
	reader := s.library.Connect()
	_, err = reader.Exec(testbed.Context(t), `BEGIN; LOCK person`)
	testbed.Must(t, err)
	s.hr.Exec(editPeople)
	s.library.Await(`SELECT count(*) > 0 FROM pg_locks WHERE NOT granted`, "t")
	thaw := s.hr.Node.Server.Freeze()
	defer thaw()
	late.Node.Start()

	for _, node := range s.Nodes {
		testbed.Must(t, node.Process().Signal(syscall.SIGTERM))
	}
	testbed.Within(t, 10*time.Second, func() error {
		for _, node := range s.Nodes {
			if node.Running() {
				return fmt.Errorf("%s is still running", node.Name)
			}
		}
		return nil
	})
	for _, node := range s.Nodes {
		testbed.Must(t, node.Process().Result())
	}

	thaw()
	_, err = reader.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.Start()
	awaitEndpoint(s.library)
	s.library.Expect(`SELECT satchel.try_lock('k')`, "f")
	_, err = holder.Exec(testbed.Context(t), `COMMIT`)
	testbed.Must(t, err)
	s.library.Exec(`SELECT satchel.lock('k')`)
	s.hr.Equal(s.library.DB, everyTable)
}
