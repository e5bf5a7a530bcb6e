package applier

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"satchel/internal/model/catalog"
	"satchel/internal/model/change"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

func TestFindUnfed(t *testing.T) {
	table := func(name string, local uint32, live bool, unlogged ...placement.Table) *catalog.ReplicaTable {
		return &catalog.ReplicaTable{Local: local, Live: live, Table: catalog.Table{Schema: "s", Name: name, UnloggedPartitions: unlogged}}
	}
	accepts := func(t placement.Table) bool { return t.Path[0] != "s.excluded" }
	for name, test := range map[string]struct {
		halted            []guardedTable
		held              catalog.ReplicaTables
		guarded, unlogged string
	}{
		"all fed":             {held: catalog.ReplicaTables{1: table("a", 11, true)}},
		"never copied":        {halted: []guardedTable{{12, "s.b"}}, guarded: "feeds s.b,"},
		"copied since":        {halted: []guardedTable{{11, "s.a"}}, held: catalog.ReplicaTables{1: table("a", 11, true)}},
		"halted since":        {held: catalog.ReplicaTables{1: table("a", 11, false)}, guarded: "feeds s.a,"},
		"named once":          {halted: []guardedTable{{11, "s.here"}}, held: catalog.ReplicaTables{1: table("a", 11, false)}, guarded: "feeds s.here,"},
		"unlogged partition":  {held: catalog.ReplicaTables{1: table("p", 11, true, placement.Named("s.p1"))}, unlogged: "of s.p1 are"},
		"excluded by the map": {held: catalog.ReplicaTables{1: table("p", 11, true, placement.Named("s.excluded"))}},
	} {
		found := findUnfed("hr", test.halted, test.held, accepts)
		for i, fault := range []*status.Fault{found.guarded, found.unlogged} {
			want := []string{test.guarded, test.unlogged}[i]
			if (fault == nil) != (want == "") || fault != nil && !strings.Contains(fault.Cause, want) {
				t.Errorf("%s: got %v, want %q", name, fault, want)
			}
		}
	}
}

func TestOnlyALaterHeartbeatEndsTheOriginsWordOfAnUncapturedTable(t *testing.T) {
	at := func(lsn uint64) change.Position { return change.Position{Epoch: 1, LSN: lsn} }
	g := newGauge(slog.New(slog.DiscardHandler))
	g.load(storedState{at: at(10), staleness: new(status.NeverCurrent.Seconds())}, nil)
	g.report(nil)
	expect := func(when string, state status.StreamState) {
		t.Helper()
		r, _ := g.read()
		current := state == status.Streaming
		if r.state() != state || r.reached(at(10)) != current || g.status().WasCurrent() != current {
			t.Errorf("%s: got %+v, want %s", when, g.status(), state)
		}
	}
	before := time.Now().Add(-time.Second)
	g.setUncaptured(&wire.Refusal{State: status.Blocked, Cause: "s.t is locked"})
	g.beat(at(10), before, 0)
	expect("after an earlier heartbeat", status.Blocked)
	g.beat(at(20), time.Now().Add(time.Millisecond), 0)
	expect("before a later one is reached", status.Blocked)
	g.advance(at(20), 1, change.Transaction{}, nil)
	expect("once it is", status.Streaming)
}
