package applier

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/applier/enforce"
	"satchel/applier/replay"
	"satchel/internal/model/change"
	"satchel/internal/replication/saved"
)

// Two streams may each wait for the other's rows, so that only one transaction with both
// keeps every constraint. One stream at a time searches for that. It borrows the state of
// the others that are blocked likewise, and they wait until they get it back.

// loanPatience is how long a search waits for a stream that is busy.
const loanPatience = 100 * time.Millisecond

// loanRequest asks a stream for its state.
type loanRequest struct {
	// granted gets the state, or nil if the stream has no need of a search.
	granted chan *replay.State
	// returned gives the state back, with what became of it.
	returned chan replay.Result
}

// lend serves a loan request, and returns once the state is back.
func (s *stream) lend(request loanRequest) replay.Result {
	isCancelled := s.replay.Copy != nil && s.replay.Copy.IsCancelled()
	if !s.replay.Retry.ConstraintBlocked || isCancelled {
		request.granted <- nil
		return replay.Result{}
	}
	request.granted <- s.replay
	return <-request.returned
}

// borrow returns a stream's state and the channel to give it back by, or nil.
func (s *stream) borrow(ctx context.Context) (*replay.State, chan<- replay.Result) {
	if !s.requests.lendable.Load() {
		return nil, nil
	}
	request := loanRequest{granted: make(chan *replay.State), returned: make(chan replay.Result)}
	select {
	case s.requests.loan <- request:
		return <-request.granted, request.returned
	case <-time.After(loanPatience):
	case <-ctx.Done():
	}
	return nil, nil
}

// search implements replay.Searcher. While it waits for its turn, another stream's search may commit for this one.
func (s *stream) search(ctx context.Context) (replay.Result, error) {
	s.requests.lendable.Store(true)
	for {
		select {
		case s.db.searching <- struct{}{}:
			result, err := s.searchWithOthers(ctx)
			<-s.db.searching
			return result, err
		case request := <-s.requests.loan:
			result := s.lend(request)
			if result.Committed {
				return result, nil
			}
		case <-ctx.Done():
			return replay.Result{}, ctx.Err()
		}
	}
}

// searchWithOthers searches alone, and then with ever more of the streams that write the tables in the way.
func (s *stream) searchWithOthers(ctx context.Context) (replay.Result, error) {
	states := []*replay.State{s.replay}
	found, err := replay.Search(ctx, states)
	defer func() { found.Close() }()
	if err == nil {
		return found.Results[0], nil
	}
	if _, isViolation := errors.AsType[*enforce.Violation](err); !isViolation {
		return replay.Result{}, err
	}
	var lenders []chan<- replay.Result
	for found.Results == nil {
		known := len(states)
		for _, other := range s.db.list() {
			isInvolved := slices.ContainsFunc(found.Violations, func(v *enforce.Violation) bool { return v.Involves(other.origin) })
			isKnown := slices.ContainsFunc(states, func(state *replay.State) bool { return state.Origin == other.origin })
			if !isInvolved || isKnown {
				continue
			}
			if state, lender := other.borrow(ctx); state != nil {
				states = append(states, state)
				lenders = append(lenders, lender)
			}
		}
		if len(states) == known {
			break
		}
		found.Close()
		// A failure here may be another stream's, which is its own to report.
		found, _ = replay.Search(ctx, states)
	}
	results := found.Results
	if results == nil {
		results = make([]replay.Result, len(states))
		// The other streams must not move meanwhile, as some of the actions may be theirs.
		s.runActionsEarly(ctx, found)
	}
	for i, lender := range lenders {
		lender <- results[1+i]
	}
	if results[0].Committed {
		return results[0], nil
	}
	s.replay.Inbox.LookAhead()
	return replay.Result{}, err
}

// runActionsEarly commits the actions that a failed search ran, as another site may be waiting for just those.
func (s *stream) runActionsEarly(ctx context.Context, found replay.Found) {
	rows := &saved.Rows{Folder: s.db.SavedDir, Subject: s.db.Name + "-from-" + s.origin}
	early, err := s.replay.RunActionsEarly(ctx, found, rows)
	if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot run ON DELETE actions ahead of their deletes", "error", err)
	}
	if early.SavedTo != "" {
		s.progress.Advance(s.replay.Checkpoint, s.replay.Tables, change.Transaction{})
		s.log.Info("ON DELETE actions have run ahead of their deletes, which wait for another site's actions", "file", early.SavedTo)
	}
	if early.IsProgress && s.stall != nil {
		s.stall.backoff.Progress()
	}
}
