package voter

import (
	"context"
	"errors"

	"satchel/lock/ledger"
	"satchel/lock/quorum"
)

// ServeBatch commits claims and releases in their order, and answers each without waiting for a key.
func (s *Server) ServeBatch(ctx context.Context, requests []quorum.Request) ([]quorum.Reply, error) {
	t, err := s.currentTerm()
	if err != nil {
		return nil, err
	}
	replies := make([]quorum.Reply, len(requests))
	var commands []ledger.Command
	var accepted []int
	for i, req := range requests {
		switch {
		case !req.MayBeBatched():
			return nil, errors.New("a batch may have only new claims and releases")
		case req.Claim == nil:
			commands = append(commands, *req.Command)
		default:
			if replies[i].Refusal = s.refuseClaim(t, req); replies[i].Refusal != "" {
				continue
			}
			commands = append(commands, ledger.Command{Acquire: &req.Claim.Acquire})
		}
		accepted = append(accepted, i)
	}
	results, err := t.applyAll(ctx, commands)
	if err != nil {
		return nil, err
	}
	for n, i := range accepted {
		req := requests[i]
		replies[i].Outcome = results[n].outcome
		if req.Claim == nil || !results[n].outcome.HasClaim() {
			continue
		}
		// A later command may have passed the key on, and a grant is reported only as Serve does it.
		req.Claim = &quorum.ClaimRequest{Acquire: req.Claim.Acquire}
		if replies[i], err = s.claim(ctx, t, req); err != nil {
			return nil, err
		}
	}
	return replies, nil
}
