package publisher

import (
	"slices"

	"satchel/internal/model/change"
	"satchel/internal/model/wire"
)

// failoverOf returns the failover that ended an epoch, or nil if the present one does not continue it.
func (o *Origin) failoverOf(epoch uint64) *wire.Failover {
	switchPoint, present := o.Capture.SwitchPoint(epoch)
	head, _ := o.Queue.Head()
	if switchPoint == 0 || head.Epoch != present {
		return nil
	}
	return &wire.Failover{
		Ended: change.Position{Epoch: epoch, LSN: switchPoint},
		Head:  change.Position{Epoch: present, LSN: max(head.LSN, switchPoint)},
	}
}

// withoutLostCommits cuts chunks off at the switch point of their epoch, and then fails with change.ErrGone. A node
// whose URL has followed the failover still has in its queue what the former primary committed past there.
func (o *Origin) withoutLostCommits(chunks []change.Chunk) ([]change.Chunk, error) {
	if len(chunks) == 0 {
		return nil, nil
	}
	switchPoint, _ := o.Capture.SwitchPoint(chunks[0].After.Epoch)
	firstLost := slices.IndexFunc(chunks, func(c change.Chunk) bool { return switchPoint != 0 && c.Last.LSN > switchPoint })
	if firstLost < 0 {
		return chunks, nil
	}
	return chunks[:firstLost], change.ErrGone
}

// wasSent reports whether a replica's position in the present epoch is known to be of this history. One that it has
// brought along through a failover was sent by the former primary.
func (r *subscription) wasSent(at change.Position) bool {
	return r.Queue.WasSent(r.Replica, at) || r.Capture.IsInherited(at)
}
