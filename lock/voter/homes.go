package voter

import (
	"context"
	"maps"
	"slices"

	"satchel/internal/model/homes"
	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// commonMap returns the map of homes that every running node with locks has in its file, if they all have the same.
// Files are edited site by site, so one file must not decide, and a site that is away must not hold the others up.
func commonMap(members []quorum.Member) (common homes.Map, isCommon bool) {
	for _, m := range members {
		if !m.Alive || len(m.Voters) == 0 {
			continue
		}
		if isCommon && !slices.Equal(m.Homes, common) {
			return nil, false
		}
		common = m.Homes
		isCommon = true
	}
	return common, isCommon
}

// agreeOnHomes commits the files' map if it is new, once voters that began anew have heard from every node. The next call retries a failure.
func (s *Server) agreeOnHomes(ctx context.Context, t *leaderTerm) {
	common, isCommon := commonMap(s.peers.Members())
	var isRecovering bool
	t.node.fsm.read(func(l *ledger.Ledger) { isRecovering = l.AwaitsAny() })
	if isCommon && !isRecovering && !slices.Equal(common, t.homes().Agreed) {
		s.o.Log.Info("the files agree on new homes for lock keys", "homes", list(common.Homes()))
		_, _ = t.apply(ctx, ledger.Command{Homes: &ledger.HomeCommand{Agree: &ledger.Agree{Map: common}}})
	}
}

func (t *leaderTerm) homes() (h ledger.Homes) {
	t.node.fsm.read(func(l *ledger.Ledger) { h = l.Homes() })
	return h
}

func (s *Server) revoke(ctx context.Context, t *leaderTerm, req quorum.RevokeRequest) error {
	known := s.peers.DatabaseNodes()
	for database, nodes := range req.Known {
		known[database] = append(known[database], nodes...)
	}
	command := ledger.Revoke{ID: req.Assignment, Only: req.Only, Known: known, Silent: req.Silent}
	_, err := t.apply(ctx, ledger.Command{Homes: &ledger.HomeCommand{Revoke: &command}})
	return err
}

// revokeFrom takes back the keys of a node that is to be forgotten, and reports whether it had any.
func (s *Server) revokeFrom(ctx context.Context, t *leaderTerm, node string) (hadKeys bool, _ error) {
	assignments := t.homes().Assignments
	for _, home := range slices.Sorted(maps.Keys(assignments)) {
		if a := assignments[home]; a.Node == node {
			hadKeys = true
			if err := s.revoke(ctx, t, quorum.RevokeRequest{Assignment: a.ID, Silent: []string{node}}); err != nil {
				return true, err
			}
		}
	}
	return hadKeys, nil
}

// describeHomes adds to a node's state what it has yet to learn of the homes.
func describeHomes(l *ledger.Ledger, req quorum.ReportRequest, state *quorum.NodeState) {
	h := l.Homes()
	if h.Version != req.HomesVersion {
		state.Homes = &h
	}
	for database := range req.Acknowledged {
		id := h.Assignments[database].ID
		if offer := l.Offer(id); offer != nil {
			state.Offers = append(state.Offers, ledger.Adopt{Assignment: h.Assignments[database], Transfer: *offer})
		}
	}
}
