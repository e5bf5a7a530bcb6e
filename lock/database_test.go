package lock

import (
	"testing"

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
