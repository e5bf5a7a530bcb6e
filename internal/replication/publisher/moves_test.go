package publisher

import (
	"encoding/json"
	"testing"

	"satchel/internal/model/catalog"
	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/wire"
	"satchel/internal/platform/peer"
	"satchel/internal/testbed/testdb"
)

// passes returns what a filter makes of an entry, or nil.
func passes(t *testing.T, f *filter, e catalog.Entry) (passed *catalog.Entry) {
	t.Helper()
	body, err := json.Marshal(e)
	testdb.Must(t, err)
	body, err = f.describe(body)
	testdb.Must(t, err)
	if body != nil {
		testdb.Must(t, json.Unmarshal(body, &passed))
	}
	return passed
}

func slipOfTerm(term uint64) catalog.Table {
	return catalog.Table{OID: 1, Table: placement.Named("pay.slip"), Term: term}
}

func flowsAlways(placement.Table) bool { return true }

func TestOnlyTheSuccessorIsSentTheSequences(t *testing.T) {
	word := &catalog.HandOver{To: "finance", Term: 9, Sequences: []catalog.Sequence{{LastValue: 4711}}}
	for replica, want := range map[string]int{"finance": 1, "library": 0} {
		f := &filter{flows: flowsAlways, tables: map[uint32]bool{1: true}, replica: replica}
		got := passes(t, f, catalog.Entry{Fate: catalog.Left, Table: slipOfTerm(5), HandOver: word}).HandOver
		if got.To != "finance" || got.Term != 9 || len(got.Sequences) != want || f.tables[1] {
			t.Errorf("%s gets %+v, and then the tables %v", replica, got, f.tables)
		}
	}
}

func TestTermsThatAReplicaHasBehindItAreLeftOut(t *testing.T) {
	f := &filter{flows: flowsAlways, tables: map[uint32]bool{}, outside: map[string]uint64{"pay.slip": 5}, unopened: []uint32{1}}
	for _, term := range []uint64{3, 5} {
		if got := passes(t, f, catalog.Entry{Table: slipOfTerm(term)}); got != nil || f.tables[1] || len(f.unopened) != 1 {
			t.Errorf("term %d is sent: %+v", term, got)
		}
	}
	if passes(t, f, catalog.Entry{Table: slipOfTerm(7)}) == nil || !f.tables[1] || len(f.unopened) != 0 {
		t.Error("the next term is not sent")
	}
}

func TestAGuestHearsOnlyOfItsOwnTablesMoves(t *testing.T) {
	history := move.History{}.With(
		move.Move{Table: "pay.slip", Term: 7, To: "finance", Databases: []string{"finance", "hr", "shop", "web"}},
		move.Move{Table: "pay.secret", Term: 7, To: "finance", Databases: []string{"finance", "hr"}},
	).Opening("finance", 7).Opening("library", 3)
	r := &subscription{
		Origin:      &Origin{Options: Options{Name: "finance", History: func() move.History { return history }}},
		Route:       wire.Route{Replica: "web"},
		guest:       &peer.Guest{},
		originRules: placement.Map{{Match: []string{"pay.slip"}, Primary: "finance", Replicas: []string{"web", "shop", "hr"}}},
	}
	known := &wire.Moves{}
	told := r.untoldMoves(known)
	text, err := json.Marshal(told)
	testdb.Must(t, err)
	const want = `{"moves":{"pay.slip":[{"table":"pay.slip","term":7,"to":"finance","databases":["*"]}]},"opened":{"finance":7}}`
	if string(text) != want || len(told.After("pay.slip", "hr", 0)) != 1 {
		t.Errorf("the guest is told %s", text)
	}
	if r.untoldMoves(known) != nil || r.untoldMoves(nil) != nil {
		t.Error("a replica is told that knows, or that could not understand")
	}
}
