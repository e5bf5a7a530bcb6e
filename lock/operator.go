package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

const (
	checkPath = "/lock/1/check"
	// commandTimeout outlasts an election.
	commandTimeout = 10 * time.Second
	// releaseTimeout is how long a try_lock waits for the holder's site, which may have to commit a release.
	releaseTimeout = 3 * time.Second
)

// ForgetAtHomes drops a node's claims from the ledgers of the homes beside this one.
func (s *Service) ForgetAtHomes(ctx context.Context, node string) (err error) {
	for _, d := range s.databases {
		err = errors.Join(err, d.keeper.Forget(ctx, node))
	}
	return err
}

// Forget drops the vote and the locks of a node that is gone for good, and
// reports whether it had any.
func (s *Service) Forget(ctx context.Context, node string) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	known, err = s.client.Forget(ctx, node)
	if errors.Is(err, quorum.ErrNoVoters) {
		return false, nil
	}
	return known, explain(err)
}

// IsNoQuorum reports whether a command failed because the voters did not answer.
func IsNoQuorum(err error) bool {
	_, ok := errors.AsType[*quorum.UnreachableError](err)
	return ok
}

func explain(err error) error {
	if IsNoQuorum(err) {
		return fmt.Errorf("timed out waiting for %w", err)
	}
	return err
}

type checkRequest struct {
	Txn       ledger.Txn `json:"txn"`
	Terminate bool       `json:"terminate"`
	// Home is where it holds the key.
	Home string `json:"home,omitempty"`
}

// releaseIfEnded has the holder's node release its keys now if it has ended, and reports whether
// it did. A release follows its commit by a moment, in which a try_lock would otherwise fail.
func (s *Service) releaseIfEnded(ctx context.Context, holder ledger.Txn, home string) bool {
	if !s.isAlive(holder.Node) {
		return false
	}
	ended, err := s.checkAt(ctx, releaseTimeout, checkRequest{Txn: holder, Home: home})
	return err == nil && ended
}

// checkAt runs check at the transaction's node.
func (s *Service) checkAt(ctx context.Context, limit time.Duration, req checkRequest) (ended bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return quorum.Call(ctx, s.peers, req.Txn.Node, checkPath, req, s.check)
}

// check reports whether a local transaction has ended. If it has, check first waits for its release.
func (s *Service) check(ctx context.Context, req checkRequest) (ended bool, err error) {
	d := s.databases[req.Txn.Database]
	if d == nil || req.Txn.Node != s.o.Name {
		return false, fmt.Errorf("node %s does not serve %s", s.o.Name, req.Txn)
	}
	t := d.trackClaims(req.Txn, req.Home)
	if req.Terminate {
		if _, err := d.pool.Exec(ctx, `SELECT pg_terminate_backend(pid, 3000) FROM pg_stat_activity
			WHERE pid = $1 AND backend_xid = xid($2::bigint::text::xid8)`, t.id.PID, int64(t.id.XID)); err != nil {
			return false, err
		}
	}
	if err := s.poll(ctx, d, []*transaction{t}, req.Terminate); err != nil {
		return false, err
	}
	if !d.hasEnded(t) {
		return false, nil
	}
	select {
	case <-t.finished:
		return true, t.failure
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
