package lock

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
	"satchel/lock/home"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// siteTimeout is how long a site has to answer before its key may be broken.
const siteTimeout = 5 * time.Second

// Break frees a key. If the holder's site answers, it ends the holder's session,
// and no guarantee is lost. Only from a site that is silent is the key taken, and its
// next holders no longer wait for what silent sites wrote under it.
func (s *Service) Break(ctx context.Context, key string) (status.Break, error) {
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
		return status.Break{}, explain(err)
	}
	result := status.Break{Silent: s.peers.Silent(ctx, writers)}
	if len(queue) == 0 && len(result.Silent) == 0 {
		return result, fmt.Errorf("no transaction holds the key %q, and it waits for no silent site; `satchel locks` lists the held keys", key)
	}
	if len(result.Silent) > 0 {
		if err := s.force(ctx, at, &ledger.Break{Key: key, Silent: result.Silent}); err != nil || len(queue) == 0 {
			return result, err
		}
	}
	isForced, err := s.endHolder(ctx, key, at, queue[0])
	if node := queue[0].Txn.Node; isForced && !slices.Contains(result.Silent, node) {
		result.Silent = append(result.Silent, node)
	}
	return result, err
}

// endHolder has the holder's node end its session, or takes the key if that node is silent.
func (s *Service) endHolder(ctx context.Context, key string, at route, claim ledger.Claim) (isForced bool, _ error) {
	holder := claim.Txn
	ended, err := s.checkAt(ctx, siteTimeout, checkRequest{Txn: holder, Home: at.home, Terminate: true})
	if err != nil {
		holderSilent := len(s.peers.Silent(ctx, []string{holder.Node})) > 0
		// Once ctx has ended, every node seems silent.
		if holderSilent && ctx.Err() == nil {
			return true, s.force(ctx, at, &ledger.Break{Key: key, Token: claim.Token, Silent: []string{holder.Node}})
		}
		return false, fmt.Errorf("the key %q stays with %s: that node answers, but has not released it: %w; "+
			"try again once `satchel status` shows its database served, or, to take the key by force, stop that node first", key, holder, err)
	}
	if !ended {
		return false, fmt.Errorf("the key %q is held by %s, which has no session to end; "+
			"find it in pg_prepared_xacts there, and run COMMIT PREPARED or ROLLBACK PREPARED", key, holder)
	}
	return false, nil
}

func (s *Service) force(ctx context.Context, at route, b *ledger.Break) error {
	s.o.Log.Warn("breaking a lock without an answer from its site", "key", b.Key, "nodes", b.Silent)
	return explain(s.ledgerAt(at).Submit(ctx, ledger.Command{Break: b}))
}

// takeFromHome gives one key of a silent home to the voters. The sites that answer keep their holders.
func (s *Service) takeFromHome(ctx context.Context, key string, at route, failure error) (status.Break, error) {
	var nodes, hosts []string
	for _, m := range s.o.Members() {
		nodes = append(nodes, m.Name)
		if slices.Contains(m.Databases, at.home) {
			hosts = append(hosts, m.Name)
		}
	}
	homeNode := s.directory.Homes().Assignments[at.home].Node
	result := status.Break{Home: at.home, Silent: s.peers.Silent(ctx, []string{homeNode})}
	// If that node has only just died, its database is still granting.
	if len(result.Silent) > 0 && wake.After(ctx, home.Lease) {
		result.Silent = s.peers.Silent(ctx, nodes)
	}
	// Once ctx has ended, every node seems silent.
	if !slices.Contains(result.Silent, homeNode) || ctx.Err() != nil {
		return result, fmt.Errorf("the key %q stays with %w; try again once `satchel status` shows that home granting, "+
			"or, to take the key by force, stop its node first", key, failure)
	}
	s.o.Log.Warn("breaking a lock without an answer from its home", "key", key, "home", at.home)
	defer wake.Nudge(s.directory.Outdated)
	// A node beside one of the home's standbys could never confirm for it.
	unawaited := slices.Concat(result.Silent, hosts)
	return result, explain(s.client.Revoke(ctx, quorum.RevokeRequest{Assignment: at.assignment, Only: &key, Silent: unawaited}))
}

// excuse lets a key be granted without the word of databases whose nodes are all silent, or beside standbys.
func (s *Service) excuse(ctx context.Context, key string, r ledger.Recovery) (status.Break, error) {
	result := status.Break{Home: r.Home}
	for _, database := range slices.Sorted(maps.Keys(r.Awaited)) {
		nodes := slices.DeleteFunc(slices.Clone(r.Awaited[database]), func(node string) bool { return s.isStandby(node, database) })
		if len(s.peers.Silent(ctx, nodes)) < len(nodes) || ctx.Err() != nil {
			return result, fmt.Errorf("the key %q waits for %s to confirm its holders, and that node answers; "+
				"start its server, and end its prepared transactions and those from before %s lost track of the key", key, database, r.Home)
		}
		result.Silent = append(result.Silent, r.Awaited[database]...)
	}
	slices.Sort(result.Silent)
	result.Silent = slices.Compact(result.Silent)
	s.o.Log.Warn("breaking a lock without an answer from some sites", "key", key, "nodes", result.Silent)
	defer wake.Nudge(s.directory.Outdated)
	return result, explain(s.client.Submit(ctx, ledger.Command{Homes: &ledger.HomeCommand{Excuse: &key}}))
}
