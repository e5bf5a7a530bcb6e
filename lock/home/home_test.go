package home

import (
	"fmt"
	"testing"
	"time"

	"satchel/internal/model/change"
	"satchel/internal/model/homes"
	"satchel/lock/ledger"
)

func TestNextStep(t *testing.T) {
	agreed := homes.NewMap([]homes.Rule{{Match: []homes.Pattern{"k*"}, Home: "hr"}})
	own := ledger.Assignment{ID: 5, Scope: ledger.Scope{Keys: agreed.KeysOf("hr")}, Node: "north", Ledger: 9, Token: 100}
	edit := func(f *facts, apply func(*ledger.Assignment)) {
		a := own
		apply(&a)
		f.homes.Assignments["hr"] = a
	}
	for name, c := range map[string]struct {
		change func(*facts)
		want   step
	}{
		"all is well":            {func(*facts) {}, none},
		"the voters are unheard": {func(f *facts) { f.homes = ledger.Homes{} }, none},
		"the keys are free":      {func(f *facts) { f.homes.Assignments, f.stored = nil, stored{} }, assign},
		"another home has them":  {func(f *facts) { f.homes.Assignments, f.stored = map[string]ledger.Assignment{"web": own}, stored{} }, none},
		"they were taken back":   {func(f *facts) { f.homes.Assignments = nil }, discard},
		"a new offer":            {func(f *facts) { edit(f, func(a *ledger.Assignment) { a.ID, a.Ledger = 6, 0 }) }, adopt},
		"the offer is stored":    {func(f *facts) { edit(f, func(a *ledger.Assignment) { a.Ledger = 0 }) }, accept},
		"tokens have gone on":    {func(f *facts) { f.stored.token = 101 }, accept},
		"the ledger is lost":     {func(f *facts) { f.stored = stored{} }, revoke},
		"another node accepted":  {func(f *facts) { f.stored.createdAt = 8 }, revoke},
		"another node served it": {func(f *facts) { f.isSuperseded = true }, revoke},
		"the map has changed":    {func(f *facts) { f.homes.Agreed = nil }, giveBack},
		"and has changed back":   {func(f *facts) { f.stored.isClosed = true }, giveBack},
		"a key was broken":       {func(f *facts) { edit(f, func(a *ledger.Assignment) { a.Broken = []string{"k"} }) }, giveBack},
	} {
		f := facts{database: "hr", node: "north", stored: stored{assignment: 5, createdAt: 9, token: 100}}
		f.homes = ledger.Homes{Version: ledger.Version{ClusterID: 1}, Agreed: agreed, Assignments: map[string]ledger.Assignment{"hr": own}}
		c.change(&f)
		if got := f.next(); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func at(lsn uint64) change.Position { return change.Position{Epoch: 1, LSN: lsn} }

// reached is a database that has the origin web up to a position.
func reached(lsn uint64) func(ledger.Positions) bool {
	return func(needed ledger.Positions) bool { return !at(lsn).Before(needed["web"]) }
}

func TestDatabaseGrantsOnlyWhatHasArrived(t *testing.T) {
	var a arrivals
	summary := ledger.Summary{Latest: ledger.Positions{"web": at(10), "hr": at(99)}, Positions: map[uint64]ledger.Positions{}}
	if a.round("hr", nil, summary, reached(9)).isOpen || !a.round("hr", nil, summary, reached(10)).isOpen {
		t.Fatal("at the start, the database must have all that others wrote, and no more")
	}

	held := reservation{Hash: int64(ledger.Hash("held"))}
	summary.Queues = map[string][]ledger.Claim{"held": {{}}}
	summary.Latest["web"] = at(20)
	summary.Positions[1] = ledger.Positions{"web": at(20)}
	reserved := []reservation{held, {Hash: 1}, {Hash: 2}}
	if p := a.round("hr", reserved, summary, reached(10)); !p.isOpen || len(p.ended) != 1 || p.ended[0].Hash != 2 {
		t.Errorf("while one key's data is on its way, the plan is %+v", p)
	}
	if p := a.round("hr", reserved[:2], summary, reached(20)); !p.isOpen || len(p.ended) != 1 || p.ended[0].Hash != 1 {
		t.Errorf("once it has arrived, the plan is %+v", p)
	}
	if a.round("hr", nil, summary, reached(19)).isOpen {
		t.Error("the database has lost that data, and may still grant the key")
	}
	delete(summary.Latest, "web")
	if !a.round("hr", nil, summary, reached(0)).isOpen {
		t.Error("the database waits for an origin that was forgotten")
	}
}

func TestReservationsStayBoundedWhileAStreamIsDown(t *testing.T) {
	var a arrivals
	summary := ledger.Summary{Latest: ledger.Positions{}, Positions: map[uint64]ledger.Positions{}}
	a.round("hr", nil, summary, reached(0))
	var reserved []reservation
	for i := uint64(1); i <= maxIdleReservations+1; i++ {
		reserved = append(reserved, reservation{Hash: int64(i)})
		summary.Positions[i] = ledger.Positions{"web": at(i)}
		summary.Latest["web"] = at(i)
	}
	if p := a.round("hr", reserved, summary, reached(0)); p.isOpen || len(p.ended) != len(reserved) {
		t.Errorf("open: %t, with %d of %d reservations ended", p.isOpen, len(p.ended), len(reserved))
	}
}

func TestQueueDrainsOnlyWhileItsHomeAloneKeepsItBusy(t *testing.T) {
	var d drains
	now := time.Unix(1000, 0)
	claim := func(database string, since time.Duration) []ledger.Claim {
		return []ledger.Claim{{Txn: ledger.Txn{Database: database}, Since: now.Add(since)}}
	}
	for i, round := range []struct {
		after   time.Duration
		version int64
		queue   []ledger.Claim
		want    bool
	}{
		{0, 1, claim("hr", 0), false},
		{time.Second, 1, claim("hr", 0), false}, // one long holder
		{2 * time.Second, 2, claim("web", 0), false},
		{3 * time.Second, 3, claim("hr", 0), true},
		{3*time.Second + drainFor, 3, claim("hr", 0), true},
		{3*time.Second + drainFor + 1, 4, claim("hr", 0), false},
		{4 * time.Second, 5, claim("hr", 0), true},
		{4100 * time.Millisecond, 6, claim("hr", 4050*time.Millisecond), false}, // a call has joined the queue
	} {
		draining := d.round("hr", []reservation{{Hash: 7, Version: round.version}}, map[int64][]ledger.Claim{7: round.queue}, now.Add(round.after))
		if got := len(draining) > 0; got != round.want {
			t.Errorf("round %d drains: %t", i, got)
		}
	}
}

func TestListHasTheHolderAndThenWaitersAsTheyArrived(t *testing.T) {
	since := func(second int64) time.Time { return time.Unix(second, 0) }
	queues := map[string][]ledger.Claim{"k": {{Txn: ledger.Txn{XID: 3}, Token: 77, Since: since(3)}}, "between": {{Token: 78}}}
	locks := []advisoryLock{
		{ID: lockID("k"), XID: 4, PID: 4}, {ID: lockID("k"), XID: 2, PID: 2}, {ID: lockID("k"), XID: 1, PID: 1, IsGranted: true},
		{ID: 42, XID: 1, PID: 1, IsGranted: true}, // the application's own
	}
	calls := map[callID]call{}
	for _, xid := range []int64{1, 2, 4} {
		calls[callID{uint32(xid), lockID("k")}] = call{key: "k", since: since(xid), token: 10 + xid}
	}
	merged := mergeQueues(queues, locks, calls, func(lock advisoryLock) ledger.Txn { return ledger.Txn{XID: lock.XID} })
	got := fmt.Sprint(len(merged))
	for _, c := range merged["k"] {
		got += fmt.Sprintf(" %d:%d", c.Txn.XID, c.Token)
	}
	if want := "1 1:11 2:0 3:0 4:0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
