package ledger

import (
	"slices"
	"testing"

	"satchel/internal/model/change"
)

func TestSuccessorKeepsItsPredecessorsPositionsThroughAForget(t *testing.T) {
	b := newBook(t)
	committed := Txn{Node: "old", Database: "hr", XID: 1}
	prepared := Txn{Node: "old", Database: "hr", XID: 2}
	elsewhere := Txn{Node: "old", Database: "finance", XID: 3}
	written := change.Position{Epoch: 1, LSN: 50}
	b.lock(committed, "written", Granted)
	b.do(Command{Release: &Release{Txn: committed, At: written}})
	b.lock(prepared, "held", Granted)
	b.lock(elsewhere, "other", Granted)

	predecessors := map[string][]string{"hr": {"old"}}
	if got := b.InheritedTxns(predecessors); !slices.Equal(got, []Txn{prepared}) {
		t.Errorf("the successor is given %v", got)
	}
	b.do(Command{ConfirmDrained: b.HandOver("new", predecessors)})
	if again := b.HandOver("new", predecessors); again != nil {
		t.Errorf("the hand-over is repeated: %+v", again)
	}
	if txn, successor := b.Survivor("old"); txn != prepared || successor != "new" {
		t.Errorf("the survivor is %v at %q", txn, successor)
	}
	b.do(Command{Forget: "old"})
	next := b.lock(Txn{Node: "library", Database: "library", XID: 4}, "written", Granted)
	if got := b.expect(next, Granted).WaitFor["hr"]; got != written {
		t.Errorf("the next holder waits for %v", got)
	}
}

func TestHandOverVouchesForNoLostLedger(t *testing.T) {
	b := &book{Ledger: New(), t: t}
	b.do(Command{BeginTerm: &BeginTerm{Awaited: []string{"new"}}})
	if command := b.HandOver("new", map[string][]string{"hr": {"old"}}); command != nil {
		t.Fatalf("got %+v", command)
	}
}
