package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"satchel/internal/model/move"
	"satchel/internal/model/placement"
	"satchel/internal/model/status"
	"satchel/internal/platform/pg"
	"satchel/internal/platform/wake"
	"satchel/internal/replication/differences"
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

// errFinal marks a failure that no further attempt would get past.
var errFinal = errors.New("")

func final(err error) error { return fmt.Errorf("%w%w", errFinal, err) }

// repeat makes attempts until all tables are open, or a failure has outlasted its grace.
func (p *promotion) repeat(ctx context.Context) error {
	var last error
	hopeful := time.Now()
	for {
		isDone, err := p.attempt(ctx)
		if isDone {
			return nil
		}
		if err == nil {
			continue
		}
		if last == nil || !errors.Is(err, ctx.Err()) {
			last = err
		}
		pause := 100 * time.Millisecond
		if refused, ok := errors.AsType[*refusal](err); ok && refused.Passes {
			p.Watch(status.Progress{Step: "waiting: " + refused.Cause})
			hopeful = time.Now()
			pause = retryEvery
		}
		if errors.Is(err, errFinal) || time.Since(hopeful) > grace || !wake.After(ctx, pause) {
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

// check fails if anything speaks against the move of any table, before any of them moves.
func (p *promotion) check(ctx context.Context, due []move.Table) error {
	if err := p.checkHere(ctx, due); err != nil {
		return err
	}
	var origins []string
	for _, t := range due {
		origins = append(origins, t.Origin)
	}
	p.result.Gaps = nil
	for _, origin := range slices.Compact(slices.Sorted(slices.Values(origins))) {
		tables := slices.DeleteFunc(slices.Clone(due), func(t move.Table) bool { return t.Origin != origin })
		if _, err := p.service.askBriefly(ctx, request{Database: origin}); err != nil {
			return unreachable(origin, err)
		}
		theirs, err := p.service.ask(ctx, preparePath, request{Database: origin, Successor: p.o.Name, Versions: versionsOf(tables)})
		if err != nil {
			return unreachable(origin, err)
		}
		// The tables here must have had the migrations that the answer shows.
		if err := p.catchUp(ctx, origin); err != nil {
			return err
		}
		if err := p.compare(ctx, theirs.Inventory); err != nil {
			return err
		}
	}
	return p.acceptGaps()
}

func unreachable(origin string, err error) error {
	if _, isRefusal := errors.AsType[*refusal](err); isRefusal {
		return err
	}
	return &status.Fault{
		Cause: fmt.Sprintf("cannot ask the primary %q", origin), Detail: err.Error(), Err: err,
		Remedy: "bring it back; or, if it is gone for good, add --lost, which gives up what it has not sent",
	}
}

// checkHere fails if this database or the cluster is not ready for the tables.
func (p *promotion) checkHere(ctx context.Context, due []move.Table) error {
	f := move.Facts{Database: p.o.Name, File: p.service.o.File()}
	for _, t := range due {
		if t.Differs && !p.Lost {
			return final(fmt.Errorf("%s was found to differ from its primary; run `satchel resync %[1]s` first", t.Name()))
		}
		if t.Place.Primary == "" {
			return final(fmt.Errorf("%s has never been fed from %q; to start from the rows that are here, take its rule out of every file, reload, and put the new rule in",
				t.Name(), t.Origin))
		}
		for _, m := range p.service.cluster.Members() {
			shares := slices.ContainsFunc(m.Databases, func(name string) bool { return name == t.Origin || slices.Contains(f.Sharing(t.Table, p.o.Name), name) })
			if m.Alive && m.History == "" && shares {
				return final(fmt.Errorf("node %q runs a release that cannot follow a move of %s; upgrade it first", m.Name, t.Name()))
			}
		}
	}
	for _, rule := range f.File.ProjectionsAt(p.o.Name) {
		if slices.Contains(namesOf(due), rule.Projection.From) {
			if err := p.o.TryProjection(ctx, rule); err != nil {
				return final(err)
			}
		}
	}
	origin := p.o.Origin()
	if origin == nil {
		return fmt.Errorf("%q is not capturing its changes yet; see `satchel status`", p.o.Name)
	}
	_, err := origin.Mark(ctx)
	return err
}

func (p *promotion) compare(ctx context.Context, theirs differences.Inventory) error {
	conn, err := p.o.Target.Connect(ctx, "move", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	gaps, err := differences.Missing(ctx, conn, theirs)
	p.result.Gaps = append(p.result.Gaps, gaps...)
	return err
}

func (p *promotion) acceptGaps() error {
	if len(p.result.Gaps) > 0 && !p.AcceptDifferences {
		return final(fmt.Errorf("%q lacks some of what the old primary has; run the SQL that is listed there, or add --accept-differences", p.o.Name))
	}
	p.isChecked = true
	return nil
}

// catchUp returns once the stream lags so little that the writes need not pause for it.
func (p *promotion) catchUp(ctx context.Context, origin string) error {
	p.Watch(status.Progress{Step: "catching up with " + origin})
	for range catchUps {
		began := time.Now()
		if err := p.o.Streams().CatchUp(ctx, origin, p.Watch); err != nil {
			return err
		}
		if time.Since(began) < quickCatchUp {
			break
		}
	}
	return nil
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
	if pg.Hint(err) != "" {
		return &status.Fault{Cause: fmt.Sprintf("%q could not become the primary", p.o.Name), Detail: pg.Explain(err), Remedy: pg.Hint(err), Err: err}
	}
	return err
}

// finish waits for the moves that are under way. It gives the tables back whose hand-over will never arrive, so that they can be moved again.
func (p *promotion) finish(ctx context.Context, moving []move.Pending) error {
	first := moving[0]
	last := first.Moves[len(first.Moves)-1]
	p.mayHaveMoved = p.mayHaveMoved || last.To == p.o.Name
	waiting := &refusal{Cause: fmt.Sprintf("%s has not followed its move to %q", first.Table.Name(), last.To), Remedy: "see `satchel status`", Passes: true}
	for _, s := range p.o.Streams().Streams() {
		if s.Origin == first.Table.Origin && s.Cause != "" {
			waiting.Cause += fmt.Sprintf(", as the stream from %q is %s: %s", s.Origin, s.State, s.Cause)
			waiting.Remedy = s.Remedy
		}
	}
	if _, heldUp := p.Report(); p.isOpening(first) && status.AsFault(heldUp) != nil {
		fault := status.AsFault(heldUp)
		waiting.Cause = strings.TrimSuffix(fault.Cause+": "+fault.Detail, ": ")
		waiting.Remedy = fault.Remedy
	}
	if last.To != p.o.Name || p.isOpening(first) {
		return waiting
	}
	if last.Lost {
		return final(fmt.Errorf("%q was being promoted in place of a lost primary, or was restored since; add --lost", p.o.Name))
	}
	if err := p.declineLost(ctx, moving, first.Table.Place.Primary); err != nil {
		return err
	}
	return waiting
}

// declineLost declines the hand-overs of one primary that cannot arrive, if that still has the rows as it handed them over.
func (p *promotion) declineLost(ctx context.Context, moving []move.Pending, primary string) error {
	var tables []move.Table
	for _, pending := range moving {
		if pending.Table.Place.Primary == primary {
			tables = append(tables, pending.Table)
		}
	}
	there, err := p.service.askBriefly(ctx, request{Database: primary, Versions: versionsOf(tables)})
	if err != nil {
		return nil //nolint:nilerr // the hand-over may come when that is back
	}
	declined, err := p.decline(ctx, there.Tables)
	if err != nil || len(declined) == 0 {
		return err
	}
	p.o.Log.Warn("tables go back to their primary, as its hand-over cannot arrive", "count", len(declined), "primary", primary)
	p.isChecked = false
	return p.service.tell(ctx, declined)
}

func (p *promotion) decline(ctx context.Context, there map[string]move.Table) (declined []move.Move, _ error) {
	p.moving.Lock()
	defer p.moving.Unlock()
	f, err := p.readFacts(ctx, allTables)
	if err != nil {
		return nil, err
	}
	for _, t := range f.Tables {
		theirs, isAsked := there[t.Name()]
		later := f.Later(t)
		if !isAsked || len(later) == 0 {
			continue
		}
		if theirs.Place.Term >= later[len(later)-1].Term {
			return nil, final(fmt.Errorf("%q has been the primary of %s, and was restored to a time before that; its replicas are further on, "+
				"so make one of them the primary in the files, and run `satchel promote --lost` there", p.o.Name, t.Name()))
		}
		if m, ok := t.Decline(p.o.Name, later); ok && theirs.Place.Next == m.Declined {
			declined = append(declined, m)
		}
	}
	// From here on no hand-over of these terms opens a table.
	p.service.Learn(move.History{}.With(declined...))
	return declined, nil
}
