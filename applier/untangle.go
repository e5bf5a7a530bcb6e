package applier

import (
	"context"
	"errors"
	"slices"
	"time"

	"satchel/internal/model/change"
)

// standstill is where a stream has been waiting on a constraint, and since when.
type standstill struct {
	at    change.Position
	since time.Time
}

// searchShare is the part of its wait so far that a stream may spend on looking
// ahead. Most waits end with another stream's next commit, which a search's locks
// would hold up; and a whole backlog searched at each of them takes quadratic time.
const searchShare = 3

// untangle looks for a way past a constraint that a batch would break. A shorter
// batch may pass, or a longer one, as when a parent came and went; or two streams
// may each need the other's. So it applies one transaction at a time, of this
// stream and then also of those that are waiting likewise, in the order of their
// commits, and commits at the first point where every constraint holds.
func (s *stream) untangle(ctx context.Context) error {
	// One searches at a time, and meanwhile the others can be borrowed.
	s.turn.Release(1)
	err := s.db.untangling.Acquire(ctx, 1)
	_ = s.turn.Acquire(context.WithoutCancel(ctx), 1) // fails only when cancelled
	if err != nil {
		return err
	}
	defer s.db.untangling.Release(1)
	if !s.tangled.Load() {
		return nil
	}
	if s.stuck.since.IsZero() || s.stuck.at != s.cursor.at {
		s.stuck = standstill{s.cursor.at, time.Now()}
	}
	team := []*stream{s}
	defer func() {
		for _, other := range team[1:] {
			other.turn.Release(1)
		}
	}()
	origins, own := s.search(ctx, team)
	for err := own; ; {
		if _, stuck := errors.AsType[*violation](err); !stuck && (err == nil || len(team) == 1) {
			return err
		}
		size := len(team)
		for _, origin := range origins {
			if other := s.db.stream(origin); other != nil && !slices.Contains(team, other) && other.borrow(ctx) {
				team = append(team, other)
			}
		}
		if len(team) == size {
			s.cursor.inbox.widen()
			return own // another stream's fault is its own to report
		}
		if origins, err = s.search(ctx, team); errors.Is(err, errStale) {
			for _, member := range team {
				member.cache = map[uint32]*shape{}
			}
		}
	}
}

// borrow takes the turn of a stream that is waiting on a constraint.
func (s *stream) borrow(ctx context.Context) bool {
	if !s.tangled.Load() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if s.turn.Acquire(ctx, 1) != nil {
		return false
	} else if s.cursor.inbox != nil && s.tangled.Load() && !s.lapsed() {
		return true
	}
	s.turn.Release(1)
	return false
}

// search returns nil once it has committed. Otherwise it names the origins that write the tables in the way.
func (s *stream) search(ctx context.Context, team []*stream) (origins []string, _ error) {
	tx, err := s.db.begin(ctx, slices.ContainsFunc(team, func(member *stream) bool { return member.copy != nil }))
	if err != nil {
		return nil, err
	}
	defer tx.end()
	tx.patient = true
	var batches []*batch
	for _, member := range team {
		b := member.newBatch(tx, sequential)
		defer b.closeSaved()
		if batches = append(batches, b); b.pending != nil {
			if err := b.loadCopy(ctx); err != nil {
				return nil, err
			}
		}
	}
	var first *violation
	var deadline time.Time
	for steps := 0; ; steps++ {
		if batches[0].count > 0 || batches[0].copied {
			violations, err := tx.violations(ctx, batches)
			if err != nil {
				return origins, firstOf(first, err)
			} else if len(violations) == 0 {
				return nil, tx.finish(ctx, batches...)
			}
			for _, v := range violations {
				if origins = append(origins, v.origins...); first == nil {
					first = v
				}
			}
			origins = slices.Compact(slices.Sorted(slices.Values(origins)))
			if deadline.IsZero() {
				deadline = time.Now().Add(time.Since(s.stuck.since) / searchShare)
			} else if steps > len(team) && time.Now().After(deadline) {
				return origins, first
			}
		}
		b, txn, err := earliest(batches)
		if b == nil {
			return origins, firstOf(first, err)
		} else if err := b.step(ctx, txn); err != nil {
			return origins, firstOf(first, err)
		}
	}
}

// firstOf prefers the violation at the head of the stream to a later change's
// failure, unless that is about the stream as a whole.
func firstOf(v *violation, err error) error {
	if _, later := errors.AsType[*writeError](err); v != nil && (err == nil || later) {
		return v
	}
	return err
}

// earliest returns the batch whose next transaction committed first, or nil if none has one.
func earliest(batches []*batch) (chosen *batch, first change.Transaction, _ error) {
	for _, b := range batches {
		txn, ok, err := b.cursor.peek()
		if err != nil {
			return nil, first, err
		} else if ok && (chosen == nil || b.gauge.local(txn.Time).Before(chosen.gauge.local(first.Time))) {
			chosen, first = b, txn
		}
	}
	return chosen, first, nil
}
