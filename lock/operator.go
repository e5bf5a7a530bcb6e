package lock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/peer"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

const (
	checkPath = "/lock/1/check"
	// commandTimeout outlasts an election.
	commandTimeout = 10 * time.Second
	// siteTimeout is how long a site has to answer before its key may be broken.
	siteTimeout = 5 * time.Second
	// releaseTimeout is how long a try_lock waits for the holder's site, which may have to commit a release.
	releaseTimeout = 3 * time.Second
)

// Locks lists the held keys in order.
func (s *Service) Locks(ctx context.Context) ([]status.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	queues, err := s.client.Queues(ctx)
	if err != nil {
		return nil, explain(err)
	}
	locks := make([]status.Lock, 0, len(queues))
	for _, key := range slices.Sorted(maps.Keys(queues)) {
		claimers := make([]status.Claimer, len(queues[key]))
		for i, c := range queues[key] {
			claimers[i] = status.Claimer{Node: c.Txn.Node, Database: c.Txn.Database, XID: c.Txn.XID, PID: c.Txn.PID, Since: c.Since}
		}
		locks = append(locks, status.Lock{Key: key, Token: queues[key][0].Token, Holder: claimers[0], Waiters: claimers[1:]})
	}
	return locks, nil
}

// Break frees a key. If the holder's site answers, it ends the holder's session,
// and no guarantee is lost. Only from a site that is silent is the key taken, and its
// next holders no longer wait for what silent sites wrote under it.
func (s *Service) Break(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*commandTimeout)
	defer cancel()
	queue, writers, err := s.client.Inspect(ctx, key)
	if err != nil {
		return explain(err)
	}
	silent := s.peers.Silent(ctx, writers)
	if len(queue) == 0 && len(silent) == 0 {
		return fmt.Errorf("no transaction holds the key %q, and it waits for no silent site; `satchel locks` lists the held keys", key)
	}
	if len(silent) > 0 {
		if err := s.force(ctx, &ledger.Break{Key: key, Silent: silent}); err != nil || len(queue) == 0 {
			return err
		}
	}
	holder := queue[0].Txn
	ended, err := s.checkAt(ctx, siteTimeout, checkRequest{Txn: holder, Terminate: true})
	if err != nil {
		holderSilent := len(s.peers.Silent(ctx, []string{holder.Node})) > 0
		// Once ctx has ended, every node seems silent.
		if holderSilent && ctx.Err() == nil {
			return s.force(ctx, &ledger.Break{Key: key, Token: queue[0].Token, Silent: []string{holder.Node}})
		}
		return fmt.Errorf("the key %q stays with %s: that node answers, but has not released it: %w; "+
			"try again once `satchel status` shows its database served, or, to take the key by force, stop that node first", key, holder, err)
	}
	if !ended {
		return fmt.Errorf("the key %q is held by %s, which has no session to end; "+
			"find it in pg_prepared_xacts there, and run COMMIT PREPARED or ROLLBACK PREPARED", key, holder)
	}
	return nil
}

func (s *Service) force(ctx context.Context, b *ledger.Break) error {
	s.o.Log.Warn("breaking a lock without an answer from its site", "key", b.Key, "nodes", b.Silent)
	return explain(s.client.Submit(ctx, ledger.Command{Break: b}))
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
}

// releaseIfEnded has the holder's node release its keys now if it has ended, and reports whether
// it did. A release follows its commit by a moment, in which a try_lock would otherwise fail.
func (s *Service) releaseIfEnded(ctx context.Context, holder ledger.Txn) bool {
	if !slices.ContainsFunc(s.o.Members(), func(m Member) bool { return m.Name == holder.Node && m.Alive }) {
		return false
	}
	ended, err := s.checkAt(ctx, releaseTimeout, checkRequest{Txn: holder})
	return err == nil && ended
}

// checkAt runs check at the transaction's node.
func (s *Service) checkAt(ctx context.Context, limit time.Duration, req checkRequest) (ended bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if req.Txn.Node == s.o.Name {
		return s.check(ctx, req)
	}
	for _, m := range s.o.Members() {
		if m.Name == req.Txn.Node {
			return peer.Call[checkRequest, bool](ctx, s.o.Port, m.Peer, checkPath, req)
		}
	}
	return false, fmt.Errorf("gossip has not met node %s", req.Txn.Node)
}

// check reports whether a local transaction has ended. If it has, check first waits for its release.
func (s *Service) check(ctx context.Context, req checkRequest) (ended bool, err error) {
	d := s.databases[req.Txn.Database]
	if d == nil || req.Txn.Node != s.o.Name {
		return false, fmt.Errorf("node %s does not serve %s", s.o.Name, req.Txn)
	}
	t := d.track(req.Txn, true)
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
