package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
)

const (
	// grace is how long a refusal is put up with that a reload or a start, which may be under way, would end.
	grace = 5 * time.Second
	// retryEvery paces the attempts at a table that is in use. Its writers queue for each of them.
	retryEvery = 500 * time.Millisecond
	// quickCatchUp is the lag at which the old primary is asked to stop. A stream gets catchUps rounds to come down to it.
	quickCatchUp = 500 * time.Millisecond
	catchUps     = 5
)

// Promotion is an operator's command at one database.
type Promotion struct {
	Tables            placement.Selection
	Lost              bool
	AcceptDifferences bool
	Watch             status.Watcher
}

// promotion is one under way.
type promotion struct {
	Promotion
	*Database
	// chosen has the primaries of the tables that it is for, by the tables' names.
	chosen map[string]string
	result status.Promotion
	// isChecked is set once nothing speaks against it. mayHaveMoved is set from when anything may have changed.
	isChecked, mayHaveMoved bool
}

// Promote makes the database the primary of the selected tables that the file has written there.
// It may be cut short at any moment, and finishes when it is run again.
func (d *Database) Promote(ctx context.Context, command Promotion) (status.Promotion, error) {
	select {
	case d.promoting <- struct{}{}:
		defer func() { <-d.promoting }()
	case <-ctx.Done():
		return status.Promotion{}, fmt.Errorf("another `satchel promote` is running at %q; let it end", d.o.Name)
	}
	p := &promotion{Promotion: command, Database: d, chosen: map[string]string{}}
	err := p.repeat(ctx)
	unfinished := namesOf(d.Last().Promotable)
	for _, name := range slices.Sorted(maps.Keys(p.chosen)) {
		if !slices.Contains(unfinished, name) {
			p.result.Moved = append(p.result.Moved, status.Move{From: p.chosen[name], To: d.o.Name, Tables: []string{name}})
		}
	}
	p.result.Moved = status.MergeMoves(p.result.Moved)
	switch {
	case err == nil:
		return p.result, nil
	case p.mayHaveMoved:
		return p.result, fmt.Errorf("the move to %q is not finished, and no database may be writing the tables; run the command again if they do not open by themselves: %w", d.o.Name, err)
	default:
		return p.result, fmt.Errorf("nothing was changed: %w", err)
	}
}

// finalError is a failure that no further attempt would get past.
type finalError struct{ error }

func final(err error) error { return finalError{err} }

// streamError is a failure to catch up with a stream that is blocked, offline or copying.
type streamError struct{ error }

func (e streamError) Unwrap() error { return e.error }

// explainsTimeout reports whether the error of an attempt that the time-out has cut short says what held the command
// up. If not, the time-out only happened to fall into that attempt, and the one before it has the cause.
func explainsTimeout(err error, lasted time.Duration) bool {
	_, isStream := errors.AsType[streamError](err)
	return isStream || lasted > grace
}

// repeat makes attempts until all tables are open, or a failure has outlasted its grace.
func (p *promotion) repeat(ctx context.Context) error {
	var last error
	hopeful := time.Now()
	for {
		began := time.Now()
		isDone, err := p.attempt(ctx)
		if isDone {
			return nil
		}
		if err == nil {
			continue
		}
		if last == nil || !wake.HasEnded(ctx) || explainsTimeout(err, time.Since(began)) {
			last = err
		}
		pause := 100 * time.Millisecond
		if refused, ok := errors.AsType[*refusal](err); ok && refused.Passes {
			p.Watch(status.Progress{Step: "waiting: " + refused.Cause})
			hopeful = time.Now()
			pause = retryEvery
		}
		_, isFinal := errors.AsType[finalError](err)
		if isFinal || time.Since(hopeful) > grace || !wake.After(ctx, pause) {
			return last
		}
	}
}

