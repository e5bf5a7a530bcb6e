package publisher

import (
	"context"
	"errors"

	"satchel/capture"
	"satchel/internal/model/change"
	"satchel/internal/model/status"
	"satchel/internal/model/wire"
)

// positionVerdict says how a replica's position relates to the origin's history.
type positionVerdict string

const (
	// positionValid is a position from which the queue can continue.
	positionValid positionVerdict = "valid"
	// positionGone is one from which it cannot, so the replica needs a copy.
	positionGone positionVerdict = "gone"
	// positionDiverged is a commit that this database never made. That proves that
	// the database was restored to an earlier state, together with its queue.
	positionDiverged positionVerdict = "diverged"
)

// judgePosition compares a replica's position with the queue. The head follows every commit of
// the database, or is at least as far as the replica. In the second case, found is the queue's
// last commit at or before the replica's position.
func judgePosition(at, head, found change.Position) positionVerdict {
	switch {
	case head.Before(at):
		return positionDiverged
	case found == at:
		return positionValid
	case at.Time == 0:
		// The replica is not at a commit, so there is no commit to compare.
		return positionValid
	case found.Time == 0 && found.LSN == at.LSN:
		// The queue was restarted at this LSN, and does not know the commit's time.
		return positionValid
	case at.Epoch < head.Epoch:
		// That epoch has ended already, so there is no need to start another.
		return positionGone
	default:
		return positionDiverged
	}
}

// checkPosition reports whether the queue can continue from a replica's position, and if so
// returns the queue's own record of that position. If the position shows that the database
// was restored, it has capture start a new epoch, and fails with capture.ErrRewound.
func (r *subscription) checkPosition(ctx context.Context, at change.Position) (found change.Position, inQueue bool, err error) {
	if at.IsZero() {
		return change.Position{}, false, nil
	}
	head, err := r.headFor(ctx, at)
	if err == nil && !head.Before(at) {
		found, err = r.Queue.Locate(at)
	}
	if errors.Is(err, change.ErrGone) {
		return change.Position{}, false, nil
	}
	if err != nil {
		return change.Position{}, false, err
	}
	switch judgePosition(at, head, found) {
	case positionValid:
		return found, true, nil
	case positionGone:
		return change.Position{}, false, nil
	default:
		if r.guest != nil {
			return change.Position{}, false, errGuestAhead
		}
		r.Log.Warn("a replica has commits that this database has not, so it must have been restored", "replica", r.Replica)
		r.Capture.InvalidateEpoch(at.Epoch)
		return change.Position{}, false, capture.ErrRewound
	}
}

// errGuestAhead takes the place of a new epoch, which is never started on a guest's word. The guest is offered a
// copy that is unrelated to its rows.
var errGuestAhead = &wire.Refusal{
	State: status.Offline, Cause: "this guest has commits that its origin has not, so the origin must have been restored",
	Remedy: "see `satchel status` at the guest, which names the rows that differ",
}

// checkStart is checkPosition for a stream or a copy. A guest cannot continue from before its grant.
func (r *subscription) checkStart(ctx context.Context, at change.Position) (found change.Position, inQueue bool, err error) {
	if r.guest == nil {
		return r.checkPosition(ctx, at)
	}
	given, err := r.currentGrant(ctx)
	if err != nil {
		return change.Position{}, false, err
	}
	found, inQueue, err = r.checkPosition(ctx, at)
	return found, inQueue && !at.Before(given.Since), err
}

// headFor returns the head to judge a position by. After a crash the queue may be behind
// what it had already sent, so a head that is before the position is first brought up to date.
func (r *subscription) headFor(ctx context.Context, at change.Position) (change.Position, error) {
	head, _ := r.Queue.Head()
	if !head.Before(at) {
		return head, nil
	}
	if _, fault := r.health(); fault != nil {
		return change.Position{}, fault
	}
	return r.Capture.Mark(ctx)
}
