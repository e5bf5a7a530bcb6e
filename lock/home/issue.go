package home

import (
	"context"
	"errors"
	"fmt"
	"time"

	"satchel/internal/platform/pg"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

var errNotOwner = errors.New("it has yet to take its keys up, or to recover them; see `satchel status`")

// Serve answers a request for the home's ledger.
func (k *Keeper) Serve(ctx context.Context, req quorum.HomeRequest) (quorum.Reply, error) {
	if !k.o.Site.IsServed() {
		return quorum.Reply{}, errors.New("its server is not the primary")
	}
	select {
	case <-k.started:
	case <-ctx.Done():
		return quorum.Reply{}, errors.New("its node is starting")
	}
	f, solo := k.facts()
	if req.Claim != nil && req.Assignment != f.assignment().ID {
		return quorum.Reply{Outcome: ledger.Outcome{Verdict: ledger.Elsewhere}}, nil
	}
	if !f.isOwner() {
		return quorum.Reply{}, errNotOwner
	}
	reply, err := solo.Serve(ctx, req.Request)
	if err == nil && reply.Queues != nil {
		reply.Queues, err = k.addCallers(ctx, reply.Queues)
	}
	if pg.Unreachable(err) {
		return quorum.Reply{}, fmt.Errorf("node %s cannot reach its server", f.node)
	}
	return reply, err
}

// Forget drops the claims and positions of a node that is gone for good.
func (k *Keeper) Forget(ctx context.Context, node string) error {
	solo := k.ledger.Load()
	if solo == nil {
		return nil
	}
	reply, err := solo.Serve(ctx, quorum.Request{Forget: node})
	if reply.Refusal != "" {
		return errors.New(reply.Refusal)
	}
	return err
}

// issuer implements voter.Issuer.
type issuer struct{ *Keeper }

// Reserve makes a holder at another site wait for all that the home has committed, as the ledger
// is not told what holders at the home write.
func (i issuer) Reserve(ctx context.Context, ticket ledger.Ticket, since time.Time) (command ledger.Issue, err error) {
	f, _ := i.facts()
	command.Token, err = i.db.reserve(ctx, f.stored.assignment, ticket.Key, time.Since(since))
	if err != nil || command.Token == 0 || ticket.Txn.Database == f.database {
		return command, err
	}
	command.Barriers, err = i.o.Site.Barriers(ctx)
	return command, err
}

func (i issuer) Holder(ctx context.Context, key string) (ledger.Txn, error) {
	locks, err := i.db.locks(ctx)
	for _, lock := range locks {
		if lock.IsGranted && lock.ID == lockID(key) {
			return i.txn(lock), nil
		}
	}
	return ledger.Txn{}, err
}
