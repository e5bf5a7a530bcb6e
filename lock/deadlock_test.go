package lock

import (
	"slices"
	"testing"

	"satchel/lock/ledger"
)

func TestOneWaiterOfACycleGivesUp(t *testing.T) {
	txn := func(xid uint64) ledger.Txn { return ledger.Txn{Database: "hr", XID: xid} }
	waits := func(holder uint64, since int64) waiting {
		return waiting{Holder: txn(holder), Since: since, MayHold: true}
	}
	for name, c := range map[string]struct {
		waits map[uint64]waiting
		want  []uint64
	}{
		"a chain":                {map[uint64]waiting{1: waits(2, 1), 2: waits(3, 2)}, nil},
		"a cycle":                {map[uint64]waiting{1: waits(2, 1), 2: waits(3, 3), 3: waits(1, 2)}, []uint64{2}},
		"a waiter behind it":     {map[uint64]waiting{1: waits(2, 1), 2: waits(1, 2), 3: waits(1, 3)}, []uint64{2}},
		"the last holds nothing": {map[uint64]waiting{1: waits(2, 1), 2: {Holder: txn(3), Since: 3}, 3: waits(1, 2)}, []uint64{3}},
	} {
		var got []uint64
		for xid, own := range c.waits {
			if own.MayHold && closesCycle(txn(xid), own, func(w waiting) waiting { return c.waits[w.Holder.XID] }) {
				got = append(got, xid)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v give up, want %v", name, got, c.want)
		}
	}
}

func TestWaitForAKeyThatWasGivenUpIsNoCycle(t *testing.T) {
	self, other := ledger.Txn{Database: "hr", XID: 1}, ledger.Txn{Database: "hr", XID: 2}
	own := waiting{Key: "b", Holder: other, Since: 2, MayHold: true}
	s := &Service{databases: map[string]*database{"hr": {byXID: map[uint32]*transaction{
		1: {waiting: own, abandoned: map[string]bool{"a": true}},
		2: {waiting: waiting{Key: "a", Holder: self, Since: 1, MayHold: true}},
	}}}}
	next := func(w waiting) waiting {
		found, _ := s.waitOfHolder(t.Context(), w)
		return found
	}
	if closesCycle(self, own, next) {
		t.Error("a waiter's outdated holder makes a deadlock")
	}
}