// attempt takes the next step. It returns neither an outcome nor an error if there is a further one.
func (p *promotion) attempt(ctx context.Context) (isDone bool, _ error) {
	due, moving, err := p.choose(ctx)
	switch {
	case err != nil:
		return false, err
	case len(due) == 0:
		return true, nil
	case p.Lost && !slices.ContainsFunc(moving, p.isOpening):
		return false, p.replaceLost(ctx, due)
	case len(moving) > 0:
		return false, p.finish(ctx, moving)
	case !p.isChecked:
		return false, p.check(ctx, due)
	default:
		return false, p.takeOver(ctx, due[0].Origin)
	}
}

// choose returns the selected tables that are not written here yet, and those of them that have a move to follow.
func (p *promotion) choose(ctx context.Context) (due []move.Table, moving []move.Pending, _ error) {
	p.TablesChanged()
	a, err := p.Current(ctx)
	if err != nil {
		return nil, nil, err
	}
	isDue := map[uint32]bool{}
	for _, t := range a.Promotable {
		if p.Tables.Covers(t.Table) {
			due = append(due, t)
			isDue[t.OID] = true
			p.chosen[t.Name()] = primaryOf(t)
		}
	}
	moving = slices.DeleteFunc(slices.Clone(a.Pending), func(pending move.Pending) bool { return !isDue[pending.Table.OID] })
	return due, moving, nil
}

func primaryOf(t move.Table) string {
	if t.Place.Primary != "" {
		return t.Place.Primary
	}
	return t.Origin
}

func (p *promotion) isOpening(pending move.Pending) bool {
	next, _ := pending.Table.Next(p.o.Name, pending.Moves)
	return next == move.Open
}

// catchUp returns once the stream lags so little that the writes need not pause for it.
func (p *promotion) catchUp(ctx context.Context, origin string) error {
	p.Watch(status.Progress{Step: "catching up with " + origin})
	for range catchUps {
		began := time.Now()
		if err := p.o.Streams().CatchUp(ctx, origin, p.Watch); err != nil {
			return p.blameStream(origin, err)
		}
		if time.Since(began) < quickCatchUp {
			break
		}
	}
	return nil
}

// blameStream marks a failure to catch up as a streamError, unless the stream flows.
func (p *promotion) blameStream(origin string, err error) error {
	for _, s := range p.o.Streams().Streams() {
		if s.Origin == origin && s.State != status.Streaming {
			return streamError{err}
		}
	}
	return err
}

// takeOver has one primary hand over all of its tables that are due.
func (p *promotion) takeOver(ctx context.Context, origin string) error {
	if _, err := p.service.askBriefly(ctx, request{Database: origin}); err != nil {
		return unreachable(origin, err)
	}
	if err := p.catchUp(ctx, origin); err != nil {
		return err
	}
	due, moving, err := p.choose(ctx)
	due = slices.DeleteFunc(due, func(t move.Table) bool { return t.Origin != origin })
	if err != nil || len(moving) > 0 || len(due) == 0 {
		return err
	}
	if err := p.rehearse(ctx, due); err != nil {
		return err
	}
	mayHaveMoved := p.mayHaveMoved
	p.mayHaveMoved = true
	changes := p.Changes()
	_, err = p.service.ask(ctx, handOverPath, request{Database: origin, Successor: p.o.Name, Versions: versionsOf(due)})
	if _, isRefusal := errors.AsType[*refusal](err); isRefusal {
		p.mayHaveMoved = mayHaveMoved
	}
	if err != nil {
		return unreachable(origin, err)
	}
	// Another look at the tables now would hold up their opening.
	for began := time.Now(); p.Changes() == changes && time.Since(began) < grace && wake.After(ctx, 5*time.Millisecond); {
	}
	return nil
}

func (p *promotion) rehearse(ctx context.Context, due []move.Table) error {
	steps := make([]step, len(due))
	for i, t := range due {
		steps[i] = step{t, move.Move{Term: t.Place.Term + 1}}
	}
	p.moving.Lock()
	defer p.moving.Unlock()
	err := p.open(ctx, steps, rehearse)
	if pg.Code(err) != "" && !pg.Unreachable(err) {
		return &status.Fault{Cause: fmt.Sprintf("%q could not become the primary", p.o.Name), Detail: pg.Explain(err), Remedy: remedyFor(err), Err: err}
	}
	return err
}
