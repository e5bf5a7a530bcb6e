package lock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/platform/wake"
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

// Break frees a key. If the holder's site answers, it ends the holder's session,
// and no guarantee is lost. Only from a site that is silent is the key taken, and its
// next holders no longer wait for what silent sites wrote under it.
func (s *Service) Break(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*commandTimeout)
	defer cancel()
	if r, found := s.directory.Homes().RecoveryOf(key); found {
		return s.excuse(ctx, key, r)
	}
	at := s.routeOf(key)
	queue, writers, err := s.ledgerAt(at).Inspect(ctx, key)
	if at.home != voters && IsNoQuorum(err) {
		return s.takeFromHome(ctx, key, at, err)
	}
	if err != nil {
		return explain(err)
	}
	silent := s.peers.Silent(ctx, writers)
	if len(queue) == 0 && len(silent) == 0 {
		return fmt.Errorf("no transaction holds the key %q, and it waits for no silent site; `satchel locks` lists the held keys", key)
	}
	if len(silent) > 0 {
		if err := s.force(ctx, at, &ledger.Break{Key: key, Silent: silent}); err != nil || len(queue) == 0 {
			return err
		}
	}
	holder := queue[0].Txn
	ended, err := s.checkAt(ctx, siteTimeout, checkRequest{Txn: holder, Home: at.home, Terminate: true})
	if err != nil {
		holderSilent := len(s.peers.Silent(ctx, []string{holder.Node})) > 0
		// Once ctx has ended, every node seems silent.
		if holderSilent && ctx.Err() == nil {
			return s.force(ctx, at, &ledger.Break{Key: key, Token: queue[0].Token, Silent: []string{holder.Node}})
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

func (s *Service) force(ctx context.Context, at route, b *ledger.Break) error {
	s.o.Log.Warn("breaking a lock without an answer from its site", "key", b.Key, "nodes", b.Silent)
	return explain(s.ledgerAt(at).Submit(ctx, ledger.Command{Break: b}))
}

// takeFromHome gives one key of a silent home to the voters. The sites that answer keep their holders.
func (s *Service) takeFromHome(ctx context.Context, key string, at route, failure error) error {
	var nodes, hosts []string
	for _, m := range s.o.Members() {
		nodes = append(nodes, m.Name)
		if slices.Contains(m.Databases, at.home) {
			hosts = append(hosts, m.Name)
		}
	}
	silent := s.peers.Silent(ctx, nodes)
	homeNode := s.directory.Homes().Assignments[at.home].Node
	// Once ctx has ended, every node seems silent.
	if !slices.Contains(silent, homeNode) || ctx.Err() != nil {
		return fmt.Errorf("the key %q stays with %w; try again once `satchel status` shows that home granting, "+
			"or, to take the key by force, stop its node first", key, failure)
	}
	s.o.Log.Warn("breaking a lock without an answer from its home", "key", key, "home", at.home)
	defer wake.Nudge(s.directory.Outdated)
	// A node beside one of the home's standbys could never confirm for it.
	return explain(s.client.Revoke(ctx, quorum.RevokeRequest{Assignment: at.assignment, Only: &key, Silent: append(silent, hosts...)}))
}

// excuse lets a key be granted without the word of databases whose nodes are all silent, or beside standbys.
func (s *Service) excuse(ctx context.Context, key string, r ledger.Recovery) error {
	for _, database := range slices.Sorted(maps.Keys(r.Awaited)) {
		nodes := slices.DeleteFunc(slices.Clone(r.Awaited[database]), func(node string) bool { return s.isStandby(node, database) })
		if len(s.peers.Silent(ctx, nodes)) < len(nodes) || ctx.Err() != nil {
			return fmt.Errorf("the key %q waits for %s to confirm its holders, and that node answers; "+
				"start its server, and end its prepared transactions and those from before %s lost track of the key", key, database, r.Home)
		}
	}
	s.o.Log.Warn("breaking a lock without an answer from some sites", "key", key, "databases", slices.Sorted(maps.Keys(r.Awaited)))
	defer wake.Nudge(s.directory.Outdated)
	return explain(s.client.Submit(ctx, ledger.Command{Homes: &ledger.HomeCommand{Excuse: &key}}))
}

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
	return callNode(ctx, s, req.Txn.Node, checkPath, req, s.check)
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
