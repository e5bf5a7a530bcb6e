package lock

import (
	"testing"

	"satchel/internal/model/change"
	"satchel/lock/ledger"
)

func TestTransactionWhoseIDIsHandedOutAgainIsErased(t *testing.T) {
	lost := ledger.Txn{XID: 900, PID: 7, Began: 1}
	fresh := ledger.Txn{XID: 900, PID: 7, Began: 2}
	for _, order := range [][]ledger.Txn{{lost, fresh}, {fresh, lost}} {
		d := &database{txns: map[ledger.Txn]*transaction{}, byXID: map[uint32]*transaction{}}
		if first := d.track(order[0], order[0] == lost); d.isXIDReused(first) {
			t.Errorf("%v alone is taken for erased", first.id)
		}
		d.track(order[1], order[1] == lost)
		if !d.isXIDReused(d.txns[lost]) || d.isXIDReused(d.txns[fresh]) {
			t.Errorf("the wrong one of %v is taken for erased", order)
		}
	}
}

func TestOnlyAHolderThatHasProbablyEndedIsAPredecessor(t *testing.T) {
	d := &database{txns: map[ledger.Txn]*transaction{}, byXID: map[uint32]*transaction{}}
	earlier := d.track(ledger.Txn{XID: 1, PID: 7}, false)
	holder := d.track(ledger.Txn{XID: 2, PID: 8}, false)
	earlier.held["k"] = 10
	holder.held["k"] = 11
	sameSession := d.track(ledger.Txn{XID: 3, PID: 8}, false)
	otherSession := d.track(ledger.Txn{XID: 4, PID: 7}, false)
	if d.endedHolder("k", sameSession) != holder || d.endedHolder("other", sameSession) != nil {
		t.Error("a session's last holder precedes its next claim on that key, and on no other")
	}
	if found := d.endedHolder("k", otherSession); found != nil {
		t.Errorf("%v precedes a claim while the key's holder runs", found.id)
	}
	d.committed(change.LockedCommit{XID: 2, At: change.Position{Epoch: 1, LSN: 1}})
	if d.endedHolder("k", otherSession) != holder {
		t.Error("a holder whose commit is in the log precedes any session's claim")
	}
}
